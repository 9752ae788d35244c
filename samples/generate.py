"""Writes sensors.csv: a made-up day of three sensors, with noise, gaps and one spike."""

import math
import random
from datetime import datetime, timedelta
from pathlib import Path

USUAL_TEMPS = {"boiler": 61.0, "cellar": 11.0, "roof": 4.0}


def lines(seed=7):
    chance = random.Random(seed)
    drift = dict.fromkeys(USUAL_TEMPS, 0.0)
    yield "ts,sensor,temp,humidity"
    for step in range(288):
        time = datetime(2025, 3, 1) + timedelta(minutes=5 * step)
        daylight = -math.cos(2 * math.pi * step / 288)
        for sensor, usual in USUAL_TEMPS.items():
            drift[sensor] += chance.gauss(0, 0.15)
            temp = usual + 3 * daylight + drift[sensor] + chance.gauss(0, 0.8)
            temp += 9 * (sensor == "boiler" and step == 190)
            humidity = 55 - 10 * daylight + chance.gauss(0, 2)
            reading = "" if chance.random() < 0.01 else f"{temp:.1f}"
            yield f"{time.isoformat()}Z,{sensor},{reading},{humidity:.0f}"


if __name__ == "__main__":
    Path(__file__).with_name("sensors.csv").write_text("\n".join(lines()) + "\n")

"""Writes the samples. Each is a made-up day of three sensors."""

import math
import random
from datetime import datetime, timedelta
from pathlib import Path

USUAL_TEMPS = {"boiler": 61.0, "cellar": 11.0, "roof": 4.0}


def sensors(seed=7):
    """With noise, gaps and one spike."""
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


def freezers(seed=7):
    """From noon one warms by a fifth of a degree an hour. At six in the evening another stops."""
    chance = random.Random(seed)
    yield "ts,sensor,temp"
    for step in range(288):
        time = datetime(2025, 3, 1) + timedelta(minutes=5 * step)
        for sensor in ("bakery", "dairy", "fish"):
            temp = chance.gauss(-18, 0.4) + (sensor == "fish") * max(0, step - 144) / 60
            if sensor != "bakery" or step <= 216:
                yield f"{time.isoformat()}Z,{sensor},{temp:.1f}"


if __name__ == "__main__":
    for name, lines in (("sensors.csv", sensors), ("alerts/freezers.csv", freezers)):
        (Path(__file__).parent / name).write_text("\n".join(lines()) + "\n")

"""An untidy logger and an untidy exporter, which know the true rows."""

import gzip
import os
import random
import shutil
from itertools import count
from pathlib import Path

from resuming.jobs import row

LOG, LAB = Path("in/app.csv"), Path("in/lab.csv")
STRAY_TIMES = ("2099-01-01T00:00:00Z", "1970-01-01T00:00:12Z")


def rest(path):
    os.utime(path, (1e9, 1e9))


class Logger:
    """`play` yields wherever the job must look at the folder."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.has_ties, self.repeats_header = chance.random() < 0.5, chance.random() < 0.7
        self.columns = chance.sample(["id", "ts", "sensor", "temp"], 4)
        self.rotation = chance.choice([self._rename, self._copy_and_empty])
        self.compresses, self.dates = chance.random() < 0.4, chance.random() < 0.3
        self.true, self.done = {}, []
        self._ids, self._second = count(), 1000
        self._buffer, self._segment, self._lab, self._lab_start = self._text([]), [], [], 0

    def play(self, steps):
        acts = [self.log] * 4 + [self.rotate, self.export_lab] * 2
        acts += [self.back_up, self.export_log, self.deliver_late]
        self.log()
        self._flush()
        for _ in range(steps):
            act = self.chance.choice(acts)
            self.done.append(act.__name__)
            # Rows that the next export leaves out must have been seen.
            if act() or self.chance.random() < 0.4:
                self.done.append("look")
                yield
        self._flush()
        for path in Path("in").iterdir():
            rest(path)
        yield

    def log(self):
        rows = self._new_rows(self.chance.randint(6, 25), ["s1", "s11", "s2"])
        self._segment += rows
        if len(self.true) > 40 and self.chance.random() < 0.3:
            stray = rows[0] | {"id": "stray", "ts": self.chance.choice(STRAY_TIMES)}
            rows.insert(self.chance.randrange(len(rows)), stray)
        self._buffer += self._lines(rows)
        self._flush(len(self._buffer) - self.chance.randrange(60))
        if self.chance.random() < 0.7:
            rest(LOG)

    def rotate(self):
        self._flush()
        if self.dates:
            target = Path(f"{LOG}-2024{next(self._ids):04}")
        else:
            target = Path(f"{LOG}.1")
            old = LOG.parent.glob("app.csv.[0-9]*")
            for path in sorted(old, key=lambda path: -int(path.name.split(".")[2])):
                _, _, age, *packed = path.name.split(".")
                path.rename(".".join([str(LOG), str(int(age) + 1), *packed]))
        self.rotation(target)
        if self.compresses:
            Path(f"{target}.gz").write_bytes(gzip.compress(target.read_bytes()))
            target.unlink()
        self._buffer, self._segment = self._text([]) * self.repeats_header, []

    def back_up(self):
        shutil.copy2(LOG, self.chance.choice(["in/app.csv.bak", f"in/app.{next(self._ids)}.old"]))

    def export_log(self):
        self._flush()
        start = self.chance.randrange(len(self._segment) + 1)
        rows = self._segment[start : start + self.chance.randint(5, 30)]
        if len({(r["sensor"], r["ts"]) for r in rows}) > len({r["sensor"] for r in rows}):
            Path(f"in/export-{next(self._ids)}.csv").write_text(self._text(self._turned(rows)))

    def export_lab(self):
        """A window that moves on, in which earlier readings may be mended."""
        self._lab += self._new_rows(self.chance.randint(8, 15), ["lab1", "lab2"])
        window = self._lab[self._lab_start :]
        for mended in self.chance.sample(window[4:], self.chance.randrange(3)):
            mended["temp"] = self._reading()
        LAB.write_text(self._text(self._turned(window)))
        rest(LAB)
        moves = self.chance.randint(0, len(window))
        self._lab_start += moves
        return moves > 0

    def deliver_late(self):
        seconds = self.chance.sample(range(900, self._second), 4)
        sensor = self.chance.choice(["s1", "s2"])
        taken = {r["ts"] for r in self.true.values() if r["sensor"] == sensor}
        rows = [row(next(self._ids), second, sensor, self._reading()) for second in seconds]
        rows = [r for r in rows if r["ts"] not in taken]
        self.true |= {r["id"]: r for r in rows}
        Path(f"in/late-{next(self._ids)}.csv").write_text(self._text(rows))

    def _new_rows(self, number, sensors):
        rows = []
        for _ in range(number):
            self._second += self.chance.random() < 0.4 if self.has_ties else 1
            sensor = self.chance.choice(sensors)
            rows.append(row(next(self._ids), self._second, sensor, self._reading()))
        self.true |= {r["id"]: r for r in rows}
        return rows

    def _reading(self):
        return round(self.chance.gauss(20, 5), 6)

    def _turned(self, rows):
        return rows[::-1] if not self.has_ties and self.chance.random() < 0.4 else rows

    def _lines(self, rows):
        return "".join(",".join(str(r[name]) for name in self.columns) + "\n" for r in rows)

    def _text(self, rows):
        return ",".join(self.columns) + "\n" + self._lines(rows)

    def _flush(self, size=None):
        with LOG.open("a") as log:
            log.write(self._buffer[:size])
        self._buffer = "" if size is None else self._buffer[size:]

    def _rename(self, target):
        LOG.rename(target)
        LOG.touch()

    def _copy_and_empty(self, target):
        shutil.copy(LOG, target)
        LOG.write_text("")

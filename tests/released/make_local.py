"""The scenes that need no server. Each fills the working folder and returns its facts."""

import gzip
import json
import subprocess
from pathlib import Path

from released.making import JOB, ROWS, later, undone
from released.scenes import grow_input
from resuming.jobs import HEADER, append, bits, lines, rejects, rows_in

SMOOTHER = """
import json, sys, ewabeam, pyarrow as pa
rows, options = json.load(sys.stdin)
smoother = ewabeam.Smoother(**options)
smoother.update(pa.Table.from_pylist(rows[:90]))
smoother.save("state")
whole = ewabeam.smooth(pa.Table.from_pylist(rows), **options)
json.dump(whole[90:].to_pylist(), sys.stdout)
"""


def _after_etl(release, *flags):
    with undone():
        grow_input()
        release.etl(*flags)
        return bits(rows_in())


def waiting_rows(release):
    """Row 88 comes after the upgrade, and belongs among those that wait."""
    append("in/a.csv", ROWS[:88] + ROWS[89:100])
    with release.streaming("in", "--wait", "1h") as stream:
        stream.until_rows(1)
        stream.stop()
    assert 30 < len(rows_in()) < 80
    later("a.csv", lines([ROWS[88], *ROWS[100:]]))
    return {"expected": release.batch_of(ROWS)}


def backfill(release):
    append("in/a.csv", ROWS[:50])
    append("in/b.csv", ROWS[50:100])
    release.run("batch", "in", "-o", "out", *JOB)
    later("b.csv", lines(ROWS[100:]))
    return {"expected": release.batch_of(ROWS)}


def history(release):
    """A refold, a bad line, a rotation and a forgotten key. Later, rows that need a refold."""
    delayed = [r for r in ROWS[20:40] if r["sensor"] != "s0"]
    log = Path("in/app.csv")
    append(log, [r for r in ROWS[:60] if r not in delayed])
    with log.open("a") as file:
        file.write("broken\n")
    release.etl()
    append("in/delayed.csv", delayed[::2])
    assert "again" in release.etl()
    append(log, ROWS[60:70])
    Path("in/app.csv.1.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    append(log, ROWS[70:100])
    release.etl()
    release.run("state", "state", "--forget", "s0")
    later("app.csv", lines(ROWS[100:]))
    later("delayed.csv", lines(delayed[1::2]))
    afresh = release.batch_of([r for r in ROWS[100:] if r["sensor"] == "s0"])
    assert len(rejects()) == 1
    expected = _after_etl(release)
    assert expected == release.batch_of(ROWS) | afresh
    return {"expected": expected}


def _recoded(release, encoding, mark="", flags=()):
    """Recoded text is longer or shorter than its file, so a position in it is easily misread."""
    rows = [r | {"sensor": f"Küche €{r['sensor']}"} for r in ROWS]
    Path("in").mkdir()
    for count in (50, 100):
        Path("in/a.csv").write_text(mark + HEADER + lines(rows[:count]), encoding=encoding)
        release.etl(*flags)
        assert len(rows_in()) == count
    later("a.csv", lines(rows[100:]), encoding)
    expected = _after_etl(release, *flags)
    assert expected == release.batch_of(rows)
    return {"flags": flags, "expected": expected}


def cp1252(release):
    return _recoded(release, "cp1252", flags=["--encoding", "cp1252"])


def utf16(release):
    return _recoded(release, "utf-16-le", mark="\ufeff")


def smoother(release):
    rows = [r | {"site": n % 2, "temp2": 1e9 + n * n % 13} for n, r in enumerate(ROWS)]
    options = {"key": ["site", "sensor"], "value": ["temp", "temp2"], "time": "ts", "window": 4}
    options |= {"beta": [0.5, 0.98], "halflife": "30min", "min_count": 2, "decay_missing": True}
    options |= {"stats": "ewa,mean,count,var,std,error,zscore,sma"}
    given = json.dumps([rows, options]).encode()
    rest = json.loads(subprocess.check_output([release.python, "-c", SMOOTHER], input=given))
    return {"options": options, "later": rows[90:], "expected": bits(rest)}


SCENES = [waiting_rows, backfill, history, cp1252, utf16, smoother]

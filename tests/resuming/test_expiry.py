"""`--expire` keeps the state bounded while the keys keep changing."""

from pathlib import Path

from ewabeam_jobs.connectors.files import sink as folder
from resuming.jobs import append, batch_of, bits, etl, rejects, row, rows_in

KEYS = 400


def run_of(number):
    """Each run has keys of its own, and lasts 400 seconds."""
    return [row(n, n, f"key-{n // 2}", n % 7) for n in range(KEYS * number, KEYS * (number + 1))]


def state_bytes():
    return sum(file.stat().st_size for file in Path("state").rglob("*") if file.is_file())


def test_the_state_stops_growing(monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", KEYS)
    sizes, rows = [], []
    for number in range(14):
        rows += run_of(number)
        append("in/a.csv", run_of(number))
        assert etl("--expire", "10m") == 0
        sizes.append(state_bytes())
    assert sizes[-1] < 1.1 * sizes[6]
    assert len(list(Path("state/history").iterdir())) <= 6
    late = row(-1, len(rows) - 300, rows[-250]["sensor"], 5.5)
    append("in/b.csv", [late])
    assert etl("--expire", "10m") == 0
    assert not rejects()
    assert bits(rows_in()) == batch_of([*rows, late])


def test_an_export_that_reaches_back_past_the_expiry_doubles_nothing(monkeypatch):
    monkeypatch.setattr(folder, "FULL_ROWS", KEYS)
    rows = []
    for number in range(6):
        rows += run_of(number)
        append(f"in/{number}.csv", run_of(number))
        assert etl("--expire", "10m") == 0
    rows += run_of(6)
    append("in/all.csv", rows[100:])
    assert etl("--expire", "10m") == 0
    assert bits(rows_in()) == batch_of(rows)

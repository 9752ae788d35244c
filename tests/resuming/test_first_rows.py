"""Unset clocks and untypical first rows: every job ends as a batch job over the same rows."""

import json
import subprocess
from pathlib import Path

import pytest

from ewabeam_jobs.cli import main
from resuming.jobs import (
    EPOCH,
    append,
    batch_of,
    bits,
    etl,
    lines,
    readings,
    rejects,
    rows_in,
    streaming,
)

ROWS = readings(8, keys=1)
EPOCHS = [row | {"ts": EPOCH + n} for n, row in enumerate(ROWS)]
MILLISECONDS = [row | {"ts": 1000 * row["ts"]} for row in EPOCHS]
ODD = {"id": "odd", "sensor": "s0", "temp": 99.5}
FIRST_ROWS = {
    "absent": (ODD, ROWS),
    "empty": (ODD | {"ts": ""}, ROWS),
    "uptime": (ODD | {"ts": 12}, EPOCHS),
    "uptime before milliseconds": (ODD | {"ts": 12}, MILLISECONDS),
    "uptime before dates": (ODD | {"ts": 12}, ROWS),
    "1970": (ODD | {"ts": "1970-01-01T00:00:04Z"}, ROWS),
}


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def log(rows):
    with open("log.jsonl", "a") as file:
        file.write(jsonl(rows))


@pytest.mark.parametrize("flags", [[], ["--time", "ts"]])
@pytest.mark.parametrize("kind", FIRST_ROWS)
def test_an_untypical_first_row_settles_nothing(kind, flags):
    first, rest = FIRST_ROWS[kind]
    future = rest[0] | {
        "id": "future",
        "ts": {str: "2099-01-01T00:00:00Z"}.get(type(rest[0]["ts"])),
    }
    future["ts"] = future["ts"] or 2 * rest[0]["ts"]
    for rows in ([first], rest[:1], [future, *rest[1:]]):
        log(rows)
        assert (
            main(["etl", "log.jsonl", "-o", "out", "--state", "state", "--value", "temp", *flags])
            == 0
        )
    assert [reject["line"] for reject in rejects()] == [1, 3]
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_rebuild_widens_whole_numbers_that_gained_a_fraction():
    job = ["etl", "log.jsonl", "-o", "out", "--state", "state", "--value", "temp"]
    for rows, rh in ((ROWS[:4], 40), (ROWS[4:], 40.5)):
        log(row | {"rh": rh} for row in rows)
        assert main(job) == 0
    assert len(rejects()) == 4
    assert main([*job, "--on-change", "rebuild"]) == 0
    assert [row["rh"] for row in rows_in()] == [40] * 4 + [40.5] * 4


def test_an_untypical_first_line_of_a_pipe_settles_nothing():
    first, rest = FIRST_ROWS["uptime"]
    with streaming("-", "--wait", "0", stdin=subprocess.PIPE, text=True) as job:
        print(jsonl([first]), end="", file=job.process.stdin, flush=True)
        job.until_said("waiting for another row")
        job.process.communicate(jsonl(rest), timeout=120)
    assert bits(rows_in()) == batch_of(ROWS)


@pytest.mark.parametrize(
    ("first", "advice"),
    [
        (ODD, ["--no-time"]),
        (ODD | {"ts": 12}, ["--time-unit", "s"]),
        (FIRST_ROWS["1970"][0], ["--since", "1969"]),
    ],
)
def test_the_advice_has_a_lone_row_taken(first, advice, capsys):
    log([first])
    job = ["etl", "log.jsonl", "-o", "out", "--state", "state", "--value", "temp"]
    assert main(job) == 0
    assert f"give {advice[0]}" in capsys.readouterr().err
    assert main([*job, *advice]) == 0
    assert list(bits(rows_in())) == ["odd"]


@pytest.mark.parametrize(
    ("days", "flags", "rejected"),
    [
        (["1970-01-01", "1970-01-31", "1970-01-02", "2024-03-01", "2024-03-02"], [], [2, 3, 4]),
        (["2024-03-01", "1969-12-31 19:00", "1995-01-01", "2024-03-02"], [], [3]),
        (["1969-01-01", "1970-01-01", "2001-01-01", "2002-01-01"], [], []),
        (["1970-01-01", "1970-01-02", "1970-01-03"], [], []),
        (["1970-01-01", "2024-03-01", "2024-03-02"], ["--since", "1900"], []),
        (["1999-01-01", "2024-02-29 23:59", "2024-03-01"], ["--since", "2024-03-01"], [2, 3]),
        (
            ["2024-02-29 23:59", "2024-03-01"],
            ["--since", "2024-03", "--timezone", "Asia/Tokyo"],
            [2],
        ),
    ],
)
@pytest.mark.parametrize("job", ["batch", "etl"])
def test_unset_clocks_and_since(job, days, flags, rejected):
    Path("a.csv").write_text("ts,v\n" + "".join(f"{day},1\n" for day in days))
    assert main([job, "a.csv", "-o", "out", "--state", "state", *flags]) == 0
    assert [reject["line"] for reject in rejects()] == rejected
    assert len(rows_in()) == len(days) - len(rejected)


@pytest.mark.parametrize("rest", [EPOCHS, MILLISECONDS, ROWS])
def test_a_first_run_of_uptimes_settles_nothing(rest):
    job = ["etl", "log.jsonl", "-o", "out", "--state", "state", "--value", "temp"]
    for rows in ([ODD | {"ts": 12}, ODD | {"ts": 22}], rest[:5], rest[5:]):
        log(rows)
        assert main(job) == 0
    assert [reject["line"] for reject in rejects()] == [1, 2]
    assert bits(rows_in()) == batch_of(ROWS)


def test_most_files_settle_the_time_format_though_another_has_more_rows(capsys):
    for n in (0, 4):
        append(f"in/{n}.csv", ROWS[n : n + 4])
    append("in/odd.csv", [ROWS[0] | {"ts": f"25.03.2021 10:{n:02}"} for n in range(50)])
    assert etl() == 1
    assert "odd.csv is passed over" in capsys.readouterr().err
    assert bits(rows_in()) == batch_of(ROWS)


def test_a_rebuild_reads_a_log_that_goes_on_with_no_header():
    append("in/a.csv.1", ROWS[:4])
    Path("in/a.csv").write_text(lines(ROWS[4:]))
    assert etl() == 0
    assert etl("--valid", "temp=-99:99", "--on-change", "rebuild") == 0
    assert etl("--on-change", "rebuild") == 0
    assert bits(rows_in()) == batch_of(ROWS)

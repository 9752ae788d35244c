"""Random tables, written in random dialects, must read back as the same numbers."""

import csv
import io
import random
from datetime import datetime, timedelta

import pytest

from ewabeam.errors import EwabeamError
from reading.tools import nanos, read

TIME_FORMATS = [
    "%Y-%m-%dT%H:%M:%S",
    "%Y-%m-%d %H:%M:%S+00:00",
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%m/%d/%Y %I:%M:%S %p",
    "%d %b %Y %H:%M:%S",
    "%B %d, %Y %H:%M:%S",
    "%Y%m%d%H%M%S",
    "epoch",
]
KEYS = ["north", "007", "7", "süd", "a b", "x,y", "p;q", 'say "hi"', "NA"]
NOTES = ["", "ok", "checked, fine", "a;b|c", "two\nlines", "1.50"]
TITLES = [["Export of 2024-04-01"], ["Serial", "1234"], ["# logger 7; v1.2"], []]


def random_file(rng):
    """A file's bytes, the options that it needs, and the keys, times and readings that it holds."""
    delimiter = rng.choice(",;\t|")
    decimal = rng.choice(".,")
    thousands = rng.choice(["", "", "." if decimal == "," else ",", "\u00a0"])
    time_format = rng.choice(TIME_FORMATS)
    digits = rng.choice([1, 2, 4])
    count = rng.choice([2, 5, 40, 400])
    times = [datetime(2024, 3, 13) + timedelta(seconds=4001 * n) for n in range(count)]
    keys = [rng.choice(KEYS) for _ in times]
    values = [round(rng.gauss(0, 10 ** rng.randint(0, 6)), digits) for _ in times]
    values[1:] = [None if rng.random() < 0.1 else value for value in values[1:]]

    def number(value):
        if value is None:
            return rng.choice(["", "NA", "NaN"])
        return f"{value:,.{digits}f}".translate({ord(","): thousands, ord("."): decimal})

    def time(value):
        return str(nanos(value) // 10**6) if time_format == "epoch" else f"{value:{time_format}}"

    columns = {
        "ts": ["UTC", *map(time, times)],
        "sensor": ["", *keys],
        "temp": ["°C", *map(number, values)],
        "other": ["%", *(number(rng.uniform(0, 100)) for _ in times)],
        "note": ["", *(rng.choice(NOTES) for _ in times)],
    }
    names = ["ts", "sensor", "temp", *rng.sample(["other", "note"], rng.randint(0, 2))]
    rng.shuffle(names)
    units, *body = map(list, zip(*(columns[name] for name in names), strict=True))
    header = [rng.choice([name, name.upper(), f"{name} "]) for name in names]
    rows = [header, *[units] * (rng.random() < 0.3), *body]
    for _ in range(rng.choice([0, 0, 3])):
        rows.insert(rng.randint(1, len(rows)), rng.choice([[], [""] * len(names)]))
    if rng.random() < 0.2:
        rows = [[*row, ""] for row in rows]
    titles = rng.sample(TITLES, rng.choice([0, 0, 1, 3]))
    if rng.random() < 0.5:
        titles = [(title + [""] * 9)[: len(rows[0])] for title in titles]
    footer = [["End of report"]] * (rng.random() < 0.2)
    text = io.StringIO(newline="")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    ending = rng.choice(["\n", "\r\n"])
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows(titles + rows + footer)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    options = {"key": "sensor", "value": "temp", "time": rng.choice([(), "ts"])}
    options["encoding"] = encoding if encoding == "cp1252" else None
    return text.getvalue().encode(encoding), options, (keys, times, values, len(footer))


@pytest.mark.parametrize("seed", range(8))
def test_random_dialects_read_back(save, request, seed):
    if seed % 2:
        request.getfixturevalue("small_blocks")
    rng = random.Random(seed)
    for _ in range(50):
        data, options, (keys, times, values, footers) = random_file(rng)
        result = read(save(data), **options)
        assert result.values == values, data[:600]
        assert result[result.layout.key[0]] == keys
        assert result.times == [nanos(time) for time in times]
        assert len(result.rejects) == footers


def test_damaged_files_give_rows_or_one_clear_line(save):
    rng = random.Random(99)
    outcomes = set()
    for _ in range(300):
        data, options, _ = random_file(rng)
        data = bytearray(data[: rng.choice([40, 200, 1000])])
        for _ in range(rng.randrange(6)):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = rng.choice(
                [b'"', b"\r", b"\n", b"\0", b"#", b",", b"{"]
            )
        try:
            result = read(save(bytes(data)), **rng.choice([options, {}, {"value": "*"}]))
            outcomes.add(result.read >= len(result.values))
        except EwabeamError as error:
            outcomes.add(str(error).count("\n"))
    assert sorted(map(int, outcomes)) == [0, 1]

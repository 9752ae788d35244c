import json
import random
from itertools import pairwise

import pytest

from ewabeam.errors import UsageError
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.rows import NoRows
from ewabeam_jobs.reading.messages import read_messages, survey_messages
from ewabeam_jobs.reading.pipe import TextStream
from reading.tools import Result, nanos, read


def message(n, **changes):
    return json.dumps({"ts": 1710000000 + n, "id": "a", "m": {"v": n}} | changes).encode()


def messages(payloads, sample=None, keys=None, arrivals=None, **options):
    layout = survey_messages(sample or payloads, ReadOptions(**options))
    offsets = range(100, 100 + len(payloads))
    return Result(layout, [read_messages(payloads, layout, "topic", offsets, keys, arrivals)])


@pytest.mark.parametrize("count", [1, 10_000])
def test_bad_messages_are_rejected_one_by_one(count):
    bad = [
        b"",
        b"\xff",
        b"not json",
        b"null",
        message(0) + b"\n" + message(1),
        message(0, id=None),
        message(0, ts="soon"),
        message(0, m={}),
        message(0, m=5),
        message(0, id="x" * limits.MESSAGE_BYTES),
        b'{"a":' * 100_000,
    ]
    good = [message(n) for n in range(count)]
    payloads = [*good, *bad, message(7, m={"v": "high"}), *good]
    result = messages(payloads, key="id", value="m.v")
    assert result.values == [*range(count), None, *range(count)]
    assert result.rejected == list(range(100 + count, 101 + count + len(bad)))
    assert result.read == len(payloads)
    assert json.loads(result.rejects[2].to_json())["offset"] == 102 + count


@pytest.mark.parametrize("lacking", [b"", b', "in": {"v": null}'])
def test_a_null_reading_is_missing_but_an_absent_one_is_rejected(lacking):
    payloads = [
        b'{"ts": 1710000000, "id": "v"%b}' % v for v in (b', "v": 1', b', "v": null', lacking)
    ]
    assert messages(payloads[:2], key="id", value="v").values == [1, None]
    assert messages(payloads, key="id", value="v").rejected == [102]


def test_one_message_gives_types_that_hold_for_later_ones():
    later = [message(1, ts=1710000001.25, id=7, m={"v": 0.5}), message(2, m={"v": None}, new=1)]
    result = messages(later, [message(0)], key="id")
    assert (result.values, result["id"], result.rejects) == ([0.5, None], ["7", "a"], [])
    assert result.times[0] == 1710000001_250_000_000
    assert result.parts[0].new_fields == {"new"}


def test_no_change_of_type_stops_a_stream():
    oddities = [
        None,
        True,
        0,
        -1.5,
        1e300,
        2**63,
        17 * 10**17,
        "",
        "x",
        "1",
        [],
        {"a": 1},
        "\udc00",
    ]
    first = {"ts": 1710000000, "id": 1, "v": 1, "ok": True, "n": 2**40, "f": 0.5, "s": "a"}
    odd = [json.dumps(first | {name: value}).encode() for name in first for value in oddities]
    for payloads in [odd, *([payload] for payload in odd)]:
        result = messages(payloads, [json.dumps(first).encode()], key="id", value="v")
        assert result.read == len(payloads)


def test_a_number_as_a_key_keeps_its_digits():
    assert messages([message(1, id=10**10)], [message(0, id=1)], key="id")["id"] == ["10000000000"]


def test_bare_numbers_are_keyed_by_topic_and_timed_by_arrival():
    payloads, keys = [b"21.5", b"hello", b" 3\n", b"4"], ["home/a", "home/a", b"home/b", None]
    result = messages(
        payloads, None, keys, [1000, 2000, 3001, 4000], key_from_message=True, value="temp"
    )
    assert (result["temp"], result["key"], result.times) == (
        [21.5, 3],
        ["home/a", "home/b"],
        [1000, 3000],
    )
    assert result.rejected == [101, 103]


def test_a_survey_needs_one_readable_message():
    with pytest.raises(NoRows):
        survey_messages([b"hello", b"{}"], ReadOptions())
    with pytest.raises(UsageError, match="did you mean 'id'"):
        survey_messages([message(0)], ReadOptions(key="idd"))


def test_the_repeated_hour_is_followed_from_message_to_message():
    payloads = [message(0, ts=f"2025-10-26 02:{minute}") for minute in ("10", "40", "10", "40")]
    layout = survey_messages(payloads, ReadOptions(key="id", timezone="Europe/Berlin"))
    result = Result(layout, [read_messages([p], layout, "clocks", [0]) for p in payloads])
    assert result.times == [nanos(f"2025-10-26 {t}") for t in ("00:10", "00:40", "01:10", "01:40")]


def streamed(chunks, layout=None, **options):
    stream = TextStream(ReadOptions(**options), layout)
    parts = [stream.read(chunk) for chunk in chunks]
    parts.append(stream.read(b"", final=True))
    return Result(stream.layout, parts)


TEXTS = {
    "csv": "Log\nts;id;v\n"
    + "".join(f'{13 + n}.3.2024;"é\n{n}";{n},5\n' for n in range(15))
    + "cut",
    "jsonl": "".join(message(n).decode() + "\r\n" for n in range(15)) + "cut",
}


@pytest.mark.parametrize("form", TEXTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_any_chunks_of_a_pipe_read_like_the_file(save, form, encoding):
    data = TEXTS[form].encode(encoding)
    whole = read(save(data), key="id")
    rng = random.Random(4)
    for count in (0, 5, 50, len(data)):
        cuts = [0, *sorted(rng.sample(range(len(data)), count)), len(data)]
        result = streamed([data[a:b] for a, b in pairwise(cuts)], key="id")
        assert result.table.equals(whole.table)
        assert (result.lines, result.rejected) == (whole.lines, whole.rejected)


def test_a_resumed_pipe_keeps_the_format_and_reads_its_own_header():
    layout = streamed([b"ts,v\n13/01/2024,1\n"]).layout
    result = streamed([b"v;ts\n", b"2;01/02/2024\n"], layout)
    assert (result.values, result.times) == ([2], [nanos("2024-02-01")])


def test_a_pipe_goes_on_after_a_line_that_is_too_long():
    chunks = [b"k,v\na,1\n", *[b"x" * limits.MIB] * 20, b"x\na,2\n"]
    result = streamed(chunks, key="k")
    assert (result.values, result.lines, result.rejected) == ([1, 2], [2, 4], [3])


def test_a_message_s_arrival_shows_its_pass_through_the_repeated_hour():
    instants = [nanos("2025-10-26 00:30"), nanos("2025-10-26 01:30")]
    for key, instant in zip("ab", instants, strict=True):
        payload = b'{"k": "%b", "ts": "2025-10-26 02:30", "v": 1}' % key.encode()
        result = messages(
            [payload], None, None, [instant + 10**9], key="k", timezone="Europe/Berlin"
        )
        assert result.times == [instant]

import random
from contextlib import suppress
from datetime import timedelta

import pytest

from ewabeam import UsageError
from ewabeam.core.plan import plan_for
from ewabeam.durations import parse_duration
from ewabeam.options import AVERAGE_OPTIONS, Options


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beta": 1}, "beta=1 is out of range: it must be 0 <= beta < 1"),
        ({"beta": float("nan")}, "beta=nan is out of range"),
        ({"beta": "0,9"}, "beta='0,9' is not a number"),
        ({"alpha": 0}, "alpha=0 .* 0 < alpha <= 1"),
        ({"memory": 0.5}, "memory=0.5 .* >= 1"),
        ({"span": float("inf")}, "span=inf is out of range"),
        ({"com": -1}, "com=-1 .* >= 0"),
        ({"halflife": 0}, "halflife=0 .* > 0"),
        ({"halflife": "0s"}, "halflife=0s .* > 0"),
        ({"halflife": "-5s"}, "halflife=-5s .* > 0"),
        ({"halflife": "1M"}, "not a duration"),
        ({"halflife": "1s", "stats": "raw"}, "raw has no meaning"),
        ({"halflife": "1s", "start": 0}, "start=0.0 has no meaning"),
        ({"alpha_column": "a", "start": "corrected"}, "corrected has no meaning"),
        ({"stats": "sma"}, "needs window"),
        ({"window": 3}, "add sma"),
        ({"stats": "sma", "window": 1.5}, "window=1.5 .* whole number"),
        ({"stats": "maen"}, "did you mean 'mean'"),
        ({"min_count": -1}, "min_count=-1"),
        ({"start": "last"}, "corrected, first or a finite number"),
        ({"bta": 0.5}, "did you mean 'beta'"),
    ],
)
def test_refusals_name_the_option(options, message):
    with pytest.raises(UsageError, match=message):
        Options.of(**options)


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("90s", 90), ("1.5h", 5400), ("7d", 604800), ("1h 30min", 5400), (timedelta(minutes=2), 120)],
)
def test_durations(given, seconds):
    assert parse_duration(given, "wait") == seconds * 10**9


def test_differences_name_what_changed_and_only_that():
    saved = Options.of(value="x", time="t", halflife="60s")
    assert (
        saved.differences(Options.of(value="x", time="t", halflife="1min", start="corrected")) == []
    )
    assert saved.differences(Options.of(value="y", time="t", halflife="2min")) == [
        "value was x, and is now y",
        "halflife was 60s, and is now 2min",
    ]


def test_a_stat_that_is_not_asked_for_keeps_no_state():
    widths = [len(plan_for(Options.of(value="x", stats=s)).blank) for s in ("count", "ewa", "std")]
    assert widths == [2, 4, 6]


def test_fuzzed_options_are_refused_or_survive_a_round_trip():
    chance, accepted = random.Random(0), 0
    atoms = [
        *"0159.-e ,",
        "s",
        "min",
        "d",
        "inf",
        "nan",
        "1e308",
        "1e-320",
        "9" * 40,
        "٣",
        "\0",
        "ewa",
    ]
    for _ in range(5000):
        text = "".join(chance.choices(atoms, k=chance.randint(0, 4)))
        with suppress(UsageError):
            options = Options.of(**{chance.choice(AVERAGE_OPTIONS): text})
            accepted += 1
            assert Options.of(**options.arguments()) == options
    assert accepted > 100

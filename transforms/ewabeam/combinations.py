"""Options that have no meaning together, each refused with the reason."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ewabeam.errors import UsageError

if TYPE_CHECKING:
    from ewabeam.options import Options

# The options that serve certain stats alone, and that those cannot do without.
STAT_OPTIONS = {"window": {"sma"}, "against": {"cov", "corr"}}
_MEANINGS = {"window": "the number of readings to average", "against": "the column to compare with"}
_HELD_STATS = ("ewa", "mean", "count", "error")
_ANGLE_STATS = (*_HELD_STATS, "sma", "prior", "weight")


def check_combination(options: "Options") -> None:
    for rules in (_stat_options, _starts, _weights, _angles, _columns):
        for reason in rules(options):
            raise UsageError(reason)


def _stat_options(options: "Options") -> Iterator[str]:
    for name, users in STAT_OPTIONS.items():
        setting, used = getattr(options, name), sorted(users & set(options.stats))
        if used and setting is None:
            yield f"the stat {used[0]} needs {name}, {_MEANINGS[name]}"
        if setting is not None and not used:
            stats = " or ".join(sorted(users))
            yield f"{name}={setting} is for the stat {stats}; add {stats} to stats"


def _estimate(options: "Options") -> str | None:
    """In words, an option that starts the average from a number that is no reading."""
    if "raw" in options.stats:
        return "the stat raw"
    return f"start={options.start}" if isinstance(options.start, float) else None


def _starts(options: "Options") -> Iterator[str]:
    if options.decays_with_time and (estimate := _estimate(options)):
        yield (
            f"{estimate} has no meaning with a halflife in time: "
            "an estimate from before the first reading has no time to decay from"
        )
    if options.alpha_column and options.start == "corrected":
        yield (
            "start=corrected has no meaning with alpha_column: "
            "each row's alpha already is its share of the average"
        )
    if options.against and isinstance(options.start, float):
        yield f"start={options.start} has no meaning with against: one number cannot start a pair"


def _weights(options: "Options") -> Iterator[str]:
    given = options.weighed_by
    if len(given) > 1:
        yield (
            f"{given[1]} has no meaning with {given[0]}: each gives the readings their weights; "
            "for sensors of both kinds, run a job for each"
        )
    fixed = "alpha_column" if options.alpha_column else _estimate(options)
    if given and (fixed := fixed or (options.start == "first" and "start=first") or None):
        yield f"{fixed} has no meaning with {given[0]}: it fixes a share that the weights decide"
    if options.hold and not all(decay.halflife_nanos for decay in options.decays):
        yield "hold needs a halflife in time, such as 10min, and no other decay: it averages time"
    for stat in options.stats if options.hold else ():
        if stat not in _HELD_STATS:
            yield (
                f"the stat {stat} has no meaning with hold, which averages over time and not over "
                f"readings; it gives {', '.join(_HELD_STATS)}"
            )


def _angles(options: "Options") -> Iterator[str]:
    if not options.angle:
        return
    for stat in options.stats:
        if stat not in _ANGLE_STATS:
            yield (
                f"the stat {stat} has no meaning for an angle, since 359 lies beside 0; "
                f"an angle gives {', '.join(_ANGLE_STATS)}"
            )
    if estimate := _estimate(options):
        yield f"{estimate} has no meaning for an angle, whose average is one of vectors"
    for name in options.value or ("*",):
        if options.is_angle(name) and options.is_counter(name):
            yield f"column {name!r} cannot be a counter and also an angle"


def _columns(options: "Options") -> Iterator[str]:
    for name in set(options.value) & {*options.key, options.time}:
        yield f"column {name!r} cannot be a value and also the key or time"
    for role, column in (("the weight", options.weight_column), ("against", options.against)):
        if column and column in (*options.key, options.time):
            yield f"column {column!r} cannot be {role} and also the key or time"
    if options.against in options.value and options.is_counter(options.against or ""):
        yield f"against={options.against} has no meaning: it is a counter, whose counts only rise"

"""What the other options mean with `--long`. Light to import."""

from collections.abc import Iterable, Sequence
from typing import Any

from ewabeam.errors import UsageError
from ewabeam.options import STATS, VALUE_KINDS, Options
from ewabeam.watch.rules import FIELD, VALUE, WatchRules, matches
from ewabeam_jobs.formats.spelling import is_misspelling

__all__ = [
    "FIELD",
    "VALUE",
    "awaited_fields",
    "check_alerted_fields",
    "check_alerts",
    "is_pattern",
    "matches",
    "with_long",
]


def with_long(given: dict[str, Any]) -> dict[str, Any]:
    """The options with the fields' patterns in `long`, since the only value is then VALUE."""
    if not given.get("long"):
        return given | {"long": ()}
    kinds = {kind: list(given.get(kind) or ()) for kind in VALUE_KINDS}
    named = [name for names in kinds.values() for name in names if name not in ("*", VALUE)]
    patterns = tuple(dict.fromkeys([*(given.get("value") or ()), *named])) or ("*",)
    for kind, names in kinds.items():
        others = [pattern for pattern in patterns if not matches(pattern, names)]
        if names and others and VALUE not in names:
            raise UsageError(
                f"with --long all fields are averaged alike, so --{kind} {names[0]} cannot go with "
                f"{others[0]!r}: run one job for the {kind}s, and one for the other fields"
            )
    every = {kind: ["*"] for kind, names in kinds.items() if names}
    return given | every | {"long": patterns, "value": ()}


def check_alerts(rules: WatchRules, averages: dict[str, Any], patterns: Iterable[str]) -> None:
    for alert in rules.fitted(Options.of(**averages, key=FIELD, value=VALUE)).alerts:
        if alert.only and not is_pattern(alert.only[0]) and not matches(alert.only[0], patterns):
            raise UsageError(
                f"an alert watches the field {alert.only[0]!r}, which --value leaves out"
            )


def awaited_fields(rules: WatchRules, fields: Sequence[str]) -> list[str]:
    """Those that an alert watches, and that are not among `fields`."""
    unmet = (alert for alert in rules.alerts if not any(map(alert.covers, fields)))
    return [*dict.fromkeys(alert.only[0] for alert in unmet if alert.only)]


def check_alerted_fields(rules: WatchRules, fields: Iterable[str], named: Iterable[str]) -> None:
    """A field may be still to come, but an alert on a slip for a known one would never fire."""
    known = [field.casefold() for field in fields]
    for awaited in awaited_fields(rules, [*known, *named]):
        name = awaited.casefold()
        stem, _, stat = name.rpartition("_")
        if stem in known and stat in STATS:
            cause = f"for that stat of {stem!r}, add {stat} to --stats"
        elif near := [field for field in known if is_misspelling(name, field)]:
            cause = f"did you mean {near[0]!r}"
        else:
            continue
        raise UsageError(
            f"an alert watches {awaited!r}, which is no field so far ({cause}); "
            f"if it is still to come, name it: --value '*' --value {awaited!r}"
        )


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name

"""What the other options mean with `--long`. Light to import."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from ewabeam.errors import UsageError
from ewabeam.options import VALUE_KINDS, Options
from ewabeam.watch.rules import FIELD, VALUE, WatchRules

__all__ = ["FIELD", "VALUE", "check_alerts", "is_pattern", "matches", "with_long"]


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
        if alert.only and not matches(alert.only[0], patterns):
            raise UsageError(
                f"an alert watches the field {alert.only[0]!r}, which --value leaves out"
            )


def matches(field: str, patterns: Iterable[str]) -> bool:
    """In any letter case. Only * and ? are wild, since names hold brackets: temp [C]."""
    name = field.strip().casefold()
    return any(fnmatchcase(name, p.strip().casefold().replace("[", "[[]")) for p in patterns)


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name

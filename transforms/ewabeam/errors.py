"""The errors that a user can cause. Each message is one line that names the cause."""

import difflib
from collections.abc import Iterable


class EwabeamError(Exception):
    """A job or a call cannot go on."""


class UsageError(EwabeamError, ValueError):
    """The options are wrong."""


class DataError(EwabeamError, ValueError):
    """The input cannot be read or folded."""


class StateError(EwabeamError):
    """A saved state cannot be used."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is none of `choices`, with the nearest one as a hint."""
    by_lower = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return UsageError(f"unknown {kind} {name!r}; did you mean {by_lower[near[0]]!r}?")
    names = [repr(choice) for choice in by_lower.values()]
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UsageError(f"unknown {kind} {name!r}; choose from {listed}")

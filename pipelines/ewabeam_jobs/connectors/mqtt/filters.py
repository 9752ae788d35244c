"""Which topics a subscription's filter takes."""

import re
from collections.abc import Sequence

_SHARED = re.compile(r"\$share/[^/]+/|\$queue/")


def filter_levels(subscription: str) -> list[str]:
    """Without the name of a group that shares the subscription."""
    group = _SHARED.match(subscription)
    return subscription[group.end() if group else 0 :].split("/")


def overlap(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether some topic matches both filters, each given as levels. A topic is a filter too."""
    for one, other in ((first, second), (second, first)):
        if one[0] in ("+", "#") and other[0].startswith("$"):
            return False
    for one, other in zip(first, second, strict=False):
        if "#" in (one, other):
            return True
        if one != other and "+" not in (one, other):
            return False
    rest = [*first[len(second) :], *second[len(first) :]]
    return rest in ([], ["#"])

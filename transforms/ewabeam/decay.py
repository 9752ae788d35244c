"""The ways to say how fast old readings fade, each turned into the same two numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Context, Decimal
from fractions import Fraction

from ewabeam.durations import parse_duration
from ewabeam.errors import UsageError


def _halflife_alpha(readings: Fraction) -> Fraction:
    # Decimal's power is the same on every machine, which libm's is not.
    context = Context(prec=60)
    exponent = context.divide(-readings.denominator, readings.numerator)
    return 1 - Fraction(context.power(Decimal(2), max(exponent, Decimal(-2000))))


# option: (its range in words, the test for that range, the learning rate that it stands for)
_RULES: dict[str, tuple[str, Callable[[float], bool], Callable[[Fraction], Fraction]]] = {
    "beta": ("0 <= beta < 1", lambda x: 0 <= x < 1, lambda x: 1 - x),
    "alpha": ("0 < alpha <= 1", lambda x: 0 < x <= 1, lambda x: x),
    "memory": ("memory >= 1", lambda x: x >= 1, lambda x: 1 / x),
    "span": ("span >= 1", lambda x: x >= 1, lambda x: 2 / (x + 1)),
    "com": ("com >= 0", lambda x: x >= 0, lambda x: 1 / (x + 1)),
    "halflife": ("halflife > 0", lambda x: x > 0, _halflife_alpha),
}
DECAY_OPTIONS = (*_RULES, "alpha_column")


@dataclass(frozen=True)
class Decay:
    """One decay: fixed per reading, by elapsed time, or from a column."""

    option: str
    text: str = field(compare=False)
    beta: float = 0.0
    alpha: float = 0.0
    halflife_nanos: int = 0
    column: str | None = None

    @property
    def rate(self) -> tuple[float, float, int, str | None]:
        """The same for each spelling, as for beta=0.9 and memory=10."""
        return self.beta, self.alpha, self.halflife_nanos, self.column

    @property
    def label(self) -> str:
        """What tells this decay's output columns from another's, such as `beta0.9`."""
        return f"alpha_{self.column}" if self.column else self.option + self.text


def parse_decay(option: str, value: object) -> Decay:
    if option == "alpha_column":
        return Decay(option, str(value), column=str(value))
    allowed, in_range, to_alpha = _RULES[option]
    out_of_range = UsageError(f"{option}={value} is out of range: it must be {allowed}")
    number = as_number(value)
    if number is None and option == "halflife":
        if str(value).startswith("-") or not (nanos := parse_duration(value, option)):
            raise out_of_range
        text = f"{Decimal(nanos) / 10**9:f}s" if isinstance(value, timedelta) else str(value)
        return Decay(option, text.replace(" ", ""), halflife_nanos=nanos)
    if number is None:
        raise UsageError(f"{option}={value!r} is not a number: it must be {allowed}")
    if not (math.isfinite(number) and in_range(number)):
        raise out_of_range
    # From the digits as typed, so that beta=0.9, alpha=0.1 and memory=10 give the same bits.
    alpha = to_alpha(Fraction(repr(number)))
    return Decay(option, repr(number).removesuffix(".0"), float(1 - alpha), float(alpha))


def as_number(value: object) -> float | None:
    """`value` as a float if it is a number or spells one."""
    try:
        return float(str(value))
    except ValueError:
        return None

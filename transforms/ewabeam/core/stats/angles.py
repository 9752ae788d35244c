"""Degrees to unit vectors and back, by series, since libm's sin and atan2 vary by machine."""

import math

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam.core.compiling import kernel, step

_RADIAN = 180 / math.pi
_SINE = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(17, 0, -2))
_COSINE = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(18, -1, -2))
_ARCTANGENT = tuple((-1) ** (n // 2) / n for n in range(41, 0, -2))
_TAN_22_5 = math.sqrt(2) - 1
_CANCELLED = 1e-12  # a mean vector this short points wherever rounding left it
_ROUNDING = 4e-13  # degrees that the way to a vector and back may cost


@step
def _series(terms: tuple[float, ...], square: float) -> float:
    total = 0.0
    for term in terms:
        total = total * square + term
    return total


@step
def _in_one_turn(degrees: float) -> float:
    """The same direction, between -360 and 360. IEEE 754 makes the remainder exact."""
    return degrees if abs(degrees) < 360.0 else float(np.fmod(degrees, 360.0))


@step
def _bearing(degrees: float) -> float:
    degrees = degrees + 360.0 if degrees < 0.0 else degrees + 0.0
    return 0.0 if degrees == 360.0 else degrees


@step
def _turn(start: float, end: float) -> float:
    turn = _in_one_turn(_in_one_turn(end) - start)
    return turn - 360.0 if turn > 180.0 else turn + 360.0 if turn <= -180.0 else turn + 0.0


@kernel
def to_vectors(degrees: Numbers, easts: Numbers, norths: Numbers) -> None:
    for row in range(len(degrees)):
        easts[row] = _in_one_turn(degrees[row])
    for row in range(len(degrees)):  # with no call in it, this loop does several rows at once
        quarters = np.floor(easts[row] / 90.0 + 0.5)
        rest = (easts[row] - 90.0 * quarters) / _RADIAN
        east, north = rest * _series(_SINE, rest * rest), _series(_COSINE, rest * rest)
        quarters -= 4.0 * np.floor(quarters / 4.0)
        if quarters == 1.0 or quarters == 3.0:
            east, north = north, -east
        easts[row], norths[row] = (-east, -north) if quarters >= 2.0 else (east, north)


@kernel
def to_degrees(easts: Numbers, norths: Numbers, latest: Numbers, out: Numbers) -> None:
    """A direction within rounding of the `latest` bearing is that, so a steady one stays steady."""
    for row in range(len(out)):
        east, north = abs(easts[row]), abs(norths[row])
        short, long = (north, east) if east > north else (east, north)
        is_steep = short > _TAN_22_5 * long
        tangent = (short - long if is_steep else short) / (short + long if is_steep else long)
        angle = tangent * _series(_ARCTANGENT, tangent * tangent) * _RADIAN + 45.0 * is_steep
        angle = 90.0 - angle if east > north else angle
        angle = 180.0 - angle if norths[row] < 0.0 else angle
        angle = _bearing(-angle if easts[row] < 0.0 else angle)
        out[row] = angle if long > _CANCELLED else math.nan
    for row in range(len(out)):
        gap = abs(latest[row] - out[row])
        if gap < _ROUNDING or gap > 360.0 - _ROUNDING:
            out[row] = latest[row]


@kernel
def turns(starts: Numbers, ends: Numbers, out: Numbers) -> None:
    """The shorter way round from each start to its end, in (-180, 180]."""
    for row in range(len(out)):
        out[row] = _turn(starts[row], ends[row])


@kernel
def bearings(degrees: Numbers, out: Numbers) -> None:
    """The same directions, in [0, 360)."""
    for row in range(len(out)):
        out[row] = _bearing(_in_one_turn(degrees[row]))

"""Degrees to unit vectors and back, by series, since libm's sin and atan2 vary by machine."""

import math

import numpy as np

from ewabeam.core.arrays import Numbers, empty
from ewabeam.core.compiling import kernel, step

_RADIAN = 180 / math.pi
# Each has an odd number of terms, the highest first.
_SINE = np.array([(-1) ** (n // 2) / math.factorial(n) for n in range(17, 0, -2)])
_COSINE = np.array([(-1) ** (n // 2) / math.factorial(n) for n in range(16, -1, -2)])
_ARCTANGENT = np.array([(-1) ** (n // 2) / n for n in range(41, 0, -2)])
_TAN_22_5 = math.sqrt(2) - 1
_AT_ONCE = 256
_CANCELLED = 1e-12  # a mean vector this short points wherever rounding left it
_ROUNDING = 4e-13  # degrees that the way to a vector and back may cost


@kernel
def _series(terms: Numbers, xs: Numbers, out: Numbers) -> None:
    """A polynomial in x². Each term passes over many rows, so that several are done at once."""
    for start in range(0, len(xs), _AT_ONCE):
        some, totals = xs[start : start + _AT_ONCE], out[start : start + _AT_ONCE]
        for row in range(len(some)):
            totals[row] = terms[0]
        for place in range(1, len(terms), 2):
            first, second = terms[place], terms[place + 1]
            for row in range(len(some)):
                square = some[row] * some[row]
                totals[row] = (totals[row] * square + first) * square + second


@step
def _in_one_turn(degrees: float) -> float:
    """The same direction, between -360 and 360. IEEE 754 makes the remainder exact."""
    return float(np.fmod(degrees, 360.0)) if abs(degrees) >= 360.0 else degrees


@step
def _bearing(degrees: float) -> float:
    degrees = degrees + 360.0 if degrees < 0.0 else degrees + 0.0
    return 0.0 if degrees == 360.0 else degrees


@step
def _turn(start: float, end: float) -> float:
    turn = _in_one_turn(_in_one_turn(end) - start)
    return turn - 360.0 if turn > 180.0 else turn + 360.0 if turn <= -180.0 else turn + 0.0


def to_vectors(degrees: Numbers) -> tuple[Numbers, Numbers]:
    """How far east and how far north each direction leads."""
    quarters, rests, easts, norths = empty((4, len(degrees)), np.float64)
    is_wide = abs(degrees) >= 360.0
    _split_quarters(np.fmod(degrees, 360.0, out=degrees.copy(), where=is_wide), quarters, rests)
    _series(_SINE, rests, easts)
    _series(_COSINE, rests, norths)
    _turn_quarters(quarters, rests, easts, norths)
    return easts, norths


@kernel
def _split_quarters(degrees: Numbers, quarters: Numbers, rests: Numbers) -> None:
    """Whole quarter turns from 0 to 3, which is exact in degrees, and the rest in radians."""
    for row in range(len(degrees)):
        whole = np.floor(degrees[row] / 90.0 + 0.5)
        rests[row] = (degrees[row] - 90.0 * whole) / _RADIAN
        quarters[row] = whole - 4.0 * np.floor(whole / 4.0)


@kernel
def _turn_quarters(quarters: Numbers, rests: Numbers, easts: Numbers, norths: Numbers) -> None:
    for row in range(len(quarters)):
        east, north = rests[row] * easts[row], norths[row]
        is_odd = (quarters[row] == 1.0) | (quarters[row] == 3.0)
        sign = -1.0 if quarters[row] >= 2.0 else 1.0
        easts[row] = sign * (north if is_odd else east)
        norths[row] = sign * (-east if is_odd else north)


def to_degrees(easts: Numbers, norths: Numbers, latest: Numbers, out: Numbers) -> None:
    """A direction within rounding of the `latest` bearing is that, so a steady one stays steady."""
    tangents, ratios = empty((2, len(out)), np.float64)
    _fold_eighths(easts, norths, tangents)
    _series(_ARCTANGENT, tangents, ratios)
    _unfold_eighths(easts, norths, tangents, ratios, latest, out)


@step
def _sides(east: float, north: float) -> tuple[float, float, bool]:
    """The shorter and the longer, and whether the vector is nearer to a diagonal than an axis."""
    east, north = abs(east), abs(north)
    short, long = north if east > north else east, east if east > north else north
    return short, long, short > _TAN_22_5 * long


@kernel
def _fold_eighths(easts: Numbers, norths: Numbers, tangents: Numbers) -> None:
    """The tangent of each vector's angle with the nearest axis or diagonal."""
    for row in range(len(tangents)):
        short, long, is_steep = _sides(easts[row], norths[row])
        across, along = short - long if is_steep else short, short + long if is_steep else long
        tangents[row] = across / along if long > _CANCELLED else math.nan


@kernel
def _unfold_eighths(
    easts: Numbers,
    norths: Numbers,
    tangents: Numbers,
    ratios: Numbers,
    latest: Numbers,
    out: Numbers,
) -> None:
    for row in range(len(out)):
        east, north, last = easts[row], norths[row], latest[row]
        angle = tangents[row] * ratios[row] * _RADIAN + 45.0 * _sides(east, north)[2]
        angle = 90.0 - angle if abs(east) > abs(north) else angle
        angle = 180.0 - angle if north < 0.0 else angle
        angle = _bearing(-angle if east < 0.0 else angle)
        gap = abs(last - angle)
        out[row] = last if (gap < _ROUNDING) | (gap > 360.0 - _ROUNDING) else angle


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

"""Right answers in exact fractions, written from the definitions, and seeded random tables."""

import math
from fractions import Fraction

import numpy as np
import pyarrow as pa

ALL_STATS = "ewa,var,std,error,zscore,mean,count,sma"
START = 1_735_689_600 * 10**9  # 2025-01-01


def assert_near(actual, expected, tolerance, about="", floor=0):
    assert [x is None for x in actual] == [x is None for x in expected], about
    np.testing.assert_allclose(
        np.array(actual, float), np.array(expected, float), tolerance, floor, err_msg=about
    )


def is_present(reading):
    return reading is not None and math.isfinite(reading)


def exact_prefixes(readings, statistic):
    """`statistic` of the readings so far, as fractions, after each row."""
    seen, results = [], []
    for reading in readings:
        if is_present(reading):
            seen.append(Fraction(reading))
        results.append(statistic(seen) if seen else None)
    return results


def weights(count, beta):
    return [Fraction(str(beta)) ** age for age in range(count - 1, -1, -1)]


def exact_ewa(seen, beta):
    v = sum(
        (1 - Fraction(str(beta))) * w * x
        for w, x in zip(weights(len(seen), beta), seen, strict=True)
    )
    return v / (1 - Fraction(str(beta)) ** len(seen))


def exact_var(seen, beta):
    ws, centre = weights(len(seen), beta), exact_ewa(seen, beta)
    unbias = sum(ws) - sum(w * w for w in ws) / sum(ws)
    squares = sum(w * (x - centre) ** 2 for w, x in zip(ws, seen, strict=True))
    return squares / unbias if unbias else None


def exact_mean(seen):
    return sum(seen) / len(seen)


def random_table(seed, rows=400, keys=5, ties=False):
    """Interleaved keys in time order, with gaps in time and missing readings."""
    chance = np.random.default_rng(seed)
    steps = chance.integers(0 if ties else 1, 4, rows) * 500_000_000
    values = chance.normal(20, 5, rows)
    return pa.table(
        {
            "sensor": [f"s{key}" for key in chance.integers(0, keys, rows)],
            "ts": pa.array(START + np.cumsum(steps), pa.timestamp("ns")),
            "temp": pa.array(values, mask=chance.random(rows) < 0.15),
            "rate": chance.uniform(0, 1, rows),
        }
    )


def shuffled(table, seed):
    return table.take(np.random.default_rng(seed).permutation(len(table)))


def random_splits(table, seed, pieces=6):
    cuts = sorted(np.random.default_rng(seed).integers(0, len(table), pieces - 1).tolist())
    return [table[a:b] for a, b in zip([0, *cuts], [*cuts, len(table)], strict=True)]

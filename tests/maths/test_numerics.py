import math
import sys
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from ewabeam import smooth
from reference import START, assert_near, exact_ewa, exact_mean, exact_prefixes, exact_var

BIGGEST = sys.float_info.max


def stats_of(readings, **options):
    result = smooth(pa.table({"x": pa.array(readings, pa.float64())}), value="x", **options)
    return {name.removeprefix("x_"): column for name, column in result.to_pydict().items()}


def wild_readings(seed, count=40):
    chance = np.random.default_rng(seed)
    scales = chance.choice([5e-324, 1e-300, 1e-9, 1, 1, 1, 1e16, 1e38, 1e160, BIGGEST], count)
    return (chance.uniform(-1, 1, count) * scales).tolist()


def test_the_worked_example():
    stats = stats_of([40, 49], beta=0.9, stats="raw,ewa")
    assert stats["raw"] == [4, 8.5]
    assert stats["ewa"] == [40, pytest.approx(8.5 / 0.19, rel=1e-15)]


def test_mean_is_the_update_with_a_learning_rate_of_one_over_t():
    readings = np.random.default_rng(0).normal(5, 2, 200).tolist()
    estimate = 0
    for t, (x, mean) in enumerate(zip(readings, stats_of(readings)["mean"], strict=True), 1):
        estimate += (x - estimate) / t
        assert mean == pytest.approx(estimate, rel=1e-14)


def test_raw_is_a_start_of_zero_and_equal_decays_give_equal_bits():
    readings = wild_readings(0)
    assert stats_of(readings, stats="raw")["raw"] == stats_of(readings, start=0)["ewa"]
    same = [{"beta": 0.9}, {"alpha": 0.1}, {"memory": 10}, {"span": 19}, {"com": 9}]
    assert len({tuple(stats_of(readings, **decay)["ewa"]) for decay in same}) == 1


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("beta", [0, 0.3, 0.9, 0.999])
def test_against_exact_fractions(seed, beta):
    chance = np.random.default_rng(seed)
    readings = [
        x if x > 3 else [None, math.nan, math.inf][seed % 3] for x in chance.uniform(0, 30, 25)
    ]
    stats = stats_of(readings, beta=beta, stats="ewa,var,mean")
    exact = {
        "ewa": lambda seen: exact_ewa(seen, beta),
        "var": lambda seen: exact_var(seen, beta),
        "mean": exact_mean,
    }
    for name, statistic in exact.items():
        assert_near(stats[name], exact_prefixes(readings, statistic), 1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_wild_readings_keep_every_promise(seed):
    readings, window = wild_readings(seed), seed % 5 + 1
    beta = [0, 0.001, 0.5][seed % 3]
    stats = stats_of(readings, beta=beta, stats="ewa,mean,sma,var", window=window)
    for t in range(1, len(readings) + 1):
        seen = readings[:t]
        for name in ("ewa", "mean", "sma"):
            assert min(seen) <= stats[name][t - 1] <= max(seen)
        exact = [Fraction(x) for x in seen]
        assert stats["sma"][t - 1] == pytest.approx(
            float(exact_mean(exact[-window:])), rel=3e-16, abs=5e-324
        )
        assert stats["mean"][t - 1] == pytest.approx(
            float(exact_mean(exact)), rel=1e-14, abs=5e-324
        )
        if seed < 9 and (variance := exact_var(exact, beta)) is not None:
            expected = math.inf if variance > BIGGEST else float(variance)
            assert stats["var"][t - 1] == pytest.approx(expected, rel=1e-9, abs=1e-300)


@pytest.mark.parametrize("constant", [0.1, 20.1, -1 / 3, 5e-324, 1e-310, BIGGEST, -BIGGEST])
@pytest.mark.parametrize("start", ["corrected", "first"])
def test_a_constant_stays_exactly_constant(constant, start):
    stats = stats_of([constant] * 60, stats="ewa,mean,sma,var", window=7, start=start)
    assert stats["ewa"] == stats["mean"] == stats["sma"] == [constant] * 60
    assert stats["var"] == [None] + [0] * 59


def test_cancellation():
    assert stats_of([1e16, 1, -1e16, 1])["mean"][-1] == 0.5
    assert stats_of([1e16, 3], beta=0)["ewa"] == [1e16, 3]
    assert stats_of([1, 1e38, 2, 3, 4], stats="sma", window=2)["sma"][3:] == [2.5, 3.5]


def test_variance_of_small_changes_on_a_large_level():
    readings = [1e9 + (-1) ** i for i in range(50)]
    expected = float(exact_var([Fraction(x) for x in readings], 0.9))
    assert stats_of(readings, stats="var")["var"][-1] == pytest.approx(expected, rel=1e-6)


def test_variance_comes_back_from_out_of_range():
    stats = stats_of([1e300, -1e300] + [1.0, 2.0] * 1500, beta=0.5, stats="var,std")
    assert stats["var"][1] == math.inf
    assert stats["std"][1] == pytest.approx(math.sqrt(2) * 1e300)
    assert stats["var"][-1] == pytest.approx(1 / 3)


@pytest.mark.parametrize("gap", [1, 999, 10**9 // 3, 10**9, 17 * 10**9 + 1, 900 * 10**9, 10**18])
def test_time_decay_is_accurate_for_any_gap(gap):
    table = pa.table(
        {"t": pa.array([START, START + gap], pa.timestamp("ns")), "up": [0, 1], "down": [1, 0]}
    )
    last = smooth(table, time="t", value="*", halflife="1s", start="first").to_pylist()[1]
    assert last["up_ewa"] == pytest.approx(-math.expm1(-gap / 1e9 * math.log(2)), rel=1e-15, abs=0)
    assert last["down_ewa"] == pytest.approx(2 ** (-gap / 1e9), rel=1e-15, abs=0)


def test_a_gap_too_long_for_a_signed_difference():
    table = pa.table({"t": pa.array([-(2**63) + 1, 2**63 - 1], pa.timestamp("ns")), "x": [0, 1]})
    result = smooth(table, time="t", halflife=f"{2**62}ns", start="first")
    assert result["x_ewa"].to_pylist() == [0, 1 - 2**-4]


def test_each_row_brings_its_own_alpha():
    table = pa.table({"x": [8, 4, None, 2, 6], "a": [0.3, 0.25, None, 0, 1]})
    assert smooth(table, alpha_column="a")["x_ewa"].to_pylist() == [8, 7, 7, 7, 6]
    assert smooth(table, alpha_column="a", start=-2)["x_ewa"][0].as_py() == 1


def test_the_bits_do_not_depend_on_the_machine():
    """The same steps in Python's own floats, which no compiler has fused or reordered."""
    readings = np.random.default_rng(3).normal(0, 1, 500).tolist()
    ewa, weight, expected = readings[0], 1.0, [readings[0]]
    for x in readings[1:]:
        past = weight * 0.9
        weight = past + 1
        gain = 1 / weight
        ewa = ewa + gain * (x - ewa) if gain <= 0.5 else x - past * gain * (x - ewa)
        expected.append(ewa)
    assert stats_of(readings)["ewa"] == expected

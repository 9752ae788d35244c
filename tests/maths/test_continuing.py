"""A state that goes on under other options."""

import random

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest

from ewabeam import SmoothBatches, Smoother, StateError, UsageError, smooth
from in_process import run
from reference import assert_near, random_table

COLUMNS = {"key": "sensor", "time": "ts", "value": "temp"}
TABLE = random_table(3)
EARLIER, LATER = TABLE[:200], TABLE[200:]


@pytest.fixture
def saved(tmp_path):
    def save(rows=EARLIER, **options):
        smoother = Smoother(**COLUMNS | options)
        smoother.update(rows)
        smoother.save(folder := tmp_path / str(len(list(tmp_path.iterdir()))))
        return folder

    return save


def continued(folder, **options):
    return Smoother.load(folder, on_change="continue", **options)


def test_other_options_are_refused_with_advice_that_works(saved):
    with pytest.raises(StateError, match=r"beta was 0.9, and is now 0.5; on_change='continue'"):
        Smoother.load(folder := saved(), beta=0.5)
    smoother = continued(folder, beta=0.5)
    assert smoother.current() == Smoother.load(folder, beta=0.9).current()
    smoother.save(folder)
    assert Smoother.load(folder, beta=0.5).update(LATER) == smoother.update(LATER)


def test_what_cannot_continue_is_refused(saved):
    with pytest.raises(StateError, match="cannot continue, since key was sensor"):
        continued(saved(), key="site")
    with pytest.raises(UsageError, match="only a job can rebuild"):
        Smoother.load(saved(), on_change="rebuild")


def test_the_readings_keep_their_weights_and_fade_by_the_new_decay(saved):
    rows = TABLE.drop_null()
    smoother = continued(saved(rows[:50], key=None, stats="ewa,sum,var"), beta=0.75)
    last = smoother.update(rows[50:55]).to_pylist()[-1]
    x = rows["temp"].to_numpy()[:55]
    weights = np.append(0.9 ** np.arange(49, -1, -1) * 0.75**5, 0.75 ** np.arange(4, -1, -1))
    assert last["temp_sum"] == pytest.approx(x @ weights, rel=1e-13)
    assert last["temp_ewa"] == pytest.approx(np.average(x, weights=weights), rel=1e-13)
    assert last["temp_var"] == pytest.approx(np.cov(x, aweights=weights), rel=1e-12)


@pytest.mark.parametrize(
    ("new", "kept", "fresh"),
    [
        ({"stats": "ewa,std,mean"}, ["temp_ewa", "temp_std"], ["temp_mean"]),
        ({"stats": "std,sma", "window": 7}, ["temp_std"], ["temp_sma"]),
        ({"stats": "sma,count,sum", "window": 3}, ["temp_sma", "temp_count"], ["temp_sum"]),
        ({"stats": "sum,weight,corr", "against": "rate"}, [], ["temp_sum", "temp_corr"]),
        ({"memory": 10}, ["temp_ewa", "temp_std"], []),
        ({"beta": [0.5, 0.9]}, ["temp_std_beta0.9"], ["temp_ewa_beta0.5", "temp_std_beta0.5"]),
        ({"value": ["rate", "temp"]}, ["temp_ewa", "temp_sma"], ["rate_ewa", "rate_sma"]),
        ({"counter": "temp"}, [], ["temp_rate", "temp_ewa", "temp_std", "temp_sma"]),
        ({"angle": "temp", "stats": "ewa,mean,sma"}, [], ["temp_ewa", "temp_mean", "temp_sma"]),
        ({"stale": "4s"}, ["temp_std"], []),
    ],
)
def test_what_the_record_has_is_kept_and_the_rest_starts_afresh(saved, new, kept, fresh):
    old = {"stats": "ewa,std,sma", "window": 3}
    result = continued(saved(**old), **new).update(LATER)
    options = COLUMNS | old | new
    options["window"] = options["window"] if "sma" in options["stats"] else None
    for names, expected in (
        (kept, smooth(TABLE, **options)[200:]),
        (fresh, smooth(LATER, **options)),
    ):
        assert result.select(names).to_pydict() == expected.select(names).to_pydict()


def random_options(chance):
    while True:
        stats = ["ewa", *chance.sample(["mean", "std", "sma", "sum", "prior", "corr", "raw"], 2)]
        decays = [{"beta": 0.5}, {"span": 3}, {"halflife": "2s"}, {"alpha_column": "rate"}]
        kinds = [{}, {"hold": True}, {"weight_column": "rate"}, {"start": "first"}, {"start": 20}]
        options = chance.choice(decays) | chance.choice(kinds)
        options |= {"stats": "ewa,mean" if "hold" in options else stats}
        options |= {"angle": chance.random() < 0.2, "decay_missing": chance.random() < 0.3}
        options |= {"window": chance.choice([2, 5])} if "sma" in options["stats"] else {}
        options |= {"against": "rate"} if "corr" in options["stats"] else {}
        try:
            Smoother(**COLUMNS, **options)
        except UsageError:
            continue
        return dict.fromkeys(["hold", "weight_column", "start", "window", "against"]) | options


def test_after_any_changes_the_averages_stay_among_the_readings_and_end_as_if_always_so(saved):
    table = random_table(4, rows=900, keys=2)
    table = table.set_column(2, "temp", pa.array(table["temp"].to_numpy() / 10 + 18))
    for seed in range(60):
        chance = random.Random(seed)
        folder = saved(table[: chance.choice([1, 50])], **random_options(chance))
        for rows in (table[50 : chance.choice([50, 52, 100])], table[100:]):
            smoother = continued(folder, **(options := random_options(chance)))
            result = smoother.update(rows)
            smoother.save(folder)
            for name in {"temp_ewa", "temp_mean", "temp_sma", "temp_prior"} & {
                *result.schema.names
            }:
                assert all(18 < x < 22 for x in result[name].drop_null().to_pylist()), (seed, name)
        always = smooth(table, **COLUMNS, **options)
        for name in result.schema.names[table.num_columns :]:
            ends = (each[name][-20:].to_pylist() for each in (result, always))
            assert_near(*ends, 0.01 if name == "temp_mean" else 1e-9, f"{seed}, {name}")


def test_a_transform_continues_from_its_initial_state(saved):
    options = COLUMNS | {"halflife": "5s", "stats": "ewa,drift"}

    def build(pipeline, **more):
        transform = SmoothBatches(initial_state=folder, **options, **more)
        return pipeline | beam.Create([LATER]) | transform

    folder = saved()
    with pytest.raises(StateError, match="on_change='continue'"):
        run(build)
    batches, _ = run(lambda pipeline: build(pipeline, on_change="continue"))
    result = pa.Table.from_batches(batches).drop_columns("late").sort_by("ts")
    assert result.to_pydict() == continued(folder, **options).update(LATER).to_pydict()

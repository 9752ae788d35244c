"""The stats and options for each kind of sensor give the same bits on Flink."""

import pyarrow.parquet as pq

from ewabeam import smooth
from ewabeam_jobs.cli import main
from reference import random_table


def test_a_batch_job_gives_the_bits_of_the_library(flink):
    pq.write_table(table := random_table(5), "in.parquet")
    options = {"key": "sensor", "time": "ts", "counter": "temp", "against": "rate"}
    options |= {"halflife": "5s", "stale": "3s", "stats": "ewa,sum,prior,drift,corr"}
    job = ["batch", "in.parquet", "-o", "out.parquet", *(f"--{n}={x}" for n, x in options.items())]
    assert main([*job, "--runner", "flink", "--", *flink.beam_args]) == 0
    assert (
        pq.read_table("out.parquet").sort_by("ts").to_pydict()
        == smooth(table, **options).to_pydict()
    )

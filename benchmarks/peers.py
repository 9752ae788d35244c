"""The same work without ewabeam, one process a run: peers.py PEER INPUT OUTPUT [SETTING...]."""

import sys


def polars_stats(pl, values, settings):
    """The expressions for ewa, mean and count, or for what `settings` asks instead."""
    stats = {}
    for name in values:
        x = pl.col(name)
        ewa = x.ewm_mean(alpha=0.1, ignore_nulls=True)
        if "halflife" in settings:
            ewa = x.ewm_mean_by("ts", half_life="30s")
        stats[f"{name}_ewa"] = ewa
        if "spread" in settings:
            stats[f"{name}_std"] = x.ewm_std(alpha=0.1, ignore_nulls=True)
            stats[f"{name}_zscore"] = (x - ewa.shift()) / stats[f"{name}_std"].shift()
        else:
            stats[f"{name}_mean"] = x.cum_sum()
            stats[f"{name}_count"] = x.cum_count()
    if "one-key" not in settings:
        stats = {name: stat.over("sensor") for name, stat in stats.items()}
    means = [pl.col(f"{v}_mean") / pl.col(f"{v}_count") for v in values if f"{v}_mean" in stats]
    return stats, means


def polars(source, target, *settings):
    import polars as pl

    if source.endswith(".csv"):
        frame = pl.scan_csv(source, try_parse_dates="timed" in settings)
    else:
        frame = (pl.scan_ndjson if source.endswith(".jsonl") else pl.scan_parquet)(source)
    values = frame.collect_schema().names()[2:]
    if "timed" in settings and source.endswith(".jsonl"):
        frame = frame.with_columns(pl.col("ts").str.to_datetime("%Y-%m-%d %H:%M:%S%.f"))
    if "categorical" in settings:
        frame = frame.with_columns(pl.col("sensor").cast(pl.String).cast(pl.Categorical))
    if "sort" in settings:
        frame = frame.sort("ts")
    stats, means = polars_stats(pl, values, settings)
    frame = frame.with_columns(**stats).with_columns(means)
    if target.endswith(".csv"):
        frame.sink_csv(target)
    else:
        compression = next(s for s in settings if s in ("zstd", "uncompressed"))
        frame.sink_parquet(target, compression=compression, statistics=False)


def io_alone(source, target):
    """Read the input, and write it with three columns like ours, with ewabeam's own settings."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ewabeam.arrays import to_arrow
    from ewabeam.options import Options
    from ewabeam.threads import ahead
    from ewabeam_jobs.writing import open_writer

    chance = np.random.default_rng(0)
    added = {
        "ewa": to_arrow(chance.normal(20, 1, 1 << 18)),
        "mean": to_arrow(chance.normal(20, 0.1, 1 << 18)),
        "count": to_arrow(chance.poisson(5000, 1 << 18)),
    }
    reader = pq.ParquetFile(source, read_dictionary=["sensor"], pre_buffer=False)
    schema = pa.schema([*reader.schema_arrow, *((name, x.type) for name, x in added.items())])
    with pa.OSFile(target, "wb") as file:
        writer = open_writer("parquet", file, schema, Options.of(time="ts"))
        for batch in ahead(reader.iter_batches(1 << 18, use_threads=False)):
            columns = batch.columns + [x[: len(batch)] for x in added.values()]
            writer.write(pa.record_batch(columns, schema=schema))
        writer.close()


def beam_copy(source, target):
    import apache_beam as beam
    import pyarrow.parquet as pq

    with beam.Pipeline("FnApiRunner") as pipeline:
        tables = pipeline | beam.io.ReadFromParquetBatched(source)
        _ = tables | beam.io.WriteToParquetBatched(
            target, pq.read_schema(source), shard_name_template=""
        )


if __name__ == "__main__":
    {"polars": polars, "io": io_alone, "beam-copy": beam_copy}[sys.argv[1]](*sys.argv[2:])

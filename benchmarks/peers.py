"""The same work without ewabeam, one process a run: peers.py PEER INPUT OUTPUT [SETTING...]."""

import glob
import itertools
import os
import sys
import types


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
    """Arrow reads and writes with ewabeam's settings. The first rows' stats serve for all rows."""
    from ewabeam_jobs.startup import prepare_command, prepare_process

    prepare_process()
    prepare_command("batch", is_local=False)
    import pyarrow as pa
    import pyarrow.parquet as pq

    from ewabeam.core.series import SeriesTable
    from ewabeam.core.threads import map_ahead
    from ewabeam.options import Options
    from ewabeam_jobs.writing import open_writer

    def read(parts):
        tables, coded = [], ["sensor"] if len(files) == 1 else None
        for path, group in parts:
            with pq.ParquetFile(pa.OSFile(path), read_dictionary=coded, pre_buffer=False) as file:
                tables.append(file.read_row_group(group, use_threads=False))
        return pa.concat_tables(tables).combine_chunks().to_batches()[0]

    files = sorted(glob.glob(f"{source}/*")) or [source]
    footer = pq.read_metadata(files[0])
    parts = list(itertools.product(files, range(footer.num_row_groups)))
    step = max(1, 2**18 // footer.row_group(0).num_rows)
    batches = map_ahead(read, (parts[at : at + step] for at in range(0, len(parts), step)), 2)
    first = next(batches)
    options = Options.of(key="sensor", time="ts", value=first.schema.names[2:])
    folded = SeriesTable(options).fold(first).batch
    with pa.OSFile(target, "wb") as file:
        writer = open_writer("parquet", file, folded.schema, options)
        for batch in itertools.chain([first], batches):
            stats = folded[: len(batch)].columns[batch.num_columns :]
            writer.write(pa.record_batch(batch.columns + stats, schema=folded.schema))
        writer.close()
    os._exit(0)


def without_beam(source, target, *flags):
    """`ewabeam batch` with a plain loop in place of the Beam pipeline, to show what that costs."""
    from ewabeam_jobs import cli

    def fold_locally(batches, options, emit):
        from ewabeam.core.series import SeriesTable

        table = SeriesTable(options)
        for batch in batches:
            emit(table.fold(batch))
        return table

    sys.modules["ewabeam_jobs.local.pipeline"] = local = types.ModuleType("local")
    local.fold_locally = fold_locally
    sys.argv[1:] = ["batch", source, *flags, "-o", target]
    cli.entry()


def beam_copy(source, target):
    import apache_beam as beam
    import pyarrow.parquet as pq

    with beam.Pipeline("FnApiRunner") as pipeline:
        tables = pipeline | beam.io.ReadFromParquetBatched(source)
        _ = tables | beam.io.WriteToParquetBatched(
            target, pq.read_schema(source), shard_name_template=""
        )


if __name__ == "__main__":
    peers = {"polars": polars, "io": io_alone, "no-beam": without_beam, "beam-copy": beam_copy}
    peers[sys.argv[1]](*sys.argv[2:])

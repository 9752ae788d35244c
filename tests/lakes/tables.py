"""Delta tables as another program reads and writes them."""

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from ewabeam_jobs.cli import main
from resuming.jobs import COLUMNS, etl

DELTA = ("--format", "delta")


def read(place="out", **options):
    query = QueryBuilder().register("t", DeltaTable(place, **options)).execute("select * from t")
    return pa.table(query.read_all())


def table_rows(place="out", **options):
    return read(place, **options).to_pylist()


def version(place="out"):
    return DeltaTable(place).version()


def write(place, rows, mode="append", **options):
    write_deltalake(place, pa.Table.from_pylist(rows), mode=mode, **options)


def etl_to_table(*flags, **places):
    return etl(*DELTA, *flags, **places)


def batch(inputs, output, *flags):
    return main(["batch", inputs, "-o", output, *COLUMNS, *flags])


def one_error(capsys):
    lines = [line for line in capsys.readouterr().err.splitlines() if "error" in line]
    assert len(lines) == 1, lines
    return lines[0]

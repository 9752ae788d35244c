"""Bytes to and from Arrow, in a form that is already known, and the table of all formats."""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class Format(NamedTuple):
    """Its code is named, not imported, so that a job loads only the formats that it meets."""

    marks: tuple[bytes, ...] = ()  # a file starts with one of these
    suffixes: tuple[str, ...] = ()  # a file so named must have one of the marks
    table: str = ""  # a `tables.Table`, for a file of typed columns
    lines: str = ""  # or a function that gives a whole file as CSV or JSON Lines
    messages: str = ""  # a module with `survey` and `decode`
    writer: str = ""  # a `writing.Writer`


FORMATS = {
    "parquet": Format(
        (b"PAR1",),
        (".parquet", ".pq"),
        "parquet:ParquetTable",
        writer="parquet_writer:ParquetWriter",
    ),
    "arrow": Format((b"ARROW1", b"\xff" * 4), (".arrow", ".feather"), "arrow:ArrowTable"),
    "workbook": Format((b"PK\3\4", b"\xd0\xcf\x11\xe0"), (".xlsx",), lines="workbooks:as_csv"),
    "array": Format(lines="json.documents:as_lines"),
    "csv": Format(writer="delimited.writer:CsvWriter"),
    "jsonl": Format(messages="json.messages", writer="json.writer:JsonLinesWriter"),
}
OUTPUT_FORMATS = tuple(name for name, form in FORMATS.items() if form.writer)


def load(code: str) -> Any:
    return resolve_name(f"{__name__}.{code}")

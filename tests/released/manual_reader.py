"""Runs one page's examples, given as JSON on standard input, and saves the numbers they give.

It runs under the release's Python as well, so it imports nothing from the tests.
"""

import hashlib
import io
import json
import re
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e-?\d+)?")


def run(language, code, names):
    """Returns what the example printed."""
    if language == "sh":
        return subprocess.check_output(["bash", "-euo", "pipefail", "-c", code], text=True)
    with redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


def tables(names):
    """The tables in the examples' variables and in the files and folders that they wrote."""
    for name, value in names.items():
        if hasattr(value, "__arrow_c_stream__") and hasattr(value, "columns"):
            yield name, pa.table(value)
    for file in Path().rglob("*.csv"):
        if file.parts[0] != "samples" and file.name != "logger.csv":
            yield str(file), pa.csv.read_csv(file)
    for file in Path().rglob("*.parquet"):
        is_part = re.search(r"\d{5}", file.name)
        path = file.parent if is_part else file
        yield str(path), pq.read_table(path)


def digests(table):
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            bits = ["" if x is None else float(x).hex() for x in column.to_pylist()]
            # A folder promises no order of its rows.
            yield name, hashlib.sha256(" ".join(sorted(bits)).encode()).hexdigest()[:12]


if __name__ == "__main__":
    names, found = {"__name__": "__main__"}, {}
    for line, language, code in json.load(sys.stdin):
        printed = NUMBER.findall(run(language, code, names))
        found[f"line {line} prints"] = [float(number) for number in printed]
        for name, table in tables(names):
            found |= {f"line {line}: {name}: {column}": bits for column, bits in digests(table)}
    Path(sys.argv[1]).write_text(json.dumps(found))

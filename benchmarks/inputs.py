"""Seeded sensor readings for the benchmarks, written once and kept."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

FOLDER = Path(__file__).parent.parent / ".cache" / "inputs"
CHUNK_ROWS = 1 << 20
START_MICROS = 1_735_689_600 * 10**6


@dataclass(frozen=True)
class Readings:
    rows: int
    keys: int = 10_000
    order: str = "time"  # or "shuffled", or "key"
    values: int = 1
    form: str = "parquet"
    files: int = 1
    kind: str = "plain"  # "skewed" keys, "integer" keys, or readings with "gaps"
    decimals: int | None = 2  # as sensors send them

    @property
    def value_names(self):
        return ["temp"] if self.values == 1 else [f"v{i}" for i in range(self.values)]

    def chunks(self, size=CHUNK_ROWS):
        chance = np.random.default_rng(0)
        names = pa.array([f"sensor-{key:05}" for key in range(self.keys)])
        places = chance.permutation(self.rows) if self.order == "shuffled" else None
        for start in range(0, self.rows, size):
            rows = np.arange(start, min(start + size, self.rows))
            if self.order == "key":
                keys = rows * self.keys // self.rows
            elif self.kind == "skewed":
                keys = chance.zipf(1.3, len(rows)) % self.keys
            else:
                keys = chance.integers(0, self.keys, len(rows))
            ticks = rows if places is None else places[rows]
            columns = {
                "sensor": keys if self.kind == "integer" else names.take(keys),
                "ts": pa.array(START_MICROS + ticks * 1000, pa.timestamp("us")),
            }
            for name in self.value_names:
                numbers = chance.normal(20, 5, len(rows))
                numbers = numbers if self.decimals is None else numbers.round(self.decimals)
                gaps = chance.random(len(rows)) < 0.02 if self.kind == "gaps" else None
                columns[name] = pa.array(numbers, mask=gaps)
            yield pa.table(columns)

    def table(self):
        return pa.concat_tables(self.chunks()).combine_chunks()

    def path(self):
        path = FOLDER / ("-".join(map(str, vars(self).values())) + f".{self.form}")
        if not path.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(".tmp")
            shutil.rmtree(draft, ignore_errors=True)
            self._write(draft)
            draft.rename(path)
        return path

    def _write(self, path):
        if self.files > 1:
            path.mkdir()
            for number, chunk in enumerate(self.chunks(-(-self.rows // self.files))):
                pq.write_table(chunk, path / f"{number:05}.parquet")
        elif self.form == "parquet":
            with pq.ParquetWriter(path, next(self.chunks(1)).schema) as writer:
                for chunk in self.chunks():
                    writer.write_table(chunk)
        else:
            with path.open("wb") as file:
                for number, chunk in enumerate(map(pl.from_arrow, self.chunks())):
                    if self.form == "csv":
                        chunk.write_csv(file, include_header=number == 0)
                    else:
                        chunk.write_ndjson(file)

"""The text kernels give what pyarrow gives."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json

from ewabeam_jobs.formats.fast_text.delimiters import count_of, number_cells, split_plainly
from ewabeam_jobs.formats.fast_text.json_template import read_alike
from ewabeam_jobs.formats.fast_text.lines import weave


def word(rng):
    return "".join(rng.choices("ab1 .é-", k=rng.choice([0, 1, 5, 31, 32, 33, 100])))


def test_splitting():
    rng, taken = random.Random(1), 0
    for _ in range(400):
        width, count, end = rng.randint(2, 6), rng.randint(1, 40), rng.choice(["\n", "\r\n"])
        text = "".join(",".join(word(rng) for _ in range(width)) + end for _ in range(count))
        if damaged := rng.random() < 0.3:
            cut = rng.randrange(len(text))
            text = text.replace(",", "", rng.randrange(2))
            text = text[:cut] + rng.choice([",", "\r", "\n"]) + text[cut:] + "\n"
        data, names = text.encode(), [str(n) for n in range(width)]
        assert count_of(b",\n", data) == data.count(b",") + data.count(b"\n")
        columns = split_plainly(data, ord(","), data.count(b"\n"), width)
        assert columns or damaged
        if columns:
            taken += 1
            expected = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names),
                convert_options=pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string())
                ),
            )
            assert pa.table(columns, names).equals(expected), text
    assert taken > 250


def test_json_by_template():
    rng = random.Random(2)
    schema = pa.schema({"k": pa.string(), "v": pa.float64(), "n": pa.int64(), "b": pa.bool_()})
    for _ in range(200):
        rows = [
            (word(rng), rng.gauss(0, 1) * 10 ** rng.randint(-9, 9), rng.getrandbits(62), n % 3 > 0)
            for n in range(rng.randint(1, 30))
        ]
        records = [
            {
                name: None if rng.random() < 0.1 else cell
                for name, cell in zip("kvnb", row, strict=True)
            }
            for row in rows
        ]
        data = "".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records).encode()
        expected = pyarrow.json.read_json(
            pa.BufferReader(data), parse_options=pyarrow.json.ParseOptions(explicit_schema=schema)
        )
        columns = read_alike(data, len(rows), schema.names, schema.types)
        assert pa.table(columns, schema=schema).equals(expected)


def test_joining():
    rng = random.Random(3)
    for _ in range(200):
        count = rng.randint(1, 40)
        left, right = (pa.array([word(rng).encode() for _ in range(count + 1)])[1:] for _ in "lr")
        expected = pc.binary_join_element_wise(left, b";", right, b"}\n", b"")
        assert weave([left, b";", right, b","], b"}\n").to_pylist() == expected.to_pylist()


def test_printed_numbers_read_back_the_same():
    numbers = np.random.default_rng(4).integers(0, 2**63, 5000).view(np.float64)
    numbers = numbers[np.isfinite(numbers)]
    cells = pc.utf8_rtrim(number_cells(numbers).cast(pa.string()), ",")
    assert cells.cast(pa.float64()).equals(pa.array(numbers))

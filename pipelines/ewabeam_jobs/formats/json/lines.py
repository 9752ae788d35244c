"""JSON objects as cells: by Arrow where they fit the known fields, else one by one."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.json as arrow_json

from ewabeam.core.arrays import Numbers, one_array, to_arrow, to_numpy
from ewabeam.state.naming import stored
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.blocks import START, Block
from ewabeam_jobs.formats.fast_text.json_template import read_alike
from ewabeam_jobs.formats.paths import holder_of
from ewabeam_jobs.formats.rows import Cells, Reject
from ewabeam_jobs.formats.texts import folded, listed, text_array

_TYPES = {"float": pa.float64(), "int": pa.int64(), "bool": pa.bool_(), "text": pa.string()}
_TYPES["whole"] = pa.float64()  # small whole numbers, among which a fraction may yet come
_PYTHON_TYPES: dict[str, set[type]] = {"float": {int, float}, "int": {int}, "bool": {bool}}
_TEMPLATE_BYTES = 300_000  # less is not worth loading a kernel for
_NAMED_FIELDS = 10  # of a record, that the shape lacks
_EXACT = 2**53
_LARGE = 10**9  # whole numbers from here on are ids and epochs, which must keep every digit
_TOO_DEEP = f"it is nested deeper than the limit of {limits.JSON_DEPTH} levels"

Path = tuple[str, ...]


class Field(NamedTuple):
    path: Path
    kind: str  # one of _TYPES

    @property
    def name(self) -> str:
        return ".".join(self.path)


@dataclass(frozen=True)
class JsonShape:
    fields: tuple[Field, ...] = stored("fields")
    newline: str = stored("newline", "\n")
    start = START
    delimiter = None  # no quote holds a line end

    @cached_property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @cached_property
    def schema(self) -> pa.Schema:
        """The fields, nested again as Arrow's parser wants them."""

        def nested(fields: Sequence[Field]) -> list[pa.Field]:
            groups: dict[str, list[Field]] = {}
            for path, kind in fields:
                groups.setdefault(path[0], []).append(Field(path[1:], kind))
            return [
                pa.field(name, pa.struct(nested(inner)) if inner else _TYPES[group[0].kind])
                for name, group in groups.items()
                for inner in [[field for field in group if field.path]]
            ]

        return pa.schema(nested(self.fields))

    def with_fields_of(self, texts: Iterable[bytes]) -> "JsonShape":
        known = set(map(folded, self.names))
        later = [field for field in find_shape(texts).fields if folded(field.name) not in known]
        return replace(self, fields=(*self.fields, *later))

    def quick_cells(self, block: Block) -> Cells | None:
        batch = quick_batch(block, self)
        return None if batch is None else Cells(batch, block.source, block.line_numbers, block.line)

    def careful_cells(self, block: Block) -> Cells:
        lines = zip(block.data.split(b"\n"), block.line_numbers, strict=False)
        filled = [(text, number) for text, number in lines if text.strip(b" \t\r\0\x1a")]
        numbers = np.array([number for _, number in filled], np.int64)
        return record_cells([text for text, _ in filled], numbers, block.source, self)[0]


def parse_record(text: bytes, bare: str | None = None) -> dict[Path, Any]:
    """An object's leaves by their paths. Raises ValueError with the reason for a reject.

    `bare` names the field of a record that is only a number.
    """
    if len(text) > limits.MESSAGE_BYTES:
        raise ValueError(f"it is larger than the limit of {limits.MESSAGE_BYTES // limits.MIB} MiB")
    try:
        record = orjson.loads(text)
    except orjson.JSONDecodeError:
        record = _parse_leniently(text)
    if bare and type(record) in (int, float):
        return {(bare,): record}
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    leaves: dict[Path, Any] = {}
    _flatten(record, (), leaves)
    if len(leaves) > limits.COLUMNS:
        raise ValueError(f"it has more fields than the limit of {limits.COLUMNS:,}")
    return leaves


def _parse_leniently(text: bytes) -> Any:
    """Python writes NaN and Infinity, and people leave a comma after the last item."""
    try:
        line = text.decode("utf-8-sig").strip("\0 \t\r\n").removesuffix(",")
        return json.loads(line[:-1].rstrip().removesuffix(",") + "}" if line[-1:] == "}" else line)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; for a file, give --encoding") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"it is not JSON: {getattr(error, 'msg', error)}") from None


def _flatten(record: dict[str, Any], prefix: Path, leaves: dict[Path, Any]) -> None:
    if len(prefix) >= limits.JSON_DEPTH:
        raise ValueError(_TOO_DEEP)
    for name, value in record.items():
        if type(value) is dict:
            _flatten(value, (*prefix, name), leaves)
        elif type(value) is list:
            _check_depth(value, len(prefix) + 1)
            leaves[*prefix, name] = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        else:
            leaves[*prefix, name] = value


def _check_depth(value: Any, depth: int) -> None:
    if depth >= limits.JSON_DEPTH:
        raise ValueError(_TOO_DEEP)
    for item in value.values() if type(value) is dict else value:
        if type(item) in (dict, list):
            _check_depth(item, depth + 1)


def find_shape(
    texts: Iterable[bytes], extra: Sequence[str] = (), bare: str | None = None
) -> JsonShape:
    """The fields of the objects among `texts`, and then those named in `extra`."""
    found: dict[str, tuple[Path, list[Any]]] = {}
    spellings: dict[str, str] = {}
    for text in texts:
        try:
            leaves = parse_record(text, bare)
        except ValueError:
            continue
        for path, value in leaves.items():
            name = ".".join(path)
            if name not in found:
                if not name.isprintable():
                    continue
                # Temp in one record is temp in another, but T beside t is a field of its own.
                first = spellings.setdefault(folded(name), name)
                name = first if first in found and found[first][0] not in leaves else name
            found.setdefault(name, (path, []))[1].append(value)
        limits.check_columns(len(found), "the input")
    for parent in {".".join(path[:n]) for path, _ in found.values() for n in range(1, len(path))}:
        if parent in found and set(found[parent][1]) == {None}:
            del found[parent]  # an object that is sometimes null
    for name in extra:
        is_parent = any(holder_of(other, [name]) for other in found)
        if found and not (is_parent or holder_of(name, found)):
            found[name] = (tuple(name.split(".")), [])
    return JsonShape(tuple(Field(path, _kind(values)) for path, values in found.values()))


def _kind(values: list[Any]) -> str:
    types = set(map(type, values)) - {type(None)}
    if types == {int}:
        most = max(abs(value or 0) for value in values)
        return "whole" if most < _LARGE else "int" if most < 2**63 else "text"
    if types and types <= {int, float}:
        return "float"
    return "bool" if types == {bool} else "text"


def quick_batch(
    block: Block, shape: JsonShape, starts: Numbers | None = None
) -> pa.RecordBatch | None:
    """The objects of a block, one a line or at `starts`; None if any needs a closer look."""
    if not block.is_utf8():
        return None
    batch = _batch_of(block, shape, starts)
    if batch is None:  # perhaps the writer has gained a field
        last = block.data[block.data.rfind(b"\n", 0, -1) + 1 :]
        if (wider := shape.with_fields_of([last])) != shape:
            return _batch_of(block, wider, starts)
    return batch


def _batch_of(block: Block, shape: JsonShape, starts: Numbers | None) -> pa.RecordBatch | None:
    columns = None
    if len(block.data) >= _TEMPLATE_BYTES:
        columns = _by_template(block, block.line_count if starts is None else len(starts), shape)
    columns = columns or _by_arrow(
        block, block.line_starts[:-1] if starts is None else starts, shape
    )
    if columns is None:
        return None
    for column in columns:
        if column.type == pa.float64() and (np.abs(to_numpy(column, np.float64)) >= _EXACT).any():
            return None
    return pa.RecordBatch.from_arrays(columns, shape.names)


def _by_template(block: Block, count: int, shape: JsonShape) -> list[pa.Array] | None:
    kinds = dict(shape.fields)
    try:
        paths = list(parse_record(block.data[: block.data.find(b"\n")]))
    except ValueError:
        return None
    if set(paths) != set(kinds) or count * len(paths) > len(block.data):
        return None
    keys, types = [path[-1] for path in paths], [_TYPES[kinds[path]] for path in paths]
    if (columns := read_alike(block.data, count, keys, types)) is None:
        return None
    by_path = dict(zip(paths, columns, strict=True))
    return [by_path[path] for path in kinds]


def _by_arrow(block: Block, starts: Numbers, shape: JsonShape) -> list[pa.Array] | None:
    if (block.bytes[starts] != ord("{")).any():
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(block.data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(block.data) + 1),
            arrow_json.ParseOptions(
                explicit_schema=shape.schema, unexpected_field_behavior="error"
            ),
        )
        if b"\\u" in block.data:
            table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    if table.num_rows != len(starts) or sorted(table.column_names) != sorted(shape.names):
        return None
    return [one_array(table[name]) for name in shape.names]


def record_cells(
    texts: Sequence[bytes],
    numbers: Numbers,
    source: str,
    shape: JsonShape,
    values: Sequence[str] = (),
) -> tuple[Cells, Numbers]:
    """The cells of `texts`, and which of them became rows.

    With `values` they are messages, each of which must have one of those fields.
    """
    unit = "offset" if values else "line"
    by_name = {folded(name): index for index, name in enumerate(shape.names)}
    needed = {by_name.get(folded(holder_of(name, shape.names) or name)) for name in values}
    bare = values[0] if len(values) == 1 else None
    by_path: dict[Path, int | None] = {f.path: index for index, f in enumerate(shape.fields)}
    rows, taken, rejects, new_fields = [], [], [], set()
    for at, text in enumerate(texts):
        row: dict[int, Any] = {}
        new = []
        try:
            for path, value in parse_record(text, bare).items():
                if path not in by_path:
                    by_path[path] = by_name.get(folded(".".join(path)))
                if (index := by_path[path]) is not None:
                    row[index] = value
                elif value is not None:
                    new.append(".".join(path))
            if values and needed.isdisjoint(row):
                raise ValueError(f"it has no field {listed(values)}")
        except ValueError as error:
            rejects.append(Reject(source, int(numbers[at]), str(error), raw_text(text), unit))
            continue
        rows.append(row)
        taken.append(at)
        new_fields.update(new[:_NAMED_FIELDS])
    columns = [
        _column([row.get(index) for row in rows], field.kind)
        for index, field in enumerate(shape.fields)
    ]
    indices = np.array(taken, np.int64)
    batch = pa.RecordBatch.from_arrays(columns, shape.names)
    cells = Cells(batch, source, numbers[indices], lambda row: raw_text(texts[taken[row]]), unit)
    cells.rejects, cells.new_fields = rejects, frozenset(new_fields)
    return cells, indices


def raw_text(text: bytes) -> str:
    shown = text if len(text) <= limits.MESSAGE_BYTES else text[:1000] + b"..."
    return shown.decode(errors="backslashreplace").rstrip("\r\n")


def _column(values: list[Any], kind: str) -> pa.Array:
    """The values in the field's own type or, if any does not fit it, all as text."""
    kind = "float" if kind == "whole" else kind
    present = [value for value in values if value is not None]
    types = set(map(type, present))
    wanted = _PYTHON_TYPES.get(kind)
    most = _EXACT if kind == "float" else 2**63
    if wanted and types <= wanted and all(abs(v) < most for v in present if type(v) is int):
        dtype = {"float": np.float64, "int": np.int64, "bool": np.bool_}[kind]
        nulls = np.array([value is None for value in values], np.bool_)
        return to_arrow(np.array([0 if v is None else v for v in values], dtype), nulls)
    return text_array([v if v is None or type(v) is str else _scalar_text(v) for v in values])


def _scalar_text(value: float | bool) -> str:
    return json.dumps(value).removesuffix(".0")

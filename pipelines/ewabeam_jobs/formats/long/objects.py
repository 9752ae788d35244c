"""JSON whose fields are not known beforehand: each is a column, under its own exact spelling."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ewabeam.core.arrays import Numbers
from ewabeam_jobs.formats.blocks import Block
from ewabeam_jobs.formats.json.lines import Field, JsonShape, Path, parse_record, record_cells
from ewabeam_jobs.formats.layout import Layout
from ewabeam_jobs.formats.long.flags import VALUE
from ewabeam_jobs.formats.numbers import SWITCHES
from ewabeam_jobs.formats.rows import Cells
from ewabeam_jobs.formats.texts import folded

_SWITCHES = {word.encode() for word in (*SWITCHES, "unavailable")}
_BARE_BYTES = 100


@dataclass(frozen=True)
class OpenShape(JsonShape):
    roles: tuple[Field, ...] = ()  # the keys, the time and the like, which any spelling reaches

    def careful_cells(self, block: Block) -> Cells:
        return self.of_records(block.data.split(b"\n")).careful_cells(block)

    def message_cells(
        self, payloads: Sequence[bytes], offsets: Numbers, source: str
    ) -> tuple[Cells, Numbers]:
        texts = list(map(as_object, payloads))
        cells, taken = record_cells(texts, np.asarray(offsets), source, self.of_records(texts))
        rejects = [replace(reject, unit="offset") for reject in cells.rejects]
        return replace(cells, unit="offset", rejects=rejects), taken

    def of_records(self, texts: Iterable[bytes]) -> JsonShape:
        fields = {role.name: role for role in self.roles}
        roles = {folded(role.name): role.path for role in self.roles}
        seen = {role.path for role in self.roles}
        for record in _records(texts):
            for path in () if record.keys() <= seen else record:
                name = ".".join(path)
                respells_a_role = roles.get(folded(name), path) not in record
                if path not in seen and name.isprintable() and not respells_a_role:
                    seen.add(path)
                    fields.setdefault(name, Field(path, "float"))  # or text, if any cell is
        return JsonShape(tuple(fields.values()) or (Field((VALUE,), "float"),), self.newline)


def opened(shape: JsonShape, layout: Layout) -> OpenShape:
    """Objects that have just the fields of `shape` still take the quick way."""
    known = {field.name: field for field in shape.fields}
    roles = (
        known.get(name) or Field(tuple(name.split(".")), "text") for name in layout.input_names
    )
    return OpenShape(shape.fields, shape.newline, tuple(roles))


def as_object(payload: bytes) -> bytes:
    """A bare number or on/off becomes the field VALUE."""
    if len(payload) > _BARE_BYTES or (bare := payload.strip()).startswith(b"{"):
        return payload
    if (word := bare.strip(b'"')).lower() in _SWITCHES:
        return b'{"%b":"%b"}' % (VALUE.encode(), word)
    try:
        parse_record(bare, VALUE)
    except ValueError:
        return payload
    return b'{"%b":%b}' % (VALUE.encode(), bare)


def _records(texts: Iterable[bytes]) -> Iterator[dict[Path, object]]:
    for text in texts:
        try:
            yield parse_record(text)
        except ValueError:
            continue

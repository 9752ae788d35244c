"""One numbering for the dictionary-encoded text of many batches."""

import numpy as np
import pyarrow as pa

from ewabeam.core.arrays import to_arrow, to_mask
from ewabeam.core.columns import is_text
from ewabeam.core.keys import KeyIndex


def compact(column: pa.Array) -> pa.Array:
    """Drop unused entries from a dictionary that is too large to repeat with every batch.

    An ordered one stays whole, since its entries' order is part of the data.
    """
    kind = column.type
    if (
        not pa.types.is_dictionary(kind)
        or kind.ordered
        or 8 * len(column.dictionary) <= len(column)
    ):
        return column
    used = column.indices.dictionary_encode()
    codes, texts = used.indices.cast(kind.index_type), column.dictionary.take(used.dictionary)
    return pa.DictionaryArray.from_arrays(codes, texts, safe=False)


class Dictionaries:
    """Swaps dictionary columns for plain codes and back.

    Each batch brings a dictionary of its own, and Arrow would unify them again for every
    concatenation. Codes from one shared index concatenate, sort and spill as plain integers.
    """

    def __init__(self) -> None:
        self._indexes: dict[str, tuple[pa.Field, KeyIndex]] = {}

    def encode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for place, field in enumerate(batch.schema):
            if (
                pa.types.is_dictionary(field.type)
                and is_text(field.type.value_type)
                and not field.type.ordered
            ):
                if field.name not in self._indexes:
                    self._indexes[field.name] = field, KeyIndex()
                column, index = batch.column(place), self._indexes[field.name][1]
                if column.null_count or column.dictionary.null_count:
                    known = to_mask(column.dictionary.is_valid())
                    slots = np.zeros(len(known), np.int32)
                    slots[known] = index.slots(column.dictionary.drop_null())
                    codes = to_arrow(slots, ~known).take(column.indices)
                else:
                    codes = to_arrow(index.slots(column))
                batch = batch.set_column(place, field.name, codes)
        return batch

    def decode(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, (field, index) in self._indexes.items():
            if (place := batch.schema.get_field_index(name)) < 0:
                continue
            codes, texts = batch.column(place), index.keys().view(pa.large_string())
            column = compact(pa.DictionaryArray.from_arrays(codes, texts, safe=False))
            batch = batch.set_column(place, field, column.cast(field.type))
        return batch

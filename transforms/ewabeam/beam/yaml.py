"""`Smooth` for Beam YAML, whose transforms send bad rows to an `error_handling` output."""

from typing import Any

import apache_beam as beam
from apache_beam.typehints.row_type import RowTypeConstraint

from ewabeam.beam import elements
from ewabeam.errors import UsageError
from ewabeam.options import VALUE_KINDS


class Smooth(beam.PTransform):
    """Adds each key's exponentially weighted averages to its rows.

    Takes the options of `ewabeam.Smooth`.

    Args:
        error_handling: `output` names an output for the rows that cannot be folded.
    """

    def __init__(self, error_handling: Any = None, **options: Any) -> None:
        super().__init__()
        match error_handling:
            case None:
                self._errors = None
            case {"output": str(name), **others} if not others:
                self._errors = name
            case _:
                raise UsageError("error_handling takes one setting, as in 'output: rejects'")
        if not any(map(options.get, ("value", *VALUE_KINDS))):
            raise UsageError("name the column to average, as in 'value: temp'")
        self._smooth = elements.Smooth(**options)

    def expand(self, rows: beam.PCollection) -> Any:
        if self._errors is None:
            return rows | self._smooth
        results, rejects = rows | self._smooth.with_rejects()
        # The fields of Beam's own error rows, so that StripErrorMetadata takes these too.
        fields = [("element", rows.element_type), ("msg", str), ("stack", str)]
        error_rows = beam.Map(_error_row).with_output_types(RowTypeConstraint.from_fields(fields))
        main = "good" if self._errors == "output" else "output"
        return {main: results, self._errors: rejects | "AsErrors" >> error_rows}


def _error_row(reject: elements.Rejected) -> beam.Row:
    return beam.Row(element=reject.element, msg=reject.reason, stack="")

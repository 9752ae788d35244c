"""`Smooth` for Beam YAML, whose transforms send bad rows to an `error_handling` output."""

from typing import Any

import apache_beam as beam
from apache_beam.typehints.row_type import RowTypeConstraint

from ewabeam.beam import elements
from ewabeam.beam.events import EVENT_FIELDS
from ewabeam.errors import UsageError
from ewabeam.options import VALUE_KINDS

# Beam's Parquet writer takes no Timestamp.
_EVENT = RowTypeConstraint.from_fields(list((EVENT_FIELDS | {"time": str}).items()))


class Smooth(beam.PTransform):
    """Adds each key's exponentially weighted averages to its rows.

    Takes the options of `ewabeam.Smooth`. With `alert` or `silent` it has the outputs `output`
    and `events`.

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
        outputs = rows | (self._smooth if self._errors is None else self._smooth.with_rejects())
        if isinstance(outputs, beam.PCollection):
            return outputs
        named = {"good" if self._errors == "output" else "output": outputs.results}
        if hasattr(outputs, "events"):
            if self._errors == "events":
                raise UsageError("the output 'events' has the events: give the errors another name")
            named["events"] = outputs.events | "TextTimes" >> beam.Map(
                _with_text_time
            ).with_output_types(_EVENT)
        if self._errors is not None:
            # The fields of Beam's own error rows, so that StripErrorMetadata takes these too.
            fields = [("element", rows.element_type), ("msg", str), ("stack", str)]
            as_rows = beam.Map(_error_row).with_output_types(RowTypeConstraint.from_fields(fields))
            named[self._errors] = outputs.rejects | "AsErrors" >> as_rows
        return named


def _error_row(reject: elements.Rejected) -> beam.Row:
    return beam.Row(element=reject.element, msg=reject.reason, stack="")


def _with_text_time(event: Any) -> beam.Row:
    return beam.Row(**event._asdict() | {"time": event.time.to_rfc3339()})

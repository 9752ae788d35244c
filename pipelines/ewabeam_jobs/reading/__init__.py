"""Input of every kind as typed Arrow batches, with every bad row accounted for.

`survey` settles a `Layout` from a sample. Each source then gives raw `Cells`, and one conversion
turns cells into `Rows`. Names load on first use, so that `reading.options` stays light.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ewabeam_jobs.reading.blocks import Position as Position
    from ewabeam_jobs.reading.checks import Checks as Checks
    from ewabeam_jobs.reading.clock_changes import ClockChanges as ClockChanges
    from ewabeam_jobs.reading.files import InputFile as InputFile
    from ewabeam_jobs.reading.files import find_files as find_files
    from ewabeam_jobs.reading.layout import Layout as Layout
    from ewabeam_jobs.reading.options import ReadOptions as ReadOptions
    from ewabeam_jobs.reading.reader import read_files as read_files
    from ewabeam_jobs.reading.reader import read_piece as read_piece
    from ewabeam_jobs.reading.rows import NoRows as NoRows
    from ewabeam_jobs.reading.rows import Reject as Reject
    from ewabeam_jobs.reading.rows import Rows as Rows
    from ewabeam_jobs.reading.splitting import Piece as Piece
    from ewabeam_jobs.reading.splitting import Stretch as Stretch
    from ewabeam_jobs.reading.splitting import file_kind as file_kind
    from ewabeam_jobs.reading.splitting import pieces as pieces
    from ewabeam_jobs.reading.splitting import text_end as text_end
    from ewabeam_jobs.reading.streams import TextStream as TextStream
    from ewabeam_jobs.reading.streams import read_messages as read_messages
    from ewabeam_jobs.reading.streams import survey_messages as survey_messages
    from ewabeam_jobs.reading.surveying import survey as survey

_NAMES = {
    "blocks": ["Position"],
    "checks": ["Checks"],
    "clock_changes": ["ClockChanges"],
    "files": ["InputFile", "find_files"],
    "layout": ["Layout"],
    "options": ["ReadOptions"],
    "reader": ["read_files", "read_piece"],
    "rows": ["NoRows", "Reject", "Rows"],
    "splitting": ["Piece", "Stretch", "file_kind", "pieces", "text_end"],
    "streams": ["TextStream", "read_messages", "survey_messages"],
    "surveying": ["survey"],
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

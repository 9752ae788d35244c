"""A spreadsheet's sheet as CSV text, so that it is read like any other table."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from ewabeam.errors import DataError, UsageError, unknown
from ewabeam_jobs.formats import limits
from ewabeam_jobs.formats.options import ReadOptions
from ewabeam_jobs.formats.texts import folded, listed


def as_csv(data: bytes, path: str, options: ReadOptions) -> bytes:
    sheet = options.sheet
    try:
        import python_calamine as calamine
    except ImportError:
        raise UsageError(f"{path} is a workbook; run: pip install 'ewabeam[xlsx]'") from None
    try:
        _check_size(data, path)
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        shown = calamine.SheetVisibleEnum.Visible
        names = [s.name for s in book.sheets_metadata if sheet or s.visible == shown]
        if sheet:
            names = [name for name in names if folded(name) == folded(sheet)]
            if not names:
                raise unknown("--sheet", sheet, book.sheet_names)
        sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        filled = [found for found in sheets if found.height]
    except (calamine.CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError) as error:
        raise DataError(
            f"cannot read {path} as a workbook (a zip archive must be unpacked first): {error}"
        ) from None
    if len(filled) > 1:
        raise UsageError(f"{path} has sheets {listed([s.name for s in filled])}: give --sheet")
    text = io.StringIO()
    for found in filled:
        limits.check_columns(found.width, path)
        rows = found.to_python(skip_empty_area=False, preserve_errors=True)
        csv.writer(text, lineterminator="\n").writerows(map(_cell_text, row) for row in rows)
    return text.getvalue().encode()


def _check_size(data: bytes, path: str) -> None:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.WHOLE_FILE_BYTES:
                raise limits.too_large(path)
            for name in archive.namelist():
                if name.endswith(".xml"):
                    extents = _ods_extents if name == "content.xml" else _xlsx_extents
                    for rows, columns in extents(archive.read(name)):
                        if rows * columns > limits.SHEET_CELLS:
                            raise DataError(
                                f"a sheet of {path} reaches row {rows:,} and column {columns:,}, "
                                f"over the limit of {limits.SHEET_CELLS:,} cells: clear the stray "
                                "cells far from the table, or save it as CSV"
                            )


def _xlsx_extents(xml: bytes) -> Iterator[tuple[int, int]]:
    """The last filled row and column. The sheet's own dimension counts empty cells with a style."""
    rows, letters = 0, b""
    for cell in re.finditer(
        rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)><[^/]', xml
    ):
        rows, letters = max(rows, int(cell[2])), max(letters, cell[1].rjust(3, b"@"))
    yield rows, sum((letter - ord("@")) * 26**place for place, letter in enumerate(letters[::-1]))


def _ods_extents(xml: bytes) -> Iterator[tuple[int, int]]:
    def filled(text: bytes, tag: bytes, unit: bytes) -> int:
        text = text[: max(text.rfind(b"office:value-type"), 0)]
        runs = re.findall(rb'number-%b-repeated="(\d{1,12})"' % unit, text)
        return text.count(tag) + sum(int(run) - 1 for run in runs)

    for sheet in xml.split(b"<table:table ")[1:]:
        rows = sheet.split(b"<table:table-row")[1:]
        widths = (filled(row, b"<table:table-cell", b"columns") for row in rows)
        yield filled(sheet, b"<table:table-row", b"rows"), max(widths, default=0)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):
        return _cell_text(cell.total_seconds())
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return str(getattr(cell, "value", cell))  # an error, such as #DIV/0!, has its text there

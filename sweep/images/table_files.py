"""Read rows of text from delimited files and Excel workbooks."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice, takewhile
from pathlib import Path
from statistics import mode
from typing import Any
from zipfile import ZipFile

from sweep.errors import suggest
from sweep.images.entries import cell_text, plain_text
from sweep.images.files import DiskFile, Unusable, check_length
from sweep.images.limits import MAX_FILE_BYTES, MAX_TABLE_BYTES

Row = tuple[int, list[str]]
"""A line's number and its trimmed cells."""

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
#: How far down a header may lie, below titles and notes.
TOP_ROWS = 22
_MAX_MERGED_CELLS = 2_000_000


def read_rows(path: Path, sheet: str | None = None) -> list[Row]:
    """The rows of a table that are not empty. A workbook of several sheets needs `sheet`."""
    content = DiskFile(str(path)).read(MAX_TABLE_BYTES)
    if is_workbook(path.name):
        return only_sheet(sheets(content, sheet), path.name)
    # numpy.savetxt writes its header as a comment.
    text = decoded(content)
    comments = len([*takewhile(lambda line: line.startswith("# "), io.StringIO(text))])
    text = re.sub(r"(?m)^# ", "", text, count=comments) if comments else text
    # Commas come after the others, since they also mark decimals in files with another separator.
    for separator in "\t;|,":
        if mode([len(cells) for _, cells in top_rows(text, separator)] or [0]) > 1:
            return list(split_rows(text, separator))
    if not any(len(cells) > 1 for _, cells in top_rows(text, " ")[1:]):
        return list(split_rows(text, ","))
    rows = list(split_rows(text, " "))
    # A comment is a header only if it has a word for each column.
    header = [row for row in rows if row[0] == comments and len(row[1]) == len(rows[-1][1])]
    rows = header + [row for row in rows if row[0] > comments]
    # With spaces as separators, there is no telling which cell of a short row is blank. So rows may
    # differ in length only if they all differ, as in a triangular matrix.
    lengths = [len(cells) for _, cells in rows[1:]]
    if 1 < len(set(lengths)) < len(lengths):
        raise Unusable("has rows of different lengths. Put commas between its cells.")
    return rows


def is_workbook(name: str) -> bool:
    return name.lower().endswith((".xlsx", ".xlsm"))


def decoded(content: bytes) -> str:
    try:
        # This reads the byte-order mark: UTF-8 without one, and Excel's UTF-16 with one.
        return plain_text(content.decode(json.detect_encoding(content)))
    except UnicodeError:
        raise Unusable('is not UTF-8 text. Save it as "CSV UTF-8".') from None


def split_rows(text: str, separator: str) -> Iterator[Row]:
    lines = (line.rstrip(" \r\n") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from _filled((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    except csv.Error as error:
        raise Unusable(
            f"line {reader.line_num} cannot be read ({error}). Check the quotes up to there."
        ) from None


def top_rows(text: str, separator: str) -> list[Row]:
    """The first rows of a table, up to any row whose quotes are invalid with this separator."""
    rows: list[Row] = []
    with suppress(Unusable):
        rows.extend(islice(split_rows(text, separator), TOP_ROWS))
    return rows


def sheets(content: bytes, chosen: str | None = None) -> dict[str, list[Row]]:
    """The rows of a workbook's chosen sheet, or else of every visible sheet that is not empty."""
    from openpyxl import load_workbook

    found = {}
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            check_length(sum(part.file_size for part in archive.infolist()), MAX_FILE_BYTES)
            xml = b"".join(archive.read(name) for name in archive.namelist() if ".xml" in name)
        with (
            warnings.catch_warnings(action="ignore"),  # openpyxl warns about styles that it drops.
            closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book,
            # Only the slower mode of openpyxl knows which cells are merged.
            closing(load_workbook(io.BytesIO(content), read_only=not _has_merged(xml))) as typed,
        ):
            if chosen and chosen not in book.sheetnames:
                raise Unusable(f"has no sheet {chosen!r}. {suggest(chosen, book.sheetnames)}")
            for sheet in book.worksheets:
                if sheet.title == chosen or (not chosen and sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()  # Some programs state a wrong size.
                    if re.search(rb"<(\w+:)?f[ >]", xml):
                        _check_formulas(sheet, typed[sheet.title], b'fullCalcOnLoad="1"' in xml)
                    rows = [list(map(cell_text, row)) for row in sheet.values]
                    if not typed.read_only:
                        _fill_merged(rows, typed[sheet.title].merged_cells.ranges)
                    found[sheet.title] = list(_filled(enumerate(rows, start=1)))
    except (Unusable, MemoryError):
        raise
    except Exception as error:  # openpyxl raises almost any exception for a damaged file.
        raise Unusable(
            "is damaged, has a password, or is not an .xlsx workbook. Save it again as one."
        ) from error
    return {title: rows for title, rows in found.items() if rows}


def _has_merged(xml: bytes) -> bool:
    from openpyxl.worksheet.cell_range import CellRange

    ranges = [CellRange(ref.decode()) for ref in re.findall(rb'mergeCell ref="([^"]+)"', xml)]
    if sum(each.size["rows"] * each.size["columns"] for each in ranges) > _MAX_MERGED_CELLS:
        raise Unusable(f"has more than {_MAX_MERGED_CELLS:,} merged cells. Unmerge them.")
    return bool(ranges)


def _check_formulas(values: Any, typed: Any, is_stale: bool) -> None:
    """Refuse formulas that were never calculated.

    A script that writes a formula stores either no result, or 0 with a request to recalculate.
    """
    for value_row, typed_row in zip(values.rows, typed.rows, strict=False):
        for value, cell in zip(value_row, typed_row, strict=False):
            is_blank = value.value is None and value.data_type == "n"
            if cell.data_type == "f" and (is_blank or (is_stale and value.value == 0)):
                raise Unusable(
                    f"has a formula in {typed.title}!{cell.coordinate} that was never calculated. "
                    "Open the workbook in a spreadsheet program, and save it again."
                )


def _fill_merged(rows: list[list[str]], ranges: Iterable[Any]) -> None:
    """Copy the value of each merged range from its first cell into all its cells."""
    for merged in ranges:
        left, top, right, bottom = merged.bounds
        first = rows[top - 1] if top <= len(rows) else []
        is_title = right > left and sum(map(bool, first)) == 1
        if len(first) >= left and not is_title:
            for row in rows[top - 1 : bottom]:
                row += [""] * (right - len(row))
                row[left - 1 : right] = [first[left - 1]] * (right - left + 1)


def only_sheet(candidates: dict[str, list[Row]], file_name: str) -> list[Row]:
    if len(candidates) > 1:
        first, *_ = titles = list(candidates)
        raise Unusable(
            f"has the sheets {' and '.join(titles)}. Name one, as in {file_name}:sheet={first}"
        )
    return next(iter(candidates.values()), [])


def _filled(rows: Iterable[Row]) -> Iterator[Row]:
    return (row for row in rows if any(row[1]))

"""Read tables of numbers, detecting the header, the number format and the numeric columns."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.columns import counts_up, describes_rows, is_whole, unnamed
from sweep.images.entries import cell_text
from sweep.images.files import Unusable
from sweep.images.table_files import is_workbook, read_rows

#: In lower case: how R, MATLAB, pandas, SPSS, spreadsheets and typists mark an absent value.
_ABSENT = {"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "-", "–", "."}
#: A number in any format that a spreadsheet may show, such as `1,234.5`, `(0.8)` or `12%`.
_NUMERAL = re.compile(
    r"[-+(–]?[$€£]?([.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?|inf)[-)%$€£]?|true|false", re.I
)
#: The decimal mark and the thousands separator.
_MARKS = {"point": (".", ","), "comma": (",", ".")}


class NumberTable(NamedTuple):
    #: (row, column)
    values: NDArray[np.float64]
    #: A header for each column of `values`. Missing headers become `column1`, `column2`...
    headers: list[str]
    #: The columns that describe the rows, by header.
    lists: dict[str, list[str]]


def read_number_table(
    path: Path,
    sheet: str | None,
    decimal: str | None,
    aside: Collection[str],
    kept: Collection[str],
) -> NumberTable:
    """Read a table. Columns in `aside` are never measurements, and columns in `kept` always are."""
    import pandas as pd

    headers, columns = _columns([cells for _, cells in read_rows(path, sheet)], path)
    lists, numeric = {}, {}
    for place, (header, cells) in enumerate(zip(headers, columns, strict=True)):
        key = header if header and header not in headers[:place] else unnamed(place)
        words = [cell for cell in cells if _is_word(cell)]
        is_text = words and (
            describes_rows(header)
            or 2 * len(set(words)) > len(cells)
            or not any(map(_NUMERAL.fullmatch, cells))
        )
        if key in aside or is_text:
            lists[key] = list(cells)
        else:
            numeric[key] = header, tuple("" if c.lower() in _ABSENT else c for c in cells)

    marked = [cells for header, cells in numeric.values() if not describes_rows(header)]
    mark, thousands = _MARKS[_decimal_mark(marked, decimal, is_workbook(path.name))]
    measured = {}
    if numeric:
        text = io.StringIO()
        csv.writer(text).writerows(zip(*(cells for _, cells in numeric.values()), strict=True))
        frame = pd.read_csv(
            io.StringIO(text.getvalue().lower().replace("true", "1").replace("false", "0")),
            names=list(numeric),
            decimal=mark,
            thousands=thousands,
            skip_blank_lines=False,
            low_memory=False,
        )
    for key, (header, cells) in numeric.items():
        if frame[key].dtype.kind not in "iuf":
            odd = next((c for c in cells if re.search(r"[^-+0-9.,eE]", c)), max(cells, key=len))
            raise Unusable(
                f"has {odd!r} under {key!r}, which is not a number. Write NA for an absent value, "
                f"or leave the column out with {path.name}:ignore={key}"
            )
        values = frame[key].to_numpy(float)
        # A blank column with no header may be the first column of a triangle.
        is_blank = not header and not any(cells)
        if describes_rows(header) and is_whole(values) and key not in kept and not is_blank:
            spelled = zip(cells, values.tolist(), strict=True)
            lists[key] = [cell if cell.isdecimal() else cell_text(v) for cell, v in spelled]
        else:
            measured[key] = values
    if not measured:
        raise Unusable("has no column of numbers. Give one row of them for each image.")
    return NumberTable(np.column_stack(list(measured.values())), list(measured), lists)


def _columns(rows: list[list[str]], path: Path) -> tuple[list[str], list[tuple[str, ...]]]:
    """The headers, and the cells below each of them."""
    rows = [[cell if cell.isascii() else _plain_number(cell) for cell in row] for row in rows]
    ends = [max(place for place, cell in enumerate(row, start=1) if cell) for row in rows]
    width = max(ends, default=0)
    # A title above the table starts with a word, and fills few cells.
    while len(rows) > 1 and ends[0] < width and _is_title(rows[0], width):
        del rows[0], ends[0]
    table = [[*row, *[""] * width][:width] for row in rows]
    if len(table) < 2 or not _is_header(table[0], table[1:]):
        columns = list(zip(*table, strict=True))
        # A table may lie anywhere on a sheet.
        while is_workbook(path.name) and columns and not any(columns[0]):
            del columns[0]
        return [unnamed(place) for place in range(len(columns))], columns
    headers, *body = table
    if len(rows[0]) < width and not is_workbook(path.name):
        if len(rows[0]) + 1 < width or len({row[0] for row in body}) < len(body):
            raise Unusable(
                "has more cells in a row than in its header. Give each column a header, and "
                "quote any cell that holds a separator."
            )
        headers = ["", *headers[:-1]]  # R's write.table gives the rows' names no header.
    cells = zip(*body, strict=True)
    filled = [(h, own) for h, own in zip(headers, cells, strict=True) if h or any(own)]
    return [header for header, _ in filled], [own for _, own in filled]


def _plain_number(cell: str) -> str:
    """A number without a typographer's minus sign, and without spaces between its thousands."""
    plain = re.sub(r"(?<=\d)[\xa0\u2009\u202f](?=\d{3}\b)", "", cell.replace("−", "-"))
    return plain if _NUMERAL.fullmatch(plain) else cell


def _is_title(row: list[str], width: int) -> bool:
    filled = [cell for cell in row if cell]
    is_sentence = all(map(_is_word, filled)) and len(filled) < width - 1
    return is_sentence or (2 * len(filled) <= width and _is_word(filled[0]))


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """Whether the first row is a header.

    It is a header if it has a word above a number, or whole numbers that identify the columns.
    """
    if any(_is_word(top) and not _is_word(cell) for top, cell in zip(first, body[0], strict=True)):
        return True
    numbers = [cell for cell in first if cell and not _is_word(cell)]
    if not all(map(str.isdecimal, numbers)) or len(set(numbers)) < len(numbers):
        return False
    if not first[0] and len(numbers) == len(first) - 1:
        return all(row[0] for row in body)
    is_whole_below = all(cell.isdecimal() for row in body[:5] for cell in row[1:] if cell)
    return len(numbers) > 1 and (counts_up(numbers) or (len(numbers) > 2 and not is_whole_below))


def _is_word(cell: str) -> bool:
    return cell.lower() not in _ABSENT and not _NUMERAL.fullmatch(cell)


def _decimal_mark(columns: Sequence[Sequence[str]], chosen: str | None, is_typed: bool) -> str:
    """The decimal mark, `point` or `comma`. Raise if the numbers fit neither or are ambiguous.

    `is_typed` says that the numbers were stored as numbers, so that their points are decimal.
    """
    # Only the places of the marks matter, and which numbers start with 0.
    text = "\n".join(cell for cells in columns for cell in cells)
    forms = set(re.sub(r"[1-9]|(?<=[\d.,])0", "9", text).lower().split("\n"))
    marked = [form for form in forms if re.fullmatch(r"[-+]?\d*[.,][\d.,]*(e[-+]?\d+)?", form)]

    def fits(name: str) -> bool:
        mark, group = map(re.escape, _MARKS[name])
        number = rf"[-+]?(\d*|9{{1,3}}({group}999)+)({mark}\d*)?(e[-+]?\d+)?"
        return all(re.fullmatch(number, form) for form in marked)

    fitting = [name for name in _MARKS if chosen in (None, name) and fits(name)]
    if not fitting:
        raise Unusable(
            "has commas or points in its numbers that fit neither 1,234.5 nor 1.234,5, or that "
            "do not fit `decimal`. Save it with one decimal mark and no thousands separators."
        )
    # 1.234 is a decimal, unless it stands beside a number such as 987.
    is_unclear = "," in "".join(marked) or (marked and {"999", "-999"} & forms and not is_typed)
    if len(fitting) > 1 and is_unclear:
        example = re.findall(r"\d+[.,]\d+", text)[0]
        raise Unusable(
            f"has numbers such as {example}, where the mark could separate decimals or thousands. "
            "Say which mark is decimal, with `decimal=point` or `decimal=comma` after the file's "
            "name and a colon."
        )
    return fitting[0]

"""Read tables that list images, whether typed by hand or saved by other software."""

import posixpath
import re
import unicodedata
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from sweep.errors import DataError, suggest
from sweep.images.choices import check_choices
from sweep.images.entries import File, Listed, Listing, split_named
from sweep.images.files import StoredFile, Unusable
from sweep.images.formats import IMAGE_SUFFIX
from sweep.images.limits import MAX_FILES, MAX_TABLE_BYTES
from sweep.images.table_files import (
    TOP_ROWS,
    Row,
    decoded,
    is_workbook,
    only_sheet,
    sheets,
    split_rows,
    top_rows,
)

# Other headers for each column, in lower case and without spaces or punctuation.
_OF_IMAGE = "(?:stim|stimulus|stimuli|image|img|picture|pic)"
_HEADERS = {
    "path": re.compile(rf"{_OF_IMAGE}?(file|path|filepath)?(name)?s?"),
    "label": re.compile(
        rf"({_OF_IMAGE}|object|true)?(label|class|classe|category|categorie|identity)s?"
        r"(name|label|id)?"
    ),
    "condition": re.compile(rf"{_OF_IMAGE}?cond(ition)?s?(name)?"),
    "split": re.compile(r"(data)?(split|set|subset|partition)s?"),
    "group": re.compile(r"groups"),
}


def read_table(
    table: StoredFile,
    path: Path,
    locate: Callable[[str], tuple[str, File]],
    choices: Mapping[str, str],
) -> Listing:
    """The images of a table, in its order. `locate` gives the name and the file for a path."""
    check_choices(path, choices, [*_HEADERS, "sheet"] if is_workbook(path.name) else _HEADERS)
    try:
        (_, header), *rows = _from_header(table.read(MAX_TABLE_BYTES), path.name, choices)
        columns = _column_numbers(header, rows, path.name, choices)
        return _listing(header, rows, columns, locate, path.name)
    except Unusable as cause:
        raise DataError(f"{path}: {cause}") from None


def _from_header(content: bytes, file_name: str, choices: Mapping[str, str]) -> list[Row]:
    """The header and the rows below it, from whichever sheet or separator yields a header."""
    wanted = choices.get("path", "path").lower()
    if is_workbook(file_name):
        found = sheets(content, choices.get("sheet"))
        tables = {title: _without_titles(rows, wanted) for title, rows in found.items()}
        rows = only_sheet({title: rows for title, rows in tables.items() if rows}, file_name)
    else:
        text = decoded(content)
        tops = {mark: _without_titles(top_rows(text, mark), wanted) for mark in ",;\t|"}
        separator = max(tops, key=lambda mark: len(tops[mark][0][1]) if tops[mark] else 0)
        rows = tops[separator] and _without_titles(
            list(islice(split_rows(text, separator), MAX_FILES + 2 * TOP_ROWS)), wanted
        )
    if not rows:
        raise Unusable(
            f"has no `{wanted}` column, nor another header above a column of image files. "
            "Start it with a header such as path,label,condition. If its rows are the pixels of "
            "images, save them as a .npy file."
        )
    if len(rows) > MAX_FILES + 1:
        raise Unusable(f"has more than the limit of {MAX_FILES:,} rows. Split it.")
    return rows


def _without_titles(rows: list[Row], wanted: str) -> list[Row]:
    """Drop the rows above the header. Return no rows if there is no header."""
    top = [cells for _, cells in rows[:TOP_ROWS]]
    first = next((at for at, cells in enumerate(top) if any(map(IMAGE_SUFFIX.search, cells))), 0)
    for at, cells in enumerate(top):
        if wanted in map(str.lower, cells) and not any(map(IMAGE_SUFFIX.search, cells)):
            return rows[at:]

    # Otherwise the header is one of the rows above the first file name, which may also include
    # titles and instructions.
    def likeness(at: int) -> tuple[int, int, int]:
        known = sum(_is_header(column, cell) for column in _HEADERS for cell in top[at])
        return sum(map(bool, top[at])), known, at

    if first:
        filled, _, at = max(map(likeness, range(first)))
        if filled >= min(2, likeness(first)[0]):
            return rows[at:]
    for at, cells in enumerate(top):
        if len(cells) > 1 and any(_is_header("path", cell) for cell in cells):
            return rows[at:]
    return []


def _is_header(column: str, cell: str) -> bool:
    word = re.sub(r"[\W_]", "", cell.lower())
    return word not in ("", "s", "name", "names") and bool(_HEADERS[column].fullmatch(word))


def _column_numbers(
    header: list[str], rows: list[Row], file_name: str, choices: Mapping[str, str]
) -> dict[str, int]:
    """Find the position of each column.

    The user's choice comes first, then the column's standard name, then any synonym.
    """
    names = [cell.lower() for cell in header]
    columns = {}
    for column in _HEADERS:
        name = choices.get(column, column).lower()
        if name and names.count(name) > 1:
            raise Unusable(f"has two columns named {name!r}. Rename one.")
        if name and name in names and (column in choices or name not in choices.values()):
            columns[column] = names.index(name)
        elif name and column in choices:
            raise Unusable(f"has no column {choices[column]!r}. {suggest(name, header)}")

    for column in _HEADERS:
        if column in columns or column in choices:
            continue
        free = [at for at in range(len(header)) if at not in columns.values()]
        if len(fitting := _fitting(column, header, rows, free)) > 1:
            first, *_ = both = [header[at] for at in fitting]
            raise Unusable(
                f"could have its {column}s in {' or '.join(map(repr, both))}. Call one of them "
                f"{column!r}, or choose it as in {file_name}:{column}={first}"
            )
        if fitting:
            columns[column] = fitting[0]
        # Unknown columns are ignored, so a misspelt `split` would silently change the design.
        elif close := get_close_matches(column, [names[at] for at in free], n=1, cutoff=0.8):
            raise Unusable(
                f"has a column {close[0]!r}. Call it {column!r}, or something else to ignore it."
            )
    if "path" not in columns:
        raise Unusable("has no `path` column. Give the column of image files that header.")
    return columns


def _fitting(column: str, header: list[str], rows: list[Row], free: list[int]) -> list[int]:
    def values(at: int) -> list[str]:
        return [cells[at] for _, cells in rows if at < len(cells) and cells[at]]

    def holds_files(at: int) -> bool:
        return 2 * sum(bool(IMAGE_SUFFIX.search(cell)) for cell in values(at)) > len(values(at))

    named = [at for at in free if _is_header(column, header[at]) and (values(at) or not rows)]
    if column == "path":
        return list(filter(holds_files, free)) or named
    if column == "split":
        return [at for at in named if any(map(split_named, values(at)))]
    return named


def _listing(
    header: list[str],
    rows: list[Row],
    columns: Mapping[str, int],
    locate: Callable[[str], tuple[str, File]],
    file_name: str,
) -> Listing:
    first: dict[str, tuple[int, Listed]] = {}
    has_repeats = False
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise Unusable(
                f"line {line} has more cells than the header. Quote text that holds a separator."
            )
        row = {name: cells[at] if at < len(cells) else "" for name, at in columns.items()}
        # Logs have rows for instructions and breaks, and joined logs repeat their header.
        if not any(row.values()) or cells == header:
            continue
        path, split = row.pop("path"), row.pop("split", "")
        if not path or "\0" in path:
            raise Unusable(f"line {line} has no path. Fill it in or delete the line.")
        if split and not split_named(split):
            raise Unusable(
                f"line {line} has the split {split!r}. Write train, val or test, or ignore that "
                f"column with {file_name}:split="
            )
        name, file = locate(posixpath.normpath(path.replace("\\", "/")))
        item = Listed(name, file, split=split_named(split), **row)
        earlier_line, earlier = first.setdefault(name, (line, item))
        has_repeats |= earlier is not item
        for column in columns.keys() - {"path"}:
            if (one := getattr(earlier, column)) != (other := getattr(item, column)):
                raise Unusable(
                    f"lines {earlier_line} and {line} both list {name!r}, with the {column}s "
                    f"{one!r} and {other!r}. Make them agree, or ignore that column with "
                    f"{file_name}:{column}="
                )
    for column in ("label", "split", "group"):
        # Merged cells are saved as one value and then blanks.
        blank = [(line, item.name) for line, item in first.values() if not getattr(item, column)]
        if 0 < len(blank) < len(first):
            line, name = blank[0]
            raise Unusable(
                f"line {line} has no {column} for {name!r}, though others have one. "
                "Fill it in or delete the line."
            )
        _check_spellings(column, {getattr(item, column): line for line, item in first.values()})
    return Listing([item for _, item in first.values()], states_order=not has_repeats)


def _check_spellings(column: str, lines: Mapping[str, int]) -> None:
    """Refuse spreadsheet errors, and values that differ only in case or by a full stop.

    A typo in one cell would create an extra class, or put a group on both sides of a split.
    """
    seen: dict[str, str] = {}
    for value, line in lines.items():
        if re.fullmatch(r"#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)", value):
            raise Unusable(f"line {line} has the error {value} as its {column}. Correct it.")
        # Upper and lower case of a single letter may be two real classes.
        plain = unicodedata.normalize("NFKC", value).strip(".\0")
        if (other := seen.setdefault(plain.casefold() if plain[1:] else plain, value)) != value:
            raise Unusable(
                f"lines {lines[other]} and {line} have the {column}s {other!r} and {value!r}. "
                "Spell them alike, or make them differ by more than letter case or a full stop."
            )

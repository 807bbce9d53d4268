"""Match the rows of a user's file to images. Responses, RDMs and features all follow one rule.

If the file has a list of image names, that list assigns each image its row. Rows are matched by
position only if nothing in the file could be such a list. In any other case an error asks the user
to say which is meant.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.columns import (
    counts_up,
    grouping,
    is_varied,
    is_whole,
    names_images,
    suspects,
    unnamed,
)
from sweep.datasets.image_sets import ImageBlocks
from sweep.datasets.number_files import NumberFile, open_number_file
from sweep.engine.graph.experiment import Context
from sweep.engine.graph.stages import Keyed, Node, content_key, stage
from sweep.errors import suggest
from sweep.images import Entry
from sweep.images.array_files import ARRAY_SUFFIXES
from sweep.images.entries import cell_text, plain_text
from sweep.images.table_files import TABLE_SUFFIXES
from sweep.vision.arrays import IntArray

SUFFIXES = (*ARRAY_SUFFIXES, *TABLE_SUFFIXES, ".nc")
_WORD = re.compile(r"""[^\s,;|"'\[\]{}]+""")

Lists = Mapping[str, list[str]]


class Measurements(NamedTuple):
    """A file's array, with the axis of images first. Its rows are still in the file's order."""

    values: NDArray[Any]
    #: For each axis of `values`, its position in the file's array and its name in the file.
    axes: list[int]
    dims: list[str]
    #: The image that each row names, or None if the rows are matched by position.
    names: list[str] | None
    #: Every list in the file that describes the rows.
    lists: Lists
    #: The labels of the second axis, if there are only two axes.
    columns: NDArray[Any]
    #: What a choice such as `ignore` calls those columns.
    headers: list[str]


def read_image_rows(name: str, images: ImageBlocks, context: Context) -> NDArray[Any]:
    """The array in a file, with one row for each image of the set, in the set's order."""
    file = open_number_file(name, context)
    found = read_measurements(file, images)
    return found.values[match_rows(file, images, found.names)]


def read_measurements(file: NumberFile, images: ImageBlocks) -> Measurements:
    """Find the array, its axis of images, the names of its rows and its measured columns."""
    count, arrays = len(images.whole.entries), file.contents.arrays
    known = [key for key, values in arrays.items() if values.dtype.kind in "biuf"]
    likely = [key for key in known if arrays[key].size not in (1, *arrays[key].shape)]
    values, dims = file.take(
        file.variable([key for key in likely if count in arrays[key].shape] or likely, known)
    )
    along: list[Lists] = [
        file.lists(length, dim) for length, dim in zip(values.shape, dims, strict=True)
    ]
    fitting = {axis for axis, lists in enumerate(along) if _naming_lists(file, images, lists)}
    fitting = fitting or {axis for axis, length in enumerate(values.shape) if length == count}
    if not fitting:
        raise file.error(
            f"has shape {values.shape}, and there are {count:,} images. Give each image one "
            "row, or give the images' names in a column or variable called `image`."
        )
    named = {axis for axis, dim in enumerate(dims) if re.match("im|stim", dim, re.I)}
    first = choose_axis(file, "axis", "images", values.shape, fitting, named)
    axes = [first, *(axis for axis in range(values.ndim) if axis != first)]
    values, dims, lists = values.transpose(axes), [dims[axis] for axis in axes], along[first]

    columns, headers = np.empty(0), list[str]()
    if values.ndim <= 2:
        dim = dims[1] if values.ndim == 2 else ""
        values, columns, headers, lists = measured_columns(
            file, images, values.reshape(len(values), -1), dim, lists
        )
    if (names := find_names(file, images, lists)) is None:
        check_position(file, images, len(values), lists)
    return Measurements(values, axes, dims, names, lists, columns, headers)


def choose_axis(
    file: NumberFile,
    choice: str,
    what: str,
    shape: Sequence[int],
    fitting: set[int],
    evident: set[int],
) -> int:
    """Decide which axis counts `what`, or raise an error that asks the user.

    The user's choice comes first. Otherwise the axis must be the only one in `fitting`, or the only
    one in both `fitting` and `evident`.
    """
    places = {"first": 0} | ({"middle": 1} if len(shape) == 3 else {}) | {"last": len(shape) - 1}
    if (chosen := file.choices.get(choice)) and chosen not in places:
        raise file.error(f"cannot have {choice}={chosen}. {suggest(chosen, places)}")
    fitting = fitting & ({places[chosen]} if chosen else set(places.values()))
    if not fitting:
        raise file.error(
            f"has shape {tuple(shape)}, which does not fit {what} along the "
            f"{chosen or 'first or last'} axis."
        )
    if len(found := fitting & evident or fitting) > 1:
        first, *rest = (f"{choice}={word}" for word, place in places.items() if place in found)
        raise file.error(
            f"has shape {tuple(shape)}, so it is unclear which axis counts the {what}. Write "
            f"{file.spelled(first)} or `{'` or `'.join(rest)}`."
        )
    return min(found)


def measured_columns(
    file: NumberFile, images: ImageBlocks, values: NDArray[Any], dim: str, lists: Lists
) -> tuple[NDArray[Any], NDArray[Any], list[str], Lists]:
    """Separate the measurements from the columns that describe the rows.

    Returns the measurements, their labels and headers, and `lists` with the other columns added.
    """
    labels, lists = file.labels(values.shape[1], dim), dict(lists)
    is_text = labels.dtype.kind == "U"
    headers = labels.tolist() if is_text else list(map(unnamed, range(len(labels))))
    headers = file.headers if dim != "rows" and len(file.headers) == len(labels) else headers
    aside, kept = file.listed("ignore") + file.listed("names"), file.listed("keep")
    known = [*headers, *file.others()]
    for key in {*aside, *kept} - {"none", "all", *known}:
        raise file.error(f"has no column or variable {key!r}. {suggest(key, known)}")

    doubts = dict(suspects(values, headers, _labellings(file, images, lists, len(values))))
    doubts |= {place: "" for place, header in enumerate(headers) if header in aside}
    measured, asked = np.ones(len(headers), bool), {}
    for place, doubt in doubts.items():
        key, cells = headers[place], [cell_text(value) for value in values[:, place].tolist()]
        if key in kept:
            continue
        if not doubt or _evidently_names(images, key, cells):
            measured[place] = False
            lists |= {key: cells} if is_whole(values[:, place]) else {}
        elif "all" not in kept:
            asked[key] = f"{key} ({', '.join(cells[:3])}, ...), which {doubt}"
    if asked:
        keys = "+".join(list(asked)[:5])
        raise file.error(
            f"has the column {next(iter(asked.values()))}. It could be a name, a counter or a "
            f"label. To leave it out, write {file.spelled(f'ignore={keys}')}; if it is a "
            f"measurement, write `keep={keys}` or `keep=all`."
        )
    if not measured.any():
        raise file.error("has no column of measurements. Name one with `keep`.")
    if measured.all():
        return values, labels, headers, lists
    is_counter = np.array_equal(labels, np.arange(len(labels)))
    labels = labels[: measured.sum()] if is_counter else labels[measured]
    return values[:, measured], labels, list(compress(headers, measured)), lists


def find_names(file: NumberFile, images: ImageBlocks, lists: Lists) -> list[str] | None:
    """The one list among `lists` that names the images, or None if there is none."""
    found = _naming_lists(file, images, lists)
    if not found and (chosen := file.choices.get("names", "none")) != "none":
        raise file.error(
            f"has no list {chosen!r} with a name for each row. {suggest(chosen, [*lists, 'none'])}"
        )
    rows = {key: _rows_by_image(images, names) for key, names in found.items()}
    whole = [key for key in found if all(rows[key][e.name] for e in images.source.entries)]
    first, *rest = ["image"] if "image" in whole else whole or list(found)[:1] or [""]
    if other := next((key for key in rest if rows[key] != rows[first]), None):
        raise file.error(
            f"has two lists of image names, {first} and {other}, which disagree. Choose one, as in "
            f"{file.spelled(f'names={first}')}."
        )
    return found.get(first)


def check_position(file: NumberFile, images: ImageBlocks, count: int, lists: Lists) -> None:
    """Raise unless it is safe to match the file's `count` rows to the images by position.

    It is safe if nothing in the file could name the rows or show that they are shuffled.
    """
    if file.choices.get("names") == "none":
        return
    for doubt in _doubts(file, images, count, lists):
        raise file.error(
            f"{doubt} If the rows are in the order of {images.whole.name}, write "
            f"{file.spelled('names=none')}. Otherwise give each row the name of an image, such as "
            f"{images.entries[0].name}, or choose the list of names with `names=LIST`."
        )


def match_rows(file: NumberFile, images: ImageBlocks, names: Sequence[str] | None) -> IntArray:
    """For each image, its row in a file: by the rows' `names`, or else by position."""
    wanted = [entry.name for entry in images.source.entries]
    if names is None:
        if not images.whole.is_ordered:
            raise file.error(
                f"does not name its rows, and the order of {images.whole.name} is in doubt: "
                "programs sort names such as 2 and 10 differently. Give the images' names in a "
                "column or variable called `image`, or list the images in a table, in the order "
                "of the file's rows."
            )
        place = {entry.name: row for row, entry in enumerate(images.whole.entries)}
        return np.array([place[name] for name in wanted])
    found = _rows_by_image(images, names)
    for name in wanted:
        if len(found[name]) != 1:
            raise file.error(
                f"has {'several rows' if found[name] else 'no row'} for the image {name}. Its rows "
                f"are named like {names[0]!r}. Give each image one row, named by its path in the "
                "set. If the folder is in a column of its own, write "
                f"{file.spelled('names=FOLDER+FILE')}."
            )
    return np.array([found[name][0] for name in wanted])


def in_single_precision(values: NDArray[Any], axis: tuple[int, ...] | None) -> NDArray[np.float32]:
    """Convert to float32, scaling by a power of two if squares would overflow or underflow.

    The values along `axis` share one scale. Such scaling is exact, and changes no correlation.
    """
    low, high = (f.reduce(values, axis, keepdims=True).astype(float) for f in (np.fmin, np.fmax))
    _, exponent = np.frexp(np.maximum(-low, high))
    if (is_extreme := abs(exponent) > 30).any():
        values = np.ldexp(values.astype(float), -exponent * is_extreme)
    return values.astype(np.float32, copy=False)


def imported_array(values: NDArray[Any]) -> Node:
    """An array that reaches the workers through the store, keyed by its content."""
    node = from_submitter(Keyed(_Local(values), content_key(values)))
    return node.costing(0, disk=values.nbytes)


@dataclass(frozen=True, eq=False)
class _Local:
    values: NDArray[Any]
    stays_with_submitter: ClassVar[bool] = True


@stage(version=1, kind="imported")
def from_submitter(local: _Local) -> NDArray[Any]:
    return local.values


def _naming_lists(file: NumberFile, images: ImageBlocks, lists: Lists) -> Lists:
    """The list of names that the user chose, or else every list that clearly names images."""
    if not (chosen := file.listed("names")):
        return {
            key: cells
            for key, cells in lists.items()
            if key not in file.listed("ignore") and _evidently_names(images, key, cells)
        }
    if not set(chosen) <= set(lists):
        return {}
    names = ["/".join(parts) for parts in zip(*(lists[key] for key in chosen), strict=True)]
    # The user has said that these are names, so 7 may also stand for image0007.jpg.
    by_number = defaultdict(list)
    for entry in images.whole.entries:
        if len(numbers := re.findall(r"\d+", PurePosixPath(entry.name).stem)) == 1:
            by_number[int(numbers[0])].append(entry.name)
    numbered = (by_number[int(name)] if name.isdecimal() else [] for name in names)
    spelled = [own[0] if len(own) == 1 else n for n, own in zip(names, numbered, strict=True)]
    return {file.choices["names"]: spelled}


def _evidently_names(images: ImageBlocks, key: str, cells: list[str]) -> bool:
    """Whether a list clearly holds the names of images.

    A list of text does if any entry matches an image. A list of numbers must match every image, and
    must not be a plain counter that matches by coincidence.
    """
    if words := [cell for cell in cells if cell and not cell.isdecimal()]:
        return any(_candidates(images.whole.entries, words).values())
    is_counter = counts_up(sorted(cells, key=lambda cell: (len(cell), cell)))
    is_telling = names_images(key) or (len(set(cells)) == len(cells) and not is_counter)
    return is_telling and all(_candidates(images.source.entries, cells).values())


def _doubts(file: NumberFile, images: ImageBlocks, count: int, lists: Lists) -> Iterator[str]:
    """Each reason to think that the rows may not be in the order of the images."""
    entries = images.whole.entries
    for key, cause in file.contents.unread.items():
        yield f"may name its rows in the variable {key}, which {cause}"

    def shown(key: str) -> str:
        return f"{key} ({', '.join(lists[key][:3])}, ...)"

    varying = [key for key, own in lists.items() if is_varied(own)]
    # Lists such as `category` and `exemplar` may tell the rows apart only together.
    if 2 * len(set(zip(*(lists[key] for key in varying), strict=True))) > count:
        yield f"lists {' and '.join(map(shown, varying[:3]))}, which could name its rows."
    groupings = [grouping(labels) for labels in _labellings(file, images, {}, count)]
    for key, cells in lists.items():
        own = grouping(cells)
        is_alike = any(sorted(np.bincount(own)) == sorted(np.bincount(g)) for g in groupings)
        if is_alike and own not in groupings:
            yield f"lists {shown(key)}, which could be the images' classes in another order."
        # A row counter can match by chance when several folders each hold 1.png, 2.png...
        by_image = (
            _rows_by_image(images, cells) if counts_up(cells) else _candidates(entries, cells)
        )
        if all(by_image.values()) and [*by_image.values()] != [[row] for row in range(count)]:
            yield f"lists {shown(key)}, which could be the names of the images."
    for key, values in file.others().items():
        if key not in lists and (texts := list(_texts(values))):
            # One piece of text may hold a whole list, as JSON does.
            items = re.split(r"[,;|\n]", texts[0].strip()) if len(texts) == 1 else []
            words = [word for word in _WORD.findall(" ".join(texts)) if not word.isdecimal()]
            named = sum(map(bool, _candidates(entries, words).values()))
            is_table = count in values.shape and len(texts) > count
            if 2 * named > len(entries) or len(items) == count or is_table:
                yield f"may name its images in {key}, which is not a list with one name a row."


def _texts(values: NDArray[Any]) -> Iterator[str]:
    if values.dtype.kind == "U":
        yield from values.ravel().tolist()
    elif values.dtype == object:
        for item in values.flat:
            yield from _texts(np.asarray(item))


def _labellings(file: NumberFile, images: ImageBlocks, lists: Lists, count: int) -> list[list[str]]:
    """The class, condition and group of the image in each row, where that image is known."""
    entries: Sequence[Entry] = images.whole.entries
    for names in _naming_lists(file, images, lists).values():
        found = _rows_by_image(images, names)
        by_row = {row: entry for entry in images.whole.entries for row in found[entry.name]}
        entries = [by_row[row] for row in sorted(by_row)]
    fields = ("label", "condition", "group") if len(entries) == count else ()
    return [[getattr(entry, field) for entry in entries] for field in fields]


def _rows_by_image(images: ImageBlocks, names: Sequence[str]) -> dict[str, list[int]]:
    found = _candidates(images.whole.entries, names)
    # A row that fits two images, as `1.png` fits `cat/1.png` and `dog/1.png`, names neither.
    claims = Counter(row for rows in found.values() for row in rows)
    return {image: [row for row in rows if claims[row] == 1] for image, rows in found.items()}


def _candidates(entries: Sequence[Entry], names: Sequence[str]) -> dict[str, list[int]]:
    """For each image, the rows whose names match it. Two paths match if one ends in the other.

    A row may omit the suffix, and the zeros before a name that is a number.
    """
    whole, tails = defaultdict(list), defaultdict(list)
    for row, name in enumerate(names):
        whole[(parts := _parts(name))].append(row)
        for start in range(1, len(parts)):
            tails[parts[start:]].append(row)
    found = {}
    for entry in entries:
        parts = _parts(entry.name)
        stem = PurePosixPath(parts[-1]).stem
        ends = parts[-1], stem, str(int(stem)) if stem.isdecimal() else stem
        spellings = [(*parts[:-1], end) for end in ends]
        tried = [rows.get(each) for each in spellings for rows in (whole, tails)]
        tried += [whole.get(each[start:]) for start in range(1, len(parts)) for each in spellings]
        found[entry.name] = next(filter(None, tried), [])
    return found


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(plain_text(name).strip().replace("\\", "/").casefold()).parts

"""Read RDMs from a long table, in which each row names two images."""

import re
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.columns import counts_up, is_whole, names_images, unnamed
from sweep.datasets.image_sets import ImageBlocks
from sweep.datasets.number_files import NumberFile
from sweep.datasets.rows import Lists, check_position, find_names, match_rows, measured_columns
from sweep.images.entries import cell_text
from sweep.vision.arrays import FloatArray, IntArray

_SUBJECT = re.compile(r"(sub|subj|subject|participant|observer|rater)[\W_]?(id|no|name)?s?", re.I)


def read_pair_table(
    file: NumberFile, images: ImageBlocks, values: NDArray[Any], dims: list[str]
) -> tuple[FloatArray, NDArray[Any], list[str], IntArray] | None:
    """Square RDMs, their subjects' labels and headers, and each image's row in the RDMs.

    Returns None if no two columns list pairs of images.
    """
    values, dims = values.reshape(len(values), -1), [*dims, ""]
    if len(values) < values.shape[1]:
        values, dims = values.T, dims[1::-1]
    is_headed = len(file.headers) == values.shape[1]
    headers = file.headers if is_headed else map(unnamed, range(values.shape[1]))
    # A square matrix has no such columns, and may be too large to search.
    numbers = zip(headers, values.T, strict=True) if len(values) > values.shape[1] + 1 else ()
    lists = file.lists(len(values), dims[0]) | {
        key: list(map(cell_text, own.tolist())) for key, own in numbers if is_whole(own)
    }
    if not (sides := _sides(lists, len(images.whole.entries))):
        return None
    first, second = (lists[key] for key in sides)
    subject = next(filter(_SUBJECT.fullmatch, lists), "")
    # Other columns may describe one image of the pair, as its number or its category does.
    described = [
        key
        for key, cells in lists.items()
        for side in (first, second)
        if key == subject or len(set(zip(side, cells, strict=True))) == len(set(side))
    ]
    aside = {"ignore": "+".join(file.listed("ignore") + described), "names": "none"}
    values, labels, keys, _ = measured_columns(
        replace(file, choices=file.choices | aside), images, values, dims[1], {}
    )
    owners = lists.get(subject, [""] * len(values))
    if len(set(zip(owners, first, second, strict=True))) < len(values):
        raise file.error(
            f"lists a pair of images in {' and '.join(sides)} more than once. Name the subjects "
            "in a column called `subject`, and give each subject one row for each pair."
        )
    names = sorted({*first, *second}, key=lambda name: (len(name), name))
    place = {name: at for at, name in enumerate(names)}
    subjects, owner = np.unique(owners, return_inverse=True)
    squares = np.full((len(subjects), len(keys), len(names), len(names)), np.nan)
    squares[owner, :, [place[n] for n in first], [place[n] for n in second]] = values
    if len(subjects) > 1:
        if len(keys) > 1:
            raise file.error(
                f"has values for each {subject} in {' and '.join(keys)}. Leave out all but the "
                f"dissimilarities, with `ignore=COLUMN+COLUMN` after the file's name and a colon."
            )
        labels, keys = subjects, subjects.tolist()
    rows = _rows(file, images, sides[0], names)
    return squares.reshape(-1, len(names), len(names)), labels, keys, rows


def _sides(lists: Lists, count: int) -> tuple[str, str] | None:
    """The two lists that give the images of each pair."""
    varied = [key for key, cells in lists.items() if count - 1 <= len(set(cells)) < len(cells)]
    # Ratings may be whole numbers too, and trying every two of many subjects would be slow.
    for one, other in combinations(varied[:12], 2):
        names = {*lists[one], *lists[other]}
        pairs = {frozenset(p) for p in zip(lists[one], lists[other], strict=True) if p[0] != p[1]}
        is_complete = len(names) >= count and 2 * len(pairs) == len(names) * (len(names) - 1)
        is_headed = all(names_images(re.sub(r"(?i)[12ab]$", "", key)) for key in (one, other))
        is_text = all(re.search(r"[^-\d.,]", name) for name in names)
        is_shared = not set(lists[one]).isdisjoint(lists[other])
        if len(pairs) >= len(names) and is_shared and (is_complete or is_headed or is_text):
            return one, other
    return None


def _rows(file: NumberFile, images: ImageBlocks, key: str, names: list[str]) -> IntArray:
    """Match by name, unless the names are 0, 1, 2... or 1, 2, 3..., which may count the images."""
    chosen = key if file.listed("names") not in ([], ["none"]) or not counts_up(names) else ""
    file = replace(file, choices=file.choices | {"names": chosen}) if chosen else file
    if (found := find_names(file, images, {key: names})) is None:
        if len(names) != len(images.whole.entries):
            raise file.error(
                f"numbers {len(names):,} images, and there are {len(images.whole.entries):,}. If "
                f"the numbers are in the images' names, write {file.spelled(f'names={key}')}."
            )
        check_position(file, images, len(names), {key: names})
    return match_rows(file, images, found)

"""Tell a file's columns of measurements from its columns of names, counters or labels.

A column with fractions is a measurement, whatever its header. A column of whole numbers is judged
by its header and by its values. Where these leave a doubt, the user is asked.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_IMAGE = "image|img|stim|stimulus|stimuli|picture|file"
#: Headers that say that a list names the images, even if it is only 1, 2, 3...
_NAMES = re.compile(rf"({_IMAGE})(file)?(id|name|path|no|num|number)?s?|names?|paths?")
#: Headers of names, counters and labels, including those that pandas and R make up.
_DESCRIPTIONS = re.compile(
    rf"({_IMAGE}|sample|row|label|class|category|identity|cond|condition|group|split|fold|trial"
    r"|rep|repeat|repetition|session|subject|participant|unit|neuron|cell|voxel|channel|roi)"
    r"(id|idx|index|no|num|number|code|name|label)?(e?s)?"
    r"|categories|ids?|idx|index|unnamed\d*|level0|"
)
#: Headers that a counter or a label may have, but so may a measurement.
_DOUBTFUL = re.compile(
    r"x|y|nr|no|num|number|code|target|run|block|item|object|.*(id|idx|index|label|class|order)"
)
#: In an array with no headers, only this many columns at each edge are checked, since that is where
#: people add counters and labels.
_EDGE = 3
#: With fewer rows than this, a unit that seldom fires may have as many ones as zeros by chance.
_ROWS_FOR_BALANCE = 50


def unnamed(place: int) -> str:
    """What a column with no header is called, in messages and in choices."""
    return f"column{place + 1}"


def names_images(header: str) -> bool:
    """Whether a header or a variable's name, such as `data.image`, marks a list of image names."""
    return any(_NAMES.fullmatch(_word(own)) for own in (header, re.split("[./]", header)[-1]))


def describes_rows(header: str) -> bool:
    """Whether this header shows that a column of whole numbers is not a measurement."""
    # R's readr calls a first column with no header `...1`.
    return header == "...1" or names_images(header) or bool(_DESCRIPTIONS.fullmatch(_word(header)))


def is_whole(values: NDArray[Any]) -> bool:
    if values.dtype.kind != "f":
        return True
    # Beyond its precision every float is a whole number, so such values are no evidence.
    is_exact = abs(values) <= 2.0 ** (np.finfo(values.dtype).nmant + 1)
    return bool((is_exact & (np.trunc(values) == values) | ~np.isfinite(values)).all())


def counts_up(cells: Sequence[str]) -> bool:
    """Whether these are 0, 1, 2... or 1, 2, 3..., as pandas and R number rows and columns."""
    return any(list(cells) == [str(n + first) for n in range(len(cells))] for first in (0, 1))


def is_varied(cells: Sequence[str]) -> bool:
    """Whether a list is informative, which means that it is neither constant nor a row counter."""
    return len(set(cells)) > 1 and not counts_up(cells)


def grouping(values: Sequence[Any]) -> list[int]:
    """Each value's group, numbered by first appearance, so that any coding gives the same list."""
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(value, len(numbers)) for value in values]


def suspects(
    values: NDArray[Any], headers: Sequence[str], labellings: Sequence[Sequence[str]]
) -> Iterator[tuple[int, str]]:
    """Yield the position of each column that may not be a measurement, and the reason.

    The reason is "" if the column is certainly not a measurement.

    `labellings` are the rows' classes, conditions and the like, as far as they are known.
    """
    count, width = values.shape
    has_headers = any(header != unnamed(place) for place, header in enumerate(headers))
    places = [at for at in range(width) if has_headers or not _EDGE <= at < width - _EDGE]
    sample = values[:, :: max(1, width // 100)].T
    has_fractions = not all(map(is_whole, sample))
    level_counts = [len(np.unique(column)) for column in sample]
    usual_levels = np.median(level_counts)
    # A table that is mostly binary may well hold sorted or balanced features, such as animacy.
    is_binary = usual_levels <= 2
    balance_tells = count >= _ROWS_FOR_BALANCE or level_counts.count(2) <= 1
    groupings = [grouping(labels) for labels in labellings if 1 < len(set(labels)) < count]
    for place in places:
        if not is_whole(column := values[:, place]):
            continue
        levels, sizes = np.unique(column[np.isfinite(column)].astype(float), return_counts=True)
        is_doubtful = bool(_DOUBTFUL.fullmatch(_word(headers[place])))
        if describes_rows(headers[place]):
            yield place, ""
        elif len(levels) < 2 or width == 1:
            continue
        elif len(levels) == count == np.ptp(levels) + 1:
            yield place, "" if is_doubtful else "numbers the rows"
        elif grouping(column.tolist()) in groupings:
            yield place, "" if is_doubtful else "has one value for each class of images"
        elif is_doubtful or has_fractions:
            yield place, "holds only whole numbers"
        elif len(levels) == 2 and (is_binary or _has_few_orders(sizes, len(places))):
            continue
        elif (column[1:] >= column[:-1]).all() or (column[1:] <= column[:-1]).all():
            yield place, "is sorted"
        elif len(levels) == 2 and any(_joins_classes(column, own) for own in groupings):
            yield place, "divides the classes of images into two sets"
        elif (
            len(levels) < sizes.sum() and np.ptp(sizes) == 0 and (len(levels) > 2 or balance_tells)
        ):
            yield place, "has each of its values equally often"
        elif len(levels) == count > 2 * usual_levels:
            yield place, "has a different whole number in every row"


def _has_few_orders(sizes: NDArray[Any], columns: int) -> bool:
    """Whether two values with these counts could fall into a pattern by chance in some column.

    For example, a unit whose only spike is in the last row looks sorted.
    """
    return math.comb(int(sizes.sum()), min(int(sizes.min()), 20)) < 1000 * columns


def _joins_classes(column: NDArray[Any], classes: list[int]) -> bool:
    """Whether a column is constant within every class, and the classes are large enough to tell."""
    pairs = set(zip(classes, column.tolist(), strict=True))
    return len(pairs) == len(set(classes)) <= len(classes) / 2


def _word(header: str) -> str:
    """A header in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", header.lower())

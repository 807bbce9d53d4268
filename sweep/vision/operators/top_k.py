"""Keep the best few operators and a histogram of all scores, merging range by range."""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray

#: The histogram cuts A′ from 0.5 to 1 into this many bins. The last includes 1.
BINS = 100


class TopK(TypedDict):
    """The best operators' numbers and counts, best first, and a histogram of all operators."""

    operators: IntArray
    counts: IntArray
    histogram: IntArray


def top_k_of(operators: IntArray, counts: IntArray, comparisons: int, top: int) -> TopK:
    """Summarise some `operators`, given their `counts`."""
    bins = margins(counts, comparisons)
    bins *= BINS
    bins //= comparisons
    tally = np.bincount(bins, minlength=BINS + 1)
    # The best lie in the last few bins, so only those are sorted.
    near = np.flatnonzero(bins >= BINS - tally[::-1].cumsum().searchsorted(top))
    histogram = np.add.reduceat(tally, np.arange(BINS))
    return _ranked(operators[near], counts[near].astype(np.int64), histogram, comparisons, top)


def merge(parts: Iterable[TopK], comparisons: int, top: int) -> TopK:
    """What `top_k_of` would give for all the parts' operators at once."""
    operators = counts = np.empty(0, np.int64)
    best = TopK(operators=operators, counts=counts, histogram=np.zeros(BINS, np.int64))
    for part in parts:
        operators = np.concatenate([best["operators"], part["operators"]])
        counts = np.concatenate([best["counts"], part["counts"]])
        best = _ranked(operators, counts, best["histogram"] + part["histogram"], comparisons, top)
    return best


def dissimilar(responses: Iterable[FloatArray], most: float, count: int) -> IntArray:
    """Keep operators in order until there are `count`, skipping those like an earlier one.

    An operator is skipped if its |r| with any operator already kept exceeds `most`.

    `responses` gives successive operators, some at a time, as (operator, sample).
    """
    places: list[int] = []
    kept: list[FloatArray] = []
    start = 0
    for part in responses:
        centred = part - part.mean(axis=1, keepdims=True)
        units = centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-300)
        is_free = (abs(np.reshape(kept, (-1, part.shape[1])) @ units.T) <= most).all(axis=0)
        while len(places) < count and is_free.any():
            first = int(is_free.argmax())
            places.append(start + first)
            kept.append(units[first].copy())
            is_free &= abs(units @ units[first]) <= most
            is_free[first] = False
        if len(places) == count:
            break
        start += len(part)
    return np.array(places)


def margins(counts: IntArray, comparisons: int) -> IntArray:
    """A′ in whole numbers, from 0 at chance to `comparisons`."""
    found: IntArray = np.subtract(counts, comparisons, dtype=np.int64)
    np.abs(found, out=found)
    return found


def _ranked(
    operators: IntArray, counts: IntArray, histogram: IntArray, comparisons: int, top: int
) -> TopK:
    # Ties go to the lower number, so the order does not depend on where ranges were cut.
    order = np.lexsort((operators, -margins(counts, comparisons)))[:top]
    return TopK(operators=operators[order], counts=counts[order], histogram=histogram)

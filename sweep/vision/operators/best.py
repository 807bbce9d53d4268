"""Find exactly the best operators, without scoring every operator.

Take any set of operators. Its `top`-th best score is a floor that the true best `top` operators
must all reach. So a quick local search sets a floor, bounds rule out the operators that cannot
reach it, and only the remaining operators are scored.

Throughout, `allowed` lists the numbers of the boxes that may be used, in ascending order.
"""

import math

import numpy as np

from sweep.vision.arrays import IntArray
from sweep.vision.operators.bounds import contenders
from sweep.vision.operators.boxes import (
    Differences,
    all_boxes,
    numbered_pairs,
    operator_index,
    operator_pairs,
)
from sweep.vision.operators.scores import pair_counts
from sweep.vision.operators.top_k import TopK, margins, merge, top_k_of

# The local search follows at least this many operators, so that they do not all converge on one
# local maximum.
_FEWEST_FOLLOWED = 1000
_MOST_ROUNDS = 40


def random_pairs(rng: np.random.Generator, allowed: IntArray, size: int) -> IntArray:
    """Up to `size` different pairs (pair, 2) of boxes, each as likely as any other."""
    total = math.comb(len(allowed), 2)
    drawn = rng.choice(total, min(size, total), replace=False, shuffle=False)
    return allowed[numbered_pairs(np.sort(drawn), len(allowed))]


def find_floor(
    differences: Differences, allowed: IntArray, rectified: bool, top: int, sample: IntArray
) -> tuple[int, IntArray]:
    """Find a margin that the best `top` operators all reach.

    Also returns the histogram of the scores of `sample`, an array of pairs of boxes.

    The search starts from the best of the sample, and moves one side of one box at a time.
    """
    grid, followed = differences.grid, max(top, _FEWEST_FOLLOWED)
    best = _scored(differences, sample, rectified, followed)
    histogram, seen, moved = best["histogram"], operator_index(sample, grid), np.empty(0, np.int64)
    steps = _steps(grid, allowed)
    for _ in range(_MOST_ROUNDS):
        latest = best["operators"][~np.isin(best["operators"], moved)][: followed // 8]
        if not len(latest):
            break
        near = np.sort(_neighbours(latest, steps, grid))
        near = near[np.diff(near, prepend=-1) > 0]
        near = near[seen.take(seen.searchsorted(near), mode="clip") != near]
        found = _scored(differences, operator_pairs(near, grid), rectified, followed)
        best = merge([best, found], differences.comparisons, followed)
        seen, moved = np.insert(seen, seen.searchsorted(near), near), np.append(moved, latest)
    reached = margins(best["counts"], differences.comparisons)
    return int(reached[top - 1]) if len(reached) >= top else 0, histogram


def best_from(
    differences: Differences, allowed: IntArray, count: int, rectified: bool, top: int, floor: int
) -> TopK:
    """Up to `top` of the best operators that begin with one of the first `count` allowed boxes.

    Operators below `floor` may be left out. The result's histogram is empty.
    """
    best = empty = merge([], 0, top)
    boxes = all_boxes(differences.grid)[allowed]
    for places in contenders(differences, boxes, count, rectified, floor):
        found = _scored(differences, allowed[places], rectified, top)
        best = merge([best, found], differences.comparisons, top)
    kept = margins(best["counts"], differences.comparisons) >= floor
    return empty | {"operators": best["operators"][kept], "counts": best["counts"][kept]}


def _scored(differences: Differences, pairs: IntArray, rectified: bool, top: int) -> TopK:
    counts = pair_counts(differences, pairs)[int(rectified)]
    return top_k_of(operator_index(pairs, differences.grid), counts, differences.comparisons, top)


def _neighbours(operators: IntArray, steps: IntArray, grid: tuple[int, int]) -> IntArray:
    pairs = operator_pairs(operators, grid)
    moved, kept = np.broadcast_arrays(steps[pairs], pairs[:, ::-1, None])
    is_operator = (moved >= 0) & (moved != kept)
    return operator_index(np.column_stack([moved[is_operator], kept[is_operator]]), grid)


def _steps(grid: tuple[int, int], allowed: IntArray) -> IntArray:
    """For each box, the 8 boxes that differ from it by one cell on one side.

    A neighbour that is not allowed is given as −1.
    """
    boxes = all_boxes(grid)
    # One spare index on each axis catches both a side at −1 and a side beyond the grid.
    numbers = np.full(np.repeat(grid, 2) + 2, -1)
    numbers[*boxes[allowed].T] = allowed
    moved = boxes[:, None] + np.kron([[1], [-1]], np.eye(4, dtype=int))
    steps: IntArray = numbers[*np.moveaxis(moved, -1, 0)]
    return steps

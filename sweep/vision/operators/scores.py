"""Exact ROC areas of box operators (Balas & Sinha 2006, section 2).

An operator responds with the mean under its first box minus the mean under its second. Its score
is a count: over every (intra, inter) pair of differences, 2 where the intrapersonal response is
the smaller and 1 where they tie. Counts come as int64 of shape (2, operator): row 0 scores the
responses as they are and row 1 their absolute values, so `counts[int(rectified)]` picks one.
"""

import numpy as np
from numpy.typing import ArrayLike

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.operators.boxes import (
    Differences,
    all_boxes,
    box_areas,
    box_sums,
    check_indices,
    integral_images,
    operator_count,
    operator_pairs,
)
from sweep.vision.operators.ranking import listed_leads, span_leads
from sweep.vision.operators.sorting import LAST_ROWS
from sweep.vision.recognition import pair_pseudo_values


def range_counts(differences: Differences, start: int, stop: int) -> IntArray:
    """Counts (2, stop - start) of the operators numbered from `start` up to `stop`."""
    grid = differences.grid
    if not 0 <= start <= stop <= (total := operator_count(grid)):
        raise ValueError(f"operators {start} to {stop} are not a range within 0 to {total}")
    if start == stop:
        return np.empty((2, 0), np.int64)
    (first, first_partner), (last, last_partner) = operator_pairs([start, stop - 1], grid)
    boxes, own = all_boxes(grid), np.arange(first, last + 1)
    spans = np.column_stack([own + 1, np.full_like(own, len(boxes))])
    spans[0, 0], spans[-1, 1] = first_partner, last_partner + 1
    leads = span_leads(_integral(differences), len(differences.intra), boxes, boxes[own], spans)
    leads += differences.comparisons
    return leads


def pair_counts(differences: Differences, pairs: ArrayLike) -> IntArray:
    """Counts (2, pair) of the operators made of `pairs` (pair, 2) of box numbers, in that order."""
    boxes = all_boxes(differences.grid)
    numbers = check_indices(pairs, len(boxes), "box")
    if numbers.ndim != 2 or numbers.shape[1] != 2:
        raise ValueError(f"pairs must have shape (pair, 2), not {numbers.shape}")
    # Multiplying each sum by the other box's area gives the same order as the means would.
    return _listed_counts(differences, boxes[numbers], box_areas(boxes)[numbers[:, ::-1]] * (1, -1))


def box_counts(differences: Differences) -> IntArray:
    """Counts (2, box) of every single box, whose response is the mean under it."""
    twice = all_boxes(differences.grid)[:, None].repeat(2, axis=1)
    return _listed_counts(differences, twice, np.tile([1, 0], (len(twice), 1)))


def count_areas(counts: IntArray, comparisons: int) -> FloatArray:
    """Turn counts into a = P(intra < inter) + ½ P(tie), given `Differences.comparisons`."""
    return counts / (2.0 * comparisons)


def count_aprimes(
    counts: IntArray, comparisons: int, *, search_areas: FloatArray | None = None
) -> FloatArray:
    """Turn counts into A′ = max(a, 1 − a).

    For held-out counts, pass the same operators' `search_areas`. Each operator then keeps the
    direction that the search chose, and can score below one half.
    """
    forward = counts >= comparisons if search_areas is None else search_areas >= 0.5
    signed = counts.astype(np.int64)
    return count_areas(np.where(forward, signed, 2 * comparisons - signed), comparisons)


def person_areas(
    differences: Differences, lobes: IntArray, rectified: bool, people: int
) -> FloatArray:
    """Each person's pseudo-value (operator, person) of the area a of `lobes` (operator, 2, 4).

    A person adds intrapersonal differences, and takes part in interpersonal differences. The
    person's influence is the sum of the mean placements of both kinds (DeLong et al. 1988), each
    minus its mean over people. Everyone must have the same number of images.
    """
    integral, n_intra = _integral(differences), len(differences.intra)
    pairs = np.concatenate(np.triu_indices(people, 1))
    found = np.empty((len(lobes), people))
    for row, both in zip(found, lobes, strict=True):
        responses = box_areas(both)[::-1] * (1, -1) @ box_sums(integral, both)
        intra, inter = np.split(abs(responses) if rectified else responses, [n_intra])
        own = 1 - _placements(intra, inter).reshape(people, -1).mean(axis=1)
        shared = np.bincount(pairs, np.tile(_placements(inter, intra), 2)) / (people - 1)
        row[:] = own - own.mean() + pair_pseudo_values(shared)
    return found


def _placements(values: IntArray, others: IntArray) -> FloatArray:
    """The fraction of `others` below each of `values`, a tie counting half."""
    ranked = np.sort(others)
    return (ranked.searchsorted(values) + ranked.searchsorted(values, "right")) / (2 * len(ranked))


def _listed_counts(differences: Differences, lobes: IntArray, weights: IntArray) -> IntArray:
    leads = listed_leads(_integral(differences), len(differences.intra), lobes, weights)
    leads += differences.comparisons
    return leads


def _integral(differences: Differences) -> IntArray:
    """Integral images, intrapersonal first, in the narrowest type that holds every key."""
    cells = np.concatenate([differences.intra, differences.inter], dtype=np.float64)
    # No box can sum to more than all the cells of one sign. The bound is computed in floats, which
    # cannot wrap around.
    largest_sum = (np.abs(cells).sum(axis=(1, 2)) + np.abs(cells.sum(axis=(1, 2)))).max() / 2
    largest_key = 8 * largest_sum * cells[0].size * (1 + 1e-9) + 4
    if largest_key >= 2**63:
        raise ValueError("differences are too large to compare in 64 bits; use a coarser grid")
    # Leads are summed in the keys' integer type, and the sum includes a block of padding.
    largest_lead = len(differences.intra) * (len(differences.inter) + LAST_ROWS)
    dtype = np.int32 if max(largest_key, largest_lead) < 2**31 else np.int64
    exact = np.concatenate([differences.intra, differences.inter], dtype=np.int64, casting="unsafe")
    return integral_images(exact).astype(dtype)

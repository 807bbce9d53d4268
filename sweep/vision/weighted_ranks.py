"""Rank statistics of RDMs whose images are weighted by counts.

A pair of images occurs as often as the product of the two images' counts.

Repeats of a pair are ties, so one sort of the distinct pairs serves every set of counts.
"""

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import inlined, kernel


@kernel
def rank_products(
    ordered: FloatArray, orders: IntArray, first: IntArray, second: IntArray, counts: FloatArray
) -> FloatArray:
    """Weighted sums of products of centred ranks, shape (sample, rdm, rdm)."""
    rdms, pairs = ordered.shape
    products = np.empty((len(counts), rdms, rdms))
    ranks, weights = np.empty((rdms, pairs)), np.empty(pairs)
    for sample, count in enumerate(counts):
        total = 0.0
        for pair in range(pairs):
            weights[pair] = count[first[pair]] * count[second[pair]]
            total += weights[pair]
        for values, order, rank in zip(ordered, orders, ranks):  # noqa: B905 (numba has no strict)
            start, below, tied = 0, -total / 2, 0.0
            for place in range(pairs):
                tied += weights[order[place]]
                if _ends_tie(values, place):
                    for member in range(start, place + 1):
                        rank[order[member]] = below + tied / 2
                    start, below, tied = place + 1, below + tied, 0.0
        for a in range(rdms):
            weighted = weights * ranks[a]
            for b in range(a + 1):
                products[sample, a, b] = products[sample, b, a] = weighted @ ranks[b]
    return products


@kernel
def tau_a(
    ordered: FloatArray, levels: IntArray, first: IntArray, second: IntArray, counts: FloatArray
) -> FloatArray:
    """Kendall's τa between ascending values and dense ranks, in each sample.

    A Fenwick tree holds, by rank, the weight of the pairs that are strictly lower in `ordered`.
    """
    taus, weights, size = np.empty(len(counts)), np.empty(len(levels)), levels.max() + 1
    for sample, count in enumerate(counts):
        tree, at_level = np.zeros(size), np.zeros(size)
        start, total, excess = 0, 0.0, 0.0
        for place in range(len(levels)):
            weight = weights[place] = count[first[place]] * count[second[place]]
            if weight > 0:
                below = _sum_to(tree, levels[place] - 1)
                above = total - below - at_level[levels[place]]
                excess += weight * (below - above)
            if _ends_tie(ordered, place):
                for member in range(start, place + 1):
                    if weights[member] > 0:
                        total += weights[member]
                        at_level[levels[member]] += weights[member]
                        _add(tree, levels[member], weights[member])
                start = place + 1
        taus[sample] = excess / (total * (total - 1) / 2)
    return taus


@inlined
def _ends_tie(ordered: FloatArray, place: int) -> bool:
    return place + 1 == len(ordered) or bool(ordered[place + 1] != ordered[place])


@inlined
def _sum_to(tree: FloatArray, node: int) -> float:
    total = 0.0
    while node > 0:
        total += tree[node]
        node &= node - 1
    return total


@inlined
def _add(tree: FloatArray, node: int, weight: float) -> None:
    while node < len(tree):
        tree[node] += weight
        node += node & -node

"""Find the class that wins the most pairs, as libsvm does, without evaluating every pair.

The class with the fewest known losses is compared with all other classes, which adds to the known
losses. This repeats until the class with the fewest known losses has already been compared with all
the others. No other class can then have fewer losses. A tie goes to the first class.
"""

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import inlined, kernel


@kernel
def most_votes(
    products: FloatArray, support: IntArray, edges: IntArray, dual: FloatArray, offsets: FloatArray
) -> IntArray:
    """Each test image's class, from its `products` (test, train).

    Class `c` has the support vectors `support[edges[c] : edges[c + 1]]`. `dual` is libsvm's
    (class − 1, support vector), and `offsets` is a symmetric matrix of the pairs' intercepts.
    """
    count, by_vector = len(offsets), dual.T.copy()
    winners, values = np.empty(len(products), np.intp), np.empty(count)
    for image in range(len(products)):
        own = products[image][support]
        losses, has_met_all = np.zeros(count, np.intp), np.zeros(count, np.bool_)
        best = 0
        while not has_met_all[best]:
            # Sum in libsvm's order: the earlier class's vectors, then the later class's, then the
            # intercept.
            values[:] = 0
            for other in range(best):
                values[other] = _add(0.0, dual[best - 1], own, edges[other], edges[other + 1])
            for vector in range(edges[best], edges[best + 1]):
                _add_scaled(values[:best], by_vector[vector, :best], own[vector])
                _add_scaled(values[best + 1 :], by_vector[vector, best:], own[vector])
            for other in range(best + 1, count):
                values[other] = _add(values[other], dual[best], own, edges[other], edges[other + 1])
            has_met_all[best], lost = True, 0
            for other in range(count):
                is_open = not has_met_all[other]
                is_lost = (values[other] + offsets[best, other] > 0) == (other < best)
                losses[other] += is_open & (not is_lost)
                lost += is_open & is_lost
            losses[best] += lost
            best = int(losses.argmin())
        winners[image] = best
    return winners


@inlined
def _add(total: float, weights: FloatArray, values: FloatArray, start: int, stop: int) -> float:
    for index in range(start, stop):
        total += weights[np.uintp(index)] * values[np.uintp(index)]
    return total


@inlined
def _add_scaled(totals: FloatArray, weights: FloatArray, value: float) -> None:
    for index in range(len(totals)):
        totals[index] += weights[index] * value

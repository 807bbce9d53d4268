"""Share out the variance of a full grid of scores among its axes, their interactions and noise.

This is the analysis of variance. A mean over replicates is itself noisy, and that noise would pass
for an effect. So each effect is measured by how far *different* replicates agree on it, which is
unbiased whatever form the noise takes. The jackknife over replicates gives the intervals.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Array = NDArray[np.float64]

FEWEST_REPLICATES = 3
_JACKKNIFE_GROUPS = 20
_FILLING_PASSES = 50


class Shares(NamedTuple):
    """Fractions of the variance: one for each parameter, then the interactions, then the noise."""

    share: Array
    #: The ends of the 95% intervals, or NaN if there are none.
    low: Array
    high: Array


def grid_shares(scores: Array, axes: int) -> Shares:
    """`scores` has no NaN. Its first `axes` dimensions are settings, and the rest replicates."""
    scores = scores - scores.mean()
    shares, counts = _unbiased_shares(scores, axes), scores.shape[axes:]
    margin = np.full_like(shares, np.nan)
    if counts and min(counts) >= FEWEST_REPLICATES:
        variance = sum(_jackknife(scores, axes, dim) for dim in range(axes, scores.ndim))
        margin = stats.t.ppf(0.975, min(*counts, _JACKKNIFE_GROUPS) - 1) * np.sqrt(variance)
    # An unbiased estimate of a small share may fall below zero.
    best = shares.clip(0) / shares.clip(0).sum()
    low, high = (shares - margin).clip(0, best), (shares + margin).clip(best, 1)
    return Shares(best, low, high)


def marginal_means(scores: Array, axis: int, kept: Sequence[int] = ()) -> Array:
    """The means at each place along `axis` and the `kept` axes. Other axes get a length of 1."""
    others = tuple(each for each in range(scores.ndim) if each not in (axis, *kept))
    means: Array = scores.mean(others, keepdims=True)
    return means


def filled(scores: Array, axes: int) -> Array:
    """Replace each NaN, since the shares of an unbalanced grid would overlap.

    A score becomes the mean of its setting's other replicates. If the setting has none, the score
    is predicted from the main effects (Yates's method).
    """
    scores = np.ma.masked_invalid(scores)
    setting_means = scores.mean(tuple(range(axes, scores.ndim)), keepdims=True)
    found: Array = np.where(scores.mask, setting_means.filled(np.nan), scores.data)
    found[is_absent := np.isnan(found)] = scores.mean()
    for _ in range(_FILLING_PASSES if is_absent.any() else 0):
        additive = sum(marginal_means(found, axis) for axis in range(axes))
        found = np.where(is_absent, additive - (axes - 1) * found.mean(), found)
    return found


def _unbiased_shares(scores: Array, axes: int) -> Array:
    repeats = tuple(range(axes, scores.ndim))
    level = scores.mean(tuple(range(axes)), keepdims=True)
    main = [_agreed(marginal_means(scores, axis, repeats) - level, repeats) for axis in range(axes)]
    systematic = _agreed(scores - level, repeats)
    total = np.square(scores).mean() - _agreed(level, repeats)
    # Without one replicate, the others may all be equal.
    shares: Array = np.divide([*main, systematic - sum(main), total - systematic], total or np.inf)
    return shares


def _agreed(values: Array, repeats: Sequence[int]) -> float:
    """The mean product of two replicates' values, which estimates the mean square without noise."""
    if not repeats:
        return float(np.square(values).mean())
    dim, *others = repeats
    mean, count = values.mean(dim, keepdims=True), int(values.shape[dim])
    return _agreed(mean, others) - _agreed(values - mean, others) / (count - 1)


def _jackknife(scores: Array, axes: int, dim: int) -> Array:
    """The variance of the shares that comes from the replicates along `dim`."""
    count = scores.shape[dim]
    groups = np.array_split(np.arange(count), min(count, _JACKKNIFE_GROUPS))
    found = [_unbiased_shares(np.delete(scores, group, dim), axes) for group in groups]
    variance: Array = (len(groups) - 1) * np.var(found, axis=0)
    return variance

"""Representational similarity: how alike two dissimilarity matrices (RDMs) are.

An RDM is a vector here, with its pairs of images in the order of SciPy's `pdist`. A sample of the
images gives each image a weight of 1 or 0, and each pair the product of its two weights. So every
sample is a weighted statistic of the same vectors, which are sorted once.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from sweep.vision.arrays import BoolArray, FloatArray, IntArray

Method = Literal["spearman", "tau_a", "pearson", "cosine"]

#: A sum of squares that has shrunk by this factor is rounding error.
_VANISHED = 1e-10


def similarities(
    model: FloatArray,
    subjects: FloatArray,
    method: Method,
    controls: FloatArray | None = None,
    kept: BoolArray | None = None,
) -> FloatArray:
    """The similarity of `model` (pair,) to each of `subjects` (subject, pair).

    With `controls` (control, pair), this is a partial correlation. `tau_a` takes no controls. With
    `kept` (sample, image), the result is (sample, subject). A pair that is NaN in the subject, the
    model or a control is left out. A constant RDM scores 0, and fewer than three pairs score NaN.
    """
    samples = np.ones((1, image_count(len(model))), bool) if kept is None else kept
    first, second = np.triu_indices(samples.shape[1], 1)
    others = () if controls is None else controls
    result = np.full((len(samples), len(subjects)), np.nan)
    for column, subject in zip(result.T, subjects, strict=True):
        rdms = np.array([model, subject, *others], float)
        present = ~np.isnan(rdms).any(axis=0)
        pairs = first[present], second[present]
        enough = _pair_sums(1, *pairs, samples) >= 3
        if enough.any():
            column[enough] = _resampled(rdms[:, present], *pairs, samples[enough], method)
    return result[0] if kept is None else result


def noise_ceiling(
    subjects: FloatArray,
    method: Method,
    controls: FloatArray | None = None,
    scored: Sequence[int] | None = None,
    kept: BoolArray | None = None,
) -> FloatArray:
    """The mean similarity of each subject to the average of the others, and to that of all.

    These bound what the true model could score (Nili et al. 2014). One subject gives NaN. The
    mean is over the `scored` subjects, by default all. With `kept` (sample, image), the result is
    (2, sample).
    """
    if len(subjects) < 2:
        return np.full(2 if kept is None else (2, len(kept)), np.nan)
    scaled = _on_one_scale(subjects, method)
    present, values = ~np.isnan(scaled), np.nan_to_num(scaled)
    total, count = values.sum(axis=0), present.sum(axis=0)
    if scored is not None:
        subjects, values, present = (each[list(scored)] for each in (subjects, values, present))
    with np.errstate(invalid="ignore"):
        lower = [
            similarities(pool, subject[None], method, controls, kept)
            for subject, own, has in zip(subjects, values, present, strict=True)
            for pool in [(total - own) / np.where(count > has, count - has, np.nan)]
        ]
        upper = similarities(total / count, subjects, method, controls, kept)
    bounds: FloatArray = (
        np.ma.masked_invalid([np.hstack(lower), upper]).mean(axis=-1).filled(np.nan)
    )
    return bounds


def image_count(pairs: int) -> int:
    """The number of images that have this many pairs, rounded up."""
    return int(np.ceil(np.sqrt(2 * pairs)))


def _on_one_scale(subjects: FloatArray, method: Method) -> FloatArray:
    """Normalise the RDMs so that their mean is the RDM most similar to them all."""
    from scipy.stats import rankdata

    values = np.ma.masked_invalid(subjects.astype(float))
    if method in ("spearman", "tau_a"):
        # Ranks are stretched to a common range. If all subjects have the same number of pairs, the
        # factor is 1, so the ranks and their ties stay exact.
        counts = values.count(axis=1, keepdims=True) + 1
        ranks: FloatArray = rankdata(subjects, axis=1, nan_policy="omit") * (counts.max() / counts)
        return ranks
    if method == "pearson":
        values -= values.mean(axis=1, keepdims=True)
    scaled: FloatArray = (values / np.sqrt((values**2).mean(axis=1, keepdims=True))).filled(np.nan)
    return scaled


def _resampled(
    rdms: FloatArray, first: IntArray, second: IntArray, kept: BoolArray, method: Method
) -> FloatArray:
    """The similarity of the first two `rdms` in each sample, controlling for the other RDMs."""
    from sweep.vision.weighted_ranks import rank_products, tau_a

    weights = kept.astype(float)
    if method == "tau_a":
        order = np.argsort(rdms[0])
        levels = np.unique(rdms[1], return_inverse=True)[1] + 1
        return tau_a(rdms[0, order], levels[order], first[order], second[order], weights)
    if method == "spearman":
        orders = np.argsort(rdms, axis=1)
        ordered = np.take_along_axis(rdms, orders, axis=1)
        return _partial(rank_products(ordered, orders, first, second, weights))
    if method == "pearson":
        # Pearson's r is the cosine after controlling for a constant vector.
        rdms = np.vstack([rdms - rdms.mean(axis=1, keepdims=True), np.ones(len(first))])
    products = np.empty((len(kept), len(rdms), len(rdms)))
    for a, b in zip(*np.triu_indices(len(rdms)), strict=True):
        products[:, a, b] = products[:, b, a] = _pair_sums(rdms[a] * rdms[b], first, second, kept)
    return _partial(products)


def _pair_sums(
    values: FloatArray | int, first: IntArray, second: IntArray, kept: BoolArray
) -> FloatArray:
    """The sum of `values` over the pairs of each sample, as a quadratic form in its weights."""
    square = np.zeros((kept.shape[1],) * 2)
    square[first, second] = values
    sums: FloatArray = np.vecdot(kept @ square, kept)
    return sums


def _partial(products: FloatArray) -> FloatArray:
    """The cosine of the first two vectors after projecting out the other vectors.

    `products` holds the dot products, with shape (sample, vector, vector).
    """
    floors = _VANISHED * products.diagonal(axis1=1, axis2=2)

    def squares(k: int) -> FloatArray:
        return np.where(products[:, k, k] > floors[:, k], products[:, k, k], np.inf)

    for k in range(2, products.shape[1]):
        products -= products[:, k, :, None] * products[:, k, None] / squares(k)[:, None, None]
    cosine: FloatArray = products[:, 0, 1] / np.sqrt(squares(0) * squares(1))
    return cosine

"""Jackknife pseudo-values, with which any score can be treated as a mean over items.

The images are dealt into sets, and a score is computed again without each set in turn. The
pseudo-values have the score as their mean, and their sample variance divided by their count
estimates the score's variance over new images. The sets always lie along the last axis.
"""

from collections.abc import Callable

import numpy as np

from sweep.vision.arrays import BoolArray, FloatArray, IntArray


def kept_images(sets: IntArray) -> BoolArray:
    """A mask (1 + set, image) of the jackknife's samples.

    The first sample keeps every image, and each later sample leaves out one set.
    """
    kept: BoolArray = np.arange(-1, sets.max() + 1)[:, None] != sets
    return kept


def pseudo_values(scores: FloatArray, kept: BoolArray) -> FloatArray:
    """Pseudo-values (..., set) from the `scores` (1 + set, ...) of the samples `kept`.

    A set gets NaN if it holds none of the scored images, or if there is no score without it.
    A set that holds all of the scored images gets the score itself.
    """
    is_tested = ~kept[1:].all(axis=1)
    whole, without = scores[0][..., None], np.moveaxis(scores[1:], 0, -1)
    if is_tested.sum() == 1:
        return np.where(is_tested, whole, np.nan).astype(np.float32)
    left = np.ma.masked_invalid(np.where(is_tested, without, np.nan))
    deviations = (left.mean(axis=-1, keepdims=True) - left).filled(np.nan)
    values: FloatArray = whole + (left.count(axis=-1, keepdims=True) - 1) * deviations
    return values.astype(np.float32)


def median_over_units(scores: FloatArray, values: FloatArray) -> tuple[float, FloatArray]:
    """The median of `scores` (unit,), and its pseudo-values from the units' own `values`.

    Deleting a set moves the scores too little to change their order, so a median's own jackknife
    sees only the middle unit. As in balanced repeated replication, we move the scores by about a
    whole standard error instead. An orthogonal transform of the sets gives these moves, and its
    inverse assigns the resulting changes of the median back to the sets. Every model uses the same
    transform, so the difference between two similar models also gets the right variance.
    """
    from scipy.fft import dct, idct

    found = np.full(values.shape[1], np.nan, np.float32)
    is_scored, is_tested = ~np.isnan(scores), ~np.isnan(values).all(axis=0)
    median = float(np.median(scores[is_scored])) if is_scored.any() else np.nan
    if count := is_tested.sum():
        centres = scores[is_scored, None]
        deviations = np.nan_to_num(values[np.ix_(is_scored, is_tested)] - centres)
        moves = dct(deviations, norm="ortho") / np.sqrt(count)
        up, down = np.median(centres + moves, axis=0), np.median(centres - moves, axis=0)
        # Any noise shifts the median of skewed scores. That shift is the same in both directions.
        changes = up - np.mean(up + down) / 2
        changes[0] = 0
        found[is_tested] = median + np.sqrt(count) * idct(changes, norm="ortho")
    return median, found


def transformed(
    function: Callable[[FloatArray], FloatArray], scores: FloatArray | float, values: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Apply an increasing `function` to `scores`, and transform their pseudo-values to match.

    The function may bend sharply within a score's 95% interval. So we take the steeper of the two
    slopes from the score to the ends of that interval. The new interval then contains both
    transformed ends.
    """
    centres, present = np.asarray(scores, float)[..., None], np.ma.masked_invalid(values)
    variance = present.var(axis=-1, ddof=1, keepdims=True) / present.count(axis=-1, keepdims=True)
    margin = 2 * np.sqrt(variance.filled(0)).clip(1e-9)
    low, middle, high = (function(centres + side * margin) for side in (-1, 0, 1))
    slope = np.maximum(high - middle, middle - low) / margin
    return middle[..., 0], (middle + slope * (values - centres)).astype(np.float32)

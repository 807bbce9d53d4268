"""Measures of a code's value for recognition (Balas & Sinha 2006, sections 3 and 4).

Codes are rows: operator responses, pixels or principal components, shape (image, feature).
"""

import numpy as np

from sweep.vision.arrays import FloatArray
from sweep.vision.operators.boxes import cut_blocks


def principal_axes(codes: FloatArray, components: int) -> tuple[FloatArray, FloatArray]:
    """The mean code, and the first principal components of the codes as (component, feature).

    On pixels these are eigenfaces. Fewer than `components` come back where the codes span fewer
    directions: n images span at most n − 1.
    """
    known = _codes(codes, "the codes")
    if components < 1:
        raise ValueError(f"components must be 1 or more, not {components}")
    if not np.ptp(known, axis=0).any():
        raise ValueError("PCA needs at least two images that differ")
    mean = known.mean(axis=0)
    _, spreads, axes = np.linalg.svd(known - mean, full_matrices=False)
    rounding = np.linalg.norm(known) * max(known.shape) * np.finfo(np.float64).eps
    axes = axes[: np.clip((spreads > rounding).sum(), 1, components)]
    # The sign of an axis depends on the BLAS kernel, so its largest weight is made positive.
    return mean, axes * np.sign(np.take_along_axis(axes, abs(axes).argmax(1, keepdims=True), 1))


def block_means(images: FloatArray, block_px: int) -> FloatArray:
    """Pixel codes (image, block): the means of square blocks, the remainder cropped evenly."""
    if images.ndim != 3 or not 1 <= block_px <= min(images.shape[1:]):
        raise ValueError(
            f"blocks of {block_px} px do not fit (image, y, x) of shape {images.shape}"
        )
    grid = images.shape[1] // block_px, images.shape[2] // block_px
    blocks = cut_blocks(images, grid, (block_px, block_px))
    return _codes(blocks.mean(axis=(2, 4), dtype=np.float64).reshape(len(images), -1), "images")


def response_kurtosis(responses: FloatArray) -> float:
    """Excess kurtosis of all `responses` (image, operator) pooled: 0 if normal, more if sparse."""
    pooled = _codes(responses, "responses").reshape(1, -1)
    squares = _centred_rows(pooled, "kurtosis")[0] ** 2
    return float(squares.size * (squares @ squares) / squares.sum() ** 2 - 3)


def stability(reference: FloatArray, changed: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Pearson's r between responses in two conditions, both (person, feature).

    Returns each person's r with their own responses, and their mean r with the other people's.
    """
    if reference.shape != changed.shape:
        raise ValueError(f"the conditions differ in shape: {reference.shape} and {changed.shape}")
    if (people := len(reference)) < 2:
        raise ValueError("correlation between people needs at least two people")
    both = _centred_rows(_codes(np.concatenate([reference, changed]), "responses"), "correlation")
    both /= np.sqrt(np.vecdot(both, both))[:, None]
    first, second = both[:people], both[people:]
    own = np.vecdot(first, second)
    others = first @ second.sum(axis=0) + second @ first.sum(axis=0) - 2 * own
    return own.clip(-1, 1), others / (2 * (people - 1))


def variance_shares(responses: FloatArray) -> FloatArray:
    """Half of each person's mean squared difference from the other people, over all operators.

    The mean over people is the mean `variability`.
    """
    codes = _codes(responses, "responses")
    squares = ((codes - codes.mean(axis=0)) ** 2).mean(axis=1)
    return np.asarray((len(squares) * squares + squares.sum()) / (2 * (len(squares) - 1)))


def pair_pseudo_values(shares: FloatArray) -> FloatArray:
    """Jackknife pseudo-values of a mean over all pairs of people.

    `shares` is each person's mean over the pairs that the person is in. Two people make only one
    pair, which says nothing about other people, so their values are NaN.
    """
    count, mean = len(shares), shares.mean()
    stretch = 2 * (count - 1) / (count - 2) if count > 2 else np.nan
    return np.asarray(mean + stretch * (shares - mean))


def variability(responses: FloatArray) -> FloatArray:
    """Each operator's sample variance over people, from `responses` (person, operator)."""
    codes = _codes(responses, "responses")
    if len(codes) < 2:
        raise ValueError("variance over people needs at least two people")
    variances: FloatArray = codes.var(axis=0, ddof=1)
    return variances


def _codes(values: FloatArray, name: str) -> FloatArray:
    codes = np.asarray(values, np.float64)
    if codes.ndim != 2 or codes.size == 0:
        raise ValueError(f"{name} must be a non-empty (image, feature) array, not {codes.shape}")
    if not np.isfinite(codes).all():
        raise ValueError(f"{name} must not hold NaN or infinite values")
    return codes


def _centred_rows(codes: FloatArray, measure: str) -> FloatArray:
    if not (codes != codes[:, :1]).any(axis=1).all():
        raise ValueError(
            f"{measure} is undefined where all of an image's features are equal; "
            "leave out blank images, and use a model with more features"
        )
    centred: FloatArray = codes - codes.sum(axis=1, keepdims=True) / codes.shape[1]
    return centred

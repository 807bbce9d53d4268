"""Encoding models: ridge regression from features to each unit's responses.

One eigendecomposition of the training kernel K = Q diag(λ) Qᵀ serves every unit and penalty a.
With G = Q diag(1 / (λ + a)) Qᵀ, the dual weights are G y. Refitting without the images of a group
g would leave the residuals inv(G[g, g]) (G y)[g] on them, so penalties are cross-validated exactly
with no refit. Q omits the constant vector, which leaves the intercept unpenalised.
"""

from typing import NamedTuple

import numpy as np

from sweep.vision.arrays import BoolArray, FloatArray, IntArray
from sweep.vision.classifiers import Kernels

#: Per feature: the penalty is one of these times the number of features that vary.
ALPHAS = np.logspace(-3, 3, 13)
#: A sum of squares that has shrunk by this factor is rounding error.
_VANISHED = 1e-10


class Factors(NamedTuple):
    """What ridge regression needs of the features of one fold."""

    #: λ, of the kernel divided by its mean diagonal.
    values: FloatArray
    #: Q, shape (train, component).
    vectors: FloatArray
    #: The test kernel times Q, shape (test, component); 0 if it tells no test images apart.
    test: FloatArray


def factorize(kernels: Kernels) -> Factors:
    """Factorise the kernels of features that are centred on the training images."""
    n = len(kernels.train)
    scale = kernels.train.trace() / n or 1.0
    # The other eigenvalues sum to n, so this makes the constant vector's the greatest.
    values, vectors = np.linalg.eigh(kernels.train / scale + 2)
    values, vectors = values[:-1].clip(0), vectors[:, :-1]
    # Test images with equal features must get equal predictions, or r would score BLAS's rounding.
    differ = np.ptp(kernels.test, axis=0).max() > 1e-5 * abs(kernels.test).max()
    parts = values, vectors, differ * kernels.test @ vectors / scale
    return Factors(*(np.ascontiguousarray(part, np.float32) for part in parts))


def fit_predict(
    factors: Factors, responses: FloatArray, groups: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Predictions (test, unit) from training `responses` (train, unit), and each unit's penalty.

    A unit's penalty is the one of `ALPHAS` with the least squared error when each of the training
    images' `groups` is left out in turn. An absent response counts as the unit's mean.
    """
    centred, mean, scale = _centred(responses)
    projected = factors.vectors.T @ centred
    gains = (1 / (factors.values + ALPHAS[:, None])).astype(np.float32)
    members = _by_size(groups)
    errors = [_squares(_left_out(factors.vectors, gain, members), projected) for gain in gains]
    best = np.argmin(errors, axis=0)
    projected *= gains.T[:, best]
    return (factors.test @ projected) * scale + mean, ALPHAS[best]


def correlations(
    predicted: FloatArray, responses: FloatArray, kept: BoolArray | None = None
) -> FloatArray:
    """Pearson's r for each column, over the rows with a response.

    With `kept` (sample, row), the result is (sample, column). Constant predictions score 0, and
    constant or absent responses NaN.
    """
    absent = np.isnan(responses)
    weights = np.ones(len(responses)) if kept is None else kept.astype(float)
    x, y = (_centred(np.where(absent, np.nan, a))[0].astype(float) for a in (predicted, responses))
    count = (weights @ ~absent).clip(1)
    xy = weights @ (x * y) - (weights @ x) * (weights @ y) / count
    xx, yy = _spread(x, weights, count), _spread(y, weights, count)
    r: FloatArray = xy / np.sqrt(np.where(xx > 0, xx, np.inf) * yy)
    return r


def log_variance_ratios(trials: FloatArray, kept: BoolArray) -> FloatArray:
    """The log of the variance of each unit's mean responses, over the part that is trial noise.

    `trials` is (image, unit, trial), with NaN for absent ones. `kept` is (sample, image), and the
    result is (sample, unit). On this scale the error hardly depends on the value.
    """
    values, weights = np.ma.masked_invalid(trials.astype(float)), kept.astype(float)
    counts, within = values.count(axis=2), values.var(axis=2, ddof=1).filled(0)
    means, _, scale = _centred(values.mean(axis=2).filled(np.nan))
    images, repeated = weights @ (counts > 0), weights @ (counts > 1)
    # An image with one trial is taken to be as noisy as the average of the others.
    typical = weights @ within / np.where(repeated, repeated, np.nan)
    noise = (weights @ (within / counts.clip(1)) + (images - repeated) * typical) / images
    total = _spread(means.astype(float), weights, images.clip(1)) * scale**2 / (images - 1)
    ratios: FloatArray = np.log(total / np.maximum(noise, _VANISHED * total))
    return ratios


def noise_ceiling(log_ratios: FloatArray) -> FloatArray:
    """The r that a unit's true mean responses would reach with the means of its trials.

    It is the square root of the share of the variance that is not noise. By chance, half of all
    units with no signal seem to have more noise than variance. They get the mirror image, a
    negative ceiling, since setting them to 0 would raise the average well above 0.
    """
    ceiling: FloatArray = np.sign(log_ratios) * np.sqrt(-np.expm1(-abs(log_ratios)))
    return ceiling


def _spread(columns: FloatArray, weights: FloatArray, count: FloatArray) -> FloatArray:
    """The sum of squares about the mean in each sample, or NaN where a column is constant."""
    squares = weights @ columns**2
    spread = squares - (weights @ columns) ** 2 / count
    return np.where(spread > _VANISHED * squares, spread, np.nan)


def _centred(columns: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Each column less its mean and over its range, with 0 for NaN; the means; and the ranges.

    Dividing by the range keeps squares within float32, whatever the unit of measurement.
    """
    # Measured from one of its values, a constant column is exactly 0, whatever the rounding.
    origin = np.fmax.reduce(columns, axis=0)
    spans = origin.astype(float) - np.fmin.reduce(columns, axis=0)
    scale = np.where(spans > 0, spans, 1)
    centred = np.divide(columns - origin, scale, out=np.empty(columns.shape, np.float32))
    absent = np.isnan(centred)
    centred[absent] = 0
    mean = centred.sum(axis=0) / (len(columns) - absent.sum(axis=0, dtype=np.float32)).clip(1)
    centred -= mean
    centred[absent] = 0
    return centred, origin + mean * scale, scale


def _by_size(groups: IntArray) -> list[IntArray]:
    """The rows of the groups of each size, as (group, member) arrays."""
    _, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(codes, kind="stable")
    return [order[counts[codes[order]] == size].reshape(-1, size) for size in np.unique(counts)]


def _left_out(vectors: FloatArray, gain: FloatArray, members: list[IntArray]) -> FloatArray:
    """The matrix that takes Qᵀy to the residuals of images that were left out."""
    matrix = vectors * gain
    for rows in members:
        own = matrix[rows]
        matrix[rows] = np.linalg.inv(own @ vectors[rows].mT) @ own
    return matrix


def _squares(matrix: FloatArray, columns: FloatArray) -> FloatArray:
    """The squared length of `matrix` times each column."""
    from scipy.linalg import blas

    if columns.shape[1] < 2 * len(matrix):
        left: FloatArray = matrix @ columns
        right = left
    else:
        # The form is symmetric, so one triangle of it does, in half the multiplications.
        form = blas.ssyrk(2, matrix.T)
        form[np.diag_indices_from(form)] /= 2
        left, right = columns, blas.strmm(1, form, columns.T, side=1).T
    squares: FloatArray = np.einsum("ij,ij->j", left, right)
    return squares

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

#: Candidate penalties per feature. The ridge penalty is one of these values times the number of
#: features that vary.
ALPHAS = np.logspace(-3, 3, 13)
#: A sum of squares that has shrunk by this factor is rounding error.
_VANISHED = 1e-10


class Factors(NamedTuple):
    """The parts of one fold's features that ridge regression needs."""

    #: The eigenvalues λ of the training kernel, after division by the mean of its diagonal.
    values: FloatArray
    #: Q, shape (train, component).
    vectors: FloatArray
    #: The test kernel times Q, shape (test, component). It is 0 if all test images have the same
    #: features.
    test: FloatArray


def factorize(kernels: Kernels) -> Factors:
    """Factorise the kernels of features that are centred on the training images."""
    n = len(kernels.train)
    scale = kernels.train.trace() / n or 1.0
    # Adding 2 gives the constant vector an eigenvalue of 2n. The other eigenvalues sum to n, so the
    # constant vector comes last and can be dropped.
    values, vectors = np.linalg.eigh(kernels.train / scale + 2)
    values, vectors = values[:-1].clip(0), vectors[:, :-1]
    # Test images with equal features must get equal predictions, or else the correlation would
    # measure only the rounding errors of BLAS.
    differ = np.ptp(kernels.test, axis=0).max() > 1e-5 * abs(kernels.test).max()
    parts = values, vectors, differ * kernels.test @ vectors / scale
    return Factors(*(np.ascontiguousarray(part, np.float32) for part in parts))


def fit_predict(
    factors: Factors, responses: FloatArray, groups: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Predictions (test, unit) from training `responses` (train, unit), and each unit's penalty.

    Each unit gets the penalty in `ALPHAS` that has the least cross-validated squared error. The
    cross-validation leaves out each of the training images' `groups` in turn. A missing response is
    replaced by the unit's mean.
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
    constant or missing responses score NaN.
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
    """For each unit, log(variance of its mean responses / the part due to trial noise).

    `trials` is (image, unit, trial), with NaN for missing trials. `kept` is (sample, image), and
    the result is (sample, unit). On the log scale, the standard error hardly depends on the ratio
    itself.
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
    """The expected correlation between a unit's noise-free responses and its trial means.

    It is the square root of the share of the variance that is not noise. By chance, half of all
    units with no signal seem to have more noise than variance. Such units get a negative ceiling,
    by symmetry, because setting their ceilings to 0 would raise the average well above 0.
    """
    ceiling: FloatArray = np.sign(log_ratios) * np.sqrt(-np.expm1(-abs(log_ratios)))
    return ceiling


def _spread(columns: FloatArray, weights: FloatArray, count: FloatArray) -> FloatArray:
    """The sum of squares about the mean in each sample, or NaN where a column is constant."""
    squares = weights @ columns**2
    spread = squares - (weights @ columns) ** 2 / count
    return np.where(spread > _VANISHED * squares, spread, np.nan)


def _centred(columns: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Subtract each column's mean, divide by its range, and replace NaN with 0.

    Returns the scaled columns, their means and their ranges.

    Dividing by the range keeps squares within float32, whatever the unit of measurement.
    """
    # Subtracting one of the column's own values makes a constant column exactly 0. Subtracting its
    # rounded mean might not.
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
    """For each size of group, the rows of those groups as a (group, member) array."""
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
        # The quadratic form is symmetric, so one triangle is enough and halves the multiplications.
        form = blas.ssyrk(2, matrix.T)
        form[np.diag_indices_from(form)] /= 2
        left, right = columns, blas.strmm(1, form, columns.T, side=1).T
    squares: FloatArray = np.einsum("ij,ij->j", left, right)
    return squares

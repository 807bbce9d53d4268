"""Classifiers over features, all fitted to the training rows alone.

The linear classifiers work from inner products between images. Inner products add up over shards of
features, so the features never have to be in memory together.

Accuracy gives every class the same weight, so the multi-class SVM and ridge classifiers also weight
the classes equally in training. `_boundary_shifts` then removes the bias towards larger classes
that the weights leave. Detectors need neither step, since their measures try every threshold.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.pairwise import PairwiseSVM

if TYPE_CHECKING:
    from sklearn.svm import SVC

# This many columns are standardised at once, which keeps copies small and float32 sums short.
_COLUMNS = 1024
_MANY_PRODUCTS = 2e8
_FOLDS = 5


class Kernels(NamedTuple):
    """Inner products of centred features, float64: (train, train) and (test, train)."""

    train: FloatArray
    test: FloatArray
    #: (test,), each test image's product with itself.
    test_diagonal: FloatArray


def standardize(
    train: ArrayLike, test: ArrayLike, *, scale: bool = True
) -> tuple[FloatArray, FloatArray]:
    """Standardise two (image, feature) arrays by the training mean and standard deviation.

    A feature that is constant in training becomes 0 in both. float32 stays float32, unless a
    feature is so small or so large that its squares would not fit. Without `scale`, the features
    are only centred, in float64.
    """
    train, test = np.asarray(train), np.asarray(test)
    if train.ndim != 2 or len(train) == 0 or train.shape[1:] != test.shape[1:]:
        raise ValueError(
            "expected training and test (image, feature) arrays with the same features and at "
            f"least one training image, not shapes {train.shape} and {test.shape}"
        )
    dtype = np.float32 if scale and train.dtype == np.float32 else np.float64
    # Measured from one of its values, a constant feature is exactly 0, whatever the rounding.
    fitted, held_out = (np.subtract(rows, train[0], dtype=dtype) for rows in (train, test))
    mean = fitted.mean(axis=0)
    fitted -= mean
    held_out -= mean
    spread = np.maximum(fitted.max(axis=0), -fitted.min(axis=0))
    if not (np.isfinite(spread).all() and np.isfinite(held_out).all()):
        raise ValueError("the features hold NaN or infinity")
    if not scale:
        return fitted, held_out
    if ((spread > 1e15) | ((spread > 0) & (spread < 1e-15))).any():
        unit = np.where(spread > 0, spread, 1).astype(float)
        fitted, held_out = fitted / unit, held_out / unit
    variance = np.einsum("ij,ij->j", fitted, fitted) / len(fitted)
    factor = 1 / np.sqrt(np.where(variance > 0, variance, np.inf))
    fitted *= factor
    held_out *= factor
    return fitted, held_out


def kernel_matrices(
    shards: Iterable[FloatArray], train: IntArray, test: IntArray, standardized: bool = True
) -> Kernels:
    """Sum the kernels of rows `train` and `test` over (image, feature) shards, one at a time.

    Products are taken in each shard's own precision and summed in float64.
    """
    within, across = np.zeros((len(train), len(train))), np.zeros((len(test), len(train)))
    diagonal, n_features = np.zeros(len(test)), 0
    for shard in shards:
        n_features += shard.shape[1]
        for start in range(0, shard.shape[1], _COLUMNS):
            columns = shard[:, start : start + _COLUMNS]
            fitted, held_out = standardize(columns[train], columns[test], scale=standardized)
            within += fitted @ fitted.T  # NumPy sees the symmetry and calls syrk.
            across += held_out @ fitted.T
            diagonal += np.einsum("ij,ij->i", held_out, held_out, dtype=float)
    if n_features == 0:
        raise ValueError("there are no features to classify by")
    return Kernels(within, across, diagonal)


def weighted_sum(parts: Iterable[Kernels], weights: Sequence[float]) -> Kernels:
    """Combine the parts' kernels by their weights, whatever their numbers of features.

    The weights sum to 1. The result is scaled to the mean diagonal that all the features would give
    if they were concatenated.
    """
    sums: list[Any] = [0.0] * len(Kernels._fields)
    total = 0.0
    for part, weight in zip(parts, weights, strict=True):
        if weight == 1:
            return Kernels(*(np.asarray(kernel, float) for kernel in part))
        total += (size := part.train.diagonal().mean(dtype=float))
        scale = np.float64(weight / (size or 1))
        sums = [before + scale * kernel for before, kernel in zip(sums, part, strict=True)]
    return Kernels(*(total * kernel for kernel in sums))


def gaussian(kernels: Kernels, gamma: float) -> Kernels:
    """The kernel exp(−γd²), centred on the training images as the linear one is.

    Distances are in units of the training images' RMS distance from their mean, so one `gamma`
    suits any number of features.
    """
    diagonal = kernels.train.diagonal()
    rate = gamma / (diagonal.mean() or 1.0)
    train, test = (
        np.exp(-rate * np.maximum(own[:, None] + diagonal - 2 * products, 0))
        for own, products in ((diagonal, kernels.train), (kernels.test_diagonal, kernels.test))
    )
    means, test_means = train.mean(axis=1), test.mean(axis=1)
    train -= means[:, None] + (means - means.mean())
    test -= test_means[:, None] + (means - means.mean())
    return Kernels(train, test, 1 - 2 * test_means + means.mean())


def final_kernels(
    parts: Iterable[Sequence[FloatArray]], weights: Sequence[float], gamma: float | None
) -> Kernels:
    """The kernels for a classifier: the parts' `weighted_sum`, made `gaussian` if γ is given."""
    kernels = weighted_sum((Kernels(*part) for part in parts), weights)
    return gaussian(kernels, gamma) if gamma else kernels


def class_scores(
    classifier: Literal["svm", "ridge"],
    kernels: Kernels,
    labels: ArrayLike,
    setting: float,
) -> FloatArray:
    """Continuous scores (test, class), with the classes in sorted order.

    For ridge, the scores are the regression's estimates. For the SVM, a score is the mean of the
    class's pairwise decision values. The SVM predicts by votes, so its prediction may not be the
    class with the highest score.
    """
    _, codes = _classes(len(kernels.train), labels)
    if classifier == "svm":
        return _balanced_svm(kernels.train, codes, setting).mean_margins(kernels.test)
    shifts = _boundary_shifts(kernels.train, codes, partial(_ridge_margins, alpha=setting))
    return np.asarray(_class_ridge(kernels.train, codes, kernels.test, setting) - shifts.mean(1))


def predict(
    classifier: Literal["svm", "ridge"],
    kernels: Kernels,
    labels: ArrayLike,
    setting: float,
) -> NDArray[Any]:
    """Labels (test,). `setting` is the SVM's C, or the ridge penalty."""
    if classifier == "svm":
        return svm_predict(kernels, labels, cost=setting)
    return ridge_predict(kernels, labels, alpha=setting)


def predict_with_scores(
    classifier: Literal["svm", "ridge"],
    kernels: Kernels,
    labels: ArrayLike,
    setting: float,
) -> tuple[NDArray[Any], FloatArray]:
    """The labels of `predict`, and scores (test, class) that are highest for those labels.

    The scores are `class_scores`, except for the SVM. There a class scores the number of pairs that
    it wins, plus or minus up to 1/4 for its mean margin. The predicted class gets 1/2 more, which
    settles a tie in the votes.
    """
    if classifier != "svm":
        rule = classifier, kernels, labels, setting
        return predict(*rule), class_scores(*rule)
    classes, codes = _classes(len(kernels.train), labels)
    svm = _balanced_svm(kernels.train, codes, setting)
    winners, margins = svm.winners(kernels.test), svm.mean_margins(kernels.test)
    votes = np.array([svm.votes(products) for products in kernels.test], float)
    is_winner = winners[:, None] == np.arange(len(classes))
    # A margin that is zero apart from rounding may have been counted for the other class.
    votes = np.minimum(votes, votes[is_winner][:, None])
    return classes[winners], votes + is_winner / 2 + margins / (4 + 4 * abs(margins))


def svm_scores(kernels: Kernels, is_target: ArrayLike, *, cost: float = 1.0) -> FloatArray:
    """Decision values (test,) of a linear SVM with C = `cost`; targets score high."""
    _, codes = _classes(len(kernels.train), np.asarray(is_target, bool))
    svm = _fit_svm(kernels.train, codes, cost, class_weight=None)
    scores: FloatArray = kernels.test[:, svm.support_] @ svm.dual_coef_[0] + svm.intercept_[0]
    return scores


def svm_predict(kernels: Kernels, labels: ArrayLike, *, cost: float = 1.0) -> NDArray[Any]:
    """Labels (test,) by the votes of one linear SVM for each pair of classes."""
    classes, codes = _classes(len(kernels.train), labels)
    # libsvm's own prediction evaluates every pair for every image. For small problems that is still
    # faster than loading our compiled kernel.
    if _is_balanced(codes) and kernels.test.size * len(classes) < _MANY_PRODUCTS:
        return np.asarray(classes[_fit_svm(kernels.train, codes, cost).predict(kernels.test)])
    return np.asarray(classes[_balanced_svm(kernels.train, codes, cost).winners(kernels.test)])


def ridge_scores(kernels: Kernels, is_target: ArrayLike, *, alpha: float = 1.0) -> FloatArray:
    """Ridge regression's estimates (test,) of +1 for a target and −1 for the rest.

    The penalty is `alpha` times the mean diagonal of the training kernel, which is the number
    of features that vary, so one `alpha` suits dictionaries of any size.
    """
    _, codes = _classes(len(kernels.train), np.asarray(is_target, bool))
    return _ridge(kernels.train, 2.0 * codes - 1, kernels.test, alpha)


def ridge_predict(kernels: Kernels, labels: ArrayLike, *, alpha: float = 1.0) -> NDArray[Any]:
    """Labels (test,) by ridge regression of each class against the rest."""
    return np.asarray(np.unique(labels)[class_scores("ridge", kernels, labels, alpha).argmax(1)])


def detection_scores(
    classifier: Literal["svm", "boost", "ridge"],
    parts: Sequence[FloatArray],
    weights: Sequence[float],
    is_target: ArrayLike,
    setting: float,
    standardized: bool = True,
) -> FloatArray:
    """Train on the first rows of the features (image, feature), and score the remaining rows.

    `is_target` labels the first rows. `setting` is the SVM's C, the ridge penalty, or the rounds
    of gentleBoost, whose stumps need neither standardising nor `weights`.
    """
    is_target = np.asarray(is_target, bool)
    train, test = np.split(np.arange(len(parts[0])), [len(is_target)])
    if classifier == "boost":
        from sweep.vision.boosting import fit_stumps, sum_stumps

        features = np.hstack(parts)
        if not np.isfinite(features).all():
            raise ValueError("the features hold NaN or infinity")
        stumps = fit_stumps(features[train], _classes(len(train), is_target)[1], int(setting))
        return sum_stumps(features[test], *stumps)
    kernels = weighted_sum(
        (kernel_matrices([part], train, test, standardized) for part in parts), weights
    )
    if classifier == "svm":
        return svm_scores(kernels, is_target, cost=setting)
    return ridge_scores(kernels, is_target, alpha=setting)


def _classes(count: int, labels: ArrayLike) -> tuple[NDArray[Any], IntArray]:
    classes, codes = np.unique(labels, return_inverse=True)
    if codes.shape != (count,):
        raise ValueError(f"expected a label for each of {count} training images, not {codes.shape}")
    if len(classes) < 2:
        raise ValueError("the training images are all of one class; a classifier needs two")
    return classes, codes


def _is_balanced(codes: IntArray) -> bool:
    return not np.ptp(np.bincount(codes))


def _boundary_shifts(
    train: FloatArray,
    codes: IntArray,
    margins: Callable[[FloatArray, IntArray, FloatArray], FloatArray],
) -> FloatArray:
    """How much a classifier favours each class over each other class because of their sizes.

    With many features, any training set can be separated, so weights on the classes change nothing,
    and nearly every new image falls on the side of the larger class. Cross-validation within the
    training images measures this bias: a fair boundary lies halfway between the mean margins of two
    classes' held-out images. The shift shrinks to zero as the classes' sizes become equal, and as
    the smaller class comes down to one image, which cannot be held out.

    `margins(train, codes, means)` fits a classifier, and returns the margin (class, other class) of
    each class's row of `means` in favour of that class.
    """
    sizes = np.bincount(codes)
    found = np.zeros((len(sizes), len(sizes)))
    if _is_balanced(codes):
        return found
    # Assigning images to folds by the norm of their features makes the folds independent of the
    # order of the rows.
    folds = np.lexsort((train.diagonal(), codes)).argsort() % _FOLDS
    for fold in range(_FOLDS):
        is_held = (folds == fold) & (sizes[codes] > 1)
        members = codes[is_held] == np.arange(len(sizes))[:, None]
        counts = members.sum(axis=1, keepdims=True)
        # Margins are linear in the kernel, so the mean of a class's rows gives its mean margin.
        means = members @ train[np.ix_(is_held, ~is_held)] / np.maximum(counts, 1)
        found += counts * margins(train[np.ix_(~is_held, ~is_held)], codes[~is_held], means)
    found /= sizes[:, None]
    fewer, more = np.minimum.outer(sizes, sizes), np.maximum.outer(sizes, sizes)
    return np.asarray((found - found.T) / 2 * (1 - fewer / more) * (1 - 1 / fewer))


def _fit_svm(
    train: FloatArray, codes: IntArray, cost: float, class_weight: str | None = "balanced"
) -> "SVC":
    from sklearn.svm import SVC

    # A seed of its own keeps the fit from drawing on NumPy's global generator.
    svm = SVC(kernel="precomputed", C=cost, class_weight=class_weight, random_state=0)
    return svm.fit(train, codes)


def _balanced_svm(train: FloatArray, codes: IntArray, cost: float) -> PairwiseSVM:
    def fit(train: FloatArray, codes: IntArray) -> PairwiseSVM:
        return PairwiseSVM.of(_fit_svm(train, codes, cost))

    shifts = _boundary_shifts(train, codes, lambda k, y, means: fit(k, y).own_margins(means))
    svm = fit(train, codes)
    return replace(svm, intercepts=svm.intercepts - shifts)


def _class_ridge(train: FloatArray, codes: IntArray, test: FloatArray, alpha: float) -> FloatArray:
    """Estimates (test, class) of +1 for a class and −1 for the rest. Classes weigh the same."""
    sizes = np.bincount(codes)
    targets = np.where(codes[:, None] == np.arange(len(sizes)), 1.0, -1.0)
    return _ridge(train, targets, test, alpha, sizes.mean() / sizes[codes])


def _ridge_margins(
    train: FloatArray, codes: IntArray, means: FloatArray, alpha: float
) -> FloatArray:
    scores = _class_ridge(train, codes, means, alpha)
    return scores.diagonal()[:, None] - scores


def _ridge(
    train: FloatArray,
    targets: FloatArray,
    test: FloatArray,
    alpha: float,
    weights: FloatArray | float = 1.0,
) -> FloatArray:
    from scipy.linalg import cho_factor, cho_solve

    if not 0 < alpha < np.inf:
        raise ValueError(f"alpha must be a positive number, not {alpha}")
    system = train.copy(order="F")
    system[np.diag_indices_from(system)] += alpha * (system.diagonal().mean() or 1.0) / weights
    factor = cho_factor(system, overwrite_a=True)
    # The features are centred, so with equal weights the intercept is the targets' mean. Otherwise
    # it is the value that makes the dual coefficients sum to zero.
    shares = cho_solve(factor, np.ones(len(train))) if np.ptp(weights) else None
    intercept = np.average(targets, axis=0, weights=shares)
    scores: FloatArray = test @ cho_solve(factor, targets - intercept) + intercept
    return scores

"""gentleBoost with regression stumps (Friedman, Hastie & Tibshirani 2000).

Every round finds the best of all possible stumps, but evaluates only a few features in full. With
labels ±1 and weights that sum to 1, a stump's squared error is 1 − S²/W on the left − S²/W on the
right, where S sums the signed weights and W sums the weights. A feature is skipped if either of two
lower bounds on its error shows that it cannot win:

- If no weight shrinks by more than some factor between rounds, no error shrinks by more.
- A float32 scan, one feature per SIMD lane, tries every cut, even between equal values.

The remaining features are evaluated with weights rounded to multiples of 2⁻⁵², whose sums are exact
in any order. Features that divide the examples in the same way therefore tie exactly.
"""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import kernel

_LANES = 32
_QUANTUM = 2.0**-52


class GentleBoost(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A gentleBoost classifier for two classes, with scikit-learn's interface.

    The score is a sum of stumps, each fitted to labels ±1 by weighted least squares. Thresholds lie
    midway between distinct training values. Among equally good stumps the first feature wins, then
    the lowest threshold. If every feature is constant, the score is constant too.

    A stump that makes no training error leaves the weights as they were, so every round picks it
    again. With few positive examples, many features make no training error. The model then uses
    only the first such feature, and its scores are ±`n_rounds`. This is how the algorithm overfits
    one example.

    Parameters
    ----------
    n_rounds : int
        The number of stumps.

    Attributes
    ----------
    classes_ : (2,) the labels; a positive score means the second.
    features_ : (round,) the column that each stump reads.
    thresholds_ : (round,)
    leaves_ : (round, 2) what a stump adds at or below its threshold, and above it.

    References
    ----------
    Friedman, Hastie & Tibshirani (2000). Additive logistic regression: a statistical view of
    boosting. Annals of Statistics 28.

    Examples
    --------
    >>> model = GentleBoost(n_rounds=3).fit([[5, 0], [5, 1], [5, 3]], [0, 0, 1])
    >>> model.features_, model.thresholds_
    (array([1, 1, 1]), array([2., 2., 2.]))
    """

    classes_: NDArray[Any]
    features_: IntArray
    thresholds_: FloatArray
    leaves_: FloatArray

    def __init__(self, n_rounds: int = 200) -> None:
        self.n_rounds = n_rounds

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from features `X` (example, feature) and labels `y` (example,)."""
        if not isinstance(self.n_rounds, Integral) or self.n_rounds < 1:
            raise ValueError(f"n_rounds must be a whole number from 1 up, not {self.n_rounds!r}")
        features, labels = validate_data(self, X, y, dtype=[np.float64, np.float32])
        target = type_of_target(labels, input_name="y", raise_unknown=True)
        if target != "binary":
            raise ValueError(f"Only binary classification is supported. The labels are {target}.")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("boosting needs examples of two classes, but got one class")
        self.features_, self.thresholds_, self.leaves_ = fit_stumps(
            features, codes, int(self.n_rounds)
        )
        return self

    def decision_function(self, X: ArrayLike) -> FloatArray:
        """The sum of the stumps, shape (example,): half the estimated log odds."""
        check_is_fitted(self)
        features = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return sum_stumps(features, self.features_, self.thresholds_, self.leaves_)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The label of each example."""
        is_second = self.decision_function(X) > 0
        return np.asarray(self.classes_[is_second.astype(np.intp)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def fit_stumps(
    features: FloatArray, codes: IntArray, n_rounds: int
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Fit stumps to the classes 0 and 1, as `GentleBoost.fit` does.

    This skips scikit-learn's input checks, which take longer than a small fit.
    """
    values = np.array(features.T, np.float64, order="C")
    return _boost(values, values.argsort(axis=1).astype(np.uint32), 2.0 * codes - 1, n_rounds)


def sum_stumps(
    features: FloatArray, columns: IntArray, thresholds: FloatArray, leaves: FloatArray
) -> FloatArray:
    above = features[:, columns] > thresholds
    return np.asarray(np.where(above, leaves[:, 1], leaves[:, 0]).sum(axis=1))


@kernel
def _boost(
    values: FloatArray, order: IntArray, signs: FloatArray, n_rounds: int
) -> tuple[IntArray, FloatArray, FloatArray]:
    """Fit stumps to `values` (feature, example). `order` holds the argsort of each row."""
    n_features, n = values.shape
    features = np.zeros(n_rounds, np.int64)
    thresholds = np.empty(n_rounds)
    leaves = np.empty((n_rounds, 2))
    weights = np.full(n, 1 / n)
    signed = np.empty(n)
    bounds = np.zeros(n_features)
    for turn in range(n_rounds):
        for i in range(n):
            signed[i] = signs[i] * max(np.rint(weights[i] / _QUANTUM), 1.0) * _QUANTUM
        feature, threshold, below, above = _best_stump(values, order, signed, bounds)
        # If the stump makes no mistake, the weights do not change, so every later round would pick
        # the same stump.
        is_final = below * above == -1
        for same in range(turn, n_rounds if is_final else turn + 1):
            features[same], thresholds[same] = feature, threshold
            leaves[same, 0], leaves[same, 1] = below, above
        if is_final:
            break

        growth_below, growth_above = np.exp(below), np.exp(above)
        total, least = 0.0, np.inf
        for i in range(n):
            growth = growth_above if values[feature, i] > threshold else growth_below
            growth = 1 / growth if signs[i] > 0 else growth
            weights[i] = max(weights[i] * growth, 1e-300)  # A weight of 0 could never recover.
            total += weights[i]
            least = min(least, growth)
        weights /= total
        for f in range(n_features):
            bounds[f] = bounds[f] * (least / total) - 8 * n * _QUANTUM
    return features, thresholds, leaves


@kernel
def _best_stump(
    values: FloatArray, order: IntArray, signed: FloatArray, bounds: FloatArray
) -> tuple[int, float, float, float]:
    """The best stump's feature, threshold and two leaves.

    This also updates `bounds`, the lower bounds on the error, for the features that it examines.
    """
    n_features, n = values.shape
    balance, total = 0.0, 0.0
    coarse = np.empty(n, np.float32)
    for i in range(n):
        balance += signed[i]
        total += abs(signed[i])
        coarse[i] = signed[i] if abs(signed[i]) > 1e-9 else 0  # Denormal squares are slow.
    slack = (n + 8) * 2.0**-23  # Twice the worst rounding error of a float32 sum of these weights.

    best, least_error = (0, np.inf, balance / total, balance / total), np.inf
    batch = np.empty(_LANES, np.uint32)
    tile = np.zeros((n, _LANES), np.float32)
    feature = 0
    while feature < n_features and least_error > 0:
        count = 0
        while feature < n_features and count < _LANES:
            batch[count] = feature
            count += bounds[feature] < least_error
            feature += 1
        for lane in range(count):
            ranked = order[batch[lane]]
            for rank in range(n):
                tile[rank, lane] = coarse[ranked[rank]]
        gains = _scan(tile, np.float32(balance), np.float32(slack))
        for lane in range(count):
            f = int(batch[lane])
            bounds[f] = max(bounds[f], 1 - gains[lane] - 8 * slack)
            if bounds[f] < least_error:
                error, threshold, below, above = _fit(values[f], order[f], signed, balance, total)
                bounds[f] = error
                if error < least_error:
                    best, least_error = (f, threshold, below, above), error
    return best


@kernel
def _scan(tile: FloatArray, balance: np.float32, slack: np.float32) -> FloatArray:
    """The largest drop in error that any cut gives in each lane.

    `tile` holds signed weights, with shape (rank, lane).
    """
    state = np.zeros((3, _LANES), np.float32)
    for rank in range(len(tile) - 1):
        for lane in range(_LANES):
            s = state[0, lane] + tile[rank, lane]
            w = state[1, lane] + abs(tile[rank, lane])
            state[0, lane], state[1, lane] = s, w
            # The slack prevents division by zero when one side has almost no weight.
            s_above, w_below, w_above = balance - s, w + slack, np.float32(1) + slack - w
            gain = (s * s * w_above + s_above * s_above * w_below) / (w_below * w_above)
            state[2, lane] = max(state[2, lane], gain)
    gains: FloatArray = state[2]
    return gains


@kernel
def _fit(
    values: FloatArray, order: IntArray, signed: FloatArray, balance: float, total: float
) -> tuple[float, float, float, float]:
    """The error, threshold and two leaves of one feature's best stump.

    The error is infinite if the feature is constant.
    """
    s, w = 0.0, 0.0
    best_gain, best_rank, best_s, best_w = -np.inf, 0, 0.0, 0.0
    for rank in range(len(order) - 1):
        s += signed[order[rank]]
        w += abs(signed[order[rank]])
        gain = s * (s / w) + (balance - s) * ((balance - s) / (total - w))
        if gain > best_gain and values[order[rank]] < values[order[rank + 1]]:
            best_gain, best_rank, best_s, best_w = gain, rank, s, w
    low, high = values[order[best_rank]], values[order[best_rank + 1]]
    middle = low / 2 + high / 2
    threshold = middle if middle < high else low  # Adjacent floats have nothing between them.
    return total - best_gain, threshold, best_s / best_w, (balance - best_s) / (total - best_w)

"""How well scores detect a target, and how well predicted labels match the true ones."""

import numpy as np
from numpy.typing import ArrayLike

from sweep.vision.arrays import FloatArray, IntArray


def roc_area(scores: ArrayLike, is_target: ArrayLike) -> float:
    """The chance that a target outscores a non-target, a tie counting half.

    >>> roc_area([1, 2, 2, 3], [False, False, True, True])
    0.875
    """
    false_alarms, hits = _roc_corners(scores, is_target)
    return float(np.trapezoid(hits, false_alarms))


def roc_curve(scores: ArrayLike, is_target: ArrayLike, false_alarm_rates: ArrayLike) -> FloatArray:
    """The hit rate at each of `false_alarm_rates`, so that curves can be averaged over splits.

    Tied scores give a straight slope. Where the curve rises vertically, its top is taken.
    """
    rates = np.asarray(false_alarm_rates, float)
    if not ((rates >= 0) & (rates <= 1)).all():
        raise ValueError("false-alarm rates must lie between 0 and 1")
    false_alarms, hits = _roc_corners(scores, is_target)
    # The tiny offset keeps a rate that was rounded to just below a vertical rise from missing that
    # rise.
    before = np.searchsorted(false_alarms, rates + 1e-12, side="right") - 1
    run, rise = np.diff(false_alarms, append=2), np.diff(hits, append=1)
    past = np.maximum(rates - false_alarms[before], 0)
    return np.asarray(hits[before] + rise[before] * past / run[before])


def equilibrium_accuracy(scores: ArrayLike, is_target: ArrayLike) -> float:
    """The hit rate where misses and false alarms are equally likely, interpolated on the ROC."""
    false_alarms, hits = _roc_corners(scores, is_target)
    return float(np.interp(1, false_alarms + hits, hits))


def roc_outcomes(scores: ArrayLike, is_target: ArrayLike) -> FloatArray:
    """Each image's pseudo-value of `roc_area`, from its placement (DeLong et al. 1988).

    A target's placement is the fraction of non-targets that it outscores, and a non-target's is
    the fraction of targets that outscore it. Each class's mean placement is the area. Deviations
    from the area are doubled, because the estimator gives each of two classes half the weight.

    >>> roc_outcomes([1, 2, 2, 3], [False, False, True, True]).tolist()
    [1.125, 0.625, 0.625, 1.125]
    """
    false_alarms, hits = _roc_corners(scores, is_target)
    step, area = _roc_steps(scores), np.trapezoid(hits, false_alarms)
    twice_outscored = false_alarms[step] + false_alarms[step + 1]
    return np.asarray(np.where(is_target, 2 - twice_outscored, hits[step] + hits[step + 1]) - area)


def equilibrium_outcomes(scores: ArrayLike, is_target: ArrayLike) -> FloatArray:
    """Each image's pseudo-value of `equilibrium_accuracy`, by the delta method.

    The threshold moves to keep both classes' accuracies equal. So an error on a target counts
    by 1 / (1 + slope), where the slope is the ROC curve's, and an error on a non-target counts
    by the remainder. The weights are doubled, as in `roc_outcomes`.
    """
    false_alarms, hits = _roc_corners(scores, is_target)
    step, along = _roc_steps(scores), false_alarms + hits
    accuracy = np.interp(1, along, hits)
    # Images whose score is the threshold itself are accepted in part.
    accepted = ((1 - along[step]) / np.diff(along)[step]).clip(0, 1)
    # The slope is measured over a stretch that holds several images. The stretch is shorter where
    # errors are rare, because the curve bends sharply there.
    reach = min(accuracy, 1 - accuracy) / 2 + len(step) ** -0.5
    before, after = np.interp([1 - reach, 1 + reach], along, hits)
    share = (after - before) / (2 * reach)
    of_target, of_other = (1 - share) * (accepted - accuracy), share * (1 - accepted - accuracy)
    return np.asarray(accuracy + 2 * np.where(is_target, of_target, of_other))


def confusion(labels: ArrayLike, predicted: ArrayLike, n_classes: int) -> IntArray:
    """Counts (true class, predicted class), for classes numbered from 0."""
    labels, predicted = np.asarray(labels), np.asarray(predicted)
    if labels.ndim != 1 or labels.shape != predicted.shape:
        raise ValueError(
            f"expected one prediction for each label, not {predicted.shape} for {labels.shape}"
        )
    for codes in labels, predicted:
        if codes.dtype.kind not in "iu" or ((codes < 0) | (codes >= n_classes)).any():
            raise ValueError(f"classes must be whole numbers from 0 to {n_classes - 1}")
    cells = np.ravel_multi_index((labels, predicted), (n_classes, n_classes))
    return np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes)


def mean_class_accuracy(counts: ArrayLike) -> float:
    """The mean over the tested classes of the fraction right, from `confusion`'s counts."""
    counts = np.asarray(counts)
    if counts.ndim != 2 or not 0 < counts.shape[0] == counts.shape[1]:
        raise ValueError(f"expected a square confusion matrix, not shape {counts.shape}")
    totals = counts.sum(axis=1)
    if not totals.any():
        raise ValueError("there are no test images, so there is no accuracy")
    return float(np.mean(counts.diagonal()[totals > 0] / totals[totals > 0]))


def _roc_steps(scores: ArrayLike) -> IntArray:
    """For each score, the index of the last corner of the ROC curve before it is accepted."""
    distinct, places = np.unique(scores, return_inverse=True)
    return len(distinct) - 1 - places


def _roc_corners(scores: ArrayLike, is_target: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """False-alarm and hit rates from (0, 0) to (1, 1), as the threshold passes each score."""
    scores, is_target = np.asarray(scores, float), np.asarray(is_target, bool)
    if scores.ndim != 1 or scores.shape != is_target.shape:
        raise ValueError(
            f"expected one score for each label, not {scores.shape} for {is_target.shape}"
        )
    if np.isnan(scores).any():
        raise ValueError("some scores are NaN, so they have no order")
    n_targets = np.count_nonzero(is_target)
    if n_targets in (0, len(scores)):
        absent = "negative" if n_targets else "positive"
        raise ValueError(f"there are no {absent} test images; a ROC curve needs both kinds")
    order = scores.argsort()[::-1]
    ranked = scores[order]
    accepted = np.flatnonzero(np.concatenate(([True], ranked[1:] != ranked[:-1], [True])))
    hits = np.concatenate(([0], is_target[order].cumsum()))[accepted]
    return (accepted - hits) / (len(scores) - n_targets), hits / n_targets

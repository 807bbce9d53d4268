"""Classifiers as stages, over the features of any model."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.splits import Split
from sweep.engine.graph.stages import Cost, Node, Nodes, stage
from sweep.errors import SpecError
from sweep.modelling.choice import ModelFeatures
from sweep.vision.arrays import FloatArray
from sweep.vision.classifiers import final_kernels, kernel_matrices, predict
from sweep.vision.neighbours import DISTANCES_AT_ONCE, Distance, nearest_neighbours

Classifier = Literal["svm", "ridge", "nearest"]
"""The classifiers that `sweep.classify` offers."""


def classify(
    features: ModelFeatures,
    split: Split,
    classifier: Classifier = "svm",
    *,
    cost: float = 1,
    alpha: float = 1,
    kernel_gamma: float | None = None,
    distance: Distance = "l2",
    standardize: bool = True,
) -> Node:
    """A node whose value is the predicted label of each test image.

    Each part of a combination weighs the same. The SVM and ridge treat the classes equally, however
    many training images each class has.

    Parameters
    ----------
    features, split
        From `sweep.load_features`, and the `sweep.split_images` that it was given.
    classifier
        A linear SVM for each pair of classes, ridge regression of each class against the rest, or
        the nearest training image.
    cost, alpha
        The SVM's C, and the ridge penalty per feature.
    kernel_gamma
        The γ of a Gaussian kernel, exp(−γd²), where d is in units of the training images' RMS
        distance from their mean. By default the kernel is linear.
    distance
        For the nearest training image: `l2` is Euclidean, and `l1` sums absolute differences.
    standardize
        Divide each feature by its standard deviation over the training images.

    Examples
    --------
    >>> class Settings(sweep.ModelParameters, sweep.SplitParameters):
    ...     pass
    >>> @sweep.stage()
    ... def errors(predicted, truth, is_copy):
    ...     return {"errors": (predicted != truth)[~is_copy].sum()}
    >>> @sweep.experiment(Settings)
    ... def mistakes(p, context):
    ...     split = sweep.split_images(p, context)
    ...     predicted = sweep.classify(sweep.load_features(p, context, split), split, "ridge")
    ...     return errors(predicted, split.labels[len(split.train) :], split.is_copy)
    >>> sweep.evaluate(mistakes, images="demo", classes=2, features="gabor").errors.item()
    0
    """
    if classifier not in get_args(Classifier) or distance not in get_args(Distance):
        raise SpecError(
            f"{classifier!r} is not a classifier, or {distance!r} is not a distance. Choose from: "
            f"{', '.join(get_args(Classifier))}; and {', '.join(get_args(Distance))}."
        )
    n_train, n_images = len(split.train), len(split.rows)
    if classifier == "nearest":
        rule = len(split.test), distance, standardize, features.weights
        node = nearest_labels(split.labels[:n_train], *rule, *(t.shards for t in features.tables))
        node.cost = neighbour_cost(features, split, distance)
        return node
    cells = n_train * n_images
    # Each part of a combination has its own kernels, which are shared with the points that use that
    # part's model alone.
    kernels = Nodes(
        gram_matrices(table.shards, n_train, n_images, standardize).costing(
            table.seconds + table.columns * (2e-11 * cells + 5e-9 * n_images),
            disk=4 * cells,
            memory=20 * cells + 10 * n_images * table.columns / len(table.shards),
        )
        for table in features.tables
    )
    # Classes are numbered in the set's order, which decides ties.
    classes = list(split.images.source.classes)
    code = {label: place for place, label in enumerate(classes)}
    known = np.array([code[label] for label in split.labels[:n_train].tolist()])
    # Only the setting that this classifier uses enters the key.
    setting = cost if classifier == "svm" else alpha
    return predictions(kernels, features.weights, known, classes, classifier, setting, kernel_gamma)


def neighbour_cost(features: ModelFeatures, split: Split, distance: Distance) -> Cost:
    """Estimate the `seconds`, `disk` and `memory` of finding the nearest training images."""
    n_train, n_images = len(split.train), len(split.rows)
    per_value = 1e-8 + (1e-9 if distance == "l1" else 1e-10) * n_train
    widest = max(table.columns / len(table.shards) for table in features.tables)
    distances = min(n_train * n_images, DISTANCES_AT_ONCE) * (2 + len(features.tables))
    seconds = features.seconds + n_images * features.columns * per_value
    return Cost(seconds, 40 * n_images, 24 * n_images * widest + 8 * distances)


@stage(version=1)
def nearest_labels(
    known: NDArray[Any],
    n_test: int,
    distance: Distance,
    standardize: bool,
    weights: Sequence[float],
    *parts: Sequence[FloatArray],
) -> NDArray[Any]:
    return known[nearest_neighbours(parts, weights, (len(known), n_test), distance, standardize)]


@stage(version=4)
def gram_matrices(
    shards: Sequence[FloatArray], n_train: int, n_images: int, standardize: bool
) -> list[FloatArray]:
    kernels = kernel_matrices(shards, np.arange(n_train), np.arange(n_train, n_images), standardize)
    # Features in their own units can be too large or too small for float32. So can a standardised
    # feature that hardly varies in training, in a test image.
    fits = [standardize and max(k.max(), -k.min()) < 1e38 for k in kernels]
    return [k.astype(np.float32) if fit else k for k, fit in zip(kernels, fits, strict=True)]


@stage(version=2, kind="inline")
def predictions(
    parts: Sequence[list[FloatArray]],
    weights: Sequence[float],
    known: NDArray[Any],
    classes: Sequence[str],
    classifier: Literal["svm", "ridge"],
    setting: float,
    kernel_gamma: float | None,
) -> NDArray[Any]:
    kernels = final_kernels(parts, weights, kernel_gamma)
    return np.asarray(np.array(classes)[predict(classifier, kernels, known, setting)])

"""Classifiers as stages, over the features of any model."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.splits import Split
from sweep.engine.graph.stages import Node, Nodes, stage
from sweep.errors import SpecError
from sweep.models.choice import Features
from sweep.vision.arrays import FloatArray
from sweep.vision.classifiers import final_kernels, kernel_matrices, predict

Classifier = Literal["svm", "ridge", "nearest"]


def classify(
    features: Features,
    split: Split,
    classifier: Classifier = "svm",
    *,
    cost: float = 1,
    alpha: float = 1,
    kernel_gamma: float | None = None,
) -> Node:
    """A node whose value is the predicted label of each test image.

    Features are standardised by the training images. Each part of a combination weighs the same.
    The SVM and ridge treat the classes equally, however many training images each class has.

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
    n_train, n_images = len(split.train), len(split.rows)
    cells = n_train * n_images
    # One for each part, so that a combination shares them with its parts' own points.
    kernels = Nodes(
        gram_matrices(table.shards, n_train, n_images).costing(
            table.seconds + table.columns * (2e-11 * cells + 5e-9 * n_images),
            disk=4 * cells,
            memory=20 * cells + 10 * n_images * table.columns / len(table.shards),
        )
        for table in features.tables
    )
    # Classes are numbered in the set's order, which decides ties.
    classes = list(dict.fromkeys(entry.label for entry in split.images.source.entries))
    code = {label: place for place, label in enumerate(classes)}
    known = np.array([code[label] for label in split.labels[:n_train]])
    rule = classifier, setting_of(classifier, cost, alpha), kernel_gamma
    return predictions(kernels, features.weights, known, classes, *rule)


def setting_of(classifier: Classifier, cost: float, alpha: float) -> float:
    """The one number that a classifier reads, so that the other stays out of its key."""
    settings = {"svm": cost, "ridge": alpha, "nearest": 0}
    if classifier not in settings:
        raise SpecError(f"{classifier!r} is not a classifier. Choose from: {', '.join(settings)}.")
    return settings[classifier]


@stage(version=3)
def gram_matrices(shards: Sequence[FloatArray], n_train: int, n_images: int) -> list[FloatArray]:
    kernels = kernel_matrices(shards, np.arange(n_train), np.arange(n_train, n_images))
    # A feature that hardly varies in training can be too large for float32 in a test image.
    return [k.astype(np.float32) if max(k.max(), -k.min()) < 1e38 else k for k in kernels]


@stage(version=2, kind="inline")
def predictions(
    parts: Sequence[list[FloatArray]],
    weights: Sequence[float],
    known: NDArray[Any],
    classes: Sequence[str],
    classifier: Classifier,
    setting: float,
    kernel_gamma: float | None,
) -> NDArray[Any]:
    kernels = final_kernels(parts, weights, kernel_gamma)
    return np.asarray(np.array(classes)[predict(classifier, kernels, known, setting)])

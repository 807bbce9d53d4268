"""Sort images into many classes (Serre, Wolf & Poggio 2004, Figure 10)."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sweep import (
    Context,
    ImageBlocks,
    Labels,
    ModelParameters,
    Part,
    SplitParameters,
    Variable,
    classify,
    experiment,
    load_features,
    load_images,
    split_images,
    stage,
)
from sweep.for_experiments import Classifier, Split
from sweep.vision.arrays import BoolArray, IntArray
from sweep.vision.measures import confusion, mean_class_accuracy
from sweep.vision.neighbours import Distance


class CategorizationParameters(ModelParameters, SplitParameters):
    classifier: Classifier = "svm"
    """`svm` fits a linear SVM to each pair of classes.

    `ridge` regresses each class against the rest, and `nearest` takes the class of the nearest
    training image. The SVM and ridge treat the classes equally, however many training images each
    class has.
    """
    standardize: bool = True
    """Divide each feature by its standard deviation over the training images."""
    distance: Distance = "l2"
    """For `nearest`: `l2` is Euclidean distance, and `l1` is the sum of absolute differences."""
    cost: float = Field(1, gt=0)
    """The SVM's C."""
    alpha: float = Field(1, gt=0)
    """The ridge penalty, per feature."""
    kernel_gamma: float | None = Field(None, ge=1e-6, le=100)
    """Give the SVM or ridge the Gaussian kernel exp(−γd²), where d is in units of the training
    images' RMS distance from their mean; 0.2 is a good start. Null is linear."""


_ITEMS = Split.items("correct", "label")
VARIABLES = {
    "accuracy": Variable("mean of the classes' accuracies", optional=True, items=_ITEMS),
    "validation_accuracy": Variable("the same, on validation images", optional=True, items=_ITEMS),
    "correct": Variable(
        "1 if the test image was classified correctly, else 0", ("test",), ragged=True
    ),
    "chance": Variable("accuracy of guessing"),
    "untested_classes": Variable("classes that were trained on, and have no image to score"),
    "confusion": Variable("scored images", ("true_class", "predicted_class")),
    "true_class": Variable("true class", ("true_class",)),
    "predicted_class": Variable("predicted class", ("predicted_class",)),
    "prediction": Variable(
        "the place of each test image's predicted class", ("test",), ragged=True, index=True
    ),
    **Split.VARIABLES,
    **Split.NEAR_COPY_VARIABLES,
    **ImageBlocks.VARIABLES,
}


@experiment(
    CategorizationParameters,
    VARIABLES,
    headline=["accuracy", "validation_accuracy"],
    choices={"split": SplitParameters.every_fold},
    figures="sweep.report.experiments.categorization:exhibits",
)
def categorization(p: CategorizationParameters, context: Context) -> list[Part]:
    """Name the class of each test image, from any model's features."""
    images, split = load_images(p, context), split_images(p, context)
    features = load_features(p, context, split)
    labels = context.once(_class_labels, images)
    settings = p.model_dump(include={"cost", "alpha", "kernel_gamma", "distance", "standardize"})
    node = categorize(
        classify(features, split, p.classifier, **settings),
        split.labels[len(split.train) :],
        labels.values["true_class"],
        np.array(split.rows) % len(images),
        features.is_copy(split),
        split.drawn,
        "validation_accuracy" if p.validation_images else "accuracy",
    )
    node.costing(**_cost(p, split, len(labels.values["true_class"]), len(features.tables)))
    return [node, split.near_copies, labels, images.labels, *features.provenance]


@stage(version=4)
def categorize(
    predicted: NDArray[Any],
    truth: NDArray[Any],
    classes: Sequence[str],
    rows: IntArray,
    is_copy: BoolArray,
    drawn: int,
    measure: str,
) -> dict[str, Any]:
    scored = Split.scored_images(rows, is_copy)
    code = {label: place for place, label in enumerate(classes)}
    truth, predicted = (np.array([code[c] for c in each[~is_copy]]) for each in (truth, predicted))
    counts = confusion(truth, predicted, len(classes))
    return {
        measure: mean_class_accuracy(counts),
        "correct": (predicted == truth).astype(np.float32),
        "chance": 1 / len(classes),
        "untested_classes": (counts.sum(axis=1) == 0).sum(),
        "confusion": counts,
        "prediction": predicted.astype(np.int32),
        "train_drawn": drawn,
        **scored,
    }


def _cost(p: CategorizationParameters, split: Split, classes: int, parts: int) -> dict[str, float]:
    n_train = len(split.train)
    cells, weights = n_train * len(split.rows), n_train * classes
    seconds = 0.01 + cells * parts * 4e-9 + cells * (1.5e-8 if p.kernel_gamma else 0)
    # The SVM fits each pair of classes, so each image takes part in one fit for every other class.
    fit = {
        "svm": 4.5e-7 * weights + 2.4e-8 * n_train**2,
        "ridge": 1e-8 * cells + 6e-12 * n_train**3,
        "nearest": 0,
    }[p.classifier]
    # Classes of unequal size are balanced by five more fits, each to four fifths of the images.
    seconds += fit * (1 if p.train_images or _is_balanced(split) else 4)
    memory = 28 * cells * parts + 40 * weights + 60 * classes**2
    return {"seconds": seconds, "disk": 8 * classes**2, "memory": memory}


def _is_balanced(split: Split) -> bool:
    return len(set(Counter(split.labels[: len(split.train)].tolist()).values())) == 1


def _class_labels(images: ImageBlocks) -> Labels:
    classes = list(dict.fromkeys(entry.label for entry in images.entries))
    return Labels(true_class=classes, predicted_class=classes)

"""Detect one category against a background (Serre, Wolf & Poggio 2004, sections 3 and 4)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from sweep import (
    Context,
    ImageBlocks,
    ModelParameters,
    Nodes,
    Part,
    Replicate,
    Training,
    Variable,
    experiment,
    load_features,
    load_images,
    rng,
    stage,
)
from sweep.errors import SpecError
from sweep.for_experiments import (
    Design,
    DesignParameters,
    Draw,
    ModelFeatures,
    Nest,
    Split,
    load_design,
)
from sweep.for_models import Picks
from sweep.models.hmax.picks import PICK_VARIABLES
from sweep.vision.arrays import BoolArray, FloatArray, IntArray
from sweep.vision.classifiers import detection_scores
from sweep.vision.measures import equilibrium_accuracy, equilibrium_outcomes, roc_area, roc_outcomes

Classifier = Literal["svm", "boost", "ridge"]


class DetectionParameters(ModelParameters, DesignParameters):
    divides: ClassVar[tuple[str, ...]] = (
        "category",
        "negatives",
        "split",
        "train_images",
        "train_negatives",
        "test_images",
        "test_negatives",
    )

    category: str
    """The class to detect. As an axis, `all` is every class but the negatives."""
    negatives: str | None = None
    """The class of background images; null takes all other classes."""
    classifier: Classifier = "svm"
    """A linear SVM, gentleBoost on regression stumps, or ridge regression."""
    standardize: bool = True
    """For the SVM and ridge: divide each feature by its standard deviation over the training
    images."""
    train_images: int | None = Field(None, ge=1)
    """Positive training images; null takes half, or all that the table marks for training."""
    train_negatives: int | None = Field(None, ge=1)
    """Negative training images; null takes half, or all that the table marks for training."""
    test_images: int | None = Field(None, ge=1)
    """At most this many positive test images; null takes all the rest."""
    test_negatives: int | None = Field(None, ge=1)
    """At most this many negative test images; null takes all the rest."""
    too_few: Literal["error", "missing"] = "error"
    """What to do if `train_images` leaves no test image: stop with an `error`, or treat the point
    as `missing`, with NaN scores and a `test_count` of 0."""
    split: Annotated[int, Replicate(resamples=True)] = Field(0, ge=0)
    """Which random division into training and test images."""
    patches_per_image: int | None = Field(None, ge=1, le=10_000)
    """For `c2`: cut this many specific patches from each training image, in place of `patches`."""
    most_train_images: int = Field(40, ge=1)
    """With `patches_per_image`, all values of `train_images` up to this number share one
    computation of C2. It affects only the speed."""
    feature_count: int | None = Field(None, ge=1)
    """Use a random subset of this many features, or all if there are fewer."""
    subset: Annotated[int, Replicate()] = Field(0, ge=0)
    """Which random subset of the features. A smaller subset is part of a larger one."""
    cost: float = Field(1, gt=0)
    """The SVM's C."""
    alpha: float = Field(1, gt=0)
    """The ridge penalty, per feature."""
    rounds: int = Field(200, ge=1, le=100_000)
    """Rounds of boosting."""
    picks: int = Field(0, ge=0, le=100)
    """Keep this many of the C2 patches that boosting picks first, and where they match."""


VARIABLES = {
    "roc_area": Variable("area under the ROC curve", items=Split.items("roc_outcome", "is_target")),
    "equilibrium_accuracy": Variable(
        "accuracy where misses equal false alarms",
        items=Split.items("equilibrium_outcome", "is_target"),
    ),
    "roc_outcome": Variable(
        "the test image's pseudo-value of `roc_area`", ("test",), ragged=True, optional=True
    ),
    "equilibrium_outcome": Variable(
        "the test image's pseudo-value of `equilibrium_accuracy`",
        ("test",),
        ragged=True,
        optional=True,
    ),
    "test_count": Variable("positive test images"),
    "features_used": Variable("features that the classifier saw"),
    "score": Variable(
        "the classifier's score of each test image", ("test",), ragged=True, optional=True
    ),
    "is_target": Variable(
        "whether the test image is positive", ("test",), ragged=True, optional=True
    ),
    **{name: replace(variable, optional=True) for name, variable in Split.VARIABLES.items()},
    **Split.NEAR_COPY_VARIABLES,
    **PICK_VARIABLES,
    **ImageBlocks.VARIABLES,
}


def _categories(fixed: Mapping[str, Any], context: Context) -> list[str]:
    if "images" not in fixed:
        raise SpecError("`category: all` needs one set of images. Give `images` a single value.")
    images = DetectionParameters.images_of(fixed, context)
    labels = dict.fromkeys(entry.label for entry in images.entries)
    return [label for label in labels if label != str(fixed.get("negatives"))]


@experiment(
    DetectionParameters,
    VARIABLES,
    headline=["roc_area", "equilibrium_accuracy"],
    choices={"category": _categories},
    figures="sweep.report.experiments.detection:exhibits",
)
def detection(p: DetectionParameters, context: Context) -> list[Part]:
    """Tell one category from background, from any model's features, with an SVM or gentleBoost."""
    images = load_images(p, context)
    design = load_design(p, context, images, p.split)
    positives = context.once(design.draw, p.category, p.train_images, p.test_images)
    negatives = context.once(
        _negatives, design, p.category, p.negatives, p.train_negatives, p.test_negatives
    )
    if not _is_enough(positives, p.train_images):
        if p.too_few == "error":
            raise _too_few(design, p.category, "train_images", p.train_images)
        return [untested().costing(0), images.labels]

    sizes = p.train_images, p.test_images, p.train_negatives, p.test_negatives
    split, rows, is_target, sources = context.cached(
        (design, p.category, p.negatives, sizes), lambda: _split(p, design, positives, negatives)
    )

    def inputs() -> tuple[ModelFeatures, tuple[Any, ...]]:
        nest = _nest(p, context, design, split, sources, negatives)
        found = load_features(p, context, split, Training(split.train, sources, split.stream, nest))
        tables = Nodes([table.matrix for table in found.tables])
        return found, (tables, found.weights, rows, is_target, found.is_copy(split), split.drawn)

    # These inputs are shared by the points that differ only in classifier or subset of features.
    features, given = context.cached(
        (split, p.chosen, p.patches_per_image, p.most_train_images), inputs
    )
    subset = p.feature_count and (p.feature_count, p.seed, p.subset)
    setting = {"svm": p.cost, "ridge": p.alpha, "boost": p.rounds}[p.classifier]
    node = detect(*given, subset, p.classifier, setting, p.standardize or p.classifier == "boost")
    node.costing(**_cost(p, features, split))
    parts: list[Part] = [node, split.near_copies, images.labels, *features.provenance]
    if p.picks and p.classifier == "boost":
        picks = Picks(is_target[: len(split.train)], split.test[0], p.picks, p.rounds)
        model, table, fit = p.parts[0].model, features.tables[0], features.fits[0]
        if shown := model.boosting_picks(context, split.images, table, fit, picks):
            if subset or p.patches_per_image or len(p.parts) > 1:
                raise SpecError(
                    "`picks` needs exactly one feature for each patch. "
                    "Leave out `feature_count`, `patches_per_image` and `combine`."
                )
            parts.append(shown)
    return parts


@stage(version=5)
def detect(
    parts: Sequence[FloatArray],
    weights: Sequence[float],
    rows: IntArray,
    is_target: BoolArray,
    is_copy: BoolArray,
    drawn: int,
    subset: tuple[int, int, int] | None,
    classifier: Classifier,
    setting: float,
    standardize: bool,
) -> dict[str, Any]:
    scored, parts = Split.scored_images(rows, is_copy), list(parts)
    if subset:
        count, seed, number = subset
        edges = np.cumsum([0, *(part.shape[1] for part in parts)])
        kept = rng(seed, "subset", number).permutation(edges[-1])[:count]
        own = [kept[(kept >= start) & (kept < stop)] - start for start, stop in pairwise(edges)]
        weights = [weight for weight, columns in zip(weights, own, strict=True) if len(columns)]
        weights = [weight / sum(weights) for weight in weights]
        parts = [part[:, columns] for part, columns in zip(parts, own, strict=True) if len(columns)]
    known, truth = np.split(is_target, [len(rows) - len(is_copy)])
    scores = detection_scores(classifier, parts, weights, known, setting, standardize)[~is_copy]
    truth = truth[~is_copy]
    return {
        "roc_area": roc_area(scores, truth),
        "equilibrium_accuracy": equilibrium_accuracy(scores, truth),
        "roc_outcome": roc_outcomes(scores, truth).astype(np.float32),
        "equilibrium_outcome": equilibrium_outcomes(scores, truth).astype(np.float32),
        "test_count": truth.sum(),
        "features_used": sum(part.shape[1] for part in parts),
        "score": scores,
        "is_target": truth,
        "train_drawn": drawn,
        **scored,
    }


@stage(version=1)
def untested() -> dict[str, Any]:
    return {"roc_area": np.nan, "equilibrium_accuracy": np.nan, "test_count": 0, "features_used": 0}


def _negatives(
    design: Design, category: str, label: str | None, train: int | None, test: int | None
) -> Draw:
    if label == category:
        raise SpecError(f"negatives: {label!r} is the category itself. Name another class.")
    if label is None:
        drawn = design.draw_others(category, train, test)
    else:
        drawn = design.draw(label, train, test, category)
    if not _is_enough(drawn, train):
        raise _too_few(design, label or f"all but {category}", "train_negatives", train)
    return drawn


def _is_enough(drawn: Draw, train: int | None) -> bool:
    return len(drawn.train) >= (train or 1) and bool(drawn.test)


def _too_few(design: Design, label: str, key: str, train: int | None) -> SpecError:
    return SpecError(
        f"{design.images.source.name} has too few distinct images of {label} to train on "
        f"{train or 'some'} and test on others. Lower `{key}`, or add images."
    )


def _split(
    p: DetectionParameters, design: Design, *drawn: Draw
) -> tuple[Split, IntArray, BoolArray, list[int]]:
    """Build a split that lists positives before negatives, in both training and test images.

    Also returns each row's place in the set, whether each row is positive, and the rows of the
    positive training images.
    """
    yes, no = design.scored(drawn)
    if not (yes.test and no.test):
        raise SpecError("a fold has no positive or no negative image. Use fewer folds.")
    stream, size = (p.category, design.split or 0), Split.count_drawn([yes, no])
    split = Split(design.images, yes.train + no.train, yes.test + no.test, stream, drawn=size)
    counts = [len(rows) for rows in (yes.train, no.train, yes.test, no.test)]
    rows = np.fromiter(split.rows, int) % len(design.images.source.entries)
    return split, rows, np.array([True, False, True, False]).repeat(counts), yes.train


def _nest(
    p: DetectionParameters,
    context: Context,
    design: Design,
    split: Split,
    sources: list[int],
    negatives: Draw,
) -> Nest | None:
    if not p.patches_per_image:
        return None
    if p.validation:
        return Nest(p.patches_per_image, tuple(sources), tuple(split.rows))
    count, most = p.patches_per_image, max(p.most_train_images, len(sources))

    def widest() -> Nest:
        largest = design.draw(p.category, most, 0).train
        # The smallest training set leaves the most to test.
        yes, no = design.scored([design.draw(p.category, 1, p.test_images), negatives])
        return Nest(count, tuple(largest), (*largest, *yes.test, *no.train, *no.test))

    return context.cached((design, p.category, id(negatives), p.test_images, count, most), widest)


def _cost(p: DetectionParameters, features: ModelFeatures, split: Split) -> dict[str, float]:
    n_train, n_images, every = len(split.train), len(split.rows), features.columns
    columns = min(every, p.feature_count or every)
    seconds, memory = 0.004 + features.seconds, 12 * n_images * every
    if p.classifier == "boost":
        seconds += 7e-10 * p.rounds * n_train * columns
        memory += 20 * n_train * columns
    else:
        Split.refuse_large_training_set(n_train)
        cells = n_train * n_images
        seconds += 1e-8 * n_train * columns + cells * (2e-11 * columns + 1e-7)
        # Memory for both kernels in float64, one product being added to them, and the solver's
        # copy.
        memory += 16 * cells * len(features.tables)
    return {"seconds": seconds, "disk": 28 * n_images, "memory": memory}

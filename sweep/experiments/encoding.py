"""Encoding models: how well a model's features predict each voxel or neuron."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sweep.datasets.folds import Fold, cut_folds, image_groups
from sweep.datasets.image_sets import IMAGE_VARIABLES, ImageBlocks, load_images
from sweep.datasets.responses import Responses, load_responses
from sweep.datasets.splits import SPLIT_VARIABLES
from sweep.engine.graph.experiment import Context, Labels, Part, Replicate, Variable, experiment
from sweep.engine.graph.stages import Nodes, stage
from sweep.errors import SpecError
from sweep.models.baselines import BaselineParameters
from sweep.models.choice import ModelParameters, load_features
from sweep.models.interface import Training
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.classifiers import kernel_matrices, weighted_sum
from sweep.vision.encoding import Factors, correlations, factorize, fit_predict, trial_ceiling

#: A fold's factorisation then takes about 4 GB.
MAX_IMAGES = 12_000


class EncodingParameters(BaselineParameters):
    divides = "target", "folds", "shuffle_images", "split"

    target: str
    """A file with each unit's response to each image, or to each trial of it."""
    folds: int = Field(5, ge=2, le=100)
    """How many parts of the images are each predicted from the rest. A set that marks its own test
    images has one fold."""
    shuffle_images: bool = False
    """Deal the images to the folds at random. By default a fold is a run of consecutive images, so
    that slow drift in a recording cannot pass from training to test."""
    split: Annotated[int | None, Replicate(resamples=True)] = Field(None, ge=0)
    """Test on this fold alone; null averages them all. `select` needs one."""


VARIABLES = {
    "r": Variable("correlation of predicted and measured responses", ("unit",)),
    "median_r": Variable("median r over units"),
    "alpha": Variable("ridge penalty per feature: geometric mean over folds", ("unit",)),
    "ceiling": Variable("the r that trial-to-trial noise allows", ("unit",), optional=True),
    "baseline_r": Variable("`r` for a baseline", ("baseline", "unit"), optional=True),
    "unit": Variable("the unit's name or place in the target", ("unit",)),
    "baseline": Variable("the baseline model", ("baseline",), optional=True),
    **{key: replace(SPLIT_VARIABLES[key], optional=True) for key in ("train_image", "test_image")},
    **IMAGE_VARIABLES,
}


def _every_fold(fixed: Mapping[str, Any], context: Context) -> range:
    return range(fixed.get("folds", EncodingParameters.model_fields["folds"].default))


@experiment(EncodingParameters, VARIABLES, headline=["median_r"], choices={"split": _every_fold})
def encoding(p: EncodingParameters, context: Context) -> list[Part]:
    """Predict each voxel's or neuron's responses from a model's features, by ridge regression."""
    images = load_images(p, context)
    target = context.once(load_responses, p.target, images, context)
    if len(target.rows) > MAX_IMAGES:
        raise SpecError(f"encoding takes up to {MAX_IMAGES:,} images. List fewer in {p.images}.")
    folds, groups = _folds(p, context, images, target), context.once(image_groups, images.source)
    notes = [target.labels, images.labels]
    units = len(target.labels.values["unit"]) / len(target.shards)

    def scores(model: ModelParameters) -> Nodes:
        factors, n = [], len(folds[0].train)
        for train, test in folds:
            features = load_features(model, context, images, Training(train, train, test[:1]))
            notes.extend(features.provenance)
            tables = (table.shards for table in features.tables)
            node = fold_factors(train, test, features.weights, *tables).costing(
                features.seconds + n * len(images) * (3e-11 * features.columns + 2e-10 * n),
                disk=4 * n * len(images),
                memory=len(images) * (40 * n + 8 * features.columns),
            )
            factors.append(node)
        seconds = len(folds) * 2e-10 * n * n * (units + n)
        return Nodes(
            unit_scores(shard, Nodes(factors), folds, groups).costing(
                seconds, disk=8 * units, memory=len(images) * (24 * units + 20 * n)
            )
            for shard in target.shards
        )

    size = 8 * units * len(target.shards)
    parts: list[Part] = [encoding_scores(scores(p)).costing(0.01, disk=size)]
    if p.validation:
        return parts
    if p.baselines:
        others = (scores(p.other_model(name, "baselines", context)) for name in p.baselines)
        node = baseline_encoding_scores(*others).costing(0.01, disk=size * len(p.baselines))
        parts += [node, Labels(baseline=p.baselines)]
    if len(folds) == 1:
        parts.append(fold_images(*folds[0]).costing(0, disk=4 * len(images)))
    if target.trials:
        tested = sorted(row for fold in folds for row in fold.test)
        trials = [shard.cost.disk for shard in target.trials if shard.cost]
        node = encoding_ceiling(target.trials, tested)
        parts.append(node.costing(2e-8 * sum(trials), disk=size, memory=8 * max(trials)))
    return [*parts, *notes]


@stage(version=1)
def fold_factors(
    train: Sequence[int], test: Sequence[int], weights: list[float], *tables: Sequence[FloatArray]
) -> list[FloatArray]:
    kernels = (kernel_matrices(shards, np.array(train), np.array(test)) for shards in tables)
    return list(factorize(weighted_sum(kernels, weights)))


@stage(version=1)
def unit_scores(
    responses: FloatArray, factors: Sequence[list[FloatArray]], folds: list[Fold], groups: IntArray
) -> FloatArray:
    """r and the penalty, shape (2, unit).

    r is taken within each fold. Over pooled predictions it would be biased below 0, since a fold's
    mean response and that of its training images err in opposite directions.
    """
    found = []
    for own, (train, test) in zip(factors, folds, strict=True):
        predicted, alphas = fit_predict(Factors(*own), responses[train, :], groups[list(train)])
        found.append([correlations(predicted, responses[test, :]), np.log(alphas)])
    r, log_alpha = np.ma.masked_invalid(found).mean(axis=0).filled(np.nan)
    return np.array([r, np.exp(log_alpha)], np.float32)


@stage(version=1)
def encoding_scores(shards: Sequence[FloatArray]) -> dict[str, Any]:
    r, alpha = np.hstack(list(shards))
    return {"r": r, "alpha": alpha, "median_r": np.nan if np.isnan(r).all() else np.nanmedian(r)}


@stage(version=1)
def baseline_encoding_scores(*models: Sequence[FloatArray]) -> dict[str, Any]:
    return {"baseline_r": np.array([np.hstack(list(shards))[0] for shards in models])}


@stage(version=1)
def encoding_ceiling(trials: Sequence[FloatArray], rows: list[int]) -> dict[str, Any]:
    return {"ceiling": np.concatenate([trial_ceiling(shard[rows]) for shard in trials])}


@stage(version=1)
def fold_images(train: Sequence[int], test: Sequence[int]) -> dict[str, Any]:
    return {"train_image": np.array(train, np.int32), "test_image": np.array(test, np.int32)}


def _folds(
    p: EncodingParameters, context: Context, images: ImageBlocks, target: Responses
) -> list[Fold]:
    stream = (p.seed,) if p.shuffle_images else None
    folds = context.once(cut_folds, images.source, target.rows, p.folds, stream)
    if p.split is not None:
        if p.split >= len(folds):
            raise SpecError(f"split: there are {len(folds)} folds, numbered from 0. Ask for fewer.")
        folds = [folds[p.split]]
    if p.validation:
        if len(folds) > 1:
            raise SpecError("select: every fold is tested at once. Add `split: all` to the grid.")
        inner = context.once(cut_folds, images.source, folds[0].train, p.validation.folds, stream)
        return [inner[p.validation.fold]]
    return folds

"""Encoding models: how well a model's features predict each voxel or neuron."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sweep import (
    Context,
    ImageBlocks,
    Labels,
    ModelParameters,
    Nodes,
    Part,
    Replicate,
    Training,
    Variable,
    experiment,
    load_features,
    load_images,
    stage,
)
from sweep.errors import DataError, SpecError
from sweep.for_experiments import (
    BaselineParameters,
    Fold,
    Split,
    cut_folds,
    image_groups,
    jackknife_sets,
    jackknifed,
    load_responses,
)
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.classifiers import kernel_matrices, weighted_sum
from sweep.vision.encoding import (
    Factors,
    correlations,
    factorize,
    fit_predict,
    log_variance_ratios,
    noise_ceiling,
)
from sweep.vision.jackknife import kept_images, median_over_units, pseudo_values, transformed

#: With this many images, factorising one fold's kernel takes about 4 GB.
MAX_IMAGES = 12_000


class EncodingParameters(BaselineParameters):
    divides = "target", "folds", "shuffle_images", "split"

    target: str
    """A file with each unit's response to each image, or to each trial of it."""
    standardize: bool = True
    """Divide each feature by its standard deviation over the training images."""
    folds: int = Field(5, ge=2, le=100)
    """The number of folds. The responses in each fold are predicted from the other folds. A set
    that marks its own test images has one fold."""
    shuffle_images: bool = False
    """Deal the images to the folds at random. By default a fold is a run of consecutive images
    from each class, so that slow drift in a recording cannot pass from training to test."""
    split: Annotated[int | None, Replicate(resamples=True)] = Field(None, ge=0)
    """Test on this fold alone; null averages over all folds. `select` needs a `split`."""


_SCORES = {
    "r": Variable("correlation of predicted and measured responses", ("unit",)),
    "median_r": Variable("median r over units"),
    "baseline_r": Variable("`r` for a baseline", ("baseline", "unit"), optional=True),
    "baseline_median_r": Variable("`median_r` for a baseline", ("baseline",), optional=True),
}
_CEILINGS = {
    "ceiling": Variable("the r that trial-to-trial noise allows", ("unit",), optional=True),
    "median_ceiling": Variable("median ceiling over units", optional=True),
}
VARIABLES = {
    **jackknifed(_SCORES, training="crossed_set"),
    **jackknifed(_CEILINGS),
    "crossed_set": Variable(
        "a jackknife set whose images both train and test, if the point averages its folds",
        ("crossed",),
        ragged=True,
        optional=True,
        index=True,
    ),
    "alpha": Variable("ridge penalty per feature: geometric mean over folds", ("unit",)),
    "unit": Variable("the unit's name or place in the target", ("unit",)),
    "baseline": Variable("the baseline model", ("baseline",), optional=True),
    **{key: replace(Split.VARIABLES[key], optional=True) for key in ("train_image", "test_image")},
    **ImageBlocks.VARIABLES,
}


def _every_fold(fixed: Mapping[str, Any], context: Context) -> range:
    return range(fixed.get("folds", EncodingParameters.model_fields["folds"].default))


@experiment(
    EncodingParameters,
    VARIABLES,
    headline=["median_r"],
    choices={"split": _every_fold},
    figures="sweep.report.experiments.encoding:exhibits",
)
def encoding(p: EncodingParameters, context: Context) -> list[Part]:
    """Predict each voxel's or neuron's responses from a model's features, by ridge regression."""
    images = load_images(p, context)
    target = context.once(load_responses, p.target, images, context)
    if len(target.rows) > MAX_IMAGES:
        raise SpecError(f"encoding takes up to {MAX_IMAGES:,} images. List fewer in {p.images}.")
    folds, groups = (
        _folds(p, context, images, target.rows),
        context.once(image_groups, images.source),
    )
    notes = [target.labels, images.labels]
    units = len(target.labels.values["unit"]) / len(target.shards)
    # The points by which `select` chooses need no interval, so they use a single jackknife set.
    sets = context.once(jackknife_sets, images.source, *[1] if p.validation else [])
    unit_bytes = 4 * (3 + int(sets.max()))

    def scores(model: ModelParameters) -> Nodes:
        factors, n = [], len(folds[0].train)
        for train, test in folds:
            features = load_features(model, context, images, Training(train, train, test[:1]))
            notes.extend(features.provenance)
            tables = (table.shards for table in features.tables)
            node = fold_factors(train, test, p.standardize, features.weights, *tables).costing(
                features.seconds + n * len(images) * (3e-11 * features.columns + 2e-10 * n),
                disk=4 * n * len(images),
                memory=len(images) * (40 * n + 8 * features.columns),
            )
            factors.append(node)
        seconds = len(folds) * 2e-10 * n * n * (units + n)
        return Nodes(
            unit_scores(shard, Nodes(factors), folds, groups, sets).costing(
                seconds,
                disk=unit_bytes * units,
                memory=len(images) * (24 * units + 20 * n) + 20 * unit_bytes * units,
            )
            for shard in target.shards
        )

    if p.validation:
        return [encoding_validation(scores(p)).costing(0.01)]
    size = unit_bytes * units * len(target.shards)
    parts: list[Part] = [encoding_scores(scores(p)).costing(0.01, disk=size, memory=10 * size)]
    if p.baselines:
        others = (scores(p.other_model(name, "baselines", context)) for name in p.baselines)
        node = baseline_encoding_scores(*others).costing(0.01, disk=size * len(p.baselines))
        parts += [node, Labels(baseline=p.baselines)]
    if len(folds) == 1:
        parts.append(fold_images(*folds[0]).costing(0, disk=4 * len(images)))
    else:
        parts.append(crossed_sets(sets[target.rows,]).costing(0, disk=unit_bytes))
    if target.trials:
        tested = sorted(row for fold in folds for row in fold.test)
        trials = [shard.cost.disk for shard in target.trials if shard.cost]
        node = encoding_ceiling(target.trials, tested, sets)
        parts.append(node.costing(2e-8 * sum(trials), disk=size, memory=8 * max(trials)))
    return [*parts, *notes]


@stage(version=3)
def fold_factors(
    train: Sequence[int],
    test: Sequence[int],
    standardize: bool,
    weights: list[float],
    *tables: Sequence[FloatArray],
) -> list[FloatArray]:
    kernels = (
        kernel_matrices(shards, np.array(train), np.array(test), standardize) for shards in tables
    )
    return list(factorize(weighted_sum(kernels, weights)))


@stage(version=2)
def unit_scores(
    responses: FloatArray,
    factors: Sequence[list[FloatArray]],
    folds: list[Fold],
    groups: IntArray,
    sets: IntArray,
) -> dict[str, Any]:
    """Each unit's r, the pseudo-values of r, and the penalty. Constant features score NaN.

    r is computed within each fold. Over pooled predictions it would be biased below 0, because the
    mean response of a fold and that of its training images err in opposite directions.
    """
    kept, varies = kept_images(sets), False
    total, count = np.zeros((2, len(kept), responses.shape[1]))
    log_alphas = []
    for own, (train, test) in zip(factors, folds, strict=True):
        predicted, alphas = fit_predict(Factors(*own), responses[train, :], groups[list(train)])
        r = correlations(predicted, responses[test, :], kept[:, test])
        total += np.nan_to_num(r)
        count += ~np.isnan(r)
        log_alphas.append(np.log(alphas))
        varies |= bool(Factors(*own).test.any())
    r = total / np.where(varies & (count > 0), count, np.nan)
    # With constant features every penalty does equally well, and rounding would choose among them.
    alpha = np.where(varies, np.exp(np.mean(log_alphas, axis=0)), np.nan)
    return {
        "r": r[0].astype(np.float32),
        "r_jackknife": pseudo_values(r, kept[:, [row for fold in folds for row in fold.test]]),
        "alpha": alpha.astype(np.float32),
        "varies": varies,
    }


@stage(version=2)
def encoding_scores(shards: Sequence[dict[str, Any]]) -> dict[str, Any]:
    if not shards[0]["varies"]:
        raise DataError(
            "the model's features are the same for every training image or for every test image, "
            "so they can predict nothing. Check the model's settings, or the file of features."
        )
    return _joined(shards)


@stage(version=1)
def encoding_validation(shards: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: values for name, values in _joined(shards).items() if "jackknife" not in name}


@stage(version=2)
def baseline_encoding_scores(*models: Sequence[dict[str, Any]]) -> dict[str, Any]:
    found = [_joined(shards) for shards in models]
    names = [name for name in found[0] if name != "alpha"]
    return {f"baseline_{name}": np.array([each[name] for each in found]) for name in names}


@stage(version=2)
def encoding_ceiling(
    trials: Sequence[FloatArray], rows: list[int], sets: IntArray
) -> dict[str, Any]:
    kept = kept_images(sets)[:, rows]
    ratios = np.hstack([log_variance_ratios(shard[rows], kept) for shard in trials])
    units, found = (ratios[0], pseudo_values(ratios, kept)), {}
    for name, (scores, values) in [
        ("ceiling", units),
        ("median_ceiling", median_over_units(*units)),
    ]:
        found[name], found[f"{name}_jackknife"] = transformed(noise_ceiling, scores, values)
    return found


@stage(version=1)
def fold_images(train: Sequence[int], test: Sequence[int]) -> dict[str, Any]:
    return {"train_image": np.array(train, np.int32), "test_image": np.array(test, np.int32)}


@stage(version=1)
def crossed_sets(sets: IntArray) -> dict[str, Any]:
    """List the jackknife sets that both train and test, whose shared errors widen the interval."""
    return {"crossed_set": np.unique(sets).astype(np.int32)}


def _joined(shards: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The scores of all the units, and their median."""
    parts, names = list(shards), ("r", "r_jackknife", "alpha")
    found = {name: np.concatenate([part[name] for part in parts]) for name in names}
    median, values = median_over_units(found["r"], found["r_jackknife"])
    return found | {"median_r": median, "median_r_jackknife": values}


def _folds(
    p: EncodingParameters, context: Context, images: ImageBlocks, rows: tuple[int, ...]
) -> list[Fold]:
    stream = (p.seed,) if p.shuffle_images else None
    folds = context.once(cut_folds, images.source, rows, p.folds, stream)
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

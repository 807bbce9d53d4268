"""Representational similarity analysis (Kriegeskorte et al. 2008; Nili et al. 2014)."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from sweep import (
    Context,
    ImageBlocks,
    Labels,
    Mosaic,
    Node,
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
from sweep.errors import DataError, SpecError
from sweep.for_experiments import (
    LAYER_VARIABLES,
    BaselineParameters,
    Metric,
    Names,
    cut_folds,
    jackknife_sets,
    jackknifed,
    load_rdms,
)
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.jackknife import kept_images, pseudo_values
from sweep.vision.rsa import Method, noise_ceiling, similarities

MAX_IMAGES = 5000


class RsaParameters(BaselineParameters):
    fits_models = False
    divides = "target", "split", "hold_out"

    target: str
    """A file with one RDM for each subject."""
    metric: Metric = "correlation"
    """The model's dissimilarity: 1 − Pearson's r, 1 − the cosine, or the Euclidean distance."""
    method: Method = "spearman"
    """How two RDMs are compared. Use `tau_a` if a model predicts ties."""
    control_models: Names = ()
    """Give partial correlations, with the RDMs of these models regressed out."""
    control_rdms: Names = ()
    """Give partial correlations, with every RDM in these files regressed out."""
    split: Annotated[int | None, Replicate(resamples=True)] = Field(None, ge=0)
    """Which random half to hold out and score; null scores everything. `select` needs a `split`."""
    hold_out: Literal["images", "subjects"] = "images"
    """Whether `split` holds out half of the images or half of the subjects."""

    @model_validator(mode="after")
    def _can_be_partial(self) -> Self:
        if self.method == "tau_a" and (self.control_models or self.control_rdms):
            raise ValueError("`tau_a` has no partial form. With controls, use `spearman`.")
        return self


_SCORES = {
    "similarity": Variable("similarity to the subject's RDM", ("subject",)),
    "ceiling_lower": Variable("a subject's similarity to the pool of the others"),
    "ceiling_upper": Variable("a subject's similarity to the pool of all"),
    "baseline_similarity": Variable(
        "a baseline's similarity to the subject's RDM", ("baseline", "subject"), optional=True
    ),
}
VARIABLES = {
    **jackknifed(_SCORES),
    "image_count": Variable("how many images were scored"),
    "dissimilarity": Variable("the model's RDM", ("image", "other_image")),
    "target_dissimilarity": Variable("the mean of the subjects' RDMs", ("image", "other_image")),
    "subject": Variable("the subject's name or place in the target", ("subject",)),
    "baseline": Variable("the baseline model", ("baseline",), optional=True),
    "other_image": LAYER_VARIABLES["other_image"],
    **ImageBlocks.VARIABLES,
}


class Scored(NamedTuple):
    """The part of the target that a point is scored on."""

    rows: Sequence[int]
    subjects: Sequence[int]


@experiment(
    RsaParameters,
    VARIABLES,
    headline=["similarity"],
    replicates=["subject"],
    figures="sweep.report.experiments.rsa:exhibits",
)
def rsa(p: RsaParameters, context: Context) -> list[Part]:
    """Compare the dissimilarities of a model's features with those in brains or behaviour."""
    images = load_images(p, context)
    if not 3 <= (count := len(images)) <= MAX_IMAGES:
        raise SpecError(f"rsa takes 3 to {MAX_IMAGES:,} images, and {p.images} has {count:,}.")
    target = context.once(load_rdms, p.target, images, context)
    scored, training = _divide(p, context, images, len(target.subjects))
    notes = [target.provenance, images.labels, Labels(other_image=images.labels.values["image"])]

    def rdm(name: str | None = None, key: str = "") -> Node:
        model = p if name is None else p.other_model(name, key, context)
        features = load_features(model, context, images, training)
        notes.extend(features.provenance)
        return features.rdm(count, p.metric)

    given = [context.once(load_rdms, name, images, context) for name in p.control_rdms]
    controls = [rdm(name, "control_models") for name in p.control_models]
    data = target.node, Nodes(controls + [each.node for each in given]), *scored, p.method
    model = rdm()
    if p.validation:
        # The points by which `select` chooses need no interval, so they use one jackknife set.
        return [rdm_validation(model, *data, context.once(jackknife_sets, images.source, 1))]

    sets = context.once(jackknife_sets, images.source)
    work = len(scored.subjects) * len(scored.rows) ** 2 / 2
    seconds = work * (1e-6 if p.method in ("spearman", "tau_a") else 5e-7)
    size = 8 * len(target.subjects) * (1 + int(sets.max()))
    memory = 20 * len(target.subjects) * count**2
    mean = mean_rdm(target.node).costing(1e-8 * work, disk=4 * count**2, memory=memory)
    parts: list[Part] = [
        rdm_scores(model, *data, sets).costing(seconds, disk=size, memory=memory),
        rdm_ceiling(*data, sets).costing(3 * seconds, memory=3 * memory),
        Mosaic("dissimilarity", Nodes([model]), (count, count), "float32"),
        Mosaic("target_dissimilarity", Nodes([mean]), (count, count), "float32"),
        Labels(subject=target.subjects),
    ]
    if p.baselines:
        others = Nodes(rdm(name, "baselines") for name in p.baselines)
        node = baseline_rdm_scores(others, *data, sets)
        parts += [node.costing(seconds * len(others), memory=memory), Labels(baseline=p.baselines)]
    return [*parts, *notes, *(each.provenance for each in given)]


@stage(version=1)
def mean_rdm(target: FloatArray) -> FloatArray:
    mean: FloatArray = np.ma.masked_invalid(target).mean(axis=0).filled(np.nan)
    return mean.astype(np.float32)


@stage(version=2)
def rdm_scores(model: FloatArray, *arguments: Any) -> dict[str, Any]:
    if not model.any():
        raise DataError(
            "the model gives a dissimilarity of 0 to every pair of images, so there is nothing to "
            "compare. Check that its features differ between images. If it has only one feature, "
            "use `metric: euclidean`."
        )
    return _scores(model, *arguments)


@stage(version=1)
def rdm_validation(model: FloatArray, *arguments: Any) -> dict[str, Any]:
    return {"similarity": _scores(model, *arguments)["similarity"]}


@stage(version=2)
def baseline_rdm_scores(models: Sequence[FloatArray], *arguments: Any) -> dict[str, Any]:
    found = [_scores(model, *arguments) for model in models]
    names = "similarity", "similarity_jackknife"
    return {f"baseline_{name}": np.array([each[name] for each in found]) for name in names}


@stage(version=2)
def rdm_ceiling(
    target: FloatArray,
    controls: Sequence[FloatArray],
    rows: Sequence[int],
    subjects: Sequence[int],
    method: Method,
    sets: IntArray,
) -> dict[str, Any]:
    kept = kept_images(sets)[:, rows]
    bounds = noise_ceiling(_pairs([target], rows), method, _pairs(controls, rows), subjects, kept)
    found: dict[str, Any] = {}
    for name, scores in zip(["ceiling_lower", "ceiling_upper"], bounds, strict=True):
        found |= {name: scores[0], f"{name}_jackknife": pseudo_values(scores, kept)}
    return found


def _scores(
    model: FloatArray,
    target: FloatArray,
    controls: Sequence[FloatArray],
    rows: Sequence[int],
    subjects: Sequence[int],
    method: Method,
    sets: IntArray,
) -> dict[str, Any]:
    """Each subject's similarity. It is NaN for a subject who is not scored, or a constant model."""
    kept = kept_images(sets)[:, rows]
    scores = np.full((len(kept), len(target)), np.nan)
    if model.any():
        data = _pairs([model], rows)[0], _pairs([target], rows)[subjects, :]
        scores[:, subjects] = similarities(*data, method, _pairs(controls, rows), kept)
    return {
        "similarity": scores[0],
        "similarity_jackknife": pseudo_values(scores, kept),
        "image_count": len(rows),
    }


def _pairs(squares: Sequence[FloatArray], rows: Sequence[int]) -> FloatArray:
    """Take the pairs of `rows` from square RDMs or stacks of RDMs, as an (rdm, pair) array."""
    first, second = np.take(rows, np.triu_indices(len(rows), 1))
    return np.vstack([np.empty((0, len(first))), *(each[..., first, second] for each in squares)])


def _divide(
    p: RsaParameters, context: Context, images: ImageBlocks, subjects: int
) -> tuple[Scored, Training | None]:
    """Choose the images and subjects to score, and the images that a model may learn from.

    Choose the images and subjects to score, and the images that a model may learn from.

    Nothing is fitted to the target, so every fold of `select` scores the whole training half.
    """
    rows, everyone = tuple(range(len(images))), list(range(subjects))
    if p.split is None:
        if p.validation:
            raise SpecError("select: nothing is held out. Add `split: {range: 10}` to the grid.")
        return Scored(rows, everyone), None
    if p.hold_out == "subjects":
        if subjects < 2:
            raise SpecError(f"hold_out: {p.target} has one subject. Hold out `images`.")
        test, train = np.array_split(rng(p.seed, "subjects", p.split).permutation(subjects), 2)
        return Scored(rows, sorted((train if p.validation else test).tolist())), None
    half = context.once(cut_folds, images.source, rows, 2, (p.seed, p.split))[0]
    training = Training(half.train, half.train, (p.split,))
    return Scored(half.train if p.validation else half.test, everyone), training

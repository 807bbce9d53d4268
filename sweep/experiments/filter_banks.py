"""Recognition from random or learned banks of operators (Balas & Sinha 2006, section 3)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from sweep.datasets.image_sets import load_images
from sweep.datasets.learners import Learners, divide_people, learners_of
from sweep.datasets.near_copies import NEAR_COPY_VARIABLES
from sweep.datasets.splits import (
    SPLIT_VARIABLES,
    Design,
    DesignParameters,
    Draw,
    load_design,
    scored_images,
)
from sweep.engine.graph.experiment import Context, Items, Labels, Part, Variable, experiment
from sweep.engine.graph.stages import Node, stage
from sweep.errors import SpecError
from sweep.images import Entry
from sweep.models.banks import BankParameters, Recipe, bank_codes, scale_space_of
from sweep.models.learned_banks import LearningParameters, bank_variables, learned_bank
from sweep.models.operator_files import BANK_VARIABLES, IDENTITY_DIGEST
from sweep.vision import recognition
from sweep.vision.arrays import BoolArray, FloatArray, IntArray


class FilterBanks(LearningParameters, DesignParameters):
    divides: ClassVar[tuple[str, ...]] = (
        "learn_identities",
        "split",
        "probes_per_identity",
        "gallery_per_identity",
    )

    code: Literal["bank", "pixels", "eigenfaces"] = "bank"
    """What represents an image: a bank's responses; or as baselines its pixels, or the first
    `bank_size` principal components of the images of `learn_identities`."""
    block_px: int = Field(1, ge=1)
    """Average pixels over square blocks of this side, for `pixels` and `eigenfaces`."""
    components: int | None = Field(None, ge=1)
    """Keep up to this many principal components of the gallery; with pixels, its eigenfaces."""
    distance: recognition.Distance = "l2"
    """Between two codes: Euclidean, as in the paper, or the sum of absolute differences."""
    gallery_per_identity: int | None = Field(None, ge=1)
    """Gallery images of each identity; null is the first, or all that are set aside to train."""
    probes_per_identity: int | None = Field(None, ge=1)
    """Use only the first N probe images of each identity; null uses them all."""


VARIABLES = {
    "accuracy": Variable(
        "fraction of probes whose nearest gallery image has their identity",
        items=Items("correct", unit="probe_identity", sample="identity", training="identity"),
    ),
    "chance": Variable("accuracy of guessing"),
    "correct": Variable("whether the image was recognised; NaN if it was no probe", ("probe",)),
    "probe_image": Variable("the image's path within its set", ("probe",)),
    "probe_identity": Variable("the image's identity", ("probe",)),
    "copies": SPLIT_VARIABLES["copies"],
    **NEAR_COPY_VARIABLES,
    "kurtosis": Variable("excess kurtosis of the code, pooled over images and features"),
    "features": Variable("length of the code that was compared"),
    "gallery_images": Variable("number of gallery images"),
    "probe_images": Variable("number of probe images"),
    "learned_identities": Variable("number of people who learned", optional=True),
    "tested_identities": Variable("number of people who were tested", optional=True),
    "identity": Variable("the people who learned", ("person",), ragged=True, optional=True),
    "identity_digest": IDENTITY_DIGEST,
    **BANK_VARIABLES,
}


_LEARNING = [
    name for name in LearningParameters.model_fields if name not in BankParameters.model_fields
]


class _Trial(NamedTuple):
    """Gallery images and then probes, in one stack, and each part's identities as numbers."""

    stack: Node
    #: The same images as a `scale_space`, if that fits a worker.
    space: Node | None
    shape: tuple[int, int]
    gallery: IntArray
    probes: IntArray
    #: For each image of the set, whether it is a probe.
    is_probe: BoolArray
    is_copy: Node
    #: Every image of the tested people.
    entries: list[Entry]
    learners: Learners | None
    parts: list[Part]


@experiment(
    FilterBanks,
    VARIABLES,
    headline=["accuracy"],
    figures="sweep.report.experiments.filter_banks:exhibits",
)
def filter_banks(p: FilterBanks, context: Context) -> list[Part]:
    """Recognise identities by nearest neighbour, from a bank of two-lobe operators."""
    images = load_images(p, context)
    design = load_design(p, context, images, split=None)
    sizes = p.gallery_per_identity, p.probes_per_identity
    trial = context.once(_trial, design, *sizes, p.learn_identities, p.split)
    if not trial.learners and (
        name := "code" if p.code == "eigenfaces" else p.differs_in(_LEARNING)
    ):
        raise SpecError(
            f"`{name}: {getattr(p, name)}` needs people to learn on. Set `learn_identities` for "
            "the whole sweep, so that every point is tested on the same others."
        )
    coder = _bank_codes if p.code == "bank" else _pixel_codes
    codes, features, seconds, parts = coder(p, context, trial)
    count = len(trial.gallery) + len(trial.probes)
    seconds += (
        count * features * (1e-8 + (1e-9 if p.distance == "l1" else 1e-10) * len(trial.gallery))
    )
    memory = count * (4 * math.prod(trial.shape) + 40 * features)
    point = recognise(
        codes, trial.gallery, trial.probes, trial.is_probe, trial.is_copy, p.components, p.distance
    )
    point.costing(seconds, disk=150 + 4 * len(trial.is_probe), memory=memory)
    return [point, *parts, *trial.parts, images.provenance]


class _Codes(NamedTuple):
    node: Node
    features: int
    seconds: float
    parts: Sequence[Part] = ()


def _bank_codes(p: FilterBanks, context: Context, trial: _Trial) -> _Codes:
    if p.block_px != 1:
        raise SpecError("`block_px` applies to pixels only. Set `code: pixels`, or drop it.")
    file, parts = p.file(context), list[Part]()
    recipe: Recipe | Node
    if file:
        if p.selection != "random":
            raise SpecError(f"{file.name} fixes the operators. Remove `selection`, or `operators`.")
        file.refuse_seen(trial.entries)
        parts.append(file.provenance)
    if trial.learners and not file:
        recipe = learned_bank(p, context, trial.learners, p.distance)
        disk = 150 * p.size(context) + 4 * math.prod(trial.shape)
        parts.append(bank_variables(trial.learners.stack, recipe).costing(0.02, disk=disk))
    else:
        recipe = p.recipe(trial.shape, context)
    # A scale space pays only where many banks share it.
    space = None if file or trial.learners else trial.space
    count, size = len(trial.gallery) + len(trial.probes), p.size(context)
    seconds = p.seconds(trial.shape, count, size, scaled=bool(space))
    return _Codes(bank_codes(space or trial.stack, recipe), size, seconds, parts)


def _pixel_codes(p: FilterBanks, context: Context, trial: _Trial) -> _Codes:
    if p.block_px > min(trial.shape):
        raise SpecError(
            f"blocks of {p.block_px} px do not fit the images. "
            f"Keep `block_px` within {min(trial.shape)}."
        )
    codes, count = pixel_codes(trial.stack, p.block_px), len(trial.gallery) + len(trial.probes)
    blocks = math.prod(trial.shape) // p.block_px**2
    if p.code == "pixels" or not trial.learners:
        return _Codes(codes, blocks, 5e-9 * count * math.prod(trial.shape))
    learned = len(trial.learners.rows)
    every = eigenfaces(pixel_codes(trial.learners.stack, p.block_px), codes).costing(
        4e-10 * learned * blocks * min(learned, blocks),
        disk=8 * count * min(learned, blocks),
        memory=40 * (learned + count) * blocks,
    )
    return _Codes(first_columns(every, p.size(context)), p.size(context), 0)


@stage(version=1, kind="inline")
def pixel_codes(stack: FloatArray, block_px: int) -> FloatArray:
    return recognition.block_means(stack, block_px)


@stage(version=1)
def eigenfaces(learned: FloatArray, tested: FloatArray) -> FloatArray:
    """The tested images on every principal component of the learning images."""
    return recognition.pca_projection(learned, tested, len(learned))[1]


@stage(version=1, kind="inline")
def first_columns(codes: FloatArray, count: int) -> FloatArray:
    return codes[:, :count]


@stage(version=1)
def probe_copies(is_copy: BoolArray) -> BoolArray:
    """Stores the answer, which would else take each of many banks a quarter of its time."""
    return is_copy


@stage(version=3)
def recognise(
    codes: FloatArray,
    gallery: IntArray,
    probes: IntArray,
    is_probe: BoolArray,
    is_copy: BoolArray,
    components: int | None,
    distance: recognition.Distance,
) -> dict[str, Any]:
    scored = scored_images(np.arange(len(codes)), is_copy)
    codes = np.asarray(codes, float)
    known, unknown = codes[: len(gallery)], codes[len(gallery) :]
    if components:
        known, unknown = recognition.pca_projection(known, unknown, components)
    correct = gallery[recognition.nearest_neighbours(known, unknown, distance)] == probes
    # Over the whole set, so that points with different probes share one dimension.
    outcomes = np.full(len(is_probe), np.nan, np.float32)
    outcomes[is_probe] = np.where(is_copy, np.nan, correct)
    return {
        "accuracy": correct[~is_copy].mean(),
        "chance": 1 / len(set(gallery.tolist())),
        "correct": outcomes,
        "copies": scored["copies"],
        "kurtosis": recognition.response_kurtosis(codes),
        "features": known.shape[1],
        "gallery_images": len(gallery),
        "probe_images": len(scored["test_image"]),
    }


@stage(version=1)
def who_learned(names: list[str], digests: list[str], tested: int) -> dict[str, Any]:
    counts = {"learned_identities": len(names), "tested_identities": tested}
    return counts | {"identity": np.array(names), "identity_digest": np.array(digests)}


def _draws(design: Design, gallery_each: int | None, probes_each: int | None) -> dict[str, Draw]:
    """The gallery and probes of each identity that has a gallery image."""
    draws = {}
    for label, pool in design.pools.items():
        is_set_aside = set(pool.train).isdisjoint(pool.test)
        train, test, _ = design.draw(label, gallery_each or (None if is_set_aside else 1), None)
        if (train or test) and len(train) < (gallery_each or 1):
            raise SpecError(
                f"{label!r} in {design.images.source.name} has {len(train)} images for a gallery "
                f"of {gallery_each or 1}. Add images that may train, or lower "
                "`gallery_per_identity`."
            )
        if train:
            draws[label] = Draw(train, test[:probes_each], pool)
    return dict(zip(draws, design.scored(list(draws.values())), strict=True))


def _trial(
    design: Design,
    gallery_each: int | None,
    probes_each: int | None,
    learn: int | tuple[str, ...] | None,
    split: int,
) -> _Trial:
    images, source, learners = design.images, design.images.source, None
    parts: list[Part] = [
        Labels(
            probe_image=[entry.name for entry in source.entries],
            probe_identity=[entry.label for entry in source.entries],
        )
    ]
    if learn is None:
        draws = _draws(design, gallery_each, probes_each)
    else:
        # Here `select` holds out people, and not images.
        draws = _draws(replace(design, validation=None), gallery_each, probes_each)
        learning, tested = divide_people(list(draws), learn, design.seed, split, design.validation)
        learners = learners_of(design, {name: draws[name] for name in learning})
        digests = [source.entries[draws[name].train[0]].digest for name in learning]
        parts.append(
            who_learned(learning, digests, len(tested)).costing(0, disk=400 * len(learning))
        )
        draws = {name: draws[name] for name in tested}
    gallery = {row: person for person, draw in enumerate(draws.values()) for row in draw.train}
    probes = dict(
        sorted((row, person) for person, draw in enumerate(draws.values()) for row in draw.test)
    )
    if len(set(gallery.values())) < 2:
        raise SpecError(f"{source.name} has fewer than two identities to tell apart. Add another.")
    if not probes:
        raise SpecError(
            f"the gallery leaves no image of {source.name} to test. "
            "Add images that differ, or lower `gallery_per_identity`."
        )
    rows, seen = [*gallery, *probes], [*gallery, *(learners.rows if learners else [])]
    shape = images.common_shape(rows + seen)
    is_copy = probe_copies(images.copies(probes, images.digests(seen))).costing(0, disk=len(probes))
    parts.append(images.near_copies(seen, list(probes), is_copy))
    return _Trial(
        images.stack(rows),
        scale_space_of(images.pick(rows), len(rows), shape),
        shape,
        np.array(list(gallery.values())),
        np.array(list(probes.values())),
        np.isin(range(len(source.entries)), np.array(list(probes)) % len(source.entries)),
        is_copy,
        [entry for entry in images.whole.entries if entry.label in draws],
        learners,
        parts,
    )

"""Divide a set into a gallery and probes, and into people to learn on and people to test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, TypedDict

import numpy as np
from pydantic import Field

from sweep.datasets.image_sets import ImageBlocks, load_images
from sweep.datasets.near_copies import NEAR_COPY_VARIABLES
from sweep.datasets.splits import Design, DesignParameters, Draw, Split, Training, load_design
from sweep.engine.graph.experiment import Context, Labels, Part, Replicate, Validation, Variable
from sweep.engine.graph.stages import Keyed, Node, content_key, stage
from sweep.engine.spec.streams import rng
from sweep.errors import SpecError, suggest
from sweep.vision.arrays import BoolArray, IntArray
from sweep.vision.neighbours import Distance

#: A model learns from at most this many gallery images of each training person.
_MOST_GALLERIES = 10


class GalleryParameters(DesignParameters):
    """The parameters that `load_trial` reads: the gallery, probes and training people."""

    divides: ClassVar[tuple[str, ...]] = (
        "learn_identities",
        "split",
        "probes_per_identity",
        "gallery_per_identity",
    )

    distance: Distance = "l2"
    """The distance between two images' features: `l2` is Euclidean, and `l1` is the sum of absolute
    differences.
    """
    gallery_per_identity: int | None = Field(None, ge=1)
    """Gallery images of each identity.

    With null, the gallery holds each identity's first image, or all of its images that are set
    aside for training.
    """
    probes_per_identity: int | None = Field(None, ge=1)
    """Use only the first N probe images of each identity; null uses them all."""
    learn_identities: int | tuple[str, ...] | None = None
    """Fit the model to these people, and test only on the other people.

    Give a list of names, or a number of people to draw at random.
    """
    split: Annotated[int, Replicate(resamples=True)] = Field(0, ge=0)
    """Which random draw to use for the training people, and for anything that the model samples as
    it learns. Values above 0 need `learn_identities`.
    """


class Answers(TypedDict):
    """The identity of each gallery image and probe as a number, and which images are probes."""

    gallery: IntArray
    probes: IntArray
    is_probe: BoolArray


@dataclass(frozen=True, eq=False)
class Trial:
    """A gallery of known images, and the probe images that are to be matched to it."""

    #: The gallery is the training set, and the probes are the test set.
    split: Split
    #: Like `split`, but the training set also includes the training people's images.
    seen: Split
    #: What a model may learn from: the training people, or the gallery if there are none.
    training: Training
    #: The `Answers`, whose key is computed once and shared by all points.
    answers: Keyed
    image_bytes: int
    #: Parts for the result, which name the probes and the training people.
    parts: list[Part]

    #: The declarations of the variables that `parts` give.
    VARIABLES: ClassVar = {
        "probe_image": Variable("the image's path within its set", ("probe",)),
        "probe_identity": Variable("the image's identity", ("probe",)),
        **NEAR_COPY_VARIABLES,
        "learned_identities": Variable(
            "number of people whose images the model learned from", optional=True
        ),
        "tested_identities": Variable("number of people who were tested", optional=True),
        "identity": Variable(
            "the people whose images the model learned from",
            ("person",),
            ragged=True,
            optional=True,
        ),
        "identity_digest": Variable(
            "SHA-256 of one image of each of those people", ("person",), ragged=True, optional=True
        ),
    }

    def stored(self, is_copy: Node, context: Context) -> Node:
        """Store which probes are copies.

        Finding the copies again for every bank would take a quarter of that bank's time.
        """
        return context.once(probe_copies, is_copy).costing(0, disk=len(self.split.test))


def load_trial(p: GalleryParameters, context: Context) -> Trial:
    """Divide each identity's images into a gallery and probes, as `identification` does."""
    if p.split and p.learn_identities is None:
        raise SpecError(f"`split: {p.split}` needs people to learn on. Set `learn_identities`.")
    design = load_design(p, context, load_images(p, context), split=None)
    sizes = p.gallery_per_identity, p.probes_per_identity
    return context.once(_trial, design, *sizes, p.learn_identities, p.split)


@stage(version=1)
def probe_copies(is_copy: BoolArray) -> BoolArray:
    return is_copy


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
) -> Trial:
    images, entries, name = design.images, design.images.source.entries, design.images.source.name
    names = Labels(probe_image=[e.name for e in entries], probe_identity=[e.label for e in entries])
    parts: list[Part] = [names, images.provenance]
    training = None
    if learn is None:
        draws = _draws(design, gallery_each, probes_each)
    else:
        # Here `select` holds out people, and not images.
        draws = _draws(replace(design, validation=None), gallery_each, probes_each)
        learning, tested = divide_people(list(draws), learn, design.seed, split, design.validation)
        training = _learning_images(images, [draws[person] for person in learning], split)
        digests = [entries[draws[person].train[0]].digest for person in learning]
        parts.append(
            who_learned(learning, digests, len(tested)).costing(0, disk=400 * len(learning))
        )
        draws = {person: draws[person] for person in tested}
    gallery = {row: person for person, draw in enumerate(draws.values()) for row in draw.train}
    probes = dict(
        sorted((row, person) for person, draw in enumerate(draws.values()) for row in draw.test)
    )
    if len(set(gallery.values())) < 2:
        raise SpecError(f"{name} has fewer than two identities to tell apart. Add another.")
    if not probes:
        raise SpecError(
            f"the gallery leaves no image of {name} to test. "
            "Add images that differ, or lower `gallery_per_identity`."
        )
    images = replace(
        images, tested_people=tuple(e for e in images.whole.entries if e.label in draws)
    )
    own = Split(images, [*gallery], [*probes])
    seen = replace(own, train=[*gallery, *training.rows]) if training else own
    reserved = [row for draw in draws.values() for row in draw.pool.reserved]
    answers = Answers(
        gallery=np.array(list(gallery.values())),
        probes=np.array(list(probes.values())),
        is_probe=np.isin(range(len(entries)), np.array(own.test) % len(entries)),
    )
    return Trial(
        own,
        seen,
        training or Training(own.train, own.train, (split,), reserved=reserved, probes=()),
        Keyed(answers, content_key(answers)),
        4 * images.pixels(own.rows),
        [*parts, seen.near_copies],
    )


def divide_people(
    names: Sequence[str],
    learn: int | Sequence[str],
    seed: int,
    split: int,
    validation: Validation | None,
) -> tuple[list[str], list[str]]:
    """Divide people into training people, whose images the model learns from, and test people.

    For a validation point of `select`, both groups come from the training people.
    """
    if isinstance(learn, int):
        order = rng(seed, "learn_identities", split).permutation(len(names))
        learning = [names[i] for i in order[: max(learn, 0)]]
    elif absent := [name for name in learn if name not in names]:
        raise SpecError(f"no identity {absent[0]!r} to learn on. {suggest(absent[0], names)}")
    else:
        learning = list(dict.fromkeys(learn))
    if not 2 <= len(learning) <= len(names) - 2:
        raise SpecError(
            f"of the {len(names)} identities, the model needs two or more to learn from, and two "
            "or more to be tested on. Change `learn_identities`."
        )
    tested = set(names).difference(learning)
    if validation:
        if validation.reserve or len(learning) < 2 * validation.folds:
            raise SpecError(
                "`select` validates on folds of the training people. Give it `folds`, at most "
                f"{len(learning) // 2}, and no `reserve`."
            )
        tested = set(learning[validation.fold :: validation.folds])
    learns = set(learning) - tested
    return [name for name in names if name in learns], [name for name in names if name in tested]


def _learning_images(images: ImageBlocks, draws: Sequence[Draw], split: int) -> Training:
    """The training people's images, with the gallery and probe roles that a test would give."""
    offset = len(images) - len(images.source.entries)
    gallery, probes = [], []
    for train, test, pool in draws:
        used = {*train, *(row - offset for row in test)}
        gallery += sorted(used.intersection(pool.train))[:_MOST_GALLERIES]
        probes += [row + offset for row in sorted(used.intersection(pool.test)) if test]
    rows, reserved = sorted({*gallery, *probes}), [r for draw in draws for r in draw.pool.reserved]
    return Training(rows, rows, (split,), reserved=reserved, gallery=gallery, probes=probes)

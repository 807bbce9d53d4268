"""Which images train and which test. Every experiment that learns takes its rows from here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import filterfalse, islice
from operator import attrgetter
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sweep.datasets.image_sets import ImageBlocks, SubsetParameters, is_among, load_images
from sweep.datasets.near_copies import NEAR_COPY_VARIABLES
from sweep.datasets.pools import Conditions, Pool, Pools, deal_groups, pools_of
from sweep.engine.graph.experiment import (
    Context,
    Items,
    Replicate,
    TrainingParameters,
    Validation,
    Variable,
    lasting,
)
from sweep.engine.graph.stages import Node
from sweep.engine.spec.streams import rng
from sweep.errors import DataError, SpecError, suggest
from sweep.vision.arrays import BoolArray, IntArray
from sweep.vision.perturb import Perturbation

# A kernel grows with the square of the training set; past this it is over 3 GB.
MAX_TRAINING_IMAGES = 20_000
MAX_FOLDS = 1000

Stream = tuple[str | int, ...]
"""The name of a random stream, as the arguments of `sweep.rng` that follow the seed."""


class DesignParameters(SubsetParameters, TrainingParameters):
    """The parameters that `load_design` reads: conditions, a reserve, and perturbations."""

    divides: ClassVar[tuple[str, ...]] = (
        "images",
        "skip_bad_images",
        "classes",
        "images_per_class",
        "reserve",
        "train_condition",
        "test_condition",
        *(each.name for each in fields(Perturbation)),
    )

    train_condition: Conditions = None
    """Train only on images of this condition, or of any condition in this list."""
    test_condition: Conditions = None
    """Test only on images of this condition, or of any condition in this list."""
    reserve: int = Field(0, ge=0)
    """Never test on the first N images of each class, so that they can be used to choose settings.
    """
    shift_px: float = Field(0, ge=0)
    """Move each test image this far, in a random direction."""
    scale: float = Field(1, ge=0.01, le=100)
    """Magnify test images about their centre."""
    rotation_deg: float = 0
    """Turn test images anticlockwise."""
    contrast: float = 1
    """Multiply the contrast of test images; −1 gives the negative."""
    blur_px: float = Field(0, ge=0)
    """Blur test images by a Gaussian of this σ."""
    noise: float = Field(0, ge=0)
    """Add Gaussian noise with this standard deviation, in grey levels, to test images."""


class SplitParameters(DesignParameters):
    """The parameters that `sweep.split_images` reads: the images, and how to divide them.

    Examples
    --------
    >>> p = sweep.SplitParameters(images="demo", classes=2, train_images=3, test_images=1)
    >>> len(sweep.split_images(p, sweep.Context()).test)
    2
    """

    divides: ClassVar[tuple[str, ...]] = (
        "train_images",
        "test_images",
        "validation_images",
        "folds",
        "split",
    )

    train_images: int | None = Field(None, ge=1)
    """Training images per class.

    With null, half of each class trains, or all the images that the set's own split or `folds`
    leaves for training.
    """
    test_images: int | None = Field(None, ge=1)
    """At most this many test images per class; null takes all the rest."""
    validation_images: int = Field(0, ge=0)
    """If not 0, hold out this many of each class's training images, in whole groups, and give
    `validation_accuracy` on them.

    If the set has a `val` part, the images come from that part. No test image is scored.
    """
    folds: int | None = Field(None, ge=2, le=MAX_FOLDS)
    """Cross-validate: deal each class into this many folds, in whole groups. Each split tests one
    fold and trains on the others, so `split: all` tests every image once."""
    split: Annotated[int, Replicate(resamples=True)] = Field(0, ge=0)
    """Which random division into training and test images. With `folds` it is the fold to test, and
    numbers past the last fold deal the images again."""

    @staticmethod
    def every_fold(fixed: Mapping[str, Any], context: Context) -> range:
        """The values of `split: all`. Give it to `sweep.experiment` among the `choices`."""
        if not isinstance(folds := fixed.get("folds"), int) or not 2 <= folds <= MAX_FOLDS:
            raise SpecError(f"`split: all` needs `folds`, from 2 to {MAX_FOLDS:,}, under `params`.")
        return range(folds)


class Nest(NamedTuple):
    """Tells a model that training sets of several sizes all start with the same images.

    Each training set is the first part of `sources`. A model may then cut one dictionary from
    `sources` and match it once, as C2 does, and use a part of the features for each size.
    """

    patches_per_image: int
    sources: tuple[int, ...]
    #: Every row that any of those training sets, or their test sets, uses.
    rows: tuple[int, ...]


class Training(NamedTuple):
    """The only images that a model may learn from, as rows of the set.

    Examples
    --------
    >>> sweep.Training(rows=[0, 1, 10, 11], sources=[0, 1]).sources
    [0, 1]
    """

    rows: Sequence[int]
    #: The rows to cut patches from: the positives in `detection`, and otherwise all of `rows`.
    sources: Sequence[int]
    #: The name of the random stream for the model's draws.
    stream: Stream = ()
    nest: Nest | None = None
    #: Images that no split tests. A model that learns without labels may use these images, so that
    #: one fit serves every split.
    reserved: Sequence[int] = ()
    #: For a model that learns by matching probes to a gallery, these are the rows that may take
    #: each role. None means every row. `probes` is empty if the rows show the same people who will
    #: be tested.
    gallery: Sequence[int] | None = None
    probes: Sequence[int] | None = None


class Draw(NamedTuple):
    """The training and test rows of one class. Training rows are in the order of drawing."""

    train: list[int]
    test: list[int]
    pool: Pool


@dataclass(frozen=True, eq=False)
class Split:
    """Training and test images.

    Attributes
    ----------
    images : the set, followed by perturbed copies if the test images are perturbed.
    train, test : rows of `images`.
    stream : names the random draws of a model that is fitted to this split.
    reserved : the rows that no split tests.
    drawn : how many training images were drawn at random. See `count_drawn`.
    """

    images: ImageBlocks
    train: list[int]
    test: list[int]
    stream: Stream = ()
    reserved: tuple[int, ...] = ()
    drawn: int = 0

    #: The declarations of the variables that `scored_images` returns, and of `drawn`.
    VARIABLES: ClassVar = {
        "copies": Variable("test images not scored, as their pixels equal a training image's"),
        "test_image": Variable(
            "the test image's place along `image`", ("test",), ragged=True, index=True
        ),
        "train_image": Variable(
            "the training image's place along `image`", ("train",), ragged=True, index=True
        ),
        "train_drawn": Variable(
            "training images drawn at random, if every class were as small as the smallest",
            optional=True,
        ),
    }
    #: The declarations of the variables that `near_copies` gives.
    NEAR_COPY_VARIABLES: ClassVar = NEAR_COPY_VARIABLES

    @staticmethod
    def scored_images(rows: IntArray, is_copy: BoolArray) -> dict[str, Any]:
        """The values of `VARIABLES`. Call it inside a stage, with a split's rows and `is_copy`."""
        if is_copy.all():
            raise DataError("every test image is a copy of a training image. Remove the copies.")
        train, test = np.split(rows.astype(np.int32), [len(rows) - len(is_copy)])
        return {"copies": is_copy.sum(), "test_image": test[~is_copy], "train_image": train}

    @staticmethod
    def items(outcomes: str, classes: str) -> Items:
        """The `sweep.Items` of a score whose result has `VARIABLES` and the images' labels."""
        return Items(
            outcomes,
            "test_image",
            classes,
            unit="group",
            training="train_image",
            drawn="train_drawn",
        )

    @staticmethod
    def count_drawn(draws: Sequence[Draw]) -> int:
        """How many training images were drawn at random. It is 0 if all that may train do so.

        A classifier is as uncertain as its smallest class, so every class is counted as that small.
        """
        drawn = [len(draw.train) for draw in draws if len(draw.train) < len(draw.pool.train)]
        return len(draws) * min(drawn, default=0)

    @staticmethod
    def refuse_large_training_set(count: int) -> None:
        """Refuse so many training images that a classifier's kernel would not fit in memory."""
        if count > MAX_TRAINING_IMAGES:
            raise SpecError(
                f"{count:,} training images is over the limit of {MAX_TRAINING_IMAGES:,}. "
                "Lower `train_images`."
            )

    @cached_property
    def rows(self) -> list[int]:
        """The training rows, and then the test rows."""
        return self.train + self.test

    @cached_property
    def labels(self) -> NDArray[Any]:
        """The class of each of `rows`."""
        return np.array([self.images.entries[row].label for row in self.rows])

    @cached_property
    def digests(self) -> tuple[Node, Node]:
        """The digests of the test images' pixels, and of the training images' pixels."""
        return self.images.digests(self.test), self.images.digests(self.train)

    @cached_property
    def is_copy(self) -> Node:
        """For each test image, whether its pixels equal a training image's.

        Copies are not scored.
        """
        return is_among(*self.digests)

    @cached_property
    def near_copies(self) -> Node:
        """The part of a result that counts and names test images that resemble training images."""
        return self.images.near_copies(self.train, self.test, self.is_copy)


@dataclass(frozen=True, eq=False)
class Design:
    """Draws training and test images class by class, for an experiment that makes its own `Split`.

    It keeps to the set's fixed split, groups and conditions. Get one from `load_design`.
    """

    #: The set, followed by perturbed copies if the test images are to be perturbed.
    images: ImageBlocks
    pools: Pools
    seed: int
    split: int | None
    validation: Validation | None
    #: For each named draw, the rows that may train and the rows that may test, in the order in
    #: which they are drawn.
    _orders: dict[tuple[str, ...], tuple[list[int], list[int]]] = field(
        default_factory=dict, init=False, repr=False
    )

    def draw(self, label: str, train: int | None, test: int | None, *stream: str) -> Draw:
        """Draw up to `train` and `test` images of a class. The caller checks that there are enough.

        If `train` is None, the draw takes all images that are set aside for training, or else half
        the class. A smaller training set is a prefix of a larger one, and test images come from the
        other end of the order. Different training sizes are therefore tested on the same images as
        far as possible. A different `stream` gives a different draw.
        """
        if label not in self.pools:
            name = self.images.source.name
            raise SpecError(f"{name} has no class {label!r}. {suggest(label, self.pools)}")
        return self._draw(self.pools[label], train, test, label, *stream)

    def draw_others(self, label: str, train: int | None, test: int | None) -> Draw:
        """Like `draw`, but from all the other classes together."""
        pools = [pool for other, pool in self.pools.items() if other != label]
        merged = Pool(*([row for pool in pools for row in pool[i]] for i in range(4)))
        return self._draw(merged, train, test, "", label)

    def scored(self, draws: Sequence[Draw], held_out: int = 0) -> list[Draw]:
        """The rows that a point trains on and scores.

        Every experiment passes its draws through here.

        For a validation point of `select`, or with `held_out` images of each class, the scored rows
        also come from the training images. If the test images are perturbed, the scored rows are
        those of the perturbed copies.
        """
        if self.validation and held_out:
            raise SpecError("`select` holds images out by itself. Remove `validation_images`.")
        if self.validation or held_out:
            draws = self._validating(draws, held_out)
            if not all(draw.train for draw in draws) or not any(draw.test for draw in draws):
                raise SpecError(
                    f"{self.images.source.name} has too few training images, or groups of them, to "
                    "validate on some and train on the rest. Train on more, or hold out fewer."
                )
        offset = len(self.images) - len(self.images.source.entries)
        if not offset:
            return list(draws)
        return [draw._replace(test=[row + offset for row in draw.test]) for draw in draws]

    def _validating(self, draws: Sequence[Draw], count: int) -> list[Draw]:
        if self.validation and self.validation.reserve:
            draws = [draw._replace(train=draw.pool.reserved) for draw in draws]
        elif any(draw.pool.val for draw in draws):
            return [draw._replace(test=draw.pool.val[: count or None]) for draw in draws]
        entries = self.images.entries
        group = {row: entries[row].group or row for draw in draws for row in draw.train}
        if self.validation:
            folds = deal_groups(((g, entries[row].label) for row, g in group.items()))
            held = set(folds[self.validation.fold :: self.validation.folds])
        else:
            held = set()
            for draw in draws:
                for row in reversed(draw.train):
                    if sum(group[other] in held for other in draw.train) >= count:
                        break
                    held.add(group[row])
        return [
            draw._replace(
                train=[row for row in draw.train if group[row] not in held],
                test=sorted(row for row in draw.train if group[row] in held),
            )
            for draw in draws
        ]

    def _draw(self, pool: Pool, train: int | None, test: int | None, *name: str) -> Draw:
        if name not in self._orders:
            self._orders[name] = self._order(pool, name)
        to_train, to_test = self._orders[name]
        if train is None:
            is_fixed = set(to_train).isdisjoint(to_test)
            train = len(to_train) if is_fixed else len({*to_train, *to_test}) // 2
        training = to_train[:train]
        testing = sorted(islice(filterfalse(set(training).__contains__, to_test), test))
        return Draw(training, testing, pool)

    def _order(self, pool: Pool, name: tuple[str, ...]) -> tuple[list[int], list[int]]:
        may_train, may_test = set(pool.train), set(pool.test)
        order = sorted(may_train | may_test)
        if self.split is not None:
            stream = rng(self.seed, "split", self.split, *name)
            order = stream.permutation(order).tolist()
            if pool.reserved:
                # Put the reserved images early in the order, so that they train and leave the other
                # images for testing.
                reserved = set(pool.reserved)
                free = [row for row in order if row not in reserved]
                mixed = min(len(pool.reserved), len(free) // 2)
                order = stream.permutation(pool.reserved + free[:mixed]).tolist() + free[mixed:]
        return [*filter(may_train.__contains__, order)], [
            *filter(may_test.__contains__, order[::-1])
        ]


def load_design(
    p: DesignParameters,
    context: Context,
    images: ImageBlocks,
    split: int | None,
    folds: int | None = None,
) -> Design:
    """The design for one random split. If `split` is None, the set's own order is kept."""
    if (validation := p.validation) and validation.reserve:
        split = 0  # The reserved images make one choice for all splits.
    conditions = p.train_condition, p.test_condition
    # Only folds and the sides of groups depend on the split.
    deal = split if folds or context.once(_has_groups, images) else None
    pools = context.once(pools_of, images.source, *conditions, p.reserve, p.seed, deal, folds)
    images = context.once(_perturbed, images, _amounts(p), p.seed)
    return context.once(Design, images, pools, p.seed, split, validation)


def split_images(p: SplitParameters, context: Context) -> Split:
    """Divide each class into training and test images, as `categorization` does.

    The division respects the set's fixed split, groups and conditions, and perturbs the test images
    if the parameters say so. An experiment that takes its images from here can use `select`.

    Parameters
    ----------
    p
        A point's parameters, of a subclass of `sweep.SplitParameters`.
    context
        What the experiment's function was given.

    Returns
    -------
    Split
        With `images`, the rows `train` and `test`, their `labels`, and the node `is_copy`.

    Examples
    --------
    >>> p = sweep.SplitParameters(images="demo", classes=2, train_images=3)
    >>> split = sweep.split_images(p, sweep.Context())
    >>> len(split.train), len(split.test)
    (6, 14)
    """
    design = load_design(p, context, load_images(p, context), p.split, p.folds)
    if p.folds and "split" not in p.model_fields_set:
        raise SpecError("folds: add `split: all` under `grid`, so that every fold is tested.")
    return context.once(_divide, design, p.train_images, p.test_images, p.validation_images)


_amounts = attrgetter(*(each.name for each in fields(Perturbation)))


@lasting
def _has_groups(images: ImageBlocks) -> bool:
    return any(entry.group for entry in images.entries)


@lasting
def _perturbed(images: ImageBlocks, amounts: tuple[float, ...], seed: int) -> ImageBlocks:
    change = Perturbation(*amounts)
    return images if change.is_identity else images.with_perturbed(change, seed)


def _divide(design: Design, size: int | None, most: int | None, held_out: int) -> Split:
    name = design.images.source.name
    if len(design.pools) < 2:
        raise SpecError(f"{name} has one class. Give two or more, as folders or in a table.")
    draws = {label: design.draw(label, size, most) for label in design.pools}
    for label, (train, test, pool) in draws.items():
        if not pool.train:
            raise SpecError(
                f"{name} has no image of {label} to train on. Add some, or list other `classes`."
            )
        # A class that the set gives no test image is still trained on.
        if len(train) < (size or 1) or (pool.test and not test):
            raise SpecError(
                f"{name} has too few distinct images of {label}: {len(train)} to train on and "
                f"{len(test)} to test. Lower `train_images`, or add images."
            )
    if not any(draw.test for draw in draws.values()):
        raise SpecError(f"{name} has no image to test on. Check its split, conditions and folds.")
    scored = design.scored(list(draws.values()), held_out)
    # Sorting the rows into the set's order means that each stored block is read only once.
    train = sorted(row for draw in scored for row in draw.train)
    test = sorted(row for draw in scored for row in draw.test)
    Split.refuse_large_training_set(len(train))
    reserved = sorted(row for pool in design.pools.values() for row in pool.reserved)
    return Split(
        design.images, train, test, (design.split or 0,), tuple(reserved), Split.count_drawn(scored)
    )

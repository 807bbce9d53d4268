"""Banks that are chosen from a pool of candidates, to tell the training classes apart.

The pool is cut into shards, with one task for each shard. For `top`, each task scores its
candidates. For `forward`, each task runs the selection on its own shard to choose finalists, and a
last task runs the selection again on all the finalists.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import product
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np
from pydantic import Field

from sweep import Context, Fit, ImageBlocks, Node, Nodes, Table, Training, rng, stage
from sweep.errors import SpecError
from sweep.for_models import OneSizeModel
from sweep.models.banks import (
    BankParameters,
    Order,
    Ratio,
    Recipe,
    Separation,
    Sigma,
    bank_codes,
    draw,
    respond,
)
from sweep.models.operator_files import SETTINGS
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.neighbours import Distance

if TYPE_CHECKING:
    from sweep.vision.operators.banks import Bank
    from sweep.vision.operators.selection import Lineups

SHARD, FINALISTS, MAX_FORWARD = 2500, 50, 1000
# Practice uses further galleries while the pairs of images number at most `_ENOUGH_COMPARISONS`.
_ENOUGH_COMPARISONS, _MOST_COMPARISONS, _MOST_GALLERIES = 250_000, 5_000_000, 10

Selection = Literal["random", "top", "forward"]

#: Each parameter that varies within a pool, and the parameter that lists its values.
_VARIED = {
    "sigma": "pool_sigmas",
    "separation": "pool_separations",
    "lobe_order": "pool_orders",
    "elongation": "pool_elongations",
}


class Learning(TypedDict):
    """The arguments, other than the images, that all stages of one selection share."""

    families: list[Recipe]
    pool_size: int
    split: int | str
    mirror: bool
    people: IntArray
    galleries: IntArray
    probes: IntArray


class LearningParameters(BankParameters):
    selection: Selection = "random"
    """How operators are chosen from the pool: at `random`; the `top` ones by their own A′; or by
    `forward` selection, which adds the operator that most improves the bank so far."""
    pool_size: int = Field(10_000, ge=1, le=200_000)
    """How many candidate operators to draw. They are shared equally among the combinations of the
    next four parameters that fit the images."""
    pool_sigmas: tuple[Sigma, ...] = Field((1, 2, 4, 8), min_length=1, max_length=10)
    """The candidates' values of `sigma`."""
    pool_separations: tuple[Separation, ...] = Field((1, 3, 6, 9), min_length=1, max_length=10)
    """The candidates' values of `separation`."""
    pool_orders: tuple[Order, ...] = Field((0,), min_length=1, max_length=10)
    """The candidates' values of `lobe_order`."""
    pool_elongations: tuple[Ratio, ...] = Field((1,), min_length=1, max_length=10)
    """The candidates' values of `elongation`."""
    learn_mirrored: bool = False
    """Also learn on each learning person's mirror images, as one more person."""


class LearnedBank(LearningParameters, OneSizeModel):
    """Two-lobe operators chosen on the training images, and scaled by their deviations there."""

    selection: Selection = "forward"
    """How operators are chosen from the pool: at `random`; the `top` ones by their own A′; or by
    `forward` selection, which adds the operator that most improves the bank so far."""
    selection_distance: Distance = "l2"
    """The distance for which `forward` selection chooses. Set it to the experiment's `distance`."""

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        if self.operators:
            raise SpecError("`operators` fixes a bank. Remove it, or use `features: bank`.")
        training = self.require_training(training, "learned_bank", other_people=True)
        sized = super().fit(context, images, training)
        shape = self.fitted_shape(images, training.rows, sized)
        return sized._replace(nodes=(_chosen(self, context, images, training, shape),))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        shape, size = self.fitted_shape(images, rows, fit), self.size(context)
        node = bank_codes(images.stack(rows), *fit.nodes)
        return Table(Nodes([node]), size, self.seconds(shape, len(rows), size, scaled=False))


def _chosen(
    p: LearnedBank,
    context: Context,
    blocks: ImageBlocks,
    training: Training,
    shape: tuple[int, int],
) -> Node:
    """A block whose value is the `Recipe` of the chosen operators."""
    stack, distance = blocks.stack(training.rows), p.selection_distance
    people, galleries, probes = _practice_trials(blocks, training)
    size, is_forward = p.size(context), p.selection == "forward"
    if size > (most := min(p.pool_size, MAX_FORWARD) if is_forward else p.pool_size):
        raise SpecError(
            f"`bank_size` is over {most:,}. It is limited by `pool_size`, and for `forward` "
            f"selection to {MAX_FORWARD:,}."
        )
    families = _families(p, context, shape)
    learning = Learning(
        families=[family.recipe(shape, context) for family in families],
        pool_size=p.pool_size,
        split=training.stream[-1] if training.stream else 0,
        mirror=p.learn_mirrored,
        people=people,
        galleries=galleries,
        probes=probes,
    )
    copies = 1 + p.learn_mirrored
    images = copies * len(people)
    pairs = copies**2 * galleries.size * len(probes)
    per_shard = fmean(family.seconds(shape, images, SHARD, scaled=False) for family in families)

    def costed(node: Node, candidates: int, steps: int, disk: int) -> Node:
        seconds = per_shard * candidates / SHARD + steps * pairs * (3e-11 * candidates + 7e-8)
        memory = images * (12 * math.prod(shape) + 24 * candidates) + 100 * pairs
        return node.costing(seconds, disk=disk, memory=memory)

    starts = range(0, p.pool_size, SHARD) if p.selection != "random" else []
    each = max(FINALISTS, math.ceil(2 * size / max(len(starts), 1)))
    if is_forward:
        shards = [pool_finalists(stack, learning, at, each, distance) for at in starts]
    else:
        shards = [pool_aprimes(stack, learning, at) for at in starts]
    shards = [costed(shard, SHARD, each if is_forward else 80, 8 * SHARD) for shard in shards]
    rule = distance if is_forward else p.selection
    node = chosen_bank(stack, learning, Nodes(shards), size, rule)
    candidates = each * len(shards) if is_forward else size
    return costed(node, candidates, size * is_forward, 150 * size)


def _families(
    p: LearningParameters, context: Context, shape: tuple[int, int]
) -> Sequence[BankParameters]:
    for name, plural in _VARIED.items():
        if p.differs_in([name]):
            raise SpecError(
                f"a learned bank comes from the pool. Give `{plural}: "
                f"[{getattr(p, name):g}]` in place of `{name}`."
            )
    families = []
    for values in product(*(getattr(p, plural) for plural in _VARIED.values())):
        # The size is left out, so that banks of all sizes share their shards.
        family = p.model_copy(update=dict(zip(_VARIED, values, strict=True), bank_size=1))
        with suppress(SpecError):
            family.recipe(shape, context)
            families.append(family)
    if not families:
        raise SpecError(
            f"no operator of the pool fits images of {shape[0]}×{shape[1]} px. "
            "Change `pool_sigmas` or `pool_separations`."
        )
    return families


def _practice_trials(
    images: ImageBlocks, training: Training
) -> tuple[IntArray, IntArray, IntArray]:
    """Build practice trials from the training images, which take turns in the gallery.

    Returns the number of the person in each training image, the galleries (gallery, person), and
    the probes. The galleries and probes are indices into the training images.
    """
    place = {row: index for index, row in enumerate(training.rows)}
    known = defaultdict[str, list[int]](list)
    for row in training.rows if training.gallery is None else training.gallery:
        known[images.entries[row].label].append(place[row])
    probes = [place[row] for row in (training.rows if training.probes is None else training.probes)]
    if "" in known or not 2 <= len(known) < len(place) or not probes:
        raise SpecError(
            "a bank learns from labelled training images of two or more people or classes, with "
            "more than one image of some of them. Label the images, or train on more."
        )
    if (comparisons := len(known) * len(probes)) > _MOST_COMPARISONS:
        raise SpecError(
            f"learning a bank would compare {comparisons:,} pairs of images, and the limit is "
            f"{_MOST_COMPARISONS:,}. Learn on fewer people or classes, or on fewer images of each."
        )
    longest = min(max(map(len, known.values())), _MOST_GALLERIES)
    turns = range(min(max(_ENOUGH_COMPARISONS // comparisons, 1), longest))
    galleries = [[own[turn % len(own)] for own in known.values()] for turn in turns]
    number = {label: index for index, label in enumerate(known)}
    people = [number[images.entries[row].label] for row in training.rows]
    return np.array(people), np.array(galleries), np.array(probes)


@stage(version=1)
def pool_aprimes(stack: FloatArray, learning: Learning, start: int) -> FloatArray:
    from sweep.vision.operators.selection import candidate_aprimes

    responses = _responses(stack, learning, _pool(learning)[start : start + SHARD])
    return candidate_aprimes(responses, _lineups(learning))


@stage(version=2)
def pool_finalists(
    stack: FloatArray, learning: Learning, start: int, count: int, distance: Distance
) -> IntArray:
    from sweep.vision.operators.selection import forward_selection

    shard = _pool(learning)[start : start + SHARD]
    responses = _responses(stack, learning, shard)
    return start + forward_selection(
        responses, _lineups(learning), min(count, len(shard)), distance
    )


@stage(version=2)
def chosen_bank(
    stack: FloatArray,
    learning: Learning,
    shards: Sequence[Any],
    size: int,
    rule: Literal["random", "top"] | Distance,
) -> Recipe:
    from sweep.vision.operators.selection import forward_selection, unit_scales

    pool = _pool(learning)
    if rule == "random":
        bank = pool[:size]
    elif rule == "top":
        bank = pool[np.argsort(-np.concatenate(list(shards)), kind="stable")[:size]]
    else:
        bank = pool[np.concatenate(list(shards))]
        bank = bank[
            forward_selection(_responses(stack, learning, bank), _lineups(learning), size, rule)
        ]
    bank = replace(bank, weights=unit_scales(_responses(stack, learning, bank)))
    kept = {name: learning["families"][0][name] for name in ("shape", *SETTINGS)}
    return kept | {"operators": asdict(bank)}


@stage(version=1)
def bank_variables(stack: FloatArray, recipe: Recipe) -> dict[str, Any]:
    """The `BANK_VARIABLES` of a learned bank."""
    values = {name: recipe[name] for name in SETTINGS} | recipe["operators"]
    return {f"bank_{name}": value for name, value in values.items()} | {
        "mean_image": stack.mean(axis=0, dtype=np.float64).astype(np.float32)
    }


def _pool(learning: Learning) -> Bank:
    """Every candidate, in random order. Drawing them takes less time than loading them."""
    from sweep.vision.operators.banks import Bank

    families, size, name = learning["families"], learning["pool_size"], ("pool", learning["split"])
    share = {"bank_size": math.ceil(size / len(families))}
    pool = Bank.join([draw(family | share, *name, i) for i, family in enumerate(families)])
    stream = rng(families[0]["seed"], "bank", families[0]["bank"], *name)
    return pool[stream.permutation(len(pool))[:size]]


def _responses(stack: FloatArray, learning: Learning, bank: Bank) -> FloatArray:
    views = [stack, stack[..., ::-1]] if learning["mirror"] else [stack]
    return np.vstack([respond(view, bank, learning["families"][0]) for view in views])


def _lineups(learning: Learning) -> Lineups:
    from sweep.vision.operators.selection import Lineups

    people, galleries, probes = learning["people"], learning["galleries"], learning["probes"]
    if learning["mirror"]:
        galleries, probes = (np.hstack([rows, rows + len(people)]) for rows in (galleries, probes))
        people = np.hstack([people, people + people.max() + 1])
    return Lineups.of(people, galleries, probes)

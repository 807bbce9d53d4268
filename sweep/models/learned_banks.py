"""Banks that are chosen from a pool of candidates, on some of the people.

The pool is cut into shards, one task each. For `top`, a shard scores its candidates. For `forward`,
it runs the selection by itself to name finalists, and a last task runs it again on those.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import product
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

import numpy as np
from pydantic import Field

from sweep.datasets.learners import Learners
from sweep.engine.graph.experiment import Context, Replicate
from sweep.engine.graph.stages import Node, Nodes, stage
from sweep.engine.spec.streams import rng
from sweep.errors import SpecError
from sweep.models.banks import (
    BankParameters,
    Order,
    Ratio,
    Recipe,
    Separation,
    Sigma,
    draw,
    respond,
)
from sweep.models.operator_files import SETTINGS
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.recognition import Distance

if TYPE_CHECKING:
    from sweep.vision.operators.banks import Bank
    from sweep.vision.operators.selection import Lineups

SHARD, FINALISTS, MAX_FORWARD = 2500, 50, 1000

#: The parameters that a pool varies, and those that list their values.
_VARIED = {
    "sigma": "pool_sigmas",
    "separation": "pool_separations",
    "lobe_order": "pool_orders",
    "elongation": "pool_elongations",
}


class Task(TypedDict):
    """What every stage of one selection shares, but for the images."""

    families: list[Recipe]
    pool_size: int
    split: int
    mirror: bool
    people: IntArray
    galleries: IntArray
    probes: IntArray


class LearningParameters(BankParameters):
    learn_identities: int | tuple[str, ...] | None = None
    """Learn on these people, a number drawn at random or a list, and test only on the others. The
    bank then comes from the pool, and each response is divided by its deviation on these people."""
    split: Annotated[int, Replicate(resamples=True)] = Field(0, ge=0)
    """Which random draw of the learning people, and of the pool."""
    selection: Literal["random", "top", "forward"] = "random"
    """How the bank is taken from the pool: at random, by each operator's own A′, or one operator at
    a time, for what it adds to those before it."""
    pool_size: int = Field(10_000, ge=1, le=200_000)
    """Candidate operators, in equal shares of each combination of the next four that fits."""
    pool_sigmas: tuple[Sigma, ...] = Field((1, 2, 4, 8), min_length=1, max_length=10)
    """The candidates' values of `sigma`."""
    pool_separations: tuple[Separation, ...] = Field((1, 3, 6, 9), min_length=1, max_length=10)
    """Their values of `separation`."""
    pool_orders: tuple[Order, ...] = Field((0,), min_length=1, max_length=10)
    """Their values of `lobe_order`."""
    pool_elongations: tuple[Ratio, ...] = Field((1,), min_length=1, max_length=10)
    """Their values of `elongation`."""
    learn_mirrored: bool = False
    """Also learn on each learning person's mirror images, as one more person."""


def learned_bank(
    p: LearningParameters, context: Context, learners: Learners, distance: Distance
) -> Node:
    """A block whose value is the `Recipe` of the chosen operators."""
    size, is_forward = p.size(context), p.selection == "forward"
    if size > (most := min(p.pool_size, MAX_FORWARD) if is_forward else p.pool_size):
        raise SpecError(
            f"`bank_size` is over {most:,}. It is limited by `pool_size`, and for `forward` "
            f"selection to {MAX_FORWARD:,}."
        )
    families = _families(p, context, learners.shape)
    task = Task(
        families=[family.recipe(learners.shape, context) for family in families],
        pool_size=p.pool_size,
        split=p.split,
        mirror=p.learn_mirrored,
        people=learners.people,
        galleries=learners.galleries,
        probes=learners.probes,
    )
    copies = 1 + p.learn_mirrored
    images = copies * len(learners.people)
    pairs = copies**2 * learners.galleries.size * len(learners.probes)
    per_shard = fmean(
        family.seconds(learners.shape, images, SHARD, scaled=False) for family in families
    )

    def costed(node: Node, candidates: int, steps: int, disk: int) -> Node:
        seconds = per_shard * candidates / SHARD + steps * pairs * (3e-11 * candidates + 7e-8)
        memory = images * (12 * math.prod(learners.shape) + 24 * candidates) + 100 * pairs
        return node.costing(seconds, disk=disk, memory=memory)

    starts = range(0, p.pool_size, SHARD) if p.selection != "random" else []
    each = max(FINALISTS, math.ceil(2 * size / max(len(starts), 1)))
    if is_forward:
        shards = [pool_finalists(learners.stack, task, at, each, distance) for at in starts]
    else:
        shards = [pool_aprimes(learners.stack, task, at) for at in starts]
    shards = [costed(shard, SHARD, each if is_forward else 80, 8 * SHARD) for shard in shards]
    rule = distance if is_forward else p.selection
    node = chosen_bank(learners.stack, task, Nodes(shards), size, rule)
    candidates = each * len(shards) if is_forward else size
    return costed(node, candidates, size * is_forward, 150 * size)


def _families(
    p: LearningParameters, context: Context, shape: tuple[int, int]
) -> Sequence[BankParameters]:
    for name, plural in _VARIED.items():
        if p.differs_in([name]):
            raise SpecError(
                f"with `learn_identities` the bank comes from the pool. Give `{plural}: "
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


@stage(version=1)
def pool_aprimes(stack: FloatArray, task: Task, start: int) -> FloatArray:
    from sweep.vision.operators.selection import candidate_aprimes

    responses = _responses(stack, task, _pool(task)[start : start + SHARD])
    return candidate_aprimes(responses, _lineups(task))


@stage(version=2)
def pool_finalists(
    stack: FloatArray, task: Task, start: int, count: int, distance: Distance
) -> IntArray:
    from sweep.vision.operators.selection import forward_selection

    shard = _pool(task)[start : start + SHARD]
    responses = _responses(stack, task, shard)
    return start + forward_selection(responses, _lineups(task), min(count, len(shard)), distance)


@stage(version=2)
def chosen_bank(
    stack: FloatArray,
    task: Task,
    shards: Sequence[Any],
    size: int,
    rule: Literal["random", "top"] | Distance,
) -> Recipe:
    from sweep.vision.operators.selection import forward_selection, unit_scales

    pool = _pool(task)
    if rule == "random":
        bank = pool[:size]
    elif rule == "top":
        bank = pool[np.argsort(-np.concatenate(list(shards)), kind="stable")[:size]]
    else:
        bank = pool[np.concatenate(list(shards))]
        bank = bank[forward_selection(_responses(stack, task, bank), _lineups(task), size, rule)]
    bank = replace(bank, weights=unit_scales(_responses(stack, task, bank)))
    kept = {name: task["families"][0][name] for name in ("shape", *SETTINGS)}
    return kept | {"operators": asdict(bank)}


@stage(version=1)
def bank_variables(stack: FloatArray, recipe: Recipe) -> dict[str, Any]:
    """The `BANK_VARIABLES` of a learned bank."""
    values = {name: recipe[name] for name in SETTINGS} | recipe["operators"]
    return {f"bank_{name}": value for name, value in values.items()} | {
        "mean_image": stack.mean(axis=0, dtype=np.float64).astype(np.float32)
    }


def _pool(task: Task) -> Bank:
    """Every candidate, in random order. Drawing them takes less time than loading them."""
    from sweep.vision.operators.banks import Bank

    families, size, name = task["families"], task["pool_size"], ("pool", task["split"])
    share = {"bank_size": math.ceil(size / len(families))}
    pool = Bank.join([draw(family | share, *name, i) for i, family in enumerate(families)])
    stream = rng(families[0]["seed"], "bank", families[0]["bank"], *name)
    return pool[stream.permutation(len(pool))[:size]]


def _responses(stack: FloatArray, task: Task, bank: Bank) -> FloatArray:
    views = [stack, stack[..., ::-1]] if task["mirror"] else [stack]
    return np.vstack([respond(view, bank, task["families"][0]) for view in views])


def _lineups(task: Task) -> Lineups:
    from sweep.vision.operators.selection import Lineups

    people, galleries, probes = task["people"], task["galleries"], task["probes"]
    if task["mirror"]:
        galleries, probes = (np.hstack([rows, rows + len(people)]) for rows in (galleries, probes))
        people = np.hstack([people, people + people.max() + 1])
    return Lineups.of(people, galleries, probes)

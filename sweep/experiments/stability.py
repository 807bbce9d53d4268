"""How stable and how variable a bank's responses are (Balas & Sinha 2006, section 4)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from sweep.datasets.image_sets import ImageBlocks, ImageParameters, load_images, stacked
from sweep.engine.graph.experiment import Context, Items, Labels, Part, Variable, experiment
from sweep.engine.graph.stages import Node, stage
from sweep.errors import SpecError, suggest
from sweep.models.banks import BankParameters, Recipe, bank_codes, scale_space_of
from sweep.vision import recognition
from sweep.vision.arrays import FloatArray, IntArray

_ABSENT = -1


class Stability(BankParameters, ImageParameters):
    bank_size: int | None = Field(None, ge=3, le=100_000)
    """Operators in a bank; a correlation needs three or more. Null is 50, or all `operators`."""
    reference: str = "neutral"
    """The condition that the others are compared with."""
    conditions: tuple[str, ...] | None = Field(None, min_length=1)
    """The conditions to compare with it; null takes all the others."""
    crop_px: int | None = Field(256, ge=2)
    """Keep at most this many central rows and columns of each image; null keeps them all."""


def _people(outcomes: str) -> Items:
    return Items(outcomes, unit="person", sample="identity")


VARIABLES = {
    "person": Variable("the people who have a reference image", ("person",)),
    "condition": Variable("the change from the reference image", ("condition",)),
    "stability": Variable(
        "Pearson's r between a person's responses before and after the change, mean over people",
        ("condition",),
        items=_people("stability_outcome"),
    ),
    "floor": Variable(
        "Pearson's r between different people", ("condition",), items=_people("floor_outcome")
    ),
    "people": Variable("number of people seen in both conditions", ("condition",)),
    "variance": Variable(
        "variance over people's reference images, mean over operators",
        items=_people("variance_outcome"),
    ),
    "stability_outcome": Variable(
        "the person's own r; NaN if the person lacks the condition", ("condition", "person")
    ),
    "floor_outcome": Variable("the person's pseudo-value of `floor`", ("condition", "person")),
    "variance_outcome": Variable("the person's pseudo-value of `variance`", ("person",)),
    "operator_variance": Variable(
        "variance over people's reference images", ("operator",), ragged=True
    ),
}


class _ConditionStack(NamedTuple):
    """A stack of images, and the place in it of each (condition, person), the reference first."""

    stack: Node
    #: The same images as a `scale_space`, if that fits a worker.
    space: Node | None
    shape: tuple[int, int]
    places: IntArray
    labels: Labels


@experiment(
    Stability,
    VARIABLES,
    headline=["stability", "floor", "variance"],
    figures="sweep.report.experiments.stability:exhibits",
)
def stability(p: Stability, context: Context) -> list[Part]:
    """Correlate a bank's responses across conditions, and measure their variance over people."""
    images = load_images(p, context)
    found = context.once(_condition_stack, images, p.reference, p.conditions, p.crop_px)
    recipe, count = p.recipe(found.shape, context), found.places.size
    size, file = p.size(context), p.file(context)
    memory = count * (4 * found.shape[0] * found.shape[1] + 40 * size)
    space = None if file else found.space
    point = bank_stability(space or found.stack, found.places, recipe).costing(
        5e-4 + p.seconds(found.shape, count, size, scaled=bool(space)),
        disk=500 + 8 * size + 8 * count,
        memory=memory,
    )
    if file:
        file.refuse_seen(images.entries)
    return [point, found.labels, images.provenance, *([file.provenance] if file else [])]


@stage(version=2, kind="inline")
def central_crops(images: Sequence[FloatArray], shape: tuple[int, int]) -> list[FloatArray]:
    crops = []
    for image in images:
        top, left = np.subtract(image.shape, shape) // 2
        # A copy, lest a small crop keep a large image in memory.
        crops.append(image[top : top + shape[0], left : left + shape[1]].copy())
    return crops


@stage(version=3)
def bank_stability(stack: Any, places: IntArray, recipe: Recipe) -> dict[str, Any]:
    responses, (reference, *changes) = bank_codes.function(stack, recipe), places
    is_seen = places[1:] != _ABSENT
    own, floor = np.full((2, *is_seen.shape), np.nan)
    floors = []
    for row, (change, seen) in enumerate(zip(changes, is_seen, strict=True)):
        pair = responses[reference[seen]], responses[change[seen]]
        own[row, seen] = recognition.stability(*pair)
        shares = recognition.stability_floor(*pair)
        floor[row, seen] = recognition.pair_pseudo_values(shares)
        floors.append(shares.mean())
    shares = recognition.variance_shares(responses[reference])
    variances = recognition.variability(responses[reference])
    return {
        "stability": np.nanmean(own, axis=1),
        "floor": floors,
        "people": is_seen.sum(axis=1),
        "variance": variances.mean(),
        "operator_variance": variances,
        "stability_outcome": own.astype(np.float32),
        "floor_outcome": floor.astype(np.float32),
        "variance_outcome": recognition.pair_pseudo_values(shares).astype(np.float32),
    }


def _condition_stack(
    images: ImageBlocks, reference: str, changes: tuple[str, ...] | None, crop_px: int | None
) -> _ConditionStack:
    by_condition = _first_images(images, reference, changes)
    people = by_condition[reference]
    rows: list[int] = []
    places = np.full((len(by_condition), len(people)), _ABSENT)
    for own, (condition, row_of) in zip(places, by_condition.items(), strict=True):
        for column, person in enumerate(people):
            if person in row_of:
                own[column] = len(rows)
                rows.append(row_of[person])
        if (own != _ABSENT).sum() < 2:
            seen_in = " and ".join(map(repr, dict.fromkeys([reference, condition])))
            raise SpecError(
                f"fewer than two people of {images.source.name} are seen in {seen_in}. "
                "Add their images, or name other `conditions`."
            )
    if crop_px and all(min(images.shapes[row]) >= crop_px for row in rows):
        shape = crop_px, crop_px
    else:
        height, width = images.common_shape(rows)
        shape = min(height, crop_px or height), min(width, crop_px or width)
    crops = central_crops(images.pick(rows), shape)
    stack = stacked(crops).costing(0, memory=8 * len(rows) * shape[0] * shape[1])
    space, conditions = scale_space_of(crops, len(rows), shape), list(by_condition)[1:]
    return _ConditionStack(
        stack, space, shape, places, Labels(condition=conditions, person=list(people))
    )


def _first_images(
    images: ImageBlocks, reference: str, changes: tuple[str, ...] | None
) -> dict[str, dict[str, int]]:
    """By condition, the reference first: the row of each person's first image in it."""
    name = images.source.name
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for row, entry in enumerate(images.entries):
        if entry.condition and entry.label:
            found[entry.condition].setdefault(entry.label, row)
    if len(found) < 2:
        raise SpecError(
            f"{name} does not show people in two conditions. "
            "List its images in a table with the columns path, label and condition."
        )
    wanted = dict.fromkeys([reference, *(changes or found)])
    for condition in wanted:
        if condition not in found:
            key = "reference" if condition == reference else "conditions"
            raise SpecError(
                f"{name} has no condition {condition!r} for `{key}`. {suggest(condition, found)}"
            )
    if len(wanted) < 2:
        raise SpecError(f"`conditions` names only the reference, {reference!r}. Name another.")
    return {condition: found[condition] for condition in wanted}

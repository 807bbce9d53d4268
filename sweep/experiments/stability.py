"""How stable and how variable a model's responses are (Balas & Sinha 2006, section 4)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from sweep import (
    Context,
    ImageBlocks,
    Items,
    Keyed,
    Labels,
    ModelParameters,
    Part,
    Variable,
    content_key,
    experiment,
    load_features,
    load_images,
    stage,
)
from sweep.errors import SpecError, suggest
from sweep.vision import recognition
from sweep.vision.arrays import FloatArray, IntArray

_ABSENT = -1


class Stability(ModelParameters):
    features: str | Any = "bank"
    """The model: a built-in one, a Python file, a file of precomputed rows, or a name under
    `models`."""
    height_px: int | None = Field(None, ge=1, le=10_000)
    """Resize every image to this height, keeping its aspect; null leaves them as they are."""
    reference: str = "neutral"
    """The condition that the others are compared with."""
    conditions: tuple[str, ...] | None = Field(None, min_length=1)
    """The conditions to compare with the reference; null takes all the others."""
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
        "variance over people's reference images, mean over features",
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


class _Design(NamedTuple):
    """The cropped images that are compared."""

    images: ImageBlocks
    #: The row of each (condition, person), with the reference first.
    places: Keyed
    labels: Labels


@experiment(
    Stability,
    VARIABLES,
    headline=["stability", "floor", "variance"],
    figures="sweep.report.experiments.stability:exhibits",
)
def stability(p: Stability, context: Context) -> list[Part]:
    """Correlate a model's responses across conditions, and measure their variance over people."""
    images = load_images(p, context)
    found = context.once(_design, images, p.reference, p.conditions, p.crop_px)
    features, count = load_features(p, context, found.images), found.places.value.size
    if features.columns < 3:
        raise SpecError("a correlation needs three or more features. Choose a larger model.")
    point = response_stability(found.places, *(table.shards for table in features.tables)).costing(
        5e-4 + features.seconds + 5e-8 * count * features.columns,
        disk=500 + 8 * features.columns + 8 * count,
        memory=count * (4 * found.images.pixels([0]) + 40 * features.columns),
    )
    return [point, found.labels, images.provenance, *features.provenance]


@stage(version=1)
def response_stability(places: IntArray, *parts: Sequence[FloatArray]) -> dict[str, Any]:
    responses = np.hstack([shard for shards in parts for shard in shards], dtype=float)
    reference, *changes = places
    is_seen = places[1:] != _ABSENT
    own, floor = np.full((2, *is_seen.shape), np.nan)
    floors = []
    for row, (change, seen) in enumerate(zip(changes, is_seen, strict=True)):
        own[row, seen], shares = recognition.stability(
            responses[reference[seen]], responses[change[seen]]
        )
        floor[row, seen] = recognition.pair_pseudo_values(shares)
        floors.append(shares.mean())
    shares = recognition.variance_shares(responses[reference])
    variances = recognition.variability(responses[reference])
    return {
        "stability": own.mean(axis=1, where=is_seen),
        "floor": floors,
        "people": is_seen.sum(axis=1),
        "variance": variances.mean(),
        "operator_variance": variances,
        "stability_outcome": own.astype(np.float32),
        "floor_outcome": floor.astype(np.float32),
        "variance_outcome": recognition.pair_pseudo_values(shares).astype(np.float32),
    }


def _design(
    images: ImageBlocks, reference: str, changes: tuple[str, ...] | None, crop_px: int | None
) -> _Design:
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
    used = replace(images, crop_px=crop_px).only(images.entries[row] for row in rows)
    labels = Labels(condition=list(by_condition)[1:], person=list(people))
    keyed = Keyed(places, content_key(places))
    return _Design(replace(used, tested_people=images.entries), keyed, labels)


def _first_images(
    images: ImageBlocks, reference: str, changes: tuple[str, ...] | None
) -> dict[str, dict[str, int]]:
    """For each condition, the row of each person's first image. The reference comes first."""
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

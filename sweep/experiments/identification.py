"""Identify people or objects by matching each probe image to its nearest gallery image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from sweep import Context, Items, ModelParameters, Part, Variable, experiment, load_features, stage
from sweep.for_experiments import (
    Answers,
    GalleryParameters,
    ModelFeatures,
    Split,
    Trial,
    load_trial,
    neighbour_cost,
)
from sweep.vision.arrays import BoolArray, FloatArray
from sweep.vision.neighbours import Distance, nearest_neighbours


class Identification(ModelParameters, GalleryParameters):
    standardize: bool = False
    """Divide each feature by its standard deviation over the gallery."""
    height_px: int | None = Field(None, ge=1, le=10_000)
    """Resize every image to this height, keeping its aspect; null leaves them as they are."""


VARIABLES = {
    "accuracy": Variable(
        "fraction of probes whose nearest gallery image has their identity",
        items=Items("correct", unit="probe_identity", sample="identity", training="identity"),
    ),
    "chance": Variable("accuracy of guessing"),
    "correct": Variable("whether the image was recognised; NaN if it was no probe", ("probe",)),
    "copies": Split.VARIABLES["copies"],
    "gallery_images": Variable("number of gallery images"),
    "probe_images": Variable("number of probe images"),
    **Trial.VARIABLES,
}


@experiment(Identification, VARIABLES, headline=["accuracy"])
def identification(p: Identification, context: Context) -> list[Part]:
    """Recognise identities by their nearest gallery image, from any model's features."""
    trial = load_trial(p, context)
    features = load_features(p, context, trial.split, trial.training)
    is_copy = trial.stored(features.is_copy(trial.seen), context)
    shards = (table.shards for table in features.tables)
    point = identify(trial.answers, is_copy, p.distance, p.standardize, features.weights, *shards)
    point.costing(**point_cost(trial, features, p.distance))
    return [point, *trial.parts, *features.provenance]


def point_cost(trial: Trial, features: ModelFeatures, distance: Distance) -> dict[str, float]:
    seconds, _, memory = neighbour_cost(features, trial.split, distance)
    disk = 150 + 4 * len(trial.split.images)
    return {"seconds": seconds, "disk": disk, "memory": memory + trial.image_bytes}


@stage(version=1)
def identify(
    answers: Answers,
    is_copy: BoolArray,
    distance: Distance,
    standardize: bool,
    weights: Sequence[float],
    *parts: Sequence[FloatArray],
) -> dict[str, Any]:
    gallery, probes, is_probe = answers["gallery"], answers["probes"], answers["is_probe"]
    scored = Split.scored_images(np.arange(len(gallery) + len(probes)), is_copy)
    nearest = nearest_neighbours(parts, weights, (len(gallery), len(probes)), distance, standardize)
    correct = gallery[nearest] == probes
    # Outcomes cover the whole set, so that points with different probes share one dimension.
    outcomes = np.full(len(is_probe), np.nan, np.float32)
    outcomes[is_probe] = np.where(is_copy, np.nan, correct)
    return {
        "accuracy": correct[~is_copy].mean(),
        "chance": 1 / len(set(gallery.tolist())),
        "correct": outcomes,
        "copies": scored["copies"],
        "gallery_images": len(gallery),
        "probe_images": len(scored["test_image"]),
    }

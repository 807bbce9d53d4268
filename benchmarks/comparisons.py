"""`sweep.compare` on a large result, whose time must grow no faster than the result does."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr

import sweep
from benchmarks.timing import Bench, Row, seconds_of


def splits_of(settings: int, images: int = 400) -> xr.Dataset:
    """A result like those of `categorization`: two models, ten splits, and many settings."""
    rng = np.random.default_rng(0)
    order = np.sort(rng.random((10, images)).argsort().reshape(10, 2, -1)).astype(np.int32)
    axes = "features", "cost", "split"
    shape = 2, settings, 10, images // 2
    correct = (rng.random(shape, np.float32) < 0.7).astype(np.float32)
    items = sweep.Items("correct", "test_image", training="train_image")
    variables = {
        "accuracy": (axes, correct.mean(-1), sweep.Variable("accuracy", items=items).attrs),
        "correct": ((*axes, "test"), correct),
        "test_image": ((*axes, "test"), np.broadcast_to(order[:, 0], shape)),
        "train_image": ((*axes, "train"), np.broadcast_to(order[:, 1], shape)),
    }
    return xr.Dataset(variables, {"features": ["c1", "c2"]}, {"headline": ["accuracy"]})


def measure(bench: Bench) -> Iterator[Row]:
    result = splits_of(500 if bench.quick else 5000)
    tenth = result.isel(cost=slice(result.sizes["cost"] // 10))
    whole, part = (seconds_of(partial(sweep.compare, each, "features")) for each in (result, tenth))
    job = f"`compare` on {result.accuracy.size:,} points of 200 test images"
    yield Row(job, "11 × a tenth of it", whole, 11 * part, 1)

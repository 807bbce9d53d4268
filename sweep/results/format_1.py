"""Give a result of store format 1 what later formats record, so that summaries treat all alike.

The store itself is not changed, and `sweep.open` shows such a result as it was written.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

#: Format 1 declared no replicates. Its manual gave these names.
_REPLICATES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("bank", "seed", "ordering", "subset", "dictionary_draw")},
    "split": {"resamples": True},
    "draw": {"resamples": True},
    "shuffle": {"reference": 0},
}


def modernised(dataset: xr.Dataset, point_keys: Sequence[str] = ()) -> xr.Dataset:
    """The dataset as a later format would have it. `point_keys` come from its record."""
    spec = dataset.attrs.get("spec", {})
    axes = {dim: names for dim, names in spec.get("axes", {}).items() if dim in dataset.dims}
    sizes = {dim: dataset.sizes[dim] for dim in axes}

    # There was no `point_id`, but points that are one computation have equal keys.
    is_whole = "replicates" not in dataset.attrs and len(point_keys) == math.prod(sizes.values())
    if is_whole and len(set(point_keys)) < len(point_keys):
        ids = np.unique(point_keys, return_inverse=True)[1].reshape(tuple(sizes.values()))
        dataset = dataset.assign_coords(point_id=(tuple(sizes), ids))

    # A validation score was called `accuracy`.
    name = "validation_images"
    is_held_out = np.all(dataset.coords.get(name, spec.get("params", {}).get(name)))
    if is_held_out and "accuracy" in dataset and "validation_accuracy" not in dataset:
        dataset = dataset.rename(accuracy="validation_accuracy")
        dataset = dataset.assign_attrs(headline=["validation_accuracy"])

    # Nothing said which axes came from `sample` and which from `zip`, but a `zip` is short.
    sampled = [dim for dim, names in axes.items() if dim not in names and sizes[dim] > 12]
    replicates = dataset.attrs.get("replicates", _REPLICATES)
    return dataset.assign_attrs(replicates=replicates, spec={"sampled": sampled} | spec)

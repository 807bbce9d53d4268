"""Find the dimensions of a result that are repeats, and whether the repeats are independent.

The facts are kept on the coordinates, so that they follow a variable through selection and
arithmetic.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

#: Coordinates that only the estimator reads. They are never shown as labels.
BOOKKEEPING = ("point_id",)


def marked(result: xr.Dataset) -> xr.Dataset:
    """The result, with attributes on its coordinates that say which are replicates."""
    declared = result.attrs.get("replicates", {})
    names = [name for name in declared if name in result.dims or name in result.coords]
    parts = [result[name] for name in ("test_image", "train_image") if names and name in result]
    parts = [part.where(part >= 0) for part in parts]
    for name in names:
        # A replicate such as `seed` may redraw the split without being declared to do so.
        resamples = declared[name].get("resamples") or any(_varies(part, name) for part in parts)
        marks: dict[str, Any] = {"replicate": "resampled" if resamples else "independent"}
        if (reference := declared[name].get("reference")) is not None:
            marks["reference"] = int(reference) if isinstance(reference, bool) else reference
        result = result.assign_coords({name: result[name].assign_attrs(marks).variable})
    return result


def _varies(values: xr.DataArray, dim: str) -> bool:
    return dim in values.dims and bool((values.max(dim) > values.min(dim)).any())


def replicates(values: xr.DataArray | xr.Dataset) -> list[str]:
    """The dimensions of `values` that are repeats."""
    return [str(dim) for dim in values.dims if "replicate" in values[dim].attrs]


def resampled(values: xr.DataArray | xr.Dataset) -> list[str]:
    """The replicates that are overlapping draws from one set of images."""
    return [dim for dim in replicates(values) if values[dim].attrs["replicate"] == "resampled"]


def apart(values: xr.DataArray, dim: Hashable) -> dict[str, xr.DataArray]:
    """Split `dim` into its reference value, such as the real labels, and the other values.

    The result is empty unless the dimension has both.
    """
    reference = values[dim].attrs.get("reference")
    is_reference = values[dim].to_numpy() == reference
    if is_reference.all() or not is_reference.any():
        return {}
    masks = {f"{reference} (reference)": is_reference, "others": ~is_reference}
    return {name: values.isel({dim: mask}) for name, mask in masks.items()}


def distinct(values: xr.DataArray, dims: Sequence[Hashable]) -> xr.DataArray:
    """Put NaN at each point that repeats the computation of an earlier point along `dims`."""
    if "point_id" not in values.coords:
        return values
    along = [dim for dim in dims if dim in values.point_id.dims]
    ids = values.point_id.variable.transpose(..., *along)
    rows = ids.to_numpy().reshape(-1, np.prod([ids.sizes[dim] for dim in along], dtype=int))
    is_first = np.zeros(ids.shape, bool)
    keys = rows * len(rows) + np.arange(len(rows))[:, None]
    is_first.flat[np.unique(keys, return_index=True)[1]] = True
    return values if is_first.all() else values.where(ids.copy(data=is_first))

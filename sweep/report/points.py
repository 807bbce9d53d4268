"""Walk the points of a result along some of its axes."""

from collections.abc import Iterator, Sequence

import numpy as np
import xarray as xr

from sweep.report.figures import short


def each_point(result: xr.Dataset, dims: Sequence[str]) -> Iterator[tuple[str, xr.Dataset]]:
    """Each combination of values along `dims`: a label, and the result there."""
    parameters = [name for dim in dims for name in result.attrs["spec"]["axes"][dim]]
    for index in np.ndindex(*(result.sizes[dim] for dim in dims)):
        point = result.isel(dict(zip(dims, index, strict=True)))
        values = ((name, point[name].to_numpy().item()) for name in parameters)
        words = (
            value if isinstance(value, str) else f"{name} {short(value)}" for name, value in values
        )
        yield ", ".join(words), point

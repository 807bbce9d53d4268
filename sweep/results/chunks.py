"""Iterate over an array in pieces, so that it need not fit in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sweep.engine.store.chunks import chunk_shape

if TYPE_CHECKING:
    import xarray as xr


def slabs(shape: Sequence[int], cells: int = 2**20) -> Iterator[tuple[slice, ...]]:
    """Regions of at most `cells` that cover an array once, in row-major order."""
    steps = chunk_shape(shape, cells)
    return product(
        *(
            [slice(start, min(start + step, length)) for start in range(0, length, step)]
            for length, step in zip(shape, steps, strict=True)
        )
    )


def floats(values: xr.Variable) -> NDArray[np.float64]:
    """The values in memory, with NaN where an integer variable is padded."""
    found = values.to_numpy()
    return np.where(found == values.attrs.get("padding", np.nan), np.nan, found.astype(float))

"""HMAX's S2 and C2 layers: each patch's nearest window in an image's C1 maps."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.gabor import Filters
from sweep.vision.hmax import c1


class Matches(NamedTuple):
    """Each patch's nearest window; every field has shape (patch,)."""

    distance_sq: FloatArray
    band: IntArray
    y: IntArray
    x: IntArray


class Matcher:
    """Finds the nearest windows for one (patch, orientation, rows, columns) array."""

    def __init__(self, patches: FloatArray) -> None:
        self._patches = np.array(patches, float)

    def _distances(self, bands: Sequence[FloatArray]) -> Iterator[FloatArray]:
        count, _, rows, cols = self._patches.shape
        flat = self._patches.reshape(count, -1)
        for band in bands:
            pad = [(0, 0), ((rows - 1) // 2, rows // 2), ((cols - 1) // 2, cols // 2)]
            windows = sliding_window_view(np.pad(band.astype(float), pad), self._patches.shape[1:])
            windows = windows.reshape(-1, flat.shape[1])
            d = (flat**2).sum(1)[:, None] - 2 * flat @ windows.T + (windows**2).sum(1)
            yield d.clip(0).astype(np.float32).reshape(count, *band.shape[1:])

    def nearest(self, bands: Sequence[FloatArray]) -> Matches:
        """The least d² of each patch, and where it is."""
        d = np.hstack([d.reshape(len(d), -1) for d in self._distances(bands)])
        places = [(b, *at) for b, band in enumerate(bands) for at in np.ndindex(band.shape[1:])]
        return Matches(d.min(1), *np.array(places)[d.argmin(1)].T)

    def regional(self, bands: Sequence[FloatArray]) -> FloatArray:
        """Least d², shape (patch, 25): overall, 4×4, 2×2 of fine bands, 2×2 of coarse bands."""
        maps, n = list(self._distances(bands)), len(bands)
        columns = []
        for side, first, stop in [(1, 0, n), (4, 0, n), (2, 0, n // 2), (2, n // 2, n)]:
            for i, j in np.ndindex(side, side):
                best = np.full(len(self._patches), np.inf, np.float32)
                for d in maps[first:stop]:
                    y, x = (np.arange(length) * side // length for length in d.shape[1:])
                    best = np.minimum(best, d[:, y == i][:, :, x == j].min((1, 2), initial=np.inf))
                columns.append(best)
        out = np.column_stack(columns)
        return np.where(np.isinf(out), out[:, :1], out)


def c2_distances(
    images: Sequence[FloatArray] | FloatArray,
    patches: Sequence[FloatArray] | FloatArray,
    filters: Filters = Filters(),  # noqa: B008
) -> FloatArray:
    """Least d², shape (image, patch)."""
    groups = [patches] if isinstance(patches, np.ndarray) else patches
    matchers = [Matcher(group) for group in groups]
    maps = (c1(image, filters) for image in images)
    return np.array([np.hstack([m.nearest(b).distance_sq for m in matchers]) for b in maps])

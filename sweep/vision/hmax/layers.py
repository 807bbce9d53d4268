"""HMAX's S1 and C1 layers (Serre, Wolf & Poggio 2004)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sweep.vision.arrays import FloatArray
from sweep.vision.compiled import kernel
from sweep.vision.hmax.gabor import Filters
from sweep.vision.hmax.s1_folded import NOISE, respond


def s1(image: ArrayLike, filters: Filters = Filters()) -> FloatArray:
    """HMAX's S1 layer: the responses of Gabor filters at every pixel.

    A response is the absolute correlation with a filter, over the L2 norm of the image under
    the filter's square: from 0 to 1. It is 0 where the square is flat, and in the first
    (size + 1) / 2 and the last (size - 1) / 2 rows and columns.

    Parameters
    ----------
    image : (y, x) array
        Grey levels on any scale. It is not resized.
    filters : Filters

    Returns
    -------
    (scale, orientation, y, x) float32 array

    References
    ----------
    Serre, Wolf & Poggio (2004). A new biologically motivated framework for robust object
    recognition. MIT AI Memo 2004-026.

    Examples
    --------
    Vertical stripes excite the third orientation, 0°, the most.

    >>> stripes = np.tile([0, 0, 255, 255], (64, 16))
    >>> maps = s1(stripes)
    >>> maps.shape, int(maps[0].max(axis=(1, 2)).argmax())
    ((16, 4, 64, 64), 2)
    """
    pixels = _checked(image)
    height, width = pixels.shape
    rows = np.arange(len(filters.sizes_px) * height).reshape(-1, height)
    found = respond(pixels, filters, rows)
    maps = found.reshape(*rows.shape, -1, width).swapaxes(1, 2).copy()
    maps[maps < NOISE] = 0
    return maps


def c1(image: ArrayLike, filters: Filters = Filters()) -> list[FloatArray]:
    """HMAX's C1 layer: local maxima of `s1` over scale and position.

    The pooled squares start at the top left corner and are cut at the far edges.

    Parameters
    ----------
    image : (y, x) array
        Grey levels on any scale. It is not resized.
    filters : Filters

    Returns
    -------
    list of (orientation, y, x) float32 arrays
        One for each band, finest first.

    References
    ----------
    Serre, Wolf & Poggio (2004). A new biologically motivated framework for robust object
    recognition. MIT AI Memo 2004-026.

    Examples
    --------
    >>> [band.shape for band in c1(np.eye(140))[:2]]
    [(4, 35, 35), (4, 28, 28)]
    """
    pixels = _checked(image)
    height, width = pixels.shape
    # S1 is never held in memory whole. Rows that always fall in the same pooling squares are
    # reduced to their maximum as they are computed.
    strips = np.gcd(filters.pool_px, filters.steps_px)
    edges = np.cumsum([0, *-(-height // strips)])
    rows = edges[:-1, None] + np.arange(height) // strips[:, None]
    pooled = respond(pixels, filters, rows.repeat(filters.scales_per_band, axis=0)).copy()

    bands = []
    shapes = filters.c1_shapes(height, width)
    for band, sizes in enumerate(zip(filters.pool_px, filters.steps_px, strips, strict=True)):
        bands.append(np.empty((len(filters.orientations_deg), *shapes[band]), np.float32))
        _pool(pooled[edges[band] : edges[band + 1]], *sizes, bands[-1])
    return normalise(bands, filters.semisaturation) if filters.semisaturation else bands


def normalise(bands: Sequence[FloatArray], semisaturation: float) -> list[FloatArray]:
    """Divide each C1 unit by `semisaturation` plus the norm over the orientations at its place."""
    return [band / (np.linalg.norm(band, axis=0) + np.float32(semisaturation)) for band in bands]


@kernel
def _pool(strips: FloatArray, pool: int, step: int, strip: int, out: FloatArray) -> None:
    """Take maxima over squares.

    `strips` (strip, orientation, x) already holds the maxima over each run of `strip` rows.
    """
    width = strips.shape[2]
    line = np.empty(width, np.float32)
    for y in range(out.shape[1]):
        for orientation in range(len(out)):
            for x in range(width):
                line[x] = 0
            for row in range(y * step // strip, min((y * step + pool) // strip, len(strips))):
                for x in range(width):
                    line[x] = max(line[x], strips[row, orientation, x])
            for x in range(out.shape[2]):
                most = np.float32(0)
                for at in range(x * step, min(x * step + pool, width)):
                    most = max(most, line[np.uintp(at)])
                out[orientation, y, x] = most if most >= NOISE else 0


def _checked(image: ArrayLike) -> FloatArray:
    pixels = np.asarray(image)
    if pixels.ndim != 2 or pixels.size == 0 or pixels.dtype.kind not in "biuf":
        raise ValueError(
            "an image must be real grey levels of shape (y, x), "
            f"not {pixels.dtype} of shape {pixels.shape}"
        )
    if not np.isfinite(pixels).all():
        raise ValueError("an image holds NaN or infinite pixels; replace them with grey levels")
    return pixels.astype(np.promote_types(pixels.dtype, np.float32), copy=False)

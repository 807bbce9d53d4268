"""HMAX's S1 and C1 layers (Serre, Wolf & Poggio 2004)."""

import numpy as np
from scipy import ndimage, signal

from sweep.vision.arrays import FloatArray
from sweep.vision.gabor import Filters


def s1(image: FloatArray, filters: Filters = Filters()) -> FloatArray:  # noqa: B008
    """Normalised Gabor responses, shape (scale, orientation, y, x), float32."""
    image = np.asarray(image, float)
    height, width = image.shape
    out = np.zeros((len(filters.sizes_px), len(filters.orientations_deg), height, width), "f4")
    for scale, n in enumerate(filters.sizes_px):
        if n < min(height, width):
            h = n // 2
            inner = np.s_[h + 1 : height - h, h + 1 : width - h]
            energy = image**2
            for axis in (0, 1):
                energy = ndimage.correlate1d(energy, np.ones(n), axis)
            norm = np.sqrt(np.where(energy > 1e-12, energy, np.inf))[inner]
            response = signal.fftconvolve(image[None, 1:, 1:], filters.weights(scale), "full")
            out[scale, :, *inner] = abs(response[:, n - 1 : 1 - n, n - 1 : 1 - n]) / norm
    return out


def c1(image: FloatArray, filters: Filters = Filters()) -> list[FloatArray]:  # noqa: B008
    """Local maxima of S1: one (orientation, y, x) float32 array per band."""
    maps = s1(image, filters)
    maps = maps.reshape(-1, filters.scales_per_band, *maps.shape[1:]).max(axis=1)
    bands = []
    for band, pool, step in zip(maps, filters.pool_px, filters.steps_px, strict=True):
        for axis in (1, 2):
            parts = np.moveaxis(band, axis, 0)
            band = np.stack([parts[i : i + pool].max(0) for i in range(0, len(parts), step)], axis)
        bands.append(band)
    return bands

"""The energy of quadrature pairs of Gabor filters, pooled on a grid (Adelson & Bergen 1985)."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import fft

from sweep.vision.arrays import FloatArray


def gabor_energy(
    image: FloatArray,
    wavelengths_px: Sequence[float],
    angles_deg: Sequence[float],
    *,
    sigma_ratio: float,
    aspect: float,
    cells: tuple[int, int],
) -> FloatArray:
    """The mean amplitude in each cell, shape (wavelength, orientation, row, column).

    A grating with a filter's wavelength and orientation gives the grating's amplitude in grey
    levels, and a flat image gives 0. The image is mirrored at its edges. At 0° the stripes are
    vertical.
    """
    down, across = (_cell_means(*pair) for pair in zip(cells, image.shape, strict=True))
    energy = np.empty((len(wavelengths_px), len(angles_deg), *cells), np.float32)
    for scale, wavelength in enumerate(wavelengths_px):
        sigma = sigma_ratio * wavelength
        margin = math.ceil(3 * sigma / min(aspect, 1))
        shape = [fft.next_fast_len(side + 2 * margin) for side in image.shape]
        pads = [
            (margin, full - side - margin) for full, side in zip(shape, image.shape, strict=True)
        ]
        spectrum = fft.fft2(np.pad(image.astype(np.float32), pads, "symmetric"))
        for turn, angle in enumerate(angles_deg):
            response = fft.ifft2(spectrum * _transfer(*shape, wavelength, angle, sigma, aspect))
            inside = response[margin:, margin:][: image.shape[0], : image.shape[1]]
            energy[scale, turn] = down @ np.abs(inside) @ across.T
    return energy


@lru_cache(maxsize=64)
def _transfer(
    rows: int, columns: int, wavelength: float, angle_deg: float, sigma: float, aspect: float
) -> FloatArray:
    """The spectrum of a complex Gabor filter.

    A multiple of the envelope is subtracted, so that the filter sums to 0.
    """
    frequency = fft.fftfreq(columns) + 1j * fft.fftfreq(rows)[:, None]
    turned = frequency * np.exp(1j * math.radians(angle_deg))

    def envelope(centre: float) -> FloatArray:
        distance_sq = (turned.real - centre) ** 2 + (turned.imag / aspect) ** 2
        return np.asarray(np.exp(-2 * (np.pi * sigma) ** 2 * distance_sq))

    tuned = envelope(1 / wavelength)
    return np.asarray(2 * (tuned - tuned[0, 0] * envelope(0)), np.float32)


def _cell_means(cells: int, pixels: int) -> FloatArray:
    """Averaging weights (cell, pixel). A pixel on a border is shared between the two cells."""
    edges = np.linspace(0, pixels, cells + 1)[:, None]
    covered = np.diff(np.clip(edges - np.arange(pixels), 0, 1), axis=0)
    return np.asarray(covered * cells / pixels, np.float32)

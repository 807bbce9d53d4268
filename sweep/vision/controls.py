"""The features that Serre, Wolf & Poggio compare with C2: SIFT, fragments and grey values.

Images are grey (y, x) arrays on a 0-255 scale.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from PIL import Image

from sweep.vision.arrays import FloatArray
from sweep.vision.compiled import kernel

# SIFT descriptors have no negative entry and a norm of 512, so no two descriptors are further apart
# than this.
NO_KEYPOINT_DISTANCE = 512 * 2**0.5

# A square is flat if its deviations from its mean have a norm below half a grey level.
_FLAT_NORM = 0.5
# How many fragments and window columns are correlated at once, so that the products stay in cache.
_FRAGMENTS, _COLUMNS = 64, 96


def sift_descriptors(image: ArrayLike) -> FloatArray:
    """OpenCV's SIFT descriptors (keypoint, 128), sorted by value; (0, 128) if there are none."""
    pixels = np.clip(np.rint(_grey(image)), 0, 255).astype(np.uint8)
    keypoints, descriptors = cv2.SIFT.create().detectAndCompute(pixels, None)
    if not keypoints:
        return np.empty((0, 128), np.float32)
    found = np.asarray(descriptors, np.float32)
    return found[np.lexsort(found.T[::-1])]


def sample_descriptors(
    descriptors_per_image: Sequence[FloatArray], rng: np.random.Generator, count: int = 1000
) -> FloatArray:
    """Up to `count` of the images' descriptors (reference, 128), in random order."""
    if not any(len(descriptors) for descriptors in descriptors_per_image):
        raise ValueError("SIFT finds no keypoint in these images; use more, or larger, images")
    pool = np.concatenate(descriptors_per_image)
    return pool[rng.permutation(len(pool))[:count]]


def sift_features(descriptors_per_image: Iterable[FloatArray], reference: FloatArray) -> FloatArray:
    """The distance from each reference descriptor to the nearest descriptor of each image.

    The result has shape (image, reference).

    An image without keypoints gets `NO_KEYPOINT_DISTANCE`, as if nothing in it matched at all.
    """
    # The entries are small whole numbers, so float32 holds the expanded squares exactly.
    reference_sq = np.einsum("ij,ij->i", reference, reference)
    rows = []
    for descriptors in descriptors_per_image:
        if len(descriptors) == 0:
            rows.append(np.full(len(reference), NO_KEYPOINT_DISTANCE))
            continue
        partial = -2 * descriptors @ reference.T
        partial += np.einsum("ij,ij->i", descriptors, descriptors)[:, None]
        rows.append(np.sqrt(np.maximum(partial.min(axis=0) + reference_sq, 0)))
    return np.array(rows, np.float32).reshape(len(rows), len(reference))


def grey_template(image: ArrayLike, shape: tuple[int, int]) -> FloatArray:
    """The image's grey values at `shape` (rows, columns; bicubic, antialiased), as one vector."""
    if min(shape) < 1:
        raise ValueError(f"a template needs at least one row and one column, not {shape}")
    resized = Image.fromarray(_grey(image)).resize(shape[::-1], Image.Resampling.BICUBIC)
    return np.array(resized).ravel()


def sample_fragments(
    images: Sequence[ArrayLike],
    rng: np.random.Generator,
    count: int = 1000,
    smallest: int = 8,
    largest: int = 32,
) -> list[FloatArray]:
    """Cut squares from random places in random images.

    The side of each square is drawn uniformly from the sides that fit its image.
    """
    if not 2 <= smallest <= largest:
        raise ValueError(f"fragment sides must rise from 2 px or more, not {smallest} to {largest}")
    sources = [image for image in map(_grey, images) if min(image.shape) >= smallest]
    if not sources:
        raise ValueError(f"no image is large enough for a fragment of {smallest}×{smallest} px")
    fragments = []
    for _ in range(count):
        source = sources[rng.integers(len(sources))]
        side = rng.integers(smallest, min(largest, *source.shape) + 1)
        top, left = rng.integers(np.subtract(source.shape, side) + 1)
        fragments.append(source[top : top + side, left : left + side].copy())
    return fragments


def fragment_features(images: Iterable[ArrayLike], fragments: Sequence[ArrayLike]) -> FloatArray:
    """Each square fragment's best normalised correlation with each image, (image, fragment).

    A flat fragment or window correlates 0 with anything, and a fragment that does not fit inside
    an image gives 0. Pass many images at once: they share the fragments' preparation.

    The image is cut into overlapping strips of rows. A Fourier transform down a strip leaves, at
    each frequency, a short correlation along the row. That correlation and the inverse transform
    are both matrix products over many fragments. Together they need about a third of the direct
    method's arithmetic.
    """
    units = [_unit_fragment(fragment) for fragment in fragments]
    sides = np.array([len(unit) for unit in units])
    groups = [
        members[start : start + _FRAGMENTS]
        for members in (np.flatnonzero(sides == side) for side in np.unique(sides))
        for start in range(0, len(members), _FRAGMENTS)
    ]

    @lru_cache(maxsize=2 * len(groups))
    def spectra(group: int, length: int) -> FloatArray:
        return _fragment_spectra(np.array([units[i] for i in groups[group]]), length)

    rows = []
    for image in map(_grey, images):
        centred = image - image.mean()
        sums, squares = cv2.integral2(centred, sdepth=cv2.CV_64F, sqdepth=cv2.CV_64F)
        row = np.zeros(len(units), np.float32)
        for group, members in enumerate(groups):
            side = int(sides[members[0]])
            if side <= min(image.shape):
                scales = _inverse_norms(np.asarray(sums), np.asarray(squares), side)
                # Strips of equal height, about twice the fragment's side, need the least
                # arithmetic.
                step = -(-len(scales) // max(round(len(scales) / (2 * side)), 1))
                row[members] = _correlate(centred, scales, spectra(group, step + side - 1), step)
        rows.append(np.clip(row, -1, 1))
    return np.array(rows, np.float32).reshape(len(rows), len(units))


def _grey(image: ArrayLike) -> FloatArray:
    pixels = np.asarray(image, np.float32)
    if pixels.ndim != 2 or pixels.size == 0:
        raise ValueError(f"expected a grey (y, x) image, not shape {pixels.shape}")
    if not np.isfinite(pixels).all():
        raise ValueError("the image holds NaN or infinity")
    return pixels


def _unit_fragment(fragment: ArrayLike) -> FloatArray:
    pixels = _grey(fragment).astype(np.float64)
    if pixels.shape[0] != pixels.shape[1]:
        raise ValueError(f"fragments must be square, not of shape {pixels.shape}")
    pixels -= pixels.mean()
    norm = float(np.linalg.norm(pixels))
    return pixels / (norm if norm >= _FLAT_NORM else np.inf)


@lru_cache(maxsize=256)
def _fourier(length: int) -> tuple[FloatArray, FloatArray]:
    """The real Fourier transform and its inverse as matrices; real and imaginary rows alternate."""
    forward = np.fft.rfft(np.eye(length)).view(np.float64).T
    return forward.astype(np.float32), np.linalg.pinv(forward, rcond=1e-9).astype(np.float32)


def _fragment_spectra(units: FloatArray, length: int) -> FloatArray:
    """The fragments' spectra, as real matrices that multiply by the complex conjugate.

    The shape is (frequency, part × fragment, part × x), where the part is real or imaginary.
    """
    spectrum = np.fft.rfft(units, length, axis=1).transpose(1, 0, 2)
    blocks = [[spectrum.real, spectrum.imag], [-spectrum.imag, spectrum.real]]
    return np.ascontiguousarray(np.block(blocks), np.float32)


def _correlate(image: FloatArray, scales: FloatArray, spectra: FloatArray, step: int) -> FloatArray:
    """Each fragment's best correlation, taking `step` rows of windows at a time."""
    n_frequencies, n_fragments, side = len(spectra), spectra.shape[1] // 2, spectra.shape[2] // 2
    forward, inverse = _fourier(step + side - 1)
    best = np.full((n_fragments, _COLUMNS), -np.inf, np.float32)
    for top in range(0, scales.shape[0], step):
        for left in range(0, scales.shape[1], _COLUMNS):
            scale = np.ascontiguousarray(scales[top : top + step, left : left + _COLUMNS])
            height, width = scale.shape
            strip = image[top : top + height + side - 1, left : left + width + side - 1]
            shifted = sliding_window_view(forward[:, : len(strip)] @ strip, width, axis=1)
            products = spectra @ shifted.reshape(n_frequencies, 2 * side, width)
            matches = inverse[:height] @ products.reshape(2 * n_frequencies, -1)
            _keep_best(matches.reshape(height, n_fragments, width), scale, best)
    return np.asarray(best.max(axis=1))


@kernel
def _inverse_norms(sums: FloatArray, squares: FloatArray, side: int) -> FloatArray:
    """The reciprocal of each window's norm about its mean, or 0 if the window is flat.

    `sums` and `squares` are the integral images of the pixels and of their squares.
    """
    scales = np.empty((sums.shape[0] - side, sums.shape[1] - side), np.float32)
    for y in range(scales.shape[0]):
        total, energy = sums[y + side] - sums[y], squares[y + side] - squares[y]
        total_right, energy_right = total[side:], energy[side:]
        for x in range(scales.shape[1]):
            norm_sq = energy_right[x] - energy[x] - (total_right[x] - total[x]) ** 2 / side**2
            scales[y, x] = 1 / np.sqrt(np.float32(norm_sq)) if norm_sq >= _FLAT_NORM**2 else 0
    return scales


@kernel
def _keep_best(matches: FloatArray, scales: FloatArray, best: FloatArray) -> None:
    """Update the running maxima `best` (fragment, x) with scaled `matches` (y, fragment, x)."""
    for y in range(matches.shape[0]):
        for fragment in range(matches.shape[1]):
            for x in range(matches.shape[2]):
                best[fragment, x] = max(best[fragment, x], matches[y, fragment, x] * scales[y, x])

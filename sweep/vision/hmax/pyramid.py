"""S1 and C1 of the wider HMAX family: one size of filter, over the image at several sizes."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import cv2
import numpy as np

from sweep.vision.arrays import FloatArray

#: From RGB to luminance, red against green, and yellow against blue.
OPPONENTS = np.array([[0.299, 0.587, 0.114], [0.7, -0.7, 0], [0.4, 0.4, -0.8]], np.float32)


@dataclass(frozen=True)
class Pyramid:
    """The parameters of S1 and C1. They are documented with the model `hmax`."""

    image_sizes_px: tuple[int, ...]
    orientations: int
    wavelength_px: float
    sigma_px: float
    aspect: float
    phase: Literal["even", "odd", "quadrature"]
    signed: bool
    inhibition: float
    step_px: int
    c1_pooling: Literal["max", "mean"]
    power: float

    @cached_property
    def filters(self) -> FloatArray:
        """(filter, y, x), by phase and then orientation. At 0° the stripes are vertical."""
        radius = math.ceil(2.5 * self.sigma_px / min(self.aspect, 1))
        offsets = np.arange(-radius, radius + 1)
        turns = np.exp(1j * np.pi * np.arange(self.orientations) / self.orientations)
        turned = (offsets + 1j * offsets[:, None]) * turns[:, None, None]
        distance_sq = turned.real**2 + (self.aspect * turned.imag) ** 2
        envelope = np.exp(-0.5 * distance_sq / self.sigma_px**2)
        carrier = np.exp(1j * math.tau * turned.real / self.wavelength_px)
        gabors = envelope * (carrier - np.average(carrier, (1, 2), envelope, keepdims=True))
        even, odd = gabors.real, gabors.imag
        chosen = {"even": even, "odd": odd, "quadrature": np.vstack([even, odd])}[self.phase]
        return np.asarray(chosen / abs(chosen).sum((1, 2), keepdims=True), np.float32)

    def c1(self, image: FloatArray) -> list[FloatArray]:
        """A (y, x, channel) band for each size of a grey (y, x) or RGB (y, x, 3) image."""
        planes = image if image.ndim == 2 else cv2.transform(image, OPPONENTS)
        bands = []
        for size in self.image_sizes_px:
            zoom = size / math.sqrt(image.shape[0] * image.shape[1])
            height, width = (
                self.step_px * max(1, round(zoom * side / self.step_px)) for side in image.shape[:2]
            )
            method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR
            resized = cv2.resize(planes, (width, height), interpolation=method)
            s1 = (self.s1(np.asarray(plane, np.float32)) for plane in cv2.split(resized))
            bands.append(np.dstack([self.pool(each) for each in s1]))
        return bands

    def s1(self, plane: FloatArray) -> FloatArray:
        """Rectified responses (channel, y, x). If `signed`, the positive ones come first."""
        found = np.empty((len(self.filters), *plane.shape), np.float32)
        for weights, response in zip(self.filters, found, strict=True):
            cv2.filter2D(plane, -1, weights, response)
        if self.phase == "quadrature" and not self.signed:
            strength = np.sqrt(np.add(*np.split(found**2, 2)))
        else:
            strength = abs(found)
        if self.inhibition:
            strength -= self.inhibition * strength.max(axis=0)
            np.maximum(strength, 0, out=strength)
        if self.signed:
            signed = np.empty((2, *found.shape), np.float32)
            np.subtract(strength, np.multiply(strength, found > 0, out=signed[0]), out=signed[1])
            return signed.reshape(-1, *plane.shape)
        return np.asarray(strength)

    def pool(self, s1: FloatArray) -> FloatArray:
        """C1 (y, x, channel), with a unit in the middle of each square of `step_px`."""
        step = self.step_px
        if self.c1_pooling == "mean":
            down, across = (_gaussian_means(length, step) for length in s1.shape[1:])
            pooled = down @ s1 @ across.T
        else:
            square, middles = np.ones((2 * step, 2 * step), np.uint8), slice(step // 2, None, step)
            pooled = np.array([cv2.dilate(channel, square)[middles, middles] for channel in s1])
        return np.ascontiguousarray(pooled.transpose(1, 2, 0)) ** self.power


@lru_cache(maxsize=256)
def _gaussian_means(length: int, step: int) -> FloatArray:
    """Gaussian averaging weights (unit, pixel), cut off two steps from each unit's centre."""
    steps = (np.arange(length) + 0.5) / step - (np.arange(length // step)[:, None] + 0.5)
    weights = np.exp(-0.5 * (steps / 0.6) ** 2) * (abs(steps) < 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

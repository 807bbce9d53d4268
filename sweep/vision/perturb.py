"""Perturb test images, to measure how much of each change a representation tolerates."""

import math
from dataclasses import asdict, dataclass

import numpy as np

from sweep.vision.arrays import FloatArray


@dataclass(frozen=True, slots=True)
class Perturbation:
    """Scale, turn and shift in one resampling; then blur, change contrast and add noise.

    Areas that move in from beyond the frame get the median grey of the image's outermost pixels.
    That continues a plain backdrop, and neither mirrors the object nor smears it into stripes.

    Attributes
    ----------
    shift_px : distance moved, in a direction drawn for each image.
    scale : magnification about the centre.
    rotation_deg : anticlockwise, about the centre.
    contrast : factor on each pixel's distance from the image's mean; −1 gives the negative.
    blur_px : σ of a Gaussian.
    noise : standard deviation of Gaussian noise, in grey levels.
    """

    shift_px: float = 0
    scale: float = 1
    rotation_deg: float = 0
    contrast: float = 1
    blur_px: float = 0
    noise: float = 0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not math.isfinite(value):
                raise ValueError(f"{name} must be a finite number, not {value}")
            if name in ("shift_px", "blur_px", "noise") and value < 0:
                raise ValueError(f"{name} must be 0 or more, not {value}")
        if self.scale <= 0:
            raise ValueError(f"scale must be more than 0, not {self.scale}")

    @property
    def is_identity(self) -> bool:
        """Whether `apply` leaves every image as it is."""
        return self == Perturbation()

    def apply(self, image: FloatArray, rng: np.random.Generator) -> FloatArray:
        """The changed (y, x) image: float32, of the same shape, clipped to 0-255.

        Equal generators give the same direction and noise pattern whatever the amounts, so the
        points of a curve are paired. The identity returns `image` itself.
        """
        if image.ndim != 2 or image.size == 0:
            raise ValueError(f"expected a grey (y, x) image, not shape {image.shape}")
        if self.is_identity:
            return image
        direction = rng.uniform(0, 2 * np.pi)
        result: FloatArray = image.astype(np.float64)
        if (self.shift_px, self.scale, self.rotation_deg) != (0, 1, 0):
            result = self._move(result, direction)
        result = _blur(result, self.blur_px)
        result += (self.contrast - 1) * (result - result.mean())
        if self.noise:
            result += rng.normal(0, self.noise, result.shape)
        return np.clip(result, 0, 255).astype(np.float32)

    def _move(self, image: FloatArray, direction: float) -> FloatArray:
        from scipy.ndimage import affine_transform

        fill = np.median(np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]]))
        if self.scale < 1:
            # Blur before shrinking, to avoid aliasing. A pixel's own blur is taken as σ = ½, and is
            # widened to the blur of the coarser pixels.
            image = _blur(image, math.sqrt(1 - self.scale**2) / (2 * self.scale))
        angle = math.radians(self.rotation_deg)
        cos, sin = math.cos(angle), math.sin(angle)
        to_source = np.array([[cos, sin], [-sin, cos]]) / self.scale
        centre = (np.array(image.shape) - 1) / 2
        shift = self.shift_px * np.array([math.sin(direction), math.cos(direction)])
        offset = centre - to_source @ (centre + shift)
        # Cubic splines, since linear interpolation would add a blur that varies with the shift.
        moved = affine_transform(image, to_source, offset, order=3, mode="grid-constant", cval=fill)
        return np.asarray(moved)


def _blur(image: FloatArray, sigma_px: float) -> FloatArray:
    from scipy.ndimage import gaussian_filter

    # A Gaussian much wider than the image just gives the mean, so σ is capped to save time.
    return np.asarray(gaussian_filter(image, min(sigma_px, 2 * max(image.shape)), mode="reflect"))

"""The parameters of HMAX's S1 and C1 layers, and the Gabor filters that they define."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from sweep.vision.arrays import FloatArray


def gabor(
    size_px: int, *, wavelength_px: float, sigma_px: float, aspect: float, angle_deg: float
) -> FloatArray:
    """An even Gabor filter, cut to a disc, with zero mean and unit norm over its square.

    The shape is (size_px, size_px). At 0° the stripes are vertical, and at 90° horizontal.
    """
    offsets = np.arange(size_px) - (size_px - 1) / 2
    position = offsets + 1j * offsets[:, None]
    turned = position * np.exp(1j * math.radians(angle_deg))
    envelope = np.exp(-0.5 * (turned.real**2 + (aspect * turned.imag) ** 2) / sigma_px**2)
    carrier = np.cos(math.tau * turned.real / wavelength_px)
    weights = np.where(abs(position) <= size_px / 2, envelope * carrier, 0)
    weights -= weights.mean()
    norm = np.linalg.norm(weights)
    if not norm > 1e-9:
        raise ValueError(
            f"a {size_px} px filter of wavelength {wavelength_px:g} px is flat; "
            "use a larger filter or a shorter wavelength"
        )
    return np.asarray(weights / norm)


@dataclass(frozen=True, slots=True)
class Filters:
    """The parameters of S1 and C1. The defaults are those of Serre et al. (2004).

    Parameters
    ----------
    sizes_px : tuple of int
        The side of each scale's filters. All must be odd.
    wavelength_divisor, wavelength_divisor_step : float
        Scale k, from 0, has the wavelength
        `2 * sizes_px[k] / (wavelength_divisor - k * wavelength_divisor_step)`.
    sigma_ratio : float
        The envelope's σ across the stripes, in wavelengths.
    aspect : float
        The envelope's σ across the stripes divided by its σ along them.
    orientations_deg : tuple of float
        At 0° the stripes are vertical, and at 90° horizontal.
    scales_per_band : int
        How many consecutive scales each C1 band takes the maximum over.
    pool_px : tuple of int
        The side of the squares that each band takes the maximum over.
    pool_overlap : int
        Band b has a square every `pool_px[b] // pool_overlap` pixels.
    semisaturation : float, optional
        Divide each C1 unit by this constant plus the norm over the orientations at its position.
        Serre et al. have no such normalisation.

    References
    ----------
    Serre, Wolf & Poggio (2004). A new biologically motivated framework for robust object
    recognition. MIT AI Memo 2004-026.

    Examples
    --------
    >>> Filters().c1_shapes(140, 180)[:2]
    [(35, 45), (28, 36)]
    >>> Filters(sizes_px=(7, 9), pool_px=(8,), orientations_deg=(0, 90)).weights(1).shape
    (2, 9, 9)
    """

    sizes_px: tuple[int, ...] = tuple(range(7, 39, 2))
    wavelength_divisor: float = 4.0
    wavelength_divisor_step: float = 0.05
    sigma_ratio: float = 0.8
    aspect: float = 0.3
    orientations_deg: tuple[float, ...] = (90, -45, 0, 45)
    scales_per_band: int = 2
    pool_px: tuple[int, ...] = tuple(range(8, 24, 2))
    pool_overlap: int = 2
    semisaturation: float | None = None

    def __post_init__(self) -> None:
        for name in ("sizes_px", "orientations_deg", "pool_px"):
            values = getattr(self, name)
            if np.ndim(values) != 1 or len(values) == 0:
                raise ValueError(f"{name} must be a list of one or more numbers, not {values!r}")
            object.__setattr__(self, name, tuple(values))  # A list would not hash.

        self._require("sizes_px", Integral, at_least=3)
        for name in ("scales_per_band", "pool_px", "pool_overlap"):
            self._require(name, Integral, at_least=1)
        for name in ("wavelength_divisor", "wavelength_divisor_step", "orientations_deg"):
            self._require(name, Real)
        self._require("sigma_ratio", Real, at_least=0.001)
        self._require("aspect", Real, at_least=0)
        if self.semisaturation is not None:
            self._require("semisaturation", Real, at_least=1e-4)

        scales, bands = len(self.sizes_px), len(self.pool_px)
        if any(size % 2 == 0 for size in self.sizes_px):
            raise ValueError(f"sizes_px must all be odd, to have a centre, not {self.sizes_px}")
        if scales != bands * self.scales_per_band:
            raise ValueError(
                f"{bands} values of pool_px with scales_per_band = {self.scales_per_band} need "
                f"{bands * self.scales_per_band} values of sizes_px, not {scales}"
            )
        if self.pool_overlap > min(self.pool_px):
            raise ValueError(
                f"pool_overlap can be at most the least of pool_px, {min(self.pool_px)}, "
                f"not {self.pool_overlap}"
            )
        if min(self._divisor(0), self._divisor(scales - 1)) <= 0:
            raise ValueError(
                "wavelength_divisor - scale × wavelength_divisor_step must be above 0 at all "
                f"{scales} scales; raise the divisor or lower the step"
            )

    def _require(self, name: str, kind: type, *, at_least: float = -math.inf) -> None:
        given = getattr(self, name)
        for value in given if name.endswith(("_px", "_deg")) else [given]:
            if not (isinstance(value, kind) and math.isfinite(value) and value >= at_least):  # type: ignore[arg-type,operator]
                wanted = "whole" if kind is Integral else "finite"
                limit = f" of {at_least} or more" if math.isfinite(at_least) else ""
                raise ValueError(f"{name} takes {wanted} numbers{limit}, not {value!r}")

    def _divisor(self, scale: int) -> float:
        return self.wavelength_divisor - scale * self.wavelength_divisor_step

    @property
    def wavelengths_px(self) -> tuple[float, ...]:
        """The wavelength of each scale."""
        return tuple(2 * size / self._divisor(scale) for scale, size in enumerate(self.sizes_px))

    @property
    def steps_px(self) -> tuple[int, ...]:
        """The distance between neighbouring C1 units in each band."""
        return tuple(pool // self.pool_overlap for pool in self.pool_px)

    def weights(self, scale: int) -> FloatArray:
        """The filters of one scale, shape (orientation, size, size)."""
        wavelength = self.wavelengths_px[scale]
        shape = {"sigma_px": self.sigma_ratio * wavelength, "aspect": self.aspect}
        return np.array(
            [
                gabor(self.sizes_px[scale], wavelength_px=wavelength, angle_deg=angle, **shape)
                for angle in self.orientations_deg
            ]
        )

    def c1_shapes(self, height: int, width: int) -> list[tuple[int, int]]:
        """The (rows, columns) of each C1 band of an image."""
        return [(-(-height // step), -(-width // step)) for step in self.steps_px]

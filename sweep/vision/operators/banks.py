"""Banks of two-lobe Gaussian operators (Balas & Sinha 2006, section 3)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import kernel
from sweep.vision.operators.comparisons import Comparison, compare
from sweep.vision.operators.lobes import Grid, Runs, apply_runs, lobe_runs
from sweep.vision.operators.scale_space import ScaleSpace

Gain = Literal["grey", "printed"]
LobeNorm = Literal["printed", "unit"]

# A narrower lobe would fall between the pixels.
MIN_WIDTH_PX = 0.1
# The shape of each of a bank's arrays, for one operator.
_SHAPES = {"centres": (2, 2), "widths": (2, 2), "signs": (2,), "angles": (), "sigmas": ()}
_SHAPES |= {"turns": (2,), "orders": (2,), "weights": ()}


@dataclass(frozen=True, slots=True, eq=False)
class Bank:
    """Operators made of two Gaussian lobes each, the positive one first.

    Attributes
    ----------
    centres : (operator, lobe, 2) row and column, in pixels, not rounded.
    widths : (operator, lobe, 2) standard deviations along the lobe's own axis and across it.
    signs : (operator, lobe) +1, −1, or 0 for a lobe that is left out.
    angles : (operator,) direction of the axis in radians, from the columns toward the rows.
    sigmas : (operator,) the family's nominal σ, which sets the gain.
    turns : (operator, lobe) angle from the operator's axis to the lobe's own, in radians.
    orders : (operator, lobe) 0 for a Gaussian; 1 or 2 for that derivative along the lobe's axis.
    weights : (operator,) multiplies the response, after the lobes are compared.
    """

    centres: FloatArray
    widths: FloatArray
    signs: FloatArray
    angles: FloatArray
    sigmas: FloatArray
    turns: FloatArray
    orders: FloatArray
    weights: FloatArray

    def __post_init__(self) -> None:
        for name, tail in _SHAPES.items():
            values, shape = getattr(self, name), (len(self.sigmas), *tail)
            if values.shape != shape or np.count_nonzero(np.isfinite(values)) < values.size:
                raise ValueError(f"a bank's {name} must be finite, of shape {shape}")
        if np.count_nonzero(self.widths < MIN_WIDTH_PX) or np.count_nonzero(self.sigmas <= 0):
            raise ValueError(f"lobes must be at least {MIN_WIDTH_PX} px wide; raise sigma")
        if not set(self.orders.ravel().tolist()) <= {0, 1, 2}:
            raise ValueError("a lobe's order must be 0, 1 or 2")

    def __len__(self) -> int:
        return len(self.sigmas)

    def __getitem__(self, operators: slice | IntArray) -> "Bank":
        return Bank(*(getattr(self, field.name)[operators] for field in fields(self)))

    @classmethod
    def join(cls, banks: Sequence["Bank"]) -> "Bank":
        """One bank of all their operators, in order."""
        return cls(*(np.concatenate([getattr(b, f.name) for b in banks]) for f in fields(cls)))

    def resized(self, old: Sequence[int], new: Sequence[int]) -> "Bank":
        """Adapt the bank to images of shape `new`, keeping the lobes' relative positions.

        Lobes keep their shape, and their share of the image's area.
        """
        zooms = np.divide(new, old)
        zoom = np.sqrt(zooms.prod())
        centres = np.clip(self.centres * zooms + (zooms - 1) / 2, 0, np.subtract(new, 1))
        widths = np.maximum(self.widths * zoom, MIN_WIDTH_PX)
        return replace(self, centres=centres, widths=widths, sigmas=self.sigmas * zoom)


def draw_bank(
    rng: np.random.Generator,
    shape: tuple[int, int],
    *,
    size: int,
    separation: float,
    sigma: float,
    surround_ratio: float = 1.6,
    lobe_ratio: float = 1.0,
    elongation: float = 1.0,
    single_lobe: bool = False,
    lobe_order: int = 0,
    turn_lobes: bool = False,
) -> Bank:
    """Draw `size` operators for images of `shape` (rows, columns).

    The orientation is drawn uniformly from the angles at which the operator fits. The position is
    then drawn uniformly from the places where both lobe centres lie inside the image. Each operator
    takes three numbers from `rng` whatever the parameters, so equal seeds give paired families, and
    a smaller bank is a prefix of a larger one.

    Parameters
    ----------
    rng : numpy.random.Generator
    shape : (int, int)
    size : int
    separation : float
        Distance between the lobes, in units of `sigma`; 0 is centre-surround.
    sigma : float
        Width of the negative lobe, in pixels.
    surround_ratio, lobe_ratio : float
        How many times narrower the positive lobe is. `surround_ratio` applies at a separation of 0,
        and `lobe_ratio` at any other.
    elongation : float
        A lobe's width across the operator's axis over its width along it. Their geometric mean
        stays as it was.
    single_lobe : bool
        A control with only the positive lobe, of width `sigma`.
    lobe_order : 0 for Gaussian lobes; 1 or 2 for that derivative, each at its own random angle.
    turn_lobes : give Gaussian lobes their own random angles too, which shows if they are elongated.

    Returns
    -------
    Bank

    References
    ----------
    Balas & Sinha (2006). Receptive field structures for recognition. Neural Computation 18.

    Examples
    --------
    >>> bank = draw_bank(np.random.default_rng(0), (48, 64), size=3, separation=6, sigma=2)
    >>> np.linalg.norm(bank.centres[:, 0] - bank.centres[:, 1], axis=1).round()
    array([12., 12., 12.])
    """
    positive = {
        "size": size,
        "sigma": sigma,
        "surround_ratio": surround_ratio,
        "lobe_ratio": lobe_ratio,
        "elongation": elongation,
        "the images' shorter side": min(shape),
    }
    for name, value in positive.items():
        if not 0 < value < np.inf:
            raise ValueError(f"{name} must be positive, not {value}")
    if not separation >= 0:
        raise ValueError(f"separation must be 0 or more, not {separation}")
    ratio = 1 if single_lobe else lobe_ratio if separation else surround_ratio
    if not separation and ratio == 1 and not single_lobe:
        raise ValueError("equal lobes at separation 0 cancel; use a surround_ratio other than 1")

    extent, distance = (shape[0] - 1.0, shape[1] - 1.0), float(separation * sigma)
    if distance > (diagonal := np.hypot(*extent)):
        raise ValueError(
            f"lobes {distance:g} px apart do not fit images of {shape[0]}×{shape[1]} px; "
            f"keep separation × sigma within {np.floor(diagonal):g}"
        )
    centres, angles = _place(rng.random((size, 3)), extent, distance)
    widths = [[own * elongation**-0.5, own * elongation**0.5] for own in (sigma / ratio, sigma)]
    turns = np.zeros((size, 2))
    if lobe_order or turn_lobes:
        # The angles use their own random stream, so that drawing them does not move the lobes.
        turns = rng.spawn(1)[0].uniform(0, 2 * np.pi, (size, 2))
    return Bank(
        centres=centres,
        widths=np.array([widths]).repeat(size, axis=0),
        signs=np.array([[1.0, 0.0 if single_lobe else -1.0]]).repeat(size, axis=0),
        angles=angles,
        sigmas=np.full(size, float(sigma)),
        turns=turns,
        orders=np.full((size, 2), float(lobe_order)),
        weights=np.ones(size),
    )


def bank_responses(
    images: FloatArray | ScaleSpace,
    bank: Bank,
    *,
    gain: Gain = "grey",
    lobe_norm: LobeNorm = "printed",
    comparison: Comparison = "difference",
) -> FloatArray:
    """The response of each two-lobe operator of a bank to each image.

    With `lobe_norm="printed"` a lobe is the paper's equation 3.2, exp(−r²/2σ²) / (√(2π) σ), which
    sums to √(2π) σ. `gain="grey"` divides the operator by that sum for its nominal σ, giving grey
    levels, and `gain="printed"` does not divide. With `lobe_norm="unit"` each lobe sums to 1 inside
    the image, whatever the gain. Pixels outside the image add nothing.

    `comparison` combines the lobes' responses a and b into a − b (`"difference"`), its `"sign"`, or
    (a − b) / (a + b + 1 grey level) (`"contrast"`). A derivative lobe has weights of both signs, so
    a + b is computed with the absolute values of the weights.

    A response is the same, bit for bit, whichever other images and operators come with it.

    Parameters
    ----------
    images : (image, y, x) array, or ScaleSpace
        A `ScaleSpace` of the images gives the same responses, to within float32 rounding, and is
        faster where it serves many operators or many calls.
    bank : Bank
        From `draw_bank`, for images of this shape.
    gain : {"grey", "printed"}
    lobe_norm : {"printed", "unit"}

    Returns
    -------
    (image, operator) float32 array

    References
    ----------
    Balas & Sinha (2006). Receptive field structures for recognition. Neural Computation 18.

    Examples
    --------
    Lobes that each sum to 1 cancel on a flat image.

    >>> bank = draw_bank(np.random.default_rng(0), (48, 64), size=3, separation=6, sigma=2)
    >>> responses = bank_responses(np.full((2, 48, 64), 128), bank, lobe_norm="unit")
    >>> responses.shape, np.allclose(responses, 0, atol=1e-3)
    ((2, 3), True)
    """
    if not isinstance(images, ScaleSpace):
        images = np.ascontiguousarray(images, np.float32)
        if images.ndim != 3 or images.size == 0:
            raise ValueError(f"expected a stack of images (image, y, x), not shape {images.shape}")
    count, height, width = images.shape
    lobes = _lobes(bank, (height, width), "grey" if comparison == "contrast" else gain, lobe_norm)

    def parts(source: FloatArray | ScaleSpace) -> Iterator[tuple[FloatArray, Runs]]:
        if isinstance(source, ScaleSpace):
            shares = source.divide(lobes)
        else:
            shares = [(source, Grid.of_pixels((height, width)), lobes)]
        for samples, grid, own in shares:
            yield from ((samples, runs) for runs in lobe_runs(own, grid, lobe_norm == "unit"))

    def sums() -> FloatArray:
        magnitudes = images.magnitudes() if isinstance(images, ScaleSpace) else abs(images)
        positive = ((s, runs._replace(weights=abs(runs.weights))) for s, runs in parts(magnitudes))
        return apply_runs(positive, count, len(bank))

    differences = apply_runs(parts(images), count, len(bank))
    if not np.isfinite(differences).all():
        raise ValueError("images hold NaN or infinite pixels; replace them with grey levels")
    responses = compare(differences, sums, comparison)
    responses *= bank.weights.astype(np.float32)
    return responses


def operator_kernels(
    bank: Bank, shape: tuple[int, int], *, gain: Gain = "grey", lobe_norm: LobeNorm = "printed"
) -> FloatArray:
    """The positive lobes minus the negative ones, as images (operator, row, column)."""
    kernels = np.zeros((len(bank), *shape), np.float32)
    lobes = _lobes(bank, shape, gain, lobe_norm)
    for first, table, weights in lobe_runs(lobes, Grid.of_pixels(shape), lobe_norm == "unit"):
        runs = np.split(weights, table[:, 2].cumsum())[:-1]
        for (row, left, length, lobe), run in zip(table, runs, strict=True):
            kernels[first + lobe // 2, row, left : left + length] += run
    return kernels


@kernel
def _place(
    draws: FloatArray, extent: tuple[float, float], distance: float
) -> tuple[FloatArray, FloatArray]:
    """Centres and angles from uniform `draws` (operator, 3), spread over the angles that fit."""
    low = np.arccos(min(extent[1] / distance, 1.0)) if distance else 0.0
    high = np.arcsin(min(extent[0] / distance, 1.0)) if distance else np.pi / 2
    centres, angles = np.empty((len(draws), 2, 2)), np.empty(len(draws))
    for k in range(len(draws)):
        quadrant, fraction = divmod(4 * draws[k, 0], 1.0)
        # Odd quadrants mirror the first.
        start = np.pi / 2 - high if quadrant % 2 else low
        angles[k] = quadrant * np.pi / 2 + start + fraction * (high - low)
        for axis, direction in enumerate((np.sin(angles[k]), np.cos(angles[k]))):
            half = distance / 2 * direction
            middle = abs(half) + draws[k, 1 + axis] * (extent[axis] - 2 * abs(half))
            for lobe, centre in enumerate((middle - half, middle + half)):
                centres[k, lobe, axis] = min(max(centre, 0.0), extent[axis])
    return centres, angles


def _lobes(bank: Bank, shape: tuple[int, int], gain: Gain, lobe_norm: LobeNorm) -> FloatArray:
    """Convert a bank to the table of lobes that `lobe_runs` takes."""
    for name, value, choices in (("gain", gain, Gain), ("lobe_norm", lobe_norm, LobeNorm)):
        if value not in get_args(choices):
            raise ValueError(f"{name} must be one of {get_args(choices)}, not {value!r}")
    arrays = (np.asarray(getattr(bank, name), float) for name in _SHAPES if name != "weights")
    lobes, is_inside = _table(shape, gain == "grey", lobe_norm == "printed", *arrays)
    if not is_inside:
        raise ValueError(
            f"the bank has lobes outside images of {shape[0]}×{shape[1]} px; draw it for that shape"
        )
    return lobes


@kernel
def _table(
    shape: tuple[int, int],
    is_grey: bool,
    is_printed: bool,
    centres: FloatArray,
    widths: FloatArray,
    signs: FloatArray,
    angles: FloatArray,
    sigmas: FloatArray,
    turns: FloatArray,
    orders: FloatArray,
) -> tuple[FloatArray, bool]:
    lobes, is_inside = np.empty((len(sigmas), 2, 7)), True
    for k, lobe in np.ndindex(signs.shape):
        (y, x), (length, breadth), scale = centres[k, lobe], widths[k, lobe], signs[k, lobe]
        is_inside &= 0 <= y <= shape[0] - 1 and 0 <= x <= shape[1] - 1
        if is_printed:
            scale /= np.sqrt(2 * np.pi * length * breadth)
            scale /= np.sqrt(2 * np.pi) * sigmas[k] if is_grey else 1
        angle, order = angles[k] + turns[k, lobe], orders[k, lobe]
        for i, value in enumerate((y, x, length, breadth, angle, order, scale)):
            lobes[k, lobe, i] = value
    return lobes, is_inside

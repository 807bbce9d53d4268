"""S1 and C1 of an image set, as stages."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import lru_cache
from operator import attrgetter
from typing import Annotated, Any

from pydantic import Field

from sweep.engine.experiment import Context, Parameters
from sweep.engine.stages import Nodes, stage
from sweep.errors import SpecError
from sweep.experiments.inputs import Images
from sweep.vision.arrays import FloatArray
from sweep.vision.gabor import Filters

_MEMO = Filters()
_SECONDS_PER_RESPONSE = 3.3e-9

Pixels = Annotated[int, Field(ge=1, le=1001)]


class FilterParameters(Parameters):
    sizes_px: tuple[Pixels, ...] = Field(_MEMO.sizes_px, max_length=128)
    """The side of the Gabor filter at each scale."""
    wavelength_divisor: float = _MEMO.wavelength_divisor
    """Scale k, from 0, has the wavelength 2 × size / (this − k × the step)."""
    wavelength_divisor_step: float = _MEMO.wavelength_divisor_step
    """See `wavelength_divisor`."""
    sigma_ratio: float = _MEMO.sigma_ratio
    """The σ of a filter's envelope, in wavelengths."""
    aspect: float = _MEMO.aspect
    """The envelope's width across the stripes over its length along them."""
    orientations_deg: tuple[float, ...] = Field(_MEMO.orientations_deg, max_length=64)
    """The filters' orientations; at 0 the stripes are vertical."""
    scales_per_band: int = _MEMO.scales_per_band
    """How many consecutive scales a C1 band pools."""
    pool_px: tuple[Pixels, ...] = _MEMO.pool_px
    """The side of the square that each band pools."""
    pool_overlap: int = _MEMO.pool_overlap
    """A band's squares are `pool_px` / this apart."""

    @property
    def filters(self) -> Filters:
        return _checked_filters(_filter_values(self))


class C1Parameters(FilterParameters):
    semisaturation: float | None = Field(None, ge=1e-4)
    """Divide each C1 unit by this plus the norm over the orientations at its place, which discounts
    contrast. The memo does not."""

    @property
    def filters(self) -> Filters:
        return _checked_filters((*_filter_values(self), self.semisaturation))


_filter_values = attrgetter(*(field.name for field in fields(Filters)[:-1]))


@lru_cache(maxsize=1024)
def _checked_filters(values: tuple[Any, ...]) -> Filters:
    try:
        filters = Filters(*values)
        for scale in range(len(filters.sizes_px)):
            filters.weights(scale)
    except ValueError as error:
        raise SpecError(f"{error}.") from None
    return filters


def c1_blocks(context: Context, images: Images, filters: Filters) -> Nodes:
    """For each block of images, a list of their C1 bands."""
    return context.once(_c1_blocks, context, images, filters)


def c1_units(context: Context, images: Images, filters: Filters) -> list[int]:
    """How many positions each image's C1 has, over all bands."""
    return context.once(_c1_units, images, filters)


def s1_seconds(pixels: int, filters: Filters) -> float:
    return _SECONDS_PER_RESPONSE * pixels * len(filters.sizes_px) * len(filters.orientations_deg)


@stage(version=1)
def hmax_c1(images: Sequence[FloatArray], filters: Filters) -> list[list[FloatArray]]:
    from sweep.vision.hmax import c1

    return [c1(image, filters) for image in images]


@stage(version=1, kind="inline")
def normalised_c1(block: Sequence[Sequence[FloatArray]], constant: float) -> list[list[FloatArray]]:
    from sweep.vision.hmax import normalise

    return [normalise(bands, constant) for bands in block]


@stage(version=1)
def hmax_s1(images: Sequence[FloatArray], filters: Filters) -> list[FloatArray]:
    from sweep.vision.hmax import s1

    return [s1(image, filters) for image in images]


def _c1_units(images: Images, filters: Filters) -> list[int]:
    units = {s: sum(h * w for h, w in filters.c1_shapes(*s)) for s in set(images.shapes)}
    return [units[shape] for shape in images.shapes]


def _c1_blocks(context: Context, images: Images, filters: Filters) -> Nodes:
    if filters.semisaturation:
        plain = c1_blocks(context, images, replace(filters, semisaturation=None))
        return Nodes(normalised_c1(block, filters.semisaturation) for block in plain)
    units = c1_units(context, images, filters)
    nodes = []
    for block, rows in zip(images.blocks, images.spans(), strict=True):
        size = 4 * len(filters.orientations_deg) * sum(units[rows.start : rows.stop])
        pixels = images.pixels(rows)
        node = hmax_c1(block, filters)
        nodes.append(node.costing(s1_seconds(pixels, filters), disk=size, memory=30 * pixels))
    return Nodes(nodes)

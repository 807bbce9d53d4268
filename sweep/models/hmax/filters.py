"""The parameters of S1 and C1."""

from dataclasses import asdict, dataclass, fields, replace
from functools import lru_cache
from importlib.util import find_spec
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sweep import Parameters
from sweep.errors import SpecError
from sweep.vision.hmax.gabor import Filters

_PAPER = Filters()

Pixels = Annotated[int, Field(ge=1, le=1001)]


@dataclass(frozen=True, slots=True)
class GpuFilters(Filters):
    """Filters whose S1, C1 and C2 are computed on a GPU.

    The field `device` gives their stages different keys from the CPU's.
    """

    device: str = "cuda"


def require_torch() -> None:
    """Require PyTorch. Only stages call this, because the machine that plans needs no GPU."""
    if not find_spec("torch"):
        raise SpecError(
            "device: cuda needs PyTorch. Run `pip install '.[gpu]'` in rfsweep's folder, or use "
            "`device: cpu`."
        )


class FilterParameters(Parameters):
    sizes_px: tuple[Pixels, ...] = Field(_PAPER.sizes_px, max_length=128)
    """The side of the Gabor filter at each scale."""
    wavelength_divisor: float = _PAPER.wavelength_divisor
    """Scale k, counted from 0, has the wavelength 2 × size / (`wavelength_divisor` − k ×
    `wavelength_divisor_step`)."""
    wavelength_divisor_step: float = _PAPER.wavelength_divisor_step
    """See `wavelength_divisor`."""
    sigma_ratio: float = _PAPER.sigma_ratio
    """The σ of a filter's envelope, in wavelengths."""
    aspect: float = _PAPER.aspect
    """The envelope's width across the stripes, divided by its length along them."""
    orientations_deg: tuple[float, ...] = Field(_PAPER.orientations_deg, max_length=64)
    """The filters' orientations; at 0 the stripes are vertical."""
    orientations: int | None = Field(None, ge=1, le=64)
    """This many evenly spaced orientations, in place of `orientations_deg`."""
    scales_per_band: int = _PAPER.scales_per_band
    """How many consecutive scales a C1 band pools."""
    pool_px: tuple[Pixels, ...] = _PAPER.pool_px
    """The side of the square that each band pools."""
    pool_scale: float = Field(1, ge=0.1, le=20)
    """Multiplies every `pool_px`, which is then rounded."""
    pool_overlap: int = _PAPER.pool_overlap
    """The distance between a band's squares is `pool_px` divided by this number."""

    @model_validator(mode="after")
    def _one_way_to_orient(self) -> Self:
        if self.orientations and self.orientations_deg != _PAPER.orientations_deg:
            raise ValueError("give `orientations` or `orientations_deg`, not both.")
        return self

    @property
    def filters(self) -> Filters:
        values = tuple(getattr(self, field.name, field.default) for field in fields(Filters))
        return _checked_filters(values, self.orientations, self.pool_scale)


class C1Parameters(FilterParameters):
    semisaturation: float | None = Field(None, ge=1e-4)
    """Divide each C1 unit by the sum of this constant and the norm of all orientations at the
    unit's place, which discounts contrast. Serre et al. (2004) do not."""
    device: Literal["cpu", "cuda"] = "cpu"
    """`cuda` computes S1, C1 and C2 on an NVIDIA GPU, with the extra `gpu`.

    The values are the same to rounding, and are stored separately.
    """

    @property
    def filters(self) -> Filters:
        return super().filters if self.device == "cpu" else _on_gpu(super().filters)


def even_angles(count: int) -> tuple[float, ...]:
    """Evenly spaced orientations within ±90°, starting at 90°. Serre et al. (2004) use four."""
    return (90.0, *(180 * step / count - 90 for step in range(1, count)))


@lru_cache(maxsize=1024)
def _on_gpu(filters: Filters) -> Filters:
    return GpuFilters(**asdict(filters))


@lru_cache(maxsize=1024)
def _checked_filters(values: tuple[Any, ...], orientations: int | None, scale: float) -> Filters:
    try:
        filters = Filters(*values)
        filters = replace(
            filters,
            orientations_deg=even_angles(orientations)
            if orientations
            else filters.orientations_deg,
            pool_px=tuple(max(1, round(scale * pool)) for pool in filters.pool_px),
        )
        for index in range(len(filters.sizes_px)):
            filters.weights(index)
    except ValueError as error:
        raise SpecError(f"{error}.") from None
    return filters

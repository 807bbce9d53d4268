"""Estimates of the time, disk space and memory that HMAX's stages need, for `Node.costing`."""

from collections.abc import Sequence

from sweep.models.hmax.filters import GpuFilters
from sweep.vision.hmax.gabor import Filters

Estimate = dict[str, float]

_SECONDS_PER_RESPONSE = 3.3e-9
#: Roughly how much faster a GPU is than the reference core, and how much of the host's memory
#: PyTorch and CUDA take.
_GPU_SPEED, _GPU_HOST_BYTES = 15, 2e9


def on_device(filters: Filters, seconds: float, disk: float, memory: float) -> Estimate:
    if isinstance(filters, GpuFilters):
        seconds, memory = seconds / _GPU_SPEED, memory + _GPU_HOST_BYTES
    return {"seconds": seconds, "disk": disk, "memory": memory}


def c1(filters: Filters, pixels: int, units: int) -> Estimate:
    seconds = _SECONDS_PER_RESPONSE * pixels * _depth(filters)
    disk = 4 * len(filters.orientations_deg) * units
    return on_device(filters, seconds, disk, 30 * pixels)


def s1(filters: Filters, pixels: int) -> Estimate:
    values = pixels * _depth(filters)
    return {
        "seconds": 2 * _SECONDS_PER_RESPONSE * values,
        "disk": 4 * values,
        "memory": 16 * values,
    }


def s1_summaries(filters: Filters, pixels: Sequence[int]) -> Estimate:
    """The estimate for a block of images. `pixels` lists the number of pixels in each image."""
    disk, memory = 8 * len(pixels) * _depth(filters), 12 * _depth(filters) * max(pixels)
    return s1(filters, sum(pixels)) | {"disk": disk, "memory": memory}


def _depth(filters: Filters) -> int:
    return len(filters.sizes_px) * len(filters.orientations_deg)

"""S1 and C1 of an image set, as stages."""

from collections.abc import Sequence
from dataclasses import replace

from sweep import Context, ImageBlocks, Nodes, stage
from sweep.for_models import MosaicGroup, lasting
from sweep.models.hmax import costs
from sweep.models.hmax.filters import GpuFilters, require_torch
from sweep.models.hmax.maps import MapLayer, as_maps
from sweep.vision.arrays import FloatArray
from sweep.vision.hmax.gabor import Filters

_S1_BLOCK_BYTES = 32 * 2**20


def maps_of(
    context: Context, images: ImageBlocks, filters: Filters, layer: MapLayer
) -> MosaicGroup:
    return context.once(_s1_maps if layer == "s1" else _c1_maps, context, images, filters)


def c1_blocks(context: Context, images: ImageBlocks, filters: Filters) -> Nodes:
    """For each block of images, a list of their C1 bands."""
    return maps_of(context, images, filters, "c1").tiles


@stage(version=1)
def hmax_c1(images: Sequence[FloatArray], filters: Filters) -> list[list[FloatArray]]:
    if isinstance(filters, GpuFilters):
        require_torch()
        from sweep.vision.hmax import gpu

        return gpu.c1(list(images), filters)
    from sweep.vision.hmax.layers import c1

    return [c1(image, filters) for image in images]


@stage(version=1, kind="inline")
def normalised_c1(block: Sequence[Sequence[FloatArray]], constant: float) -> list[list[FloatArray]]:
    from sweep.vision.hmax.layers import normalise

    return [normalise(bands, constant) for bands in block]


@stage(version=1)
def hmax_s1(images: Sequence[FloatArray], filters: Filters) -> list[FloatArray]:
    if isinstance(filters, GpuFilters):
        require_torch()
        from sweep.vision.hmax import gpu

        return gpu.s1(list(images), filters)
    from sweep.vision.hmax.layers import s1

    return [s1(image, filters) for image in images]


@lasting
def c1_units(images: ImageBlocks, filters: Filters) -> list[int]:
    """How many positions each image's C1 has, over all bands."""
    units = {s: sum(h * w for h, w in filters.c1_shapes(*s)) for s in set(images.shapes)}
    return [units[shape] for shape in images.shapes]


@lasting
def _c1_maps(context: Context, images: ImageBlocks, filters: Filters) -> MosaicGroup:
    if filters.semisaturation:
        plain = c1_blocks(context, images, replace(filters, semisaturation=None))
        blocks = [normalised_c1(block, filters.semisaturation) for block in plain]
    else:
        units = context.once(c1_units, images, filters)
        blocks = [
            hmax_c1(block, filters).costing(
                **costs.c1(filters, images.pixels(rows), sum(units[rows.start : rows.stop]))
            )
            for block, rows in zip(images.blocks, images.spans(), strict=True)
        ]
    return as_maps(context, images, filters, "c1", blocks, images.starts)


def _s1_maps(context: Context, images: ImageBlocks, filters: Filters) -> MosaicGroup:
    depth = len(filters.sizes_px) * len(filters.orientations_deg)
    blocks, starts = [], [0]
    for span in images.spans():
        step = max(1, _S1_BLOCK_BYTES * len(span) // (4 * depth * images.pixels(span)))
        for rows in (span[start : start + step] for start in range(0, len(span), step)):
            node = hmax_s1(images.pick(rows), filters)
            blocks.append(node.costing(**costs.s1(filters, images.pixels(rows))))
            starts.append(rows.stop)
    return as_maps(context, images, filters, "s1", blocks, starts)

"""The mean and the maximum of each S1 or C1 map."""

from collections.abc import Sequence

import numpy as np

from sweep import Context, ImageBlocks, Mosaic, Nodes, Part, Variable, stage
from sweep.models.hmax import costs
from sweep.models.hmax.layers import c1_blocks, hmax_s1
from sweep.models.hmax.maps import MapLayer
from sweep.vision.arrays import FloatArray
from sweep.vision.hmax.gabor import Filters

_STATISTICS = ("mean", "max")

SUMMARY_VARIABLES = {
    "s1_mean": Variable("mean of an S1 map", ("image", "scale", "orientation")),
    "s1_max": Variable("maximum of an S1 map", ("image", "scale", "orientation")),
    "c1_mean": Variable("mean of a C1 map", ("image", "band", "orientation")),
    "c1_max": Variable("maximum of a C1 map", ("image", "band", "orientation")),
}


def summaries(
    context: Context, images: ImageBlocks, filters: Filters, layer: MapLayer
) -> list[Part]:
    """The mean and maximum of each map of a layer. S1 is summarised without being stored."""
    levels = len(filters.sizes_px if layer == "s1" else filters.pool_px)
    shape = len(images), levels, len(filters.orientations_deg)
    if layer == "s1":
        blocks = [
            s1_summaries(block, filters).costing(
                **costs.s1_summaries(filters, [images.pixels([row]) for row in rows])
            )
            for block, rows in zip(images.blocks, images.spans(), strict=True)
        ]
    else:
        blocks = list(map(c1_summaries, c1_blocks(context, images, filters)))
    return [
        Mosaic(f"{layer}_{name}", Nodes(statistic(block, i) for block in blocks), shape, "float32")
        for i, name in enumerate(_STATISTICS)
    ]


@stage(version=1)
def s1_summaries(images: Sequence[FloatArray], filters: Filters) -> FloatArray:
    return np.array([_summarised(hmax_s1.function([image], filters)[0]) for image in images])


@stage(version=1, kind="inline")
def c1_summaries(block: Sequence[Sequence[FloatArray]]) -> FloatArray:
    return np.array([_summarised(bands) for bands in block])


@stage(version=1, kind="inline")
def statistic(block: FloatArray, index: int) -> FloatArray:
    return block[:, :, index]


def _summarised(levels: Sequence[FloatArray]) -> FloatArray:
    """Shape (level, statistic, orientation)."""
    return np.array([(maps.mean((1, 2), float), maps.max((1, 2))) for maps in levels], np.float32)

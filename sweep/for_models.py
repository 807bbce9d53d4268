"""What a subclass of `sweep.Model` may need besides the names in `sweep` itself.

A model that is a plain function needs none of this. The built-in models are written with it.
"""

from sweep.datasets.image_sets import Source, images_at
from sweep.datasets.picked_items import in_block_order, mapped
from sweep.datasets.splits import Stream
from sweep.engine.graph.experiment import lasting
from sweep.engine.graph.mosaics import MosaicGroup
from sweep.modelling.interface import OneSizeModel, Picks, RowBlocks, ShapedLayer, Wanted, matrix

__all__ = [
    "MosaicGroup",
    "OneSizeModel",
    "Picks",
    "RowBlocks",
    "ShapedLayer",
    "Source",
    "Stream",
    "Wanted",
    "images_at",
    "in_block_order",
    "lasting",
    "mapped",
    "matrix",
]

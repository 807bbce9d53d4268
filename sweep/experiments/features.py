"""HMAX features of a set of images.

Maps differ in shape from image to image, so `s1` and `c1` are stored flat, one image after
another, with each image's offset and size beside them.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from sweep.engine.experiment import Context, Labels, Mosaic, Part, Variable, experiment
from sweep.engine.stages import Node, Nodes, stage
from sweep.errors import SpecError
from sweep.experiments.dictionaries import Dictionary, universal_dictionary
from sweep.experiments.inputs import IMAGE_VARIABLES, Images, load_images
from sweep.experiments.layers import c1_blocks, c1_units, hmax_s1, s1_seconds
from sweep.experiments.matching import C2Parameters, Curve, c2_of_all
from sweep.vision.arrays import FloatArray
from sweep.vision.gabor import Filters

_S1_BLOCK_BYTES = 32 * 2**20


class FeatureParameters(C2Parameters):
    layers: tuple[Literal["s1", "c1", "c2"], ...] = Field(("c1", "c2"), min_length=1)
    """The layers to keep. S1 takes about 7 MB an image, and C1 85 kB."""


VARIABLES = {
    "c2": Variable("C2 response", ("image", "patch")),
    "c1": Variable("C1 maps, flat: image, band, orientation, y, x", ("c1_value",)),
    "s1": Variable("S1 maps, flat: image, scale, orientation, y, x", ("s1_value",)),
    "c1_offset": Variable("where the image's values start in `c1`", ("image",)),
    "s1_offset": Variable("where the image's values start in `s1`", ("image",)),
    "height": Variable("height after resizing", ("image",), "px"),
    "width": Variable("width after resizing", ("image",), "px"),
    "patch_size": Variable("the patch's height, in C1 units", ("patch",)),
    **IMAGE_VARIABLES,
}


@experiment(FeatureParameters, VARIABLES)
def features(p: FeatureParameters, context: Context) -> list[Part]:
    """S1, C1 and C2 features of every image."""
    images = load_images(p, context)
    parts: list[Part] = [images.labels, context.once(_sizes, images)]
    if "s1" in p.layers:
        parts += context.once(_s1, images, p.filters)
    if "c1" in p.layers:
        parts += context.once(_c1, context, images, p.filters)
    if "c2" in p.layers:
        if p.dictionary == "specific":
            raise SpecError(
                "dictionary: `specific` needs training images, and `features` has none. "
                "Name the images to cut patches from in `dictionary_images`."
            )
        dictionary = universal_dictionary(p, context)
        parts += context.once(_c2, context, images, p.filters, dictionary, p.curve)
    return parts


@stage(version=1, kind="inline")
def flat_maps(block: Sequence[Sequence[FloatArray]]) -> FloatArray:
    return np.concatenate([level.ravel() for image in block for level in image])


@stage(version=1, kind="inline")
def c2_tile(shards: Sequence[FloatArray], curve: Curve) -> FloatArray:
    return curve(np.hstack(list(shards)))


def _sizes(images: Images) -> Labels:
    heights, widths = zip(*images.shapes, strict=True)
    return Labels(height=heights, width=widths)


def _flat(layer: str, blocks: Nodes, lengths: Sequence[int]) -> list[Part]:
    ends = np.cumsum(lengths)
    tiles = Nodes(map(flat_maps, blocks))
    offsets = Labels(None, **{f"{layer}_offset": ends - lengths})
    return [Mosaic(layer, tiles, (int(ends[-1]),), "float32"), offsets]


def _s1(images: Images, filters: Filters) -> list[Part]:
    depth = len(filters.sizes_px) * len(filters.orientations_deg)

    def blocks() -> Iterator[Node]:
        for span in images.spans():
            step = max(1, _S1_BLOCK_BYTES * len(span) // (4 * depth * images.pixels(span)))
            for start in range(0, len(span), step):
                rows = span[start : start + step]
                size = 4 * depth * images.pixels(rows)
                seconds = 3 * s1_seconds(images.pixels(rows), filters)
                yield hmax_s1(images.pick(rows), filters).costing(
                    seconds, disk=size, memory=4 * size
                )

    return _flat("s1", Nodes(blocks()), [depth * h * w for h, w in images.shapes])


def _c1(context: Context, images: Images, filters: Filters) -> list[Part]:
    lengths = [len(filters.orientations_deg) * n for n in c1_units(context, images, filters)]
    return _flat("c1", c1_blocks(context, images, filters), lengths)


def _c2(
    context: Context, images: Images, filters: Filters, dictionary: Dictionary, curve: Curve
) -> list[Part]:
    shards = c2_of_all(context, images, filters, dictionary, "global")
    tiles = Nodes(c2_tile(Nodes(row), curve) for row in zip(*shards, strict=True))
    counts, heights, _ = zip(*dictionary.groups, strict=True)
    sizes = Labels(dictionary.provenance.provenance, patch_size=np.repeat(heights, counts))
    return [Mosaic("c2", tiles, (len(images), len(dictionary)), "float32"), sizes]

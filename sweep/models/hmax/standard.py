"""HMAX's C1 and C2 as models (Serre, Wolf & Poggio 2004)."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from sweep.datasets.image_sets import ImageBlocks
from sweep.datasets.picking import mapped
from sweep.engine.graph.experiment import Context
from sweep.engine.graph.stages import Nodes, stage
from sweep.errors import SpecError
from sweep.models.hmax.dictionaries import (
    Dictionary,
    Groups,
    PatchParameters,
    dictionary_sources,
    per_image_dictionary,
    specific_dictionary,
    universal_dictionary,
)
from sweep.models.hmax.filters import C1Parameters
from sweep.models.hmax.layers import c1_blocks
from sweep.models.hmax.matching import REGIONS, Curve, c2_blocks, c2_of_all
from sweep.models.interface import (
    Fit,
    Model,
    OneSizeModel,
    Table,
    Training,
    in_blocks,
    matrix,
    required,
    rows_of,
)
from sweep.vision.arrays import FloatArray


class C1(C1Parameters, OneSizeModel):
    """C1 as a vector: by band, then orientation, row and column."""

    power: float = Field(1, ge=0.1, le=2)
    """Raise each unit to this power; 0.5 is a square root."""

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        shapes = self.filters.c1_shapes(*self.fitted_shape(images, rows, fit))
        columns = len(self.filters.orientations_deg) * sum(h * w for h, w in shapes)
        node = c1_vectors(images.pick(rows, c1_blocks(context, images, self.filters)), self.power)
        return Table(Nodes([node]), columns, 2e-9 * len(rows) * columns)

    def column_names(self, fit: Fit) -> list[str]:
        return [
            f"{band}_{angle:g}_{row}_{column}"
            for band, shape in enumerate(self.filters.c1_shapes(*fit.info))
            for angle in self.filters.orientations_deg
            for row, column in np.ndindex(shape)
        ]


class C2(PatchParameters, Model):
    """How well each patch of a dictionary matches C1, at its best place and scale."""

    untrained_defaults: ClassVar[dict[str, Any]] = {"dictionary": "universal"}

    response: Literal["exp", "distance_sq", "distance"] = "exp"
    """C2 as exp(−γd²), or as the d² or d that the MATLAB releases return."""
    gamma: float = Field(1, gt=0)
    """The γ of exp(−γd²). Sweeping it computes no new distances."""
    pooling: Literal["global", "regional"] = "global"
    """`regional` keeps 25 values a patch: overall, on a 4×4 grid, and on a 2×2 grid for the fine
    and for the coarse bands."""

    @property
    def curve(self) -> Curve:
        return Curve(self.response, self.gamma if self.response == "exp" else 0)

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        seen, nested = [], None
        if self.dictionary != "specific":
            found = universal_dictionary(self, context, images.skip_bad)
            if training and self.dictionary == "universal":
                sources = dictionary_sources(self, context, images.skip_bad)
                context.once(refuse_overlap, images, sources)
                seen = [context.once(ImageBlocks.digests, sources, range(len(sources)))]
        elif training and (nest := training.nest):
            count = nest.patches_per_image
            found = per_image_dictionary(
                self, context, images, nest.sources, training.stream, count
            )
            nested = nest.rows, len(training.sources), len(nest.sources)
        else:
            training = required(training, "c2 with `dictionary: specific`")
            found = specific_dictionary(self, context, images, training.sources, training.stream)
        info = {"groups": found.groups, "nested": nested}
        return Fit((found.node,), info, (found.provenance,), tuple(seen))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        groups, nested = tuple(map(tuple, fit.info["groups"])), fit.info["nested"]
        search = self.filters, context.once(Dictionary, fit.nodes[0], groups), self.pooling
        if self.dictionary == "specific":
            blocks = in_blocks(nested[0] if nested else rows)
            found = context.once(c2_blocks, context, images, blocks, *search)
            picks = [rows_of(shard, blocks, rows) for shard in found]
        else:
            picks = [images.pick(rows, shard) for shard in c2_of_all(context, images, *search)]
        shards = Nodes(c2_responses(picked, self.curve) for picked in picks)
        columns = len(search[1]) * (REGIONS if self.pooling == "regional" else 1)
        if nested:
            shards = Nodes([from_first_images(shards, fit.nodes[0], nested[1])])
            columns = columns * nested[1] // nested[2]
        return Table(shards, columns, 5e-9 * len(rows) * columns)


@stage(version=1, kind="inline")
def c1_vectors(maps: Sequence[Sequence[FloatArray]], power: float) -> FloatArray:
    return np.array(mapped(lambda bands: np.concatenate(bands, axis=None) ** power, maps))


@stage(version=1, kind="inline")
def c2_responses(rows: Sequence[FloatArray], curve: Curve) -> FloatArray:
    distance_sq: FloatArray = matrix.function(rows)
    # float32 ends near exp(−87) and float64 near exp(−708), and a feature of zeros is lost.
    if curve.gamma * distance_sq.min(axis=0).max() > 700:
        raise SpecError(f"at gamma {curve.gamma:g}, some features are 0 for every image. Lower it.")
    return curve(distance_sq.astype(float) if curve.gamma * distance_sq.max() > 80 else distance_sq)


@stage(version=1, kind="inline")
def from_first_images(shards: Sequence[FloatArray], groups: Groups, count: int) -> FloatArray:
    """The columns whose patches were cut from the first `count` of the dictionary's images."""
    values = np.hstack(list(shards))
    kept = np.concatenate([group["source"] for group in groups]) < count
    return values[:, kept.repeat(values.shape[1] // len(kept))]


def refuse_overlap(images: ImageBlocks, sources: ImageBlocks) -> None:
    digests = {entry.digest for entry in sources.entries}
    if shared := next((entry for entry in images.entries if entry.digest in digests), None):
        raise SpecError(
            f"dictionary_images: {sources.source.name} holds {shared.name} of "
            f"{images.source.name}, which may be tested. Give images that share none with it, or "
            "use `dictionary: specific`."
        )

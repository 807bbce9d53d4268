"""An image's pixels, and their principal components (Turk & Pentland 1991), as models."""

import math
from collections.abc import Sequence

from pydantic import Field

from sweep import Context, Fit, ImageBlocks, Nodes, Table, Training, stage
from sweep.errors import SpecError
from sweep.for_models import OneSizeModel
from sweep.vision import recognition
from sweep.vision.arrays import FloatArray

#: Components are stored in multiples of this number, so that smaller counts share one fit.
_STORED_COMPONENTS = 256


class Pixels(OneSizeModel):
    """The grey values of the image, at its own size."""

    block_px: int = Field(1, ge=1)
    """Average the pixels over square blocks of this side."""

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        shape = self.fitted_shape(images, rows, fit)
        if self.block_px > min(shape):
            raise SpecError(
                f"blocks of {self.block_px} px do not fit the images. "
                f"Keep `block_px` within {min(shape)}."
            )
        columns = math.prod(side // self.block_px for side in shape)
        node = pixel_codes(images.stack(rows), self.block_px)
        return Table(Nodes([node]), columns, 5e-9 * len(rows) * math.prod(shape))


class Eigenfaces(Pixels):
    """The image's coordinates on the first principal components of the training images' pixels."""

    components: int = Field(50, ge=1, le=100_000)
    """How many components to keep. N training images give at most N − 1."""

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        rows = self.require_training(training, "eigenfaces", other_people=True).rows
        sized = super().fit(context, images, training)
        pixels = super().transform(context, images, rows, sized)
        stored = math.ceil(self.components / _STORED_COMPONENTS) * _STORED_COMPONENTS
        axes = principal_axes(*pixels.shards, stored).costing(
            4e-10 * len(rows) * pixels.columns * min(len(rows), pixels.columns),
            disk=8 * pixels.columns * min(len(rows), stored),
            memory=40 * len(rows) * pixels.columns,
        )
        return sized._replace(nodes=(first_axes(axes, self.components),))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        pixels = super().transform(context, images, rows, fit)
        seconds = pixels.seconds + 1e-10 * len(rows) * pixels.columns * self.components
        return Table(Nodes([projections(*pixels.shards, *fit.nodes)]), self.components, seconds)


@stage(version=1, kind="inline")
def pixel_codes(stack: FloatArray, block_px: int) -> FloatArray:
    return recognition.block_means(stack, block_px)


@stage(version=1)
def principal_axes(codes: FloatArray, count: int) -> list[FloatArray]:
    return list(recognition.principal_axes(codes, count))


@stage(version=1, kind="inline")
def first_axes(fitted: list[FloatArray], count: int) -> list[FloatArray]:
    mean, axes = fitted
    return [mean, axes[:count]]


@stage(version=1, kind="inline")
def projections(codes: FloatArray, fitted: list[FloatArray]) -> FloatArray:
    mean, axes = fitted
    return (codes - mean) @ axes.T

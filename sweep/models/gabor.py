"""Gabor energy, the usual model of complex cells in V1."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sweep import Context, Fit, ImageBlocks, Model, Nodes, Table, stage
from sweep.for_models import matrix
from sweep.models.hmax.filters import even_angles
from sweep.vision.arrays import FloatArray

Wavelength = Annotated[float, Field(gt=2, le=500)]
Count = Annotated[int, Field(ge=1, le=256)]


class Gabor(Model):
    """The amplitude of quadrature pairs of Gabor filters, averaged in each cell of a grid."""

    wavelengths_px: tuple[Wavelength, ...] = Field((4, 8, 16, 32), min_length=1, max_length=32)
    """The wavelength of each scale."""
    orientations: int = Field(8, ge=1, le=64)
    """How many evenly spaced orientations."""
    sigma_ratio: float = Field(0.56, ge=0.1, le=4)
    """The σ of a filter's envelope, in wavelengths; 0.56 passes one octave."""
    aspect: float = Field(1, ge=0.1, le=10)
    """The envelope's width across the stripes, divided by its length along them."""
    cells: tuple[Count, Count] = (8, 8)
    """The rows and columns of the grid, which covers an image of any size."""

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        blocks = context.once(Gabor._blocks, self, images)
        return Table(Nodes([matrix(images.pick(rows, blocks))]), self._columns)

    def column_names(self, fit: Fit) -> list[str]:
        return [
            f"{wavelength:g}_{angle:g}_{row}_{column}"
            for wavelength in self.wavelengths_px
            for angle in even_angles(self.orientations)
            for row, column in np.ndindex(self.cells)
        ]

    @property
    def _columns(self) -> int:
        return len(self.wavelengths_px) * self.orientations * self.cells[0] * self.cells[1]

    def _blocks(self, images: ImageBlocks) -> Nodes:
        settings = self.model_dump(exclude={"seed", "orientations"})
        settings["angles_deg"] = even_angles(self.orientations)
        seconds = 3e-8 * len(self.wavelengths_px) * self.orientations
        return Nodes(
            gabor_features(block, settings).costing(
                seconds * images.pixels(rows), disk=4 * len(rows) * self._columns, memory=3e7
            )
            for block, rows in zip(images.blocks, images.spans(), strict=True)
        )


@stage(version=1)
def gabor_features(images: Sequence[FloatArray], settings: dict[str, Any]) -> FloatArray:
    from sweep.vision.gabor_energy import gabor_energy

    return np.array([gabor_energy(image, **settings).ravel() for image in images])

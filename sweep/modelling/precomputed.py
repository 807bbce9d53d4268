"""Features that another program computed, as a file with a row for each image."""

from collections.abc import Sequence

import numpy as np

from sweep.datasets.image_sets import ImageBlocks
from sweep.datasets.rows import imported_array, in_single_precision, read_image_rows
from sweep.engine.graph.experiment import Context, Labels
from sweep.engine.graph.stages import Nodes
from sweep.errors import DataError, SpecError
from sweep.modelling.interface import Fit, Model, Table, Training, matrix


class Precomputed(Model):
    file: str

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        if images.perturbation:
            raise SpecError(
                f"features: {self.file} holds features of the images as they are, so they cannot "
                "be shifted, turned or otherwise changed. Give the model as a Python file."
            )
        blocks, _ = context.once(_blocks, self.file, images, context)
        return Fit(provenance=(Labels({self.file: {"sha256": blocks.key}}),))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        blocks, columns = context.once(_blocks, self.file, images, context)
        return Table(Nodes([matrix(images.pick(rows, blocks))]), columns)


def _blocks(file: str, images: ImageBlocks, context: Context) -> tuple[Nodes, int]:
    values = read_image_rows(file, images, context).reshape(len(images), -1)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        name = images.entries[is_finite.argmin()].name
        raise DataError(f"{file} has a missing or infinite value for {name}. Fill it in.")
    values = in_single_precision(values, None)
    parts = (values[span.start : span.stop] for span in images.spans())
    return Nodes(map(imported_array, parts)), values.shape[1]

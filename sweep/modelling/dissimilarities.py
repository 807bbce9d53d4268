"""A layer's dissimilarity matrix, computed in strips of rows with only two tiles in memory."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from sweep.engine.graph.experiment import Variable
from sweep.engine.graph.stages import Nodes, stage
from sweep.vision.arrays import FloatArray

Metric = Literal["correlation", "cosine", "euclidean"]
"""A dissimilarity of two images' features: 1 − Pearson's r, 1 − the cosine, or their distance."""

DISSIMILARITY_VARIABLES = {
    **{
        f"{layer}_dissimilarity": Variable(
            f"dissimilarity of two images in {layer.upper()}", ("image", "other_image")
        )
        for layer in ("s1", "c1", "c2")
    },
    "activation_dissimilarity": Variable(
        "dissimilarity of two images' features", ("image", "other_image")
    ),
    "other_image": Variable("the same as `image`", ("other_image",)),
}


def strips_of(tiles: Nodes, shape: tuple[int, int], metric: Metric) -> Nodes:
    """For each tile, the dissimilarities from the tile's images to all images.

    Together the tiles form an (image, feature) array of this `shape`.
    """
    images, length = shape
    rows = images / len(tiles)
    return Nodes(
        dissimilarities(tiles, index, length, metric).costing(
            images * length * (4e-9 + 1e-10 * rows),
            disk=4 * rows * images,
            memory=rows * (40 * length + 8 * images),
        )
        for index in range(len(tiles))
    )


@stage(version=1, kind="inline")
def weighted_strips(strips: Sequence[FloatArray], weights: Sequence[float]) -> FloatArray:
    return np.average(list(strips), axis=0, weights=weights).astype(np.float32)


@stage(version=1)
def kept_rows(tile: FloatArray) -> FloatArray:
    """Store a tile, so that it is not computed again for every strip of the matrix."""
    return tile


@stage(version=1)
def dissimilarities(
    tiles: Sequence[FloatArray], index: int, length: int, metric: Metric
) -> FloatArray:
    """The dissimilarities from one tile's images to every image, shape (image, other image)."""
    ours = _points(tiles[index], length, metric)
    parts = []
    # Each pair is always computed in the same order, so that the matrix is exactly symmetric.
    for other, tile in enumerate(tiles):
        if other < index:
            squares = _squared_distances(_points(tile, length, metric), ours).T
        elif other > index:
            squares = _squared_distances(ours, _points(tile, length, metric))
        else:
            upper = np.triu(_squared_distances(ours, ours), 1)
            squares = upper + upper.T
        # Between unit vectors, half the squared distance equals 1 minus the cosine.
        parts.append(np.sqrt(squares) if metric == "euclidean" else squares / 2)
    return np.hstack(parts, dtype=np.float32)


@stage(version=2)
def model_rdm(features: FloatArray, metric: Metric) -> FloatArray:
    if (features == features[0]).all():
        # Rounding could leave these distances unequal, and their ranks would then be scored.
        return np.zeros((len(features),) * 2, np.float32)
    rdm: FloatArray = dissimilarities.function([features], 0, features.shape[1], metric)
    return rdm


def _points(tile: FloatArray, length: int, metric: Metric) -> FloatArray:
    """A row for each image, which has unit length unless the metric is Euclidean.

    A flat image has no direction. It is pointed along an extra axis, which gives it a dissimilarity
    of 0 from other flat images and of 1 from all the rest.
    """
    points = np.zeros((tile.size // length, length + 1))
    values = points[:, :-1]
    values[...] = tile.reshape(-1, length)
    if metric == "correlation":
        values -= values.mean(axis=1, keepdims=True)
    if metric != "euclidean":
        points[:, -1] = ~values.any(axis=1)
        points /= np.sqrt(np.vecdot(points, points))[:, None]
    return points


def _squared_distances(a: FloatArray, b: FloatArray) -> FloatArray:
    squares: FloatArray = np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * (a @ b.T)
    return squares.clip(0)

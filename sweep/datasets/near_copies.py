"""Find test images that look like a resized or recompressed training image.

Each image is reduced to a thumbnail. Differences along both axes then remove the thumbnail's
smooth shading, which different pictures of one face or object share. What remains survives JPEG
compression and resizing, but not a change of pose or lighting.

Near copies are reported and still scored, because no threshold separates them from new pictures
of an unchanged scene, such as a bowl on a turntable.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sweep.datasets.picked_items import mapped
from sweep.engine.graph.experiment import Variable
from sweep.engine.graph.stages import stage
from sweep.images import resize
from sweep.vision.arrays import BoolArray, FloatArray, IntArray

SIDE_PX = 16
_LEAST_SIMILARITY = 0.995
# In grey levels. Without this floor, rounding noise could make blank images look alike.
_FAINTEST_DETAIL = 0.1
_PRODUCTS_AT_ONCE = 2**22

#: What `find_near_copies` gives. Only a point that has near copies lists them.
NEAR_COPY_VARIABLES = {
    "near_copies": Variable(
        "scored test images that look like a resized or recompressed training image", optional=True
    ),
    "near_copy": Variable(
        "the near copy's place in the image set", ("near",), ragged=True, optional=True, index=True
    ),
    "near_copy_of": Variable(
        "the place of the training image that the near copy resembles",
        ("near",),
        ragged=True,
        optional=True,
        index=True,
    ),
}


@stage(version=1)
def thumbnails(block: Sequence[FloatArray]) -> FloatArray:
    """The detail in each image's thumbnail, as rows (image, cell) of about unit length."""
    small = np.array([resize(image, SIDE_PX, SIDE_PX) for image in block], float)
    detail = np.diff(np.diff(small, axis=1), axis=2).reshape(len(small), -1)
    lengths = np.hypot(np.linalg.norm(detail, axis=1, keepdims=True), _FAINTEST_DETAIL)
    return np.asarray(detail / lengths, np.float32)


@stage(version=1)
def find_near_copies(
    thumbnails: Sequence[FloatArray], places: IntArray, is_copy: BoolArray
) -> dict[str, Any]:
    """Find the test images that are near copies. Exact copies are not counted.

    `thumbnails` and `places` list the training images first, and then the test images.
    """
    n_train = len(places) - len(is_copy)
    train, test = np.split(np.array(mapped(np.array, thumbnails)), [n_train])
    parts = np.array_split(test, 1 + len(test) * n_train // _PRODUCTS_AT_ONCE)
    nearest = np.concatenate([(part @ train.T).argmax(axis=1) for part in parts])
    is_near = ((test * train[nearest]).sum(axis=1) > _LEAST_SIMILARITY) & ~is_copy
    pairs = {"near_copy": places[n_train:][is_near], "near_copy_of": places[nearest[is_near]]}
    return {"near_copies": is_near.sum(), **(pairs if is_near.any() else {})}

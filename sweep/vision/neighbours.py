"""The nearest-neighbour classifier, over the features of any model.

Squared and absolute differences add up over shards of features, so the features never have to be
in memory together. Each shard is (image, feature), with the training images first.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.classifiers import standardize

Distance = Literal["l2", "l1"]
#: For each part of a model, the shards of its features.
Parts = Sequence[Sequence[FloatArray]]

DISTANCES_AT_ONCE, _COLUMNS = 2**25, 1024
#: Distances are equal if they differ by less than this share of their size plus the spread of the
#: training images.
_ROUNDING = 1e-12


def nearest_neighbours(
    parts: Parts,
    weights: Sequence[float],
    counts: tuple[int, int],
    distance: Distance = "l2",
    standardized: bool = False,
) -> IntArray:
    """The training image nearest to each test image. A tie goes to the first training image."""
    blocks = distance_blocks(parts, weights, counts, distance, standardized)
    return np.concatenate([block.argmin(axis=1) for block in blocks])


def distance_blocks(
    parts: Parts,
    weights: Sequence[float],
    counts: tuple[int, int],
    distance: Distance,
    standardized: bool,
) -> Iterator[FloatArray]:
    """Distances (test, train), for a run of test images at a time. For `l2` they are squared.

    `counts` gives the numbers of training and test images. Each part of a combination contributes
    in proportion to its weight, whatever the number and scale of its features.
    """
    n_train, n_test = counts
    step = max(DISTANCES_AT_ONCE // n_train, 1)
    for start in range(n_train, n_train + n_test, step):
        rows = slice(n_train), slice(start, start + step)
        each = [_distances(shards, *rows, distance, standardized) for shards in parts]
        found, total = each[0][0], sum(spread for _, spread in each)
        if len(each) > 1:
            shares = zip(each, weights, strict=True)
            found = np.sum([own * (w * total / (spread or 1)) for (own, spread), w in shares], 0)
        if not np.isfinite(least := found.min(axis=1, keepdims=True)).all():
            raise ValueError("the features hold NaN or infinity")
        # A matrix product may round equal distances differently, which must not decide a tie.
        np.copyto(found, least, where=found <= least + _ROUNDING * (least + total))
        yield found


def _distances(
    shards: Sequence[FloatArray], train: slice, test: slice, distance: Distance, standardized: bool
) -> tuple[FloatArray, float]:
    """The distances of one part, and the training images' mean distance from their mean."""
    found, spread = np.zeros(()), 0.0
    for shard in shards:
        for start in range(0, shard.shape[1], _COLUMNS):
            known, unknown = (
                shard[rows, start : start + _COLUMNS].astype(float) for rows in (train, test)
            )
            if standardized:
                known, unknown = standardize(known, unknown)
            # Centre the features, because |a|² − 2ab + |b|² loses precision far from the origin.
            unknown -= (mean := known.sum(axis=0) / len(known))
            known -= mean
            if distance == "l1":
                from scipy.spatial.distance import cdist

                own, lengths = cdist(unknown, known, "cityblock"), abs(known).sum(axis=1)
            else:
                own, lengths = unknown @ (-2 * known.T), np.vecdot(known, known)
                own += lengths
                own += np.vecdot(unknown, unknown)[:, None]
            found, spread = np.add(own, found, out=own), spread + lengths.sum() / len(known)
    if not found.ndim:
        raise ValueError("there are no features to classify by")
    return found, spread

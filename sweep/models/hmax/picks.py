"""The patches that boosting picks first, and where they match (Serre et al. 2004, Figure 3)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sweep import Context, Fit, ImageBlocks, Node, Table, Variable, stage
from sweep.for_models import Picks
from sweep.models.hmax.dictionaries import Groups
from sweep.models.hmax.layers import c1_blocks
from sweep.vision.arrays import BoolArray, FloatArray
from sweep.vision.hmax.gabor import Filters

PICK_VARIABLES = {
    "picked_patch": Variable(
        "C1 values of the patches that boosting picks first",
        ("pick", "orientation", "patch_y", "patch_x"),
        ragged=True,
        optional=True,
    ),
    "picked_orientation": Variable(
        "their orientations", ("orientation",), "degrees", ragged=True, optional=True
    ),
    "picked_box": Variable(
        "top, bottom, left and right of each one's best match in `example`",
        ("pick", "edge"),
        "px",
        ragged=True,
        optional=True,
    ),
    "example": Variable(
        "a positive test image", ("example_y", "example_x"), ragged=True, optional=True
    ),
}


def first_picks(
    context: Context, images: ImageBlocks, filters: Filters, table: Table, fit: Fit, picks: Picks
) -> Node:
    example = [picks.example]
    node = boosting_picks(
        table.shards,
        picks.is_target,
        fit.nodes[0],
        images.pick(example),
        images.pick(example, c1_blocks(context, images, filters)),
        filters,
        picks.most,
        picks.rounds,
    )
    return node.costing(0.1, disk=4 * images.pixels(example) + 4096 * picks.most)


@stage(version=1)
def boosting_picks(
    shards: Sequence[FloatArray],
    is_target: BoolArray,
    groups: Groups,
    example: Sequence[FloatArray],
    maps: Sequence[Sequence[FloatArray]],
    filters: Filters,
    count: int,
    rounds: int,
) -> dict[str, Any]:
    from sweep.vision.boosting import GentleBoost
    from sweep.vision.hmax.c2 import Matcher

    model = GentleBoost(rounds).fit(np.hstack(list(shards))[: len(is_target)], is_target)
    every = [patch for group in groups for patch in group["patches"]]
    # Boosting may pick the same feature again, so there are fewer distinct picks if a few features
    # separate all the training images.
    chosen = [every[feature] for feature in list(dict.fromkeys(model.features_))[:count]]
    patches = np.full((len(chosen), *np.max([p.shape for p in chosen], axis=0)), np.nan, np.float32)
    boxes = []
    for padded, patch in zip(patches, chosen, strict=True):
        _, rows, columns = patch.shape
        padded[:, :rows, :columns] = patch
        _, (band,), (y,), (x,) = Matcher(patch[None]).nearest(maps[0])
        step, pool = filters.steps_px[band], filters.pool_px[band]
        top, left = (y - (rows - 1) // 2) * step, (x - (columns - 1) // 2) * step
        boxes.append(
            [top, top + (rows - 1) * step + pool, left, left + (columns - 1) * step + pool]
        )
    return {
        "picked_patch": patches,
        "picked_orientation": np.array(filters.orientations_deg, float),
        "picked_box": np.array(boxes, float),
        "example": example[0],
    }

"""Divide images into folds and jackknife sets. The images need no class labels.

The images of one group always stay together, and so do copies of one file.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sweep.engine.graph.experiment import Items, Variable
from sweep.engine.spec.streams import rng
from sweep.errors import SpecError
from sweep.images import ImageSet
from sweep.vision.arrays import IntArray

#: A correlation over fewer images says nothing.
FEWEST_IMAGES = 4
#: More sets would narrow a 95% interval by under 3%.
JACKKNIFE_SETS = 50


class Fold(NamedTuple):
    """The rows of the image set that train and that test, in ascending order."""

    train: tuple[int, ...]
    test: tuple[int, ...]


def image_groups(source: ImageSet) -> IntArray:
    """For each image, a number that it shares with its `group` and with identical files."""
    from scipy.sparse import coo_array, csgraph

    first: dict[tuple[str, str], int] = {}
    links = [
        (row, first.setdefault(key, row))
        for row, entry in enumerate(source.entries)
        for key in [("file", entry.digest), ("group", entry.group)]
        if key[1]
    ]
    graph = coo_array((np.ones(len(links)), np.transpose(links)), (len(source.entries),) * 2)
    groups: IntArray = csgraph.connected_components(graph)[1]
    return groups


def jackknife_sets(source: ImageSet, most: int = JACKKNIFE_SETS) -> IntArray:
    """Assign each image to a jackknife set.

    The assignment depends only on the images, so the scores of different models are paired.
    """
    groups = image_groups(source)
    # Images marked as `test` are dealt out first. Otherwise, if every fifth image were a test
    # image, the test images would fill only ten of the 50 sets.
    trains = np.array([entry.split != "test" for entry in source.entries])
    sets: IntArray = np.unique(groups + len(groups) * trains, return_inverse=True)[1] % most
    return sets


def jackknifed(scores: dict[str, Variable], training: str = "") -> dict[str, Variable]:
    """Declare a variable of pseudo-values for each score. `training` goes to `sweep.Items`."""
    variables = {}
    for name, score in scores.items():
        items = Items(f"{name}_jackknife", training=training, same_items=True)
        variables[name] = replace(score, items=items)
        variables[f"{name}_jackknife"] = replace(
            score, description=f"pseudo-values of `{name}`", dims=(*score.dims, "jackknife_set")
        )
    return variables


def cut_folds(
    source: ImageSet, rows: Sequence[int], count: int, stream: tuple[int, ...] | None = None
) -> list[Fold]:
    """Cut `rows` into `count` folds of about equal size.

    Without `stream`, each fold takes a run of consecutive images from each class. With `stream`,
    which is a seed and any further numbers, the images are shuffled. If the set marks some rows for
    testing, those rows are the only fold.
    """
    chosen, groups = np.array(rows), image_groups(source)[list(rows)]
    is_test = np.array([source.entries[row].split == "test" for row in rows])
    if is_test.any():
        if shared := chosen[~is_test & np.isin(groups, groups[is_test])].tolist():
            raise SpecError(
                f"{source.name} trains on {source.entries[shared[0]].name}, but tests a copy of it "
                "or another image of its group. Move them to one side of the split."
            )
        masks = [is_test]
    else:
        _, firsts, codes, sizes = np.unique_all(groups)
        order: IntArray
        if stream:
            order = rng(stream[0], "folds", *stream[1:]).permutation(len(sizes))
        else:
            order = _interleaved([source.entries[row].label for row in chosen[firsts]])
        # Each fold takes the groups that bring it closest to an equal share of what is left.
        masks = []
        for left in range(count, 0, -1):
            ends = sizes[order].cumsum()
            most = max(1, len(order) - left + 1)
            taken = 1 + int(np.argmin(abs(ends[:most] - ends[-1] / left))) if len(order) else 0
            masks.append(np.isin(codes, order[:taken]))
            order = order[taken:]
    if any(min(mask.sum(), (~mask).sum()) < FEWEST_IMAGES for mask in masks):
        raise SpecError(
            f"{len(rows)} images of {source.name}, in {len(set(groups))} groups, are too few for "
            f"{len(masks)} folds of {FEWEST_IMAGES} or more. Use fewer folds or more images."
        )
    return [Fold(tuple(chosen[~mask].tolist()), tuple(chosen[mask].tolist())) for mask in masks]


def _interleaved(labels: Sequence[str]) -> IntArray:
    """An order of the items that passes through every class at the same pace."""
    _, _, classes, sizes = np.unique_all(labels)
    by_class = np.argsort(classes, kind="stable")
    ranks = np.argsort(by_class) - (sizes.cumsum() - sizes)[classes]
    return np.argsort((ranks + 0.5) / sizes[classes], kind="stable")

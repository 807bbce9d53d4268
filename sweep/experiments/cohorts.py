"""Choose the people that an operator search uses or holds out, and subtract their images."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypedDict

import numpy as np

from sweep import ImageBlocks, Node, rng, stage
from sweep.errors import SpecError, suggest
from sweep.vision.arrays import BoolArray, FloatArray, IntArray
from sweep.vision.operators.boxes import block_sums, cut_blocks, difference_images


class Subtracted(TypedDict):
    """The fields of `Differences`, and the mean of the pixels that the grid covers."""

    intra: IntArray
    inter: IntArray
    mean_image: FloatArray


@dataclass(frozen=True, slots=True)
class Cohort:
    """Some identities, with the rows of the same number of images for each."""

    names: tuple[str, ...]
    rows: tuple[tuple[int, ...], ...]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def all_rows(self) -> list[int]:
        return [row for own in self.rows for row in own]

    @property
    def pairs(self) -> tuple[int, int]:
        """How many intrapersonal and interpersonal differences there are."""
        return sum(math.comb(len(own), 2) for own in self.rows), math.comb(len(self), 2)

    def take(self, people: Sequence[int]) -> Cohort:
        return Cohort(tuple(self.names[i] for i in people), tuple(self.rows[i] for i in people))

    def reordered(self, seed: int, ordering: int) -> Cohort:
        """The same people in another order, which flips some interpersonal differences."""
        return self.take(rng(seed, "ordering", ordering).permutation(len(self)).tolist())

    def shuffled(self, seed: int, shuffle: int) -> Cohort:
        """The same images dealt to the people at random, so that they carry no identity."""
        dealt = rng(seed, "shuffle", shuffle).permutation(self.all_rows).reshape(len(self), -1)
        return Cohort(self.names, tuple(map(tuple, dealt.tolist())))

    def differences(
        self, images: ImageBlocks, grid: tuple[int, int], seen: Cohort | None = None
    ) -> Node:
        """A block that holds these people's difference images, as `Subtracted`.

        If `seen` is given, the block holds the value of `held_out_differences` instead.
        """
        rows, size = self.all_rows, 8 * sum(self.pairs) * math.prod(grid)
        pixels = images.pixels(rows)
        if seen:
            is_copy = images.copies(rows, images.digests(sorted(seen.all_rows)))
            node = held_out_differences(images.pick(rows), self.names, is_copy, grid)
        else:
            node = search_differences(images.pick(rows), len(self), grid)
        return node.costing(
            2e-8 * pixels, disk=size + 4 * pixels / len(rows), memory=4 * size + 32 * pixels
        )


@stage(version=2)
def held_out_differences(
    images: Sequence[FloatArray], names: Sequence[str], is_copy: BoolArray, grid: tuple[int, int]
) -> dict[str, Any]:
    """The `names` of the people who have no copy of a searched image, and their `differences`."""
    is_new = ~is_copy.reshape(len(names), -1).any(axis=1)
    if len(new := list(compress(names, is_new.flat))) < 2:
        return {"names": [], "differences": None}
    kept = list(compress(images, is_new.repeat(len(images) // len(names))))
    return {"names": new, "differences": search_differences.function(kept, len(new), grid)}


@stage(version=1)
def search_differences(
    images: Sequence[FloatArray], people: int, grid: tuple[int, int]
) -> Subtracted:
    stack = np.stack(list(images))
    found = difference_images(
        block_sums(stack, grid), np.arange(people).repeat(len(stack) // people)
    )
    block = stack.shape[1] // grid[0], stack.shape[2] // grid[1]
    mean = cut_blocks(stack, grid, block).mean(axis=0).reshape(grid[0] * block[0], -1)
    return Subtracted(intra=found.intra, inter=found.inter, mean_image=mean)


def eligible(images: ImageBlocks, each: int) -> Cohort:
    """Every identity that has at least `each` images, with the first `each` of its images."""
    rows: dict[str, list[int]] = defaultdict(list)
    for row, entry in enumerate(images.entries):
        if entry.label:
            rows[entry.label].append(row)
    enough = {label: tuple(own[:each]) for label, own in rows.items() if len(own) >= each}
    if len(enough) < 2:
        raise SpecError(
            f"fewer than two identities of {images.source.name} have {each} images. "
            "Give each identity a folder or a label, or lower `images_per_identity`."
        )
    return Cohort(tuple(enough), tuple(enough.values()))


def drawn(everyone: Cohort, count: int, seed: int, draw: int) -> Cohort:
    """Draw `count` identities at random, and list them in the set's order.

    A larger count includes all the identities of a smaller count.
    """
    if not 2 <= count <= len(everyone):
        raise SpecError(
            f"cannot draw {count} identities from the {len(everyone)} that have "
            f"{len(everyone.rows[0])} images. Set `identities` from 2 to {len(everyone)}."
        )
    order = rng(seed, "identities", draw).permutation(len(everyone))
    return everyone.take(sorted(order[:count]))


def listed(everyone: Cohort, names: Sequence[str], images: ImageBlocks) -> Cohort:
    """The named identities, in the order given."""
    if len(names) < 2 or len(set(names)) < len(names):
        raise SpecError("`identities` needs two or more names, each once. Fix the list.")
    place = {name: index for index, name in enumerate(everyone.names)}
    if (name := next((name for name in names if name not in place), None)) is not None:
        if any(entry.label == name for entry in images.entries):
            raise SpecError(
                f"{name!r} has fewer than {len(everyone.rows[0])} images. "
                "Leave it out, or lower `images_per_identity`."
            )
        raise SpecError(f"{images.source.name} has no identity {name!r}. {suggest(name, place)}")
    return everyone.take([place[name] for name in names])


def strangers(everyone: Cohort, searched: Cohort, images: ImageBlocks, most: int) -> Cohort:
    """The first `most` identities that share no image, nor a copy of one, with `searched`."""
    seen = {images.entries[row].digest for row in searched.all_rows}
    unseen = [
        person
        for person, own in enumerate(everyone.rows)
        if seen.isdisjoint(images.entries[row].digest for row in own)
    ]
    return everyone.take(unseen[:most])

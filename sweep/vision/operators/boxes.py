"""The geometry of Balas & Sinha's operator search (2006, section 2), in exact integers.

A box is (top, bottom, left, right), half-open, in cells of a coarse grid. An operator is an
unordered pair of boxes, numbered in `np.triu_indices` order.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sweep.vision.arrays import BoolArray, FloatArray, IntArray
from sweep.vision.operators.comparisons import Comparison, compare

# 65535 / 255: every level of a 16-bit image is a whole number of these steps.
STEPS_PER_GREY_LEVEL = 257
SHAPES = ("dissociated dipole", "line", "centre-surround", "edge")

# Twice the number of pairs of this many boxes still fits int64.
_MAX_BOXES = 2**31


@dataclass(frozen=True, slots=True)
class Differences:
    """Integer difference images (difference, row, column), within people and between them."""

    intra: IntArray
    inter: IntArray

    def __post_init__(self) -> None:
        for name, stack in (("intrapersonal", self.intra), ("interpersonal", self.inter)):
            if stack.ndim != 3 or stack.size == 0 or stack.dtype.kind not in "iu":
                raise ValueError(
                    f"{name} differences must be a non-empty integer array (difference, row, "
                    f"column), not {stack.dtype} of shape {stack.shape}"
                )
        if self.inter.shape[1:] != self.grid:
            raise ValueError(f"differences lie on two grids: {self.grid}, {self.inter.shape[1:]}")

    @property
    def grid(self) -> tuple[int, int]:
        """The grid's (rows, columns)."""
        return self.intra.shape[1], self.intra.shape[2]

    @property
    def comparisons(self) -> int:
        """How many (intra, inter) pairs one ROC area compares."""
        return len(self.intra) * len(self.inter)


def cut_blocks(images: FloatArray, grid: tuple[int, int], block: tuple[int, int]) -> FloatArray:
    """A `grid` of `block`-pixel blocks from the middle of each image: (image, row, y, column, x).

    An odd pixel left over is cropped from the far side.
    """
    height, width = grid[0] * block[0], grid[1] * block[1]
    top, left = (images.shape[1] - height) // 2, (images.shape[2] - width) // 2
    kept = images[:, top : top + height, left : left + width]
    return kept.reshape(len(images), grid[0], block[0], grid[1], block[1])


def block_sums(images: FloatArray, grid: tuple[int, int]) -> IntArray:
    """Exact sums of `images` (image, y, x) on a grid, int64 of shape (image, row, column).

    Blocks are whole pixels, and the remainder is cropped evenly. Where all pixels are whole numbers
    the unit is one grey level. Otherwise the unit is 1/257 of a level. Rounding to that unit loses
    nothing of a 16-bit image. ROC areas do not depend on the unit, but sums from separate calls may
    not be mixed.
    """
    if images.ndim != 3 or images.size == 0:
        raise ValueError(f"expected a stack of images (image, y, x), not shape {images.shape}")
    (_, height, width), (rows, cols) = images.shape, grid
    if not (1 <= rows <= height and 1 <= cols <= width):
        raise ValueError(
            f"a {rows}×{cols} grid does not fit images of {height}×{width} px; "
            f"use from 1×1 to {height}×{width}"
        )
    blocks = cut_blocks(images, grid, (height // rows, width // cols)).astype(np.float64)
    if not np.isfinite(blocks).all():
        raise ValueError("images hold NaN or infinite pixels; replace them with grey levels")
    if (blocks != np.rint(blocks)).any():
        blocks = np.rint(blocks * STEPS_PER_GREY_LEVEL)
    if np.abs(blocks).sum(axis=(2, 4)).max() >= 2**53:
        raise ValueError("pixel values are too large to sum exactly; scale them to 0-255")
    sums: IntArray = blocks.sum(axis=(2, 4)).astype(np.int64)
    return sums


def difference_images(blocks: IntArray, labels: Iterable[Hashable]) -> Differences:
    """Subtract `block_sums` (image, row, column), the later image from the earlier.

    Intrapersonal: every pair of one label's images. Interpersonal: every pair of the labels'
    first images. Labels count in order of first appearance.
    """
    people: dict[Hashable, list[int]] = {}
    for index, label in enumerate(labels):
        people.setdefault(label, []).append(index)
    if (labelled := sum(map(len, people.values()))) != len(blocks):
        raise ValueError(f"{len(blocks)} images have {labelled} labels; give one label each")
    if not 2 <= len(people) < len(blocks):
        raise ValueError(
            f"the search needs two identities, and two images of at least one; "
            f"found {len(blocks)} images of {len(people)}"
        )

    def subtract(indices: list[int]) -> IntArray:
        earlier, later = np.take(indices, np.triu_indices(len(indices), 1))
        return np.subtract(blocks[earlier], blocks[later], dtype=np.int64)

    return Differences(
        intra=np.concatenate([subtract(own) for own in people.values()]),
        inter=subtract([own[0] for own in people.values()]),
    )


def box_count(grid: tuple[int, int]) -> int:
    """How many boxes a (rows, columns) grid has."""
    rows, cols = map(int, grid)
    if min(rows, cols) < 1:
        raise ValueError(f"a grid needs at least one row and one column, not {rows}×{cols}")
    return rows * (rows + 1) * cols * (cols + 1) // 4


def operator_count(grid: tuple[int, int]) -> int:
    """How many pairs of boxes a (rows, columns) grid has."""
    n_boxes = box_count(grid)
    return n_boxes * (n_boxes - 1) // 2


def all_boxes(grid: tuple[int, int]) -> IntArray:
    """Every box of a grid, shape (box, 4), sorted by top, bottom, left, right."""
    boxes = np.empty((box_count(grid), 4), np.int64)
    row_spans, col_spans = (np.column_stack(np.triu_indices(n + 1, 1)) for n in grid)
    by_span = boxes.reshape(len(row_spans), len(col_spans), 4)
    by_span[..., :2], by_span[..., 2:] = row_spans[:, None], col_spans
    return boxes


def box_areas(boxes: IntArray) -> IntArray:
    """Number of cells in each of `boxes` (..., 4)."""
    top, bottom, left, right = _sides(boxes)
    areas: IntArray = (bottom - top) * (right - left)
    return areas


def integral_images(blocks: NDArray[Any]) -> NDArray[Any]:
    """Running sums of (image, row, column), in 64 bits, of shape (row + 1, column + 1, image)."""
    padded = np.pad(blocks.transpose(1, 2, 0), ((1, 0), (1, 0), (0, 0)))
    return np.ascontiguousarray(padded.cumsum(0, dtype=np.result_type(blocks, np.int64)).cumsum(1))


def box_sums(integral: IntArray, boxes: IntArray) -> IntArray:
    """Sum of the cells under each of `boxes` (box, 4), shape (box, image)."""
    top, bottom, left, right = _sides(boxes)
    sums: IntArray = integral[bottom, right] - integral[top, right]
    sums -= integral[bottom, left] - integral[top, left]
    return sums


def box_means(integral: NDArray[Any], lobes: IntArray) -> FloatArray:
    """The mean under each of `lobes` (operator, 2, 4), shape (2, image, operator)."""
    return np.stack([box_sums(integral, side).T / box_areas(side) for side in lobes.swapaxes(0, 1)])


def box_responses(
    images: FloatArray, lobes: IntArray, grid: tuple[int, int], comparison: Comparison
) -> FloatArray:
    """Compare the means under each pair of `lobes` (operator, 2, 4).

    The result is a float32 array of shape (image, operator).
    """
    block = images.shape[1] // grid[0], images.shape[2] // grid[1]
    cells = cut_blocks(images, grid, block).mean(axis=(2, 4), dtype=np.float64)
    a, b = box_means(integral_images(cells), lobes)
    return compare(a - b, lambda: abs(a) + abs(b), comparison).astype(np.float32)


def boxes_within(mask: BoolArray) -> BoolArray:
    """Whether each of `all_boxes` covers only cells where `mask` (row, column) is true."""
    outside = integral_images(~mask[None])
    within: BoolArray = box_sums(outside, all_boxes((mask.shape[0], mask.shape[1])))[:, 0] == 0
    return within


def operator_index(pairs: ArrayLike, grid: tuple[int, int]) -> IntArray:
    """Number of the operator made of each pair (..., 2) of box numbers, in either order."""
    n_boxes = _numbered_boxes(grid)
    first, second = np.moveaxis(np.sort(check_indices(pairs, n_boxes, "box")), -1, 0)
    if (first == second).any():
        raise ValueError("an operator needs two different boxes")
    index: IntArray = _row_start(first, n_boxes) + second - first - 1
    return index


def operator_pairs(operators: ArrayLike, grid: tuple[int, int]) -> IntArray:
    """The two box numbers of each operator, shape (..., 2); the inverse of `operator_index`.

    >>> operator_pairs([0, 2969, 4408964], (11, 9)).tolist()
    [[0, 1], [1, 2], [2968, 2969]]
    """
    n_boxes = _numbered_boxes(grid)
    return numbered_pairs(check_indices(operators, operator_count(grid), "operator"), n_boxes)


def numbered_pairs(index: IntArray, n_boxes: int) -> IntArray:
    """The pairs (..., 2) at `index` in `np.triu_indices(n_boxes, 1)`, which is never built."""
    total = math.comb(n_boxes, 2)
    # Counted from the end, the rows of the triangle hold 1, 2, 3... operators. The square root may
    # be off by one, which the next two lines correct.
    first = n_boxes - 2 - ((np.sqrt(8.0 * (total - 1 - index) + 1) - 1) // 2).astype(np.int64)
    first -= _row_start(first, n_boxes) > index
    first += _row_start(first + 1, n_boxes) <= index
    return np.stack([first, index - _row_start(first, n_boxes) + first + 1], axis=-1)


def shape_classes(first: IntArray, second: IntArray) -> IntArray:
    """Index into `SHAPES` of the operator made of boxes `first` and `second`, both (..., 4).

    The first match wins. Dissociated dipole: the boxes do not touch, even at a corner. Line: one
    lies inside the other, spans it along one axis and leaves a margin on both sides along the other
    axis. Centre-surround: inside, with a margin on at least three sides. Edge: the rest.
    """
    a, b = (_sides(boxes) for boxes in np.broadcast_arrays(first, second))
    apart = ((a[::2] > b[1::2]) | (b[::2] > a[1::2])).any(axis=0)
    margins = np.stack([a[0] - b[0], b[1] - a[1], a[2] - b[2], b[3] - a[3]])
    nested = (margins >= 0).all(axis=0) | (margins <= 0).all(axis=0)
    free = margins != 0
    sides = free.sum(axis=0)
    line = nested & (sides == 2) & (free[0] == free[1])
    return np.select([apart, line, nested & (sides >= 3)], [0, 1, 2], 3)


def check_indices(values: ArrayLike, count: int, noun: str) -> IntArray:
    """Return `values` as int64. Raise unless they are all integers from 0 to `count` − 1."""
    indices = np.asarray(values)
    if indices.size and (
        indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= count
    ):
        raise ValueError(f"{noun} numbers on this grid are integers from 0 to {count - 1}")
    return indices.astype(np.int64)


def _sides(boxes: IntArray) -> IntArray:
    return np.moveaxis(np.asarray(boxes, np.int64), -1, 0)


def _row_start(first: IntArray, n_boxes: int) -> IntArray:
    return first * (2 * n_boxes - first - 1) // 2


def _numbered_boxes(grid: tuple[int, int]) -> int:
    if (n_boxes := box_count(grid)) > _MAX_BOXES:
        raise ValueError(f"a {grid[0]}×{grid[1]} grid has too many operators; use a coarser one")
    return n_boxes

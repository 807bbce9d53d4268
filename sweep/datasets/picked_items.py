"""Sequences of items picked from blocks, which are loaded on demand and as seldom as possible."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np

from sweep.vision.arrays import IntArray

T = TypeVar("T")
R = TypeVar("R")

#: Iterating over shuffled items reads this many bytes of them ahead, so that it need not load a
#: block for every item. `in_block_order` and `mapped` have no need to read ahead.
AHEAD_BYTES = 2**27


class Picked(Sequence[Any]):
    """Item `i` is `blocks[block[i]][offset[i]]`."""

    def __init__(self, blocks: Sequence[Any], block: IntArray, offset: IntArray) -> None:
        self._blocks, self._block, self._offset = blocks, block, offset
        self._held: tuple[int, Any] = -1, None

    def __len__(self) -> int:
        return len(self._block)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Picked(self._blocks, self._block[index], self._offset[index])
        return self._load(int(self._block[index]))[self._offset[index]]

    def __iter__(self) -> Iterator[Any]:
        if (self._block[:-1] <= self._block[1:]).all():
            for block, offset in zip(self._block.tolist(), self._offset.tolist(), strict=True):
                yield self._load(block)[offset]
            return
        start = 0
        while start < len(self):
            run = range(len(self))[start : start + 1 + AHEAD_BYTES // _size(self[start])]
            start = run.stop
            # An array may be a view, which would keep its whole block in memory.
            ahead = {index: deepcopy(item) for index, item in self.items(run)}
            yield from map(ahead.pop, run)

    def items(self, indices: range) -> Iterator[tuple[int, Any]]:
        """Yield each index with its item, block by block, starting with the loaded block."""
        blocks = self._block[indices.start : indices.stop]
        order = np.where(blocks == self._held[0], -1, blocks).argsort(kind="stable") + indices.start
        places = (each.tolist() for each in (order, self._block[order], self._offset[order]))
        for index, block, offset in zip(*places, strict=True):
            yield index, self._load(block)[offset]

    def _load(self, block: int) -> Any:
        if self._held[0] != block:
            self._held = block, self._blocks[block]
        return self._held[1]


def in_block_order(items: Sequence[T]) -> Iterator[tuple[int, T]]:
    """Like `enumerate`, but in the order that loads each block only once."""
    return items.items(range(len(items))) if isinstance(items, Picked) else enumerate(items)


def mapped(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to every item, loading each block once. The results keep their order."""
    found = {index: function(item) for index, item in in_block_order(items)}
    return [found[index] for index in range(len(items))]


def _size(item: Any) -> int:
    return 100 + (sum(map(_size, item)) if isinstance(item, list) else getattr(item, "nbytes", 0))

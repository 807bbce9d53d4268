"""Sorting networks of any length, cut into steps that each fit the vector registers.

A network (Batcher 1968) makes the same comparisons whatever the data, so it sorts one sequence per
SIMD lane. Running one comparison at a time would spend most of the time on stores to memory. A step
instead loads 8 to 32 rows, runs a small network on them, and stores them once. The steps follow
from one fact: sorting the columns and then the rows of a bitonic sequence, laid out as a matrix,
sorts it, and each of those columns and rows is itself bitonic.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sweep.vision.arrays import IntArray

Network = tuple[tuple[int, int], ...]
_Builder = Callable[[range], Network]
_Pass = tuple[_Builder, IntArray]

# A program leaves its last pass to the caller, who can then use the sorted keys from registers.
LAST_ROWS = 16
_STEP_BITS = 5


class Program(NamedTuple):
    """The steps of a sort.

    Each row of `runs` is (index into `NETWORKS`, end in `rows`) for a run of steps that use one
    network. `rows` lists the rows that the steps load.
    """

    runs: IntArray
    rows: IntArray


def _merge(wires: Sequence[int]) -> Network:
    """Odd-even merge of two sorted halves."""
    if len(wires) == 2:
        return ((wires[0], wires[1]),)
    last = zip(wires[1:-1:2], wires[2::2], strict=True)
    return (*_merge(wires[::2]), *_merge(wires[1::2]), *last)


def _sort(wires: range) -> Network:
    half = len(wires) // 2
    return (*_sort(wires[:half]), *_sort(wires[half:]), *_merge(wires)) if half else ()


def _sort_bitonic(wires: range) -> Network:
    if len(wires) == 1:
        return ()
    last = zip(wires[::2], wires[1::2], strict=True)
    return (*_sort_bitonic(wires[::2]), *_sort_bitonic(wires[1::2]), *last)


def _pairs_then_merge(wires: range) -> Network:
    """The last stage of one merge, and two mirrored columns of the next, to save a pass."""
    low, high = wires[: len(wires) // 2], wires[len(wires) // 2 :]
    pairs = zip(wires[::2], wires[1::2], strict=True)
    return (*pairs, *_merge([*low[::2], *high[1::2]]), *_merge([*low[1::2], *high[::2]]))


def _first_wires(network: Network, wires: int) -> Network:
    """`network` without the wires that hold padding, reordered to finish low wires early.

    Stores then spread out among the comparisons instead of queueing up after them.
    """
    pending = [pair for pair in network if pair[1] < wires]
    ordered: list[tuple[int, int]] = []
    for wire in range(wires):
        needed, now, later = {wire}, [], []
        for pair in reversed(pending):
            if needed.isdisjoint(pair):
                later.append(pair)
            else:
                needed.update(pair)
                now.append(pair)
        ordered += reversed(now)
        pending = later[::-1]
    return tuple(ordered)


# (Builder, log2 of its full width, wires kept.)
_KINDS: list[tuple[_Builder, int, int]] = [
    *((_sort, _STEP_BITS, wires) for wires in (8, 32)),
    (_pairs_then_merge, 4, 16),
    *((_merge, (wires - 1).bit_length(), wires) for wires in (8, 12, 16, 24, 28, 32)),
    *((_sort_bitonic, (wires - 1).bit_length(), wires) for wires in (8, 16, 32)),
]
NETWORKS = tuple(_first_wires(build(range(2**bits)), wires) for build, bits, wires in _KINDS)
LAST_NETWORK = _first_wires(_sort_bitonic(range(LAST_ROWS)), LAST_ROWS)


@lru_cache(8)
def sorting_program(length: int) -> Program:
    """The steps that sort `length` rows, except for the last pass.

    The caller finishes the sort by running `LAST_NETWORK` on each block of `LAST_ROWS` rows.

    `LAST_ROWS` spare rows of the largest key must follow the sequence.
    """
    rows = np.arange(max(2 ** (length - 1).bit_length(), 128))
    # These passes leave sorted runs of 128.
    passes: list[_Pass] = [
        (_sort, rows.reshape(-1, 32)),
        (_merge, _columns(rows.reshape(-1, 32, 2), mirror=True)),
        (_pairs_then_merge, _columns(rows.reshape(-1, 8, 8, 2), mirror=True)),
        (_sort_bitonic, rows.reshape(-1, LAST_ROWS)),
    ]
    for bits in range(8, rows.size.bit_length()):
        runs = rows.reshape(-1, 2**bits)
        # A last run whose upper half is all padding is sorted already.
        passes += _merging_passes(runs[runs[:, 2**bits // 2] < length])
    return _assemble(passes[:-1], length)


def _merging_passes(runs: IntArray) -> Iterator[_Pass]:
    """Yield each pass that merges the sorted halves of `runs` (run, row)."""
    width = runs.shape[1]
    stages = range((width // LAST_ROWS).bit_length() - 1)
    for number, own in enumerate(np.array_split(stages, -(-len(stages) // _STEP_BITS))):
        width >>= len(own)
        columns = _columns(runs.reshape(-1, 2 ** len(own), width), mirror=number == 0)
        yield (_merge if number == 0 else _sort_bitonic), columns
    yield _sort_bitonic, runs.reshape(-1, LAST_ROWS)


def _columns(matrices: IntArray, *, mirror: bool) -> IntArray:
    """One step for each column of `matrices` (matrix, row, column, ...).

    Two sorted halves form a bitonic sequence if the upper half is read backwards. With `mirror`,
    the columns are taken from that sequence. Each column is then again two sorted halves, so it can
    use the cheaper odd-even merge.
    """
    lower, upper = np.split(matrices, 2, axis=1)
    joined = np.hstack([lower, upper[:, :, ::-1] if mirror else upper])
    return joined.swapaxes(1, 2).reshape(-1, matrices[0, :, 0].size)


def _assemble(passes: list[_Pass], length: int) -> Program:
    kinds, steps = [], []
    for build, rows in passes:
        # Every comparison moves the smaller key to the lower row, so padding never moves,
        # and a step can use the narrowest network that covers its real rows.
        real, covered = (rows < length).sum(axis=1), 0
        for kind, (candidate, bits, wires) in enumerate(_KINDS):
            if candidate is build and 2**bits == rows.shape[1]:
                if (chosen := rows[(covered < real) & (real <= wires), :wires]).size:
                    kinds.append(kind)
                    steps.append(chosen.ravel())
                covered = wires
    flat = np.concatenate(steps)
    padding = flat >= length
    # Taking turns among the spare rows keeps a step from waiting on the one before it.
    flat[padding] = length + np.arange(padding.sum()) % LAST_ROWS
    ends = np.cumsum([len(step) for step in steps])
    return Program(np.column_stack([kinds, ends]), flat.astype(np.uint32))

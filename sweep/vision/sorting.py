"""Sorting networks of any length, cut into steps that each fit the vector registers.

A network (Batcher 1968) makes the same comparisons whatever the data, so it sorts one sequence
per SIMD lane. One comparison at a time would spend most of its time storing to memory. A step
instead loads 8 to 32 rows, runs a small network on them, and stores them once. The steps follow
from one fact: sorting the columns and then the rows of a bitonic sequence, laid out as a matrix,
sorts it, and each of those columns and rows is itself bitonic.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sweep.vision.arrays import IntArray

Network = tuple[tuple[int, int], ...]

# Steps reach past the end of a sequence into rows that hold the largest key. There are several,
# so that a step seldom waits for the store of the step before it.
SPARE_ROWS = 16
_STEP_BITS = 5


class Program(NamedTuple):
    """Runs of steps as (index into `NETWORKS`, end in `rows`), and the rows that they load."""

    runs: IntArray
    rows: IntArray


def _merge(wires: range) -> Network:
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


_KINDS = [
    (_sort, _STEP_BITS),
    *((build, bits) for build in (_merge, _sort_bitonic) for bits in range(3, _STEP_BITS + 1)),
]
NETWORKS = tuple(build(range(2**bits)) for build, bits in _KINDS)


@lru_cache(8)
def sorting_program(length: int) -> Program:
    """Steps that sort any `length` rows, which `SPARE_ROWS` rows of the largest key follow."""
    bits = _padded_bits(length)
    passes = [(_KINDS.index((_sort, _STEP_BITS)), np.arange(2**bits).reshape(-1, 2**_STEP_BITS))]
    for run_bits in range(_STEP_BITS + 1, bits + 1):
        # A last run whose upper half is all padding is sorted already.
        rows = np.arange(2**bits).reshape(-1, 2**run_bits)
        passes += _passes(rows[rows[:, 2**run_bits // 2] < length], sorted_halves=True)
    return _assemble(passes, length)


@lru_cache(8)
def valley_program(length: int) -> Program:
    """Like `sorting_program`, and far shorter, for rows that first fall and then rise."""
    rows = np.arange(2 ** _padded_bits(length))[None]
    return _assemble(list(_passes(rows, sorted_halves=False)), length)


def _padded_bits(length: int) -> int:
    return max((length - 1).bit_length(), _STEP_BITS)


def _passes(runs: IntArray, *, sorted_halves: bool) -> Iterator[tuple[int, IntArray]]:
    """Yield (network, its rows (step, wire)) for each pass that sorts `runs` (run, row)."""
    bits = runs.shape[1].bit_length() - 1
    for passes_left in range(-(-bits // _STEP_BITS), 0, -1):
        step_bits = -(-bits // passes_left)
        bits -= step_bits
        matrices = runs.reshape(-1, 2**step_bits, 2**bits).copy()
        if sorted_halves:
            # Read backwards, the upper half makes the run bitonic. Each column is then two
            # sorted halves, which the cheaper odd-even network can merge.
            upper = matrices[:, 2**step_bits // 2 :]
            upper[:] = upper[..., ::-1]
        kind = _KINDS.index((_merge if sorted_halves else _sort_bitonic, step_bits))
        yield kind, matrices.transpose(0, 2, 1).reshape(-1, 2**step_bits)
        sorted_halves = False


def _assemble(passes: list[tuple[int, IntArray]], length: int) -> Program:
    # Every comparison moves the smaller key to the lower row, so padding never moves.
    steps = [rows[rows[:, 1] < length].ravel() for _, rows in passes]
    rows = np.concatenate(steps)
    padding = rows >= length
    rows[padding] = length + np.arange(padding.sum()) % SPARE_ROWS
    ends = np.cumsum([len(step) for step in steps])
    return Program(np.column_stack([[kind for kind, _ in passes], ends]), rows.astype(np.uint32))

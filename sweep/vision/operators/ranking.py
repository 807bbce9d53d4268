"""Kernels that rank the responses of many operators at once, one per SIMD lane.

The kernels find each operator's lead. The lead is the number of (intra, inter) pairs in which the
inter response is larger, minus the number in which it is smaller. One sort gives the lead for both
signed and rectified responses, because the sort key is

    4 × |response| + 2 × (response ≥ 0) + (the difference is interpersonal)

Of two sorted keys, the later key has the larger magnitude. It is therefore the larger rectified
response, and its sign alone says whether it is also the larger signed response. Nothing is rounded.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.core import cgutils

from sweep.vision.arrays import IntArray
from sweep.vision.compiled import inlined, kernel
from sweep.vision.operators.boxes import box_areas, box_sums
from sweep.vision.operators.sorting import (
    LAST_NETWORK,
    LAST_ROWS,
    NETWORKS,
    Network,
    Program,
    sorting_program,
)
from sweep.vision.simd import VECTOR_BYTES, Memory, index, inline, scratch


def span_leads(
    integral: IntArray, n_intra: int, boxes: IntArray, own_boxes: IntArray, spans: IntArray
) -> IntArray:
    """Leads (rectified, operator) of each of `own_boxes` against each of `boxes[start:stop]`.

    `spans` holds (start, stop) for each own box. Keys take the type of `integral`, which must be
    wide enough for them.
    """
    dtype, length, sizes = integral.dtype, integral.shape[-1], spans[:, 1] - spans[:, 0]
    keys, program = _empty_keys(length, dtype), sorting_program(length)
    sums = scratch(length, keys.shape[1], dtype=dtype)
    own = box_sums(integral, own_boxes), box_areas(own_boxes).astype(dtype)
    placed = np.column_stack([spans - spans.min(), sizes.cumsum() - sizes])
    used = boxes[spans.min() : spans.max()]
    leads = np.empty((2, sizes.sum()), np.int64)
    _rank_spans(integral, n_intra, used, *own, placed, keys, sums, program, leads)
    leads -= _padding_lead(length, n_intra)
    return leads


def listed_leads(integral: IntArray, n_intra: int, lobes: IntArray, weights: IntArray) -> IntArray:
    """Leads (rectified, operator) of weighted sums under `lobes` (operator, 2, 4).

    `weights` (operator, 2) multiply the sum under each of the two boxes.
    """
    dtype, length = integral.dtype, integral.shape[-1]
    keys, program = _empty_keys(length, dtype), sorting_program(length)
    sums, leads = scratch(length, keys.shape[1], dtype=dtype), np.empty((2, len(lobes)), np.int64)
    listed = np.ascontiguousarray(lobes), weights.astype(dtype, order="C")
    _rank_listed(integral, n_intra, *listed, keys, sums, program, leads)
    leads -= _padding_lead(length, n_intra)
    return leads


def _empty_keys(length: int, dtype: np.dtype[Any]) -> IntArray:
    keys = scratch(length + LAST_ROWS, VECTOR_BYTES // dtype.itemsize, dtype=dtype)
    keys[:] = np.iinfo(dtype).max
    return keys


def _padding_lead(length: int, n_intra: int) -> int:
    """The lead that padding adds. The last pass reads padding as huge interpersonal responses."""
    return -length % LAST_ROWS * n_intra


@kernel
def _rank_spans(
    integral: IntArray,
    n_intra: int,
    boxes: IntArray,
    own_sums: IntArray,
    own_areas: IntArray,
    spans: IntArray,
    keys: IntArray,
    sums: IntArray,
    program: Program,
    leads: IntArray,
) -> None:
    length, lanes = sums.shape
    areas, lane_leads = np.empty(lanes, keys.dtype), np.empty((2, lanes), keys.dtype)
    # The sums of a tile of boxes are computed once, and stay in the cache while the tile is paired
    # with each of `own_boxes`.
    for tile in range(0, len(boxes), lanes):
        for lane in range(lanes):
            box = boxes[min(tile + lane, len(boxes) - 1)]
            areas[lane] = (box[1] - box[0]) * (box[3] - box[2])
            a, b, c, d = _corners(integral, box)
            column = sums[:, lane]
            for i in range(length):
                column[i] = a[i] - b[i] - c[i] + d[i]
        for own in range(len(spans)):
            start, stop, written = spans[own]
            if start < tile + lanes and tile < stop:
                _write_keys(keys, n_intra, length, own, own_sums, own_areas, sums, areas)
                _rank(keys, program, lane_leads)
                for box in range(max(start, tile), min(stop, tile + lanes)):
                    for rectified in range(2):
                        leads[rectified, written + box - start] = lane_leads[rectified, box - tile]


@kernel
def _rank_listed(
    integral: IntArray,
    n_intra: int,
    lobes: IntArray,
    weights: IntArray,
    keys: IntArray,
    sums: IntArray,
    program: Program,
    leads: IntArray,
) -> None:
    length, lanes = sums.shape
    # `_write_keys` subtracts `sums` from the sums of a first box. Here that box is empty and has an
    # area of 1.
    empty, ones = np.zeros(length, keys.dtype), np.ones(lanes, keys.dtype)
    negated, lane_leads = np.empty(length, keys.dtype), np.empty((2, lanes), keys.dtype)
    for tile in range(0, len(lobes), lanes):
        count = min(lanes, len(lobes) - tile)
        for lane in range(count):
            negated[:] = 0
            for lobe in range(2):
                a, b, c, d = _corners(integral, lobes[tile + lane, lobe])
                weight = weights[tile + lane, lobe]
                for i in range(length):
                    negated[i] -= weight * (a[i] - b[i] - c[i] + d[i])
            for i in range(length):
                sums[i, lane] = negated[i]
        _write_keys(keys, n_intra, length, 0, empty, ones, sums, ones)
        _rank(keys, program, lane_leads)
        for lane in range(count):
            for rectified in range(2):
                leads[rectified, tile + lane] = lane_leads[rectified, lane]


@inlined
def _corners(integral: IntArray, box: IntArray) -> tuple[IntArray, IntArray, IntArray, IntArray]:
    """The rows a, b, c, d of `integral` for which a − b − c + d is each image's sum under `box`."""
    top, bottom, left, right = box
    return (
        integral[bottom, right],
        integral[bottom, left],
        integral[top, right],
        integral[top, left],
    )


@kernel
def _rank(keys: IntArray, program: Program, leads: IntArray) -> None:
    start = 0
    for run in range(len(program.runs)):
        stop = program.runs[run, 1]
        _run_steps(keys, program.rows, program.runs[run, 0], start, stop)
        start = stop
    _finish(keys, len(keys) - LAST_ROWS, leads)


@inline
def _write_keys(
    builder: Any,
    keys: Memory,
    n_intra: Any,
    length: Any,
    own: Any,
    own_sums: Memory,
    own_areas: Memory,
    sums: Memory,
    areas: Memory,
) -> None:
    """Write the keys of the operators that pair box `own` with the box in each lane.

    Multiplying each sum by the other box's area gives the same order as the means would.
    """
    own_scale = builder.mul(areas.load(0), keys.constant(4))
    scale = builder.mul(own_areas.broadcast(own), keys.constant(4))
    for is_inter, (start, stop) in enumerate([(index(0), n_intra), (n_intra, length)]):
        with cgutils.for_range_slice(builder, start, stop, index(1)) as (row, _):
            offset = builder.mul(row, index(keys.lanes))
            plus = builder.mul(own_sums.broadcast(builder.mul(own, length), row), own_scale)
            response = builder.sub(plus, builder.mul(sums.load(offset), scale))
            if_positive = builder.add(keys.constant(2 + is_inter), response)
            if_negative = builder.sub(keys.constant(is_inter), response)
            larger = builder.icmp_signed(">", if_positive, if_negative)
            keys.store(builder.select(larger, if_positive, if_negative), offset)


@inline
def _run_steps(builder: Any, keys: Memory, rows: Memory, kind: Any, start: Any, stop: Any) -> None:
    """Run `NETWORKS[kind]` on each successive group of `rows[start:stop]`."""

    def offset(wire: int) -> Any:
        return builder.mul(builder.zext(rows.item(first, wire), cgutils.intp_t), index(keys.lanes))

    for number, network in enumerate(NETWORKS):
        wires = index(max(map(max, network)) + 1)
        with (
            builder.if_then(builder.icmp_signed("==", kind, index(number))),
            cgutils.for_range_slice(builder, start, stop, wires) as (first, _),
        ):
            for wire, key in _exchange(builder, network, lambda wire: keys.load(offset(wire))):
                keys.store(key, offset(wire))


@inline
def _finish(builder: Any, keys: Memory, length: Any, leads: Memory) -> None:
    """Run the last pass of the sort, and add up the leads without storing the keys again.

    Each key is scored against the keys of the other class that come before its run of ties, so a
    tie counts for nothing. Keys with equal signed responses differ only in the lowest bit, and keys
    with equal magnitudes differ only in the lowest two bits. `wins` is what an inter key would
    score if there were no ties, and `losses` is the same for an intra key.
    """

    def has(value: Any, bits: int) -> Any:
        return builder.icmp_signed("!=", builder.and_(value, keys.constant(bits)), zero)

    zero = keys.constant(0)
    # LLVM would compile a masked addition of a constant into slower code, so the 1 is derived from
    # the padding at run time.
    one = builder.lshr(
        keys.load(builder.mul(length, index(keys.lanes))),
        keys.constant(zero.type.element.width - 2),
    )
    state = [cgutils.alloca_once_value(builder, zero) for _ in range(8)]
    with cgutils.for_range_slice(builder, index(0), length, index(LAST_ROWS)) as (first, _):
        previous, wins, losses, signed_wins, size_wins, size_losses, signed, rectified = map(
            builder.load, state
        )
        block = builder.mul(first, index(keys.lanes))
        for _, key in _exchange(builder, LAST_NETWORK, lambda i: keys.load(block, i * keys.lanes)):
            change, previous, is_inter = builder.xor(key, previous), key, has(key, 1)
            # Among equal responses the intra keys come first, so `losses` needs no correction for
            # ties here.
            signed_wins = builder.select(has(change, ~1), wins, signed_wins)
            score = builder.select(is_inter, signed_wins, losses)
            signed = builder.add(signed, builder.select(has(key, 2), score, builder.neg(score)))
            size_wins = builder.select(has(change, ~3), wins, size_wins)
            size_losses = builder.select(has(change, ~3), losses, size_losses)
            rectified = builder.add(rectified, builder.select(is_inter, size_wins, size_losses))
            wins = builder.select(is_inter, wins, builder.add(wins, one))
            losses = builder.select(is_inter, builder.sub(losses, one), losses)
        updated = previous, wins, losses, signed_wins, size_wins, size_losses, signed, rectified
        for value, slot in zip(updated, state, strict=True):
            builder.store(value, slot)
    for row, total in enumerate(state[-2:]):
        leads.store(builder.load(total), row * keys.lanes)


def _exchange(
    builder: Any, network: Network, load: Callable[[int], Any]
) -> Iterator[tuple[int, Any]]:
    """Generate `network`, loading each wire when first needed and yielding it once it is final."""
    uses = Counter(wire for pair in network for wire in pair)
    values: dict[int, Any] = {}
    done = 0
    for low, high in network:
        a, b = (values[wire] if wire in values else load(wire) for wire in (low, high))
        ordered = builder.icmp_signed("<", a, b)
        values[low], values[high] = builder.select(ordered, a, b), builder.select(ordered, b, a)
        uses.subtract((low, high))
        while done in values and not uses[done]:
            yield done, values[done]
            done += 1

"""Kernels that compare intra with interpersonal responses for many operators at once, one per SIMD lane.

A key is twice an integer response, plus 1 for an interpersonal difference. Once a lane's keys are
sorted, one scan counts wins (intra < inter) less losses. Rectifying sorted keys leaves a valley, which a single
merge sorts again. Nothing is rounded, so the counts are exact.
"""

from typing import Any

import numpy as np
from numba.core import cgutils

from sweep.vision.arrays import IntArray
from sweep.vision.boxes import box_areas, box_sums
from sweep.vision.compiled import kernel
from sweep.vision.lanes import VECTOR_BYTES, Memory, aligned_empty, index, inline
from sweep.vision.sorting import NETWORKS, SPARE_ROWS, Program, sorting_program, valley_program


@inline
def _run_steps(builder: Any, keys: Memory, rows: Memory, kind: Any, start: Any, stop: Any) -> None:
    """Run `NETWORKS[kind]` on each successive group of `rows[start:stop]`."""

    def offset(first: Any, wire: int) -> Any:
        return builder.mul(builder.zext(rows.item(first, wire), cgutils.intp_t), index(keys.lanes))

    for number, network in enumerate(NETWORKS):
        wires = range(max(map(max, network)) + 1)
        with (
            builder.if_then(builder.icmp_signed("==", kind, index(number))),
            cgutils.for_range_slice(builder, start, stop, index(len(wires))) as (first, _),
        ):
            values = [keys.load(offset(first, wire)) for wire in wires]
            for low, high in network:
                a, b = values[low], values[high]
                ordered = builder.icmp_signed("<", a, b)
                values[low] = builder.select(ordered, a, b)
                values[high] = builder.select(ordered, b, a)
            for wire in wires:
                keys.store(values[wire], offset(first, wire))


@inline
def _tally_and_rectify(builder: Any, keys: Memory, length: Any, lead: Memory) -> None:
    """Store wins minus losses of sorted `keys` in `lead`, and rectify the keys.

    Each key scores against the other class's keys that came before its run of equal responses,
    so ties count for nothing, in whatever order they lie.
    """
    zero, one = keys.constant(0), keys.constant(1)
    state = [cgutils.alloca_once_value(builder, zero) for _ in range(6)]
    with cgutils.for_range(builder, length) as loop:
        previous, intra, inter, intra_below, inter_below, total = map(builder.load, state)
        offset = builder.mul(loop.index, index(keys.lanes))
        key = keys.load(offset)
        tag = builder.and_(key, one)
        response = builder.xor(key, tag)
        tied = builder.icmp_signed("==", response, previous)
        intra_below = builder.select(tied, intra_below, intra)
        inter_below = builder.select(tied, inter_below, inter)
        is_inter = builder.icmp_signed("==", tag, one)
        total = builder.select(
            is_inter, builder.add(total, intra_below), builder.sub(total, inter_below)
        )
        intra, inter = builder.add(intra, builder.xor(tag, one)), builder.add(inter, tag)
        updated = response, intra, inter, intra_below, inter_below, total
        for value, slot in zip(updated, state, strict=True):
            builder.store(value, slot)
        negative = builder.icmp_signed("<", response, zero)
        keys.store(
            builder.or_(builder.select(negative, builder.neg(response), response), tag), offset
        )
    lead.store(builder.load(state[-1]), 0)


@inline
def _write_keys(
    builder: Any,
    keys: Memory,
    n_intra: Any,
    length: Any,
    own_sums: Memory,
    own_area: Memory,
    sums: Memory,
    areas: Memory,
) -> None:
    """Keys of one box against a box per lane. Cross-multiplied sums order as means would."""
    own_scale, scale = (builder.add(x, x) for x in (areas.load(0), own_area.broadcast(0)))
    for tag, (start, stop) in enumerate([(index(0), n_intra), (n_intra, length)]):
        with cgutils.for_range_slice(builder, start, stop, index(1)) as (row, _):
            offset = builder.mul(row, index(keys.lanes))
            plus = builder.mul(own_sums.broadcast(row), own_scale)
            minus = builder.mul(sums.load(offset), scale)
            keys.store(builder.or_(builder.sub(plus, minus), keys.constant(tag)), offset)


@kernel
def _tally(keys: IntArray, programs: tuple[Program, Program], leads: IntArray) -> None:
    for rectified in range(2):
        runs, rows = programs[rectified]
        start = 0
        for run in range(len(runs)):
            _run_steps(keys, rows, runs[run, 0], start, runs[run, 1])
            start = runs[run, 1]
        _tally_and_rectify(keys, len(keys) - SPARE_ROWS, leads[rectified])


@kernel
def _tally_spans(
    integral: IntArray,
    n_intra: int,
    boxes: IntArray,
    own_sums: IntArray,
    own_areas: IntArray,
    spans: IntArray,
    scratch: tuple[IntArray, IntArray],
    programs: tuple[Program, Program],
    leads: IntArray,
) -> None:
    keys, sums = scratch
    length, lanes = sums.shape
    areas, lane_leads = np.empty(lanes, keys.dtype), np.empty((2, lanes), keys.dtype)
    # A tile of boxes is summed once, and stays in cache while it meets every own box.
    for tile in range(0, len(boxes), lanes):
        for lane in range(lanes):
            top, bottom, left, right = boxes[min(tile + lane, len(boxes) - 1)]
            areas[lane] = (bottom - top) * (right - left)
            for i in range(length):
                lower = integral[bottom, right, i] - integral[bottom, left, i]
                sums[i, lane] = lower - integral[top, right, i] + integral[top, left, i]
        for own in range(len(spans)):
            start, stop, written = spans[own]
            if start < tile + lanes and tile < stop:
                _write_keys(keys, n_intra, length, own_sums[own], own_areas[own:], sums, areas)
                _tally(keys, programs, lane_leads)
                for box in range(max(start, tile), min(stop, tile + lanes)):
                    for rectified in range(2):
                        leads[rectified, written + box - start] = lane_leads[rectified, box - tile]


def span_leads(
    integral: IntArray, n_intra: int, boxes: IntArray, own_boxes: IntArray, spans: IntArray
) -> IntArray:
    """Wins minus losses of each of `own_boxes` paired with each of `boxes[start:stop]`.

    `spans` holds (start, stop) for each own box. Keys take the type of `integral`, which must be
    wide enough for them. The result is (rectified, operator).
    """
    dtype, sizes = integral.dtype, spans[:, 1] - spans[:, 0]
    keys, programs = _workspace(integral.shape[-1], dtype)
    sums = aligned_empty(keys[:-SPARE_ROWS].shape, dtype)
    own = box_sums(integral, own_boxes), box_areas(own_boxes).astype(dtype)
    placed = np.column_stack([spans - spans.min(), sizes.cumsum() - sizes])
    used = boxes[spans.min() : spans.max()]
    leads = np.empty((2, sizes.sum()), np.int64)
    _tally_spans(integral, n_intra, used, *own, placed, (keys, sums), programs, leads)
    return leads


def response_leads(responses: IntArray, n_intra: int) -> IntArray:
    """Wins minus losses (rectified, operator) of integer responses (operator, difference)."""
    count, length = responses.shape
    keys, programs = _workspace(length, responses.dtype)
    lanes = keys.shape[1]
    tagged = 2 * responses + (np.arange(length) >= n_intra)
    leads = np.empty((-(-count // lanes), 2, lanes), responses.dtype)
    for tile, lane_leads in enumerate(leads):
        part = tagged[tile * lanes : (tile + 1) * lanes]
        keys[:length, : len(part)] = part.T
        _tally(keys, programs, lane_leads)
    return np.hstack(list(leads))[:, :count]


def _workspace(length: int, dtype: np.dtype[Any]) -> tuple[IntArray, tuple[Program, Program]]:
    keys = aligned_empty((length + SPARE_ROWS, VECTOR_BYTES // dtype.itemsize), dtype)
    keys[:] = np.iinfo(dtype).max
    return keys, (sorting_program(length), valley_program(length))

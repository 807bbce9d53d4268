"""Rule out most operators without sorting, by counting responses above a few levels.

Suppose that one class of differences should respond more strongly than the other. Call a pair of
responses, one from each class, a loss if it is in the opposite order. The operator's ROC area is
then at most 1 − losses / pairs. If a response of the low class lies above a level and a response of
the high class lies below that level, the pair is a loss. So counts at a few levels give a lower
bound on the losses, wherever the levels are put.

Box means are rounded to integers, which moves a response by 1 at most. A pair counts only if its
rounded responses differ by more than `_SLACK`, so that the exact responses are certainly in the
same order.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import inlined, kernel
from sweep.vision.operators.boxes import Differences, integral_images
from sweep.vision.simd import VECTOR_BYTES, Memory, index, inline, inline_as, scratch, splat

_SLACK = 2
# Box means are scaled to at most this. A response can be twice as large, and it must still fit
# int16, as must the levels around it.
_LARGEST_MEAN = 16_000
# Three levels and their counts fill the vector registers of AVX2.
_LEVELS_AT_ONCE = 3
# The numbers of levels to try in turn. A finer set of levels is tried only if the previous set
# failed to rule out every lane.
_CASCADE = 3, 9, 27
# This many responses of each class set the scale of an operator's levels.
_SAMPLED = 16
# Losses are summed in float32.
_ROUNDING = 1e-5
_MASKS_AT_ONCE = 2**14


def contenders(
    differences: Differences, boxes: IntArray, count: int, rectified: bool, margin: int
) -> Iterator[IntArray]:
    """Yield pairs (pair, 2) of indices into `boxes` that may be good enough.

    They include every operator whose value of `margins` reaches `margin`.

    Each of the first `count` boxes is paired with every later one.
    """
    cells = np.concatenate([differences.intra, differences.inter], dtype=np.int64)
    n_intra, length = len(differences.intra), len(cells)
    # The counts use the same integer type as the means, so it must be wide enough for them.
    dtype = np.dtype(np.int16 if max(n_intra, length - n_intra) < 2**15 else np.int32)
    lanes = VECTOR_BYTES // dtype.itemsize
    count = min(count, len(boxes))
    masks = np.zeros((count, -(-len(boxes) // lanes)), "<u4")
    _mark_contenders(
        integral_images(cells) * (_LARGEST_MEAN / max(abs(cells).max(), 1)),
        n_intra,
        np.ascontiguousarray(boxes),
        rectified,
        np.concatenate([_levels(size, rectified) for size in _CASCADE]),
        (differences.comparisons - margin) / 2 * (1 + _ROUNDING),
        np.empty((count, length), dtype),
        scratch(length, lanes, dtype=dtype),
        masks,
    )
    marked = np.flatnonzero(masks)
    for start in range(0, len(marked), _MASKS_AT_ONCE):
        part = marked[start : start + _MASKS_AT_ONCE]
        bits = np.unpackbits(masks.take(part)[:, None].view(np.uint8), axis=1, bitorder="little")
        which, lane = np.nonzero(bits)
        own, tile = np.divmod(part[which], masks.shape[1])
        yield np.column_stack([own, tile * lanes + lane])


def _levels(count: int, rectified: bool) -> FloatArray:
    """Levels that cut Laplace responses with a mean magnitude of 1 into equal shares."""
    shares = np.arange(1, count + 1) / (count + 1)
    if not rectified:
        shares = 2 * shares - 1
    levels: FloatArray = (-np.sign(shares) * np.log1p(-abs(shares))).astype(np.float32)
    return levels


@kernel
def _mark_contenders(
    integral: FloatArray,
    n_intra: int,
    boxes: IntArray,
    rectified: bool,
    levels: FloatArray,
    most_losses: float,
    own_means: IntArray,
    means: IntArray,
    masks: IntArray,
) -> None:
    length, lanes = means.shape
    row, scales = np.empty(length, means.dtype), np.empty(lanes, means.dtype)
    most = np.full(1, most_losses, np.float32)
    means[:] = 0
    for own in range(len(masks)):
        _write_means(integral, boxes[own], own_means[own])
    # The means of a tile of boxes are computed once, and stay in the cache while the tile is paired
    # with every first box (`own`).
    for tile in range(masks.shape[1]):
        first = tile * lanes
        count = min(lanes, len(boxes) - first)
        for lane in range(count):
            _write_means(integral, boxes[first + lane], row)
            for i in range(length):
                means[i, lane] = row[i]
        for own in range(min(len(masks), first + count - 1)):
            at = own * length
            _write_scales(means, own_means, at, n_intra, length, scales)
            # Bit masks of the lanes that may still reach the margin: `forward` with an ROC area
            # above one half, and `backward` with an area below one half.
            forward = backward = (1 << count) - (1 << max(own + 1 - first, 0))
            start = 0
            for size in _CASCADE:
                for is_forward in (True, False):
                    if forward if is_forward else backward:
                        low = (0, n_intra) if is_forward else (n_intra, length)
                        high = (n_intra, length) if is_forward else (0, n_intra)
                        both = _open_lanes(
                            means, own_means, at, rectified, low[0], low[1], high[0], high[1],
                            scales, levels, start, start + size, most,
                        )  # fmt: skip
                        forward &= both if is_forward else both >> lanes
                        backward &= both >> lanes if is_forward else both
                start += size
            masks[own, tile] = forward | backward


@inlined
def _write_means(integral: FloatArray, box: IntArray, means: IntArray) -> None:
    top, bottom, left, right = box
    upper, lower, share = integral[top], integral[bottom], 1 / ((bottom - top) * (right - left))
    a, b, c, d = lower[right], lower[left], upper[right], upper[left]
    for i in range(len(means)):
        means[i] = np.int32(np.rint((a[i] - b[i] - c[i] + d[i]) * share))


@inline
def _write_scales(
    builder: Any, means: Memory, own: Memory, at: Any, n_intra: Any, length: Any, scales: Memory
) -> None:
    """Estimate the geometric mean of the two classes' mean |response|."""
    floats = ir.VectorType(ir.FloatType(), means.lanes)
    words = ir.VectorType(cgutils.int32_t, means.lanes)
    product = floats([_SAMPLED**-2] * means.lanes)
    for start, stop in (index(0), n_intra), (n_intra, length):
        total, size = words(None), builder.sub(stop, start)
        for i in range(_SAMPLED):
            row = builder.add(start, builder.udiv(builder.mul(size, index(i)), index(_SAMPLED)))
            magnitude = _response(builder, means, own, at, row, rectified=True)
            total = builder.add(total, builder.zext(magnitude, words))
        product = builder.fmul(product, builder.sitofp(total, floats))
    root = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(floats, [floats]), f"llvm.sqrt.v{means.lanes}f32"
    )
    scales.store(builder.fptosi(builder.call(root, [product]), means.vector))


@inline_as(types.intp)
def _open_lanes(
    builder: Any,
    means: Memory,
    own: Memory,
    at: Any,
    rectified: Any,
    low_start: Any,
    low_stop: Any,
    high_start: Any,
    high_stop: Any,
    scales: Memory,
    levels: Memory,
    first: Any,
    last: Any,
    most: Memory,
) -> Any:
    """A bit mask of the lanes that may have at most `most` losses.

    The next bits are a second mask, of the lanes that may have at most `most` wins.

    The slack is placed to suit the losses. A win is therefore counted only if two levels separate
    the responses, which gives a weaker bound.
    """

    def counts_above(edges: list[Any], start: Any, stop: Any) -> list[Any]:
        slots = [cgutils.alloca_once(builder, means.vector) for _ in edges]
        for slot in slots:
            builder.store(means.constant(0), slot)
        with builder.if_else(builder.icmp_signed("!=", rectified, index(0))) as branches:
            for branch, is_rectified in zip(branches, (True, False), strict=True):
                with branch, cgutils.for_range_slice(builder, start, stop, index(1)) as (row, _):
                    response = _response(builder, means, own, at, row, is_rectified)
                    for edge, slot in zip(edges, slots, strict=True):
                        above = builder.sext(builder.icmp_signed(">", response, edge), means.vector)
                        builder.store(builder.sub(builder.load(slot), above), slot)
        return [builder.sitofp(builder.load(slot), floats) for slot in slots]

    def spread(value: Any) -> Any:
        return splat(builder, floats, value)

    def edge_at(level: Any) -> Any:
        """A level's value, clipped to the range of the responses.

        Neighbouring levels are kept at least twice the slack apart.
        """
        edge = builder.fmul(spread(levels.item(level)), builder.sitofp(scales.load(), floats))
        for sign, beyond in (1, ">"), (-1, "<"):
            end = spread(ir.FloatType()(sign * 2 * _LARGEST_MEAN))
            edge = builder.select(builder.fcmp_ordered(beyond, edge, end), end, edge)
        gap = builder.mul(builder.sub(level, middle), index(2 * _SLACK))
        gaps = splat(builder, means.vector, builder.trunc(gap, means.vector.element))
        return builder.add(builder.fptosi(edge, means.vector), gaps)

    floats = ir.VectorType(ir.FloatType(), means.lanes)
    middle = builder.lshr(builder.add(first, last), index(1))
    n_low, n_high = (
        spread(builder.sitofp(builder.sub(stop, start), ir.FloatType()))
        for start, stop in ((low_start, low_stop), (high_start, high_stop))
    )
    # `lows` and `highs` count each class's responses above the previous level. `passed` counts the
    # responses of the low class in the bin just below that level.
    state = [cgutils.alloca_once(builder, floats) for _ in range(5)]
    for slot, value in zip(state, [n_low, n_high, *[floats(None)] * 3], strict=True):
        builder.store(value, slot)
    with cgutils.for_range_slice(builder, first, last, index(_LEVELS_AT_ONCE)) as (level, _):
        edges = [edge_at(builder.add(level, index(i))) for i in range(_LEVELS_AT_ONCE)]
        raised = [builder.add(edge, means.constant(_SLACK)) for edge in edges]
        above = (
            counts_above(raised, low_start, low_stop),
            counts_above(edges, high_start, high_stop),
        )
        lows, highs, passed, losses, wins = map(builder.load, state)
        for low, high in zip(*above, strict=True):
            losses = builder.fadd(losses, builder.fmul(low, builder.fsub(highs, high)))
            wins = builder.fadd(wins, builder.fmul(high, passed))
            lows, highs, passed = low, high, builder.fsub(lows, low)
        for slot, value in zip(state, (lows, highs, passed, losses, wins), strict=True):
            builder.store(value, slot)
    few = (builder.fcmp_ordered("<=", builder.load(s), spread(most.item())) for s in state[-2:])
    own_way, other_way = (
        builder.zext(builder.bitcast(lanes, ir.IntType(means.lanes)), cgutils.intp_t)
        for lanes in few
    )
    return builder.or_(own_way, builder.shl(other_way, index(means.lanes)))


def _response(builder: Any, means: Memory, own: Memory, at: Any, row: Any, rectified: bool) -> Any:
    """The mean of difference image `row` under the first box, minus that under each lane's box."""
    value = builder.sub(own.broadcast(at, row), means.load(builder.mul(row, index(means.lanes))))
    is_negative = builder.icmp_signed("<", value, means.constant(0))
    return builder.select(is_negative, builder.neg(value), value) if rectified else value

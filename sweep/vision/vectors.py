"""Vectors of 16 float32 as values in kernels, so that a loop's sums stay in registers.

A vector is one register with AVX-512, two with AVX2 and four on Arm: six running sums fit all
three. `+`, `-`, `*` and `/` work lane by lane. Arrays are C-contiguous float32, indexed flat and
unchecked. numba's cache does not notice edits here: delete `__pycache__` after one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

from sweep.vision.arrays import FloatArray
from sweep.vision.lanes import VECTOR_BYTES, Memory, aligned_empty, index, shuffle

LANES = VECTOR_BYTES // 4
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def scratch(*shape: int) -> FloatArray:
    """An uninitialised float32 array that starts on a cache line."""
    array: FloatArray = aligned_empty(shape, np.dtype(np.float32))
    return array


def aligned(values: FloatArray) -> FloatArray:
    """A float32 copy that starts on a cache line."""
    copy = scratch(*values.shape)
    copy[...] = values
    return copy


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        models.PrimitiveModel.__init__(self, manager, kind, _VECTOR)


_vector = _Vector("float_vector")
_array = object()  # Marks a parameter that `emit` takes as `Memory`.


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, *arguments)` into a function that kernels can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            arguments = [
                Memory(context, builder, given, value)
                if wanted is _array
                else context.cast(builder, value, given, wanted)
                for value, given, wanted in zip(values, signature.args[0], parameters, strict=True)
            ]
            return emit(builder, *arguments)

        return intrinsic(lambda _, *given: (result(types.StarArgTuple(given)), generate))

    return define


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, vectors)


@_operation(_vector, _array, types.intp)
def load(builder: Any, array: Memory, at: Any) -> Any:
    """`array.flat[at : at + LANES]`."""
    return array.load(at)


@_operation(types.none, _array, types.intp, _vector)
def store(builder: Any, array: Memory, at: Any, vector: Any) -> None:
    """The reverse of `load`."""
    array.store(vector, at)


@_operation(_vector, _array, types.intp)
def spread(builder: Any, array: Memory, at: Any) -> Any:
    """`array.flat[at]` in every lane."""
    return array.broadcast(at)


@_operation(types.intp, _array, types.intp)
def item(builder: Any, array: Memory, at: Any) -> Any:
    """`array.flat[at]` of an intp array, without numba's test for a negative index."""
    return array.item(at)


@_operation(_vector, types.float32)
def full(builder: Any, value: Any) -> Any:
    """One number in every lane."""
    first = builder.insert_element(_VECTOR(None), value, index(0))
    return shuffle(builder, first, first, [0] * LANES)


@_operation(_vector, _vector, _vector, _vector)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can."""
    return _call(builder, "fmuladd", a, b, c)


@_operation(_vector, _vector)
def sqrt(builder: Any, a: Any) -> Any:
    """The square root of each lane."""
    return _call(builder, "sqrt", a)


@_operation(_vector, _vector)
def magnitude(builder: Any, a: Any) -> Any:
    """The absolute value of each lane."""
    return _call(builder, "fabs", a)


@_operation(_vector, _vector, _vector, _vector, _vector)
def where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a < b, then, otherwise)`."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_operation(types.intp, _vector, _vector)
def at_most(builder: Any, a: Any, b: Any) -> Any:
    """A number whose bit i is set if `a[i] <= b[i]`."""
    bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(LANES))
    return builder.zext(bits, cgutils.intp_t)


@_operation(types.intp, types.intp)
def first_lane(builder: Any, bits: Any) -> Any:
    """The lowest bit that is set in a result of `at_most`."""
    return builder.cttz(bits, cgutils.true_bit)


@_operation(types.float32, _vector)
def total(builder: Any, a: Any) -> Any:
    """The sum of the lanes, always in the same order."""
    for step in range(1, LANES.bit_length()):
        a = builder.fadd(a, shuffle(builder, a, a, [i ^ (LANES >> step) for i in range(LANES)]))
    return builder.extract_element(a, index(0))


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _operation(_vector, _vector, _vector)(getattr(ir.IRBuilder, instruction))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

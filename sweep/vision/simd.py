"""Explicit SIMD for kernels whose loops LLVM would not vectorise by itself.

Kernels use vectors of 16 float32 or int32 as values, or generate code of their own with `inline`.
On floats, `+`, `-`, `*` and `/` work by lane. Arrays are C-contiguous, indexed flat and unchecked.
The vectors are LLVM's generic ones: one register with AVX-512, two with AVX2 and four on Arm, so
six running sums fit all three. numba's cache does not notice edits to this file, so delete
`__pycache__` after editing it.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike, NDArray

VECTOR_BYTES = 64
LANES = VECTOR_BYTES // 4
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(cgutils.int32_t, LANES)


def scratch(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Like `np.empty`, starting on a cache line so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + VECTOR_BYTES, np.uint8)
    start = -raw.ctypes.data % VECTOR_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


def aligned(values: NDArray[Any], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A copy that starts on a cache line."""
    copy = scratch(*values.shape, dtype=dtype)
    copy[...] = values
    return copy


class Memory:
    """A contiguous array as generated code sees it: flat, and read by element or by vector."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        self._builder = builder
        self._data = context.make_array(kind)(context, builder, value).data
        self._itemsize = kind.dtype.bitwidth // 8
        self._element = context.get_data_type(kind.dtype)
        self.lanes = VECTOR_BYTES // self._itemsize
        self.vector = ir.VectorType(self._element, self.lanes)

    def constant(self, value: int) -> Any:
        """A vector of this array's type with `value` in every lane."""
        return self.vector([value] * self.lanes)

    def item(self, *offsets: Any) -> Any:
        """The element at the sum of `offsets`, which are Python or generated integers."""
        return self._builder.load(self._address(offsets, self._element))

    def broadcast(self, *offsets: Any) -> Any:
        """The element at the sum of `offsets`, repeated in every lane."""
        return splat(self._builder, self.vector, self.item(*offsets))

    def load(self, *offsets: Any, lanes: int | None = None) -> Any:
        """The vector that starts at the sum of `offsets`. `lanes` asks for a shorter vector."""
        vector = ir.VectorType(self._element, lanes or self.lanes)
        return self._builder.load(self._address(offsets, vector), align=self._itemsize)

    def store(self, vector: Any, *offsets: Any) -> None:
        """Overwrite the vector that starts at the sum of `offsets`."""
        self._builder.store(vector, self._address(offsets, self.vector), align=self._itemsize)

    def prefetch(self, *offsets: Any) -> None:
        """Prefetch the element at the sum of `offsets` into the second-level cache."""
        address, word = self._address(offsets, cgutils.int8_t), cgutils.int32_t
        signature = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = self._builder.module.declare_intrinsic(
            "llvm.prefetch", [address.type], signature
        )
        self._builder.call(function, [address, word(0), word(2), word(1)])

    def _address(self, offsets: tuple[Any, ...], target: Any) -> Any:
        address = self._data
        for offset in offsets:
            address = self._builder.gep(address, [index(offset)], inbounds=True)
        return self._builder.bitcast(address, target.as_pointer())


def index(value: Any) -> Any:
    """A generated index, from a Python integer or from one that is generated already."""
    return cgutils.intp_t(value) if isinstance(value, int) else value


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    """Lanes `picks` of two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(picks))(picks))


def splat(builder: Any, vector: Any, value: Any) -> Any:
    """A generated number in every lane of the type `vector`."""
    first = builder.insert_element(vector(None), value, index(0))
    return shuffle(builder, first, first, [0] * vector.count)


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Vector) -> None:
        models.PrimitiveModel.__init__(
            self, manager, kind, _VECTOR if kind == _vector else _INTEGERS
        )


_vector, _integers = _Vector("float_vector"), _Vector("integer_vector")


def _of_array(array: Any, *_: Any) -> Any:
    return {types.float32: _vector, types.int32: _integers}[array.dtype]


def inline_as(result: Any, numbers: Any = types.intp) -> Callable[[Any], Callable[..., Any]]:
    """Turn `generate(builder, *arguments)` into a function of type `result` for kernels to call.

    `generate` receives arrays as `Memory`, vectors unchanged, and numbers cast to the type
    `numbers`. `result` may also be a function of the arguments' types.
    """

    def define(generate: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            arguments = [
                Memory(context, builder, kind, value)
                if isinstance(kind, types.Array)
                else value
                if isinstance(kind, _Vector)
                else context.cast(builder, value, kind, numbers)
                for kind, value in zip(signature.args[0], values, strict=True)
            ]
            return generate(builder, *arguments)

        def typer(_: Any, *kinds: Any) -> Any:
            is_contiguous = all(getattr(kind, "layout", "C") == "C" for kind in kinds)
            returned = result if isinstance(result, types.Type) else result(*kinds)
            return (returned(types.StarArgTuple(kinds)), lower) if is_contiguous else None

        return intrinsic(typer)

    return define


#: `inline_as` for generated code that returns nothing.
inline = inline_as(types.none)


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, vectors)


@inline_as(_of_array)
def load(builder: Any, array: Memory, at: Any) -> Any:
    """`array.flat[at : at + LANES]`."""
    return array.load(at)


@inline_as(_vector)
def load_quarters(builder: Any, array: Memory, at: Any, step: Any) -> Any:
    """Four runs of four values, which start `step` apart."""
    a, b, c, d = (array.load(at, builder.mul(step, index(i)), lanes=4) for i in range(4))
    halves = (shuffle(builder, *pair, [*range(8)]) for pair in [(a, b), (c, d)])
    return shuffle(builder, next(halves), next(halves), [*range(LANES)])


@inline
def store(builder: Any, array: Memory, at: Any, vector: Any) -> None:
    """The reverse of `load`."""
    array.store(vector, at)


@inline_as(_of_array)
def spread(builder: Any, array: Memory, at: Any) -> Any:
    """`array.flat[at]` in every lane."""
    return array.broadcast(at)


@inline_as(types.intp)
def item(builder: Any, array: Memory, at: Any) -> Any:
    """`array.flat[at]` of an intp array, without numba's test for a negative index."""
    return array.item(at)


@inline_as(_vector, numbers=types.float32)
def full(builder: Any, value: Any) -> Any:
    """One number in every lane."""
    return splat(builder, _VECTOR, value)


@inline_as(_integers, numbers=types.int32)
def full_integers(builder: Any, value: Any) -> Any:
    """One integer in every lane."""
    return splat(builder, _INTEGERS, value)


@inline_as(_vector)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the processor can."""
    return _call(builder, "fmuladd", a, b, c)


@inline_as(_vector)
def sqrt(builder: Any, a: Any) -> Any:
    """The square root of each lane."""
    return _call(builder, "sqrt", a)


@inline_as(_vector)
def magnitude(builder: Any, a: Any) -> Any:
    """The absolute value of each lane."""
    return _call(builder, "fabs", a)


@inline_as(_integers)
def pack(builder: Any, low: Any, high: Any) -> Any:
    """Round two vectors to 16-bit integers, and make each lane a pair of them."""
    low, high = (builder.fptosi(_call(builder, "rint", each), _INTEGERS) for each in (low, high))
    low = builder.and_(low, _INTEGERS([0xFFFF] * LANES))
    return builder.or_(low, builder.shl(high, _INTEGERS([16] * LANES)))


@inline_as(_integers)
def add_pair_products(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """`sums + a.low * b.low + a.high * b.high`, for lanes that are pairs of 16-bit integers."""
    short, long = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    a, b = (builder.bitcast(each, short) for each in (a, b))
    halves = [[*range(first, 2 * LANES, 2)] for first in (0, 1)]
    # LLVM compiles the first form to x86's `pmaddwd`, and the second to Arm's `smlal`.
    if builder.module.triple.startswith("x86"):
        products = builder.mul(builder.sext(a, long), builder.sext(b, long))
        return builder.add(
            sums, builder.add(*(shuffle(builder, products, products, h) for h in halves))
        )
    for half in halves:
        factors = (builder.sext(shuffle(builder, each, each, half), _INTEGERS) for each in (a, b))
        sums = builder.add(sums, builder.mul(*factors))
    return sums


def _compare(builder: Any, symbol: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if a.type == _VECTOR else builder.icmp_signed)(symbol, a, b)


@inline_as(lambda *kinds: kinds[-1])
def where_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`np.where(a < b, then, otherwise)`."""
    return builder.select(_compare(builder, "<", a, b), then, otherwise)


@inline_as(types.intp)
def at_most(builder: Any, a: Any, b: Any) -> Any:
    """A number whose bit i is set if `a[i] <= b[i]`."""
    bits = builder.bitcast(_compare(builder, "<=", a, b), ir.IntType(LANES))
    return builder.zext(bits, cgutils.intp_t)


@inline_as(types.intp)
def first_lane(builder: Any, bits: Any) -> Any:
    """The lowest bit that is set in a result of `at_most`."""
    return builder.cttz(bits, cgutils.true_bit)


@inline_as(types.float32)
def total(builder: Any, a: Any) -> Any:
    """The sum of the lanes, always in the same order."""
    for step in range(1, LANES.bit_length()):
        a = builder.fadd(a, shuffle(builder, a, a, [i ^ (LANES >> step) for i in range(LANES)]))
    return builder.extract_element(a, index(0))


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    apply = inline_as(_vector)(getattr(ir.IRBuilder, instruction))
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _vector else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

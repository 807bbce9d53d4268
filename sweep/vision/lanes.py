"""Explicit SIMD for kernels whose loops LLVM would not vectorise by itself.

The vectors are LLVM's generic ones, which it splits to fit any processor. numba's cache does
not notice edits here: delete `__pycache__` after one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

VECTOR_BYTES = 64


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Like `np.empty`, starting on a cache line so that no vector straddles two."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(size + VECTOR_BYTES, np.uint8)
    start = -raw.ctypes.data % VECTOR_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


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
        """That element in every lane."""
        first = self._builder.insert_element(self.vector(None), self.item(*offsets), index(0))
        return shuffle(self._builder, first, first, [0] * self.lanes)

    def load(self, *offsets: Any) -> Any:
        """The vector that starts at that element."""
        return self._builder.load(self._address(offsets, self.vector), align=self._itemsize)

    def store(self, vector: Any, *offsets: Any) -> None:
        """Overwrite the vector that starts at that element."""
        self._builder.store(vector, self._address(offsets, self.vector), align=self._itemsize)

    def prefetch(self, *offsets: Any) -> None:
        """Ask for that element to be brought into the second-level cache."""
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


def inline(generate: Callable[..., None]) -> Callable[..., None]:
    """Turn `generate(builder, *arguments)` into a statement that kernels can call.

    Contiguous arrays reach it as `Memory`, and integers as generated indices.
    """

    def typer(_: Any, *kinds: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            values = cgutils.unpack_tuple(builder, packed[0])
            arguments = [
                Memory(context, builder, kind, value)
                if isinstance(kind, types.Array)
                else context.cast(builder, value, kind, types.intp)
                for kind, value in zip(signature.args[0], values, strict=True)
            ]
            generate(builder, *arguments)
            return context.get_dummy_value()

        if any(isinstance(kind, types.Array) and kind.layout != "C" for kind in kinds):
            return None
        return types.void(types.StarArgTuple.from_types(kinds)), lower

    statement: Callable[..., None] = intrinsic(typer)
    return statement

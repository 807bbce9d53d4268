"""Convert values to bytes with a checksum, and back. Decoding can never run code."""

import zlib
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Any

import google_crc32c
import msgpack
import numpy as np
from numpy.typing import NDArray

_ARRAY = "__array__"
_CHECKSUM_BYTES = 4

#: A type that MessagePack lacks is stored as `{tag: data}`. These rebuild it from the data.
_READERS: dict[str, Callable[[Any], Any]] = {
    _ARRAY: lambda parts: np.frombuffer(parts[2], parts[0]).reshape(parts[1]),
    "__scalar__": lambda array: array[()],
    "__masked__": lambda parts: np.ma.array(parts[0], mask=parts[1], fill_value=parts[2]),
    "__tuple__": tuple,
    "__Counter__": Counter,
    "__OrderedDict__": OrderedDict,
}


def encode(value: Any) -> bytes:
    """Serialise a value. Raises TypeError if `decode` could not give back the same types."""
    return sealed(msgpack.packb(value, default=_tagged, strict_types=True))


def decode(data: bytes) -> Any:
    """The inverse of `encode`, with read-only arrays. Raises ValueError on damaged bytes."""
    if not is_sealed(data):
        raise ValueError("checksum mismatch")
    return msgpack.unpackb(unsealed(data), object_hook=_untagged, strict_map_key=False)


def sealed(payload: bytes) -> bytes:
    """The payload and then its CRC-32C, which is also what zarr's `crc32c` codec writes."""
    return payload + int(google_crc32c.value(payload)).to_bytes(_CHECKSUM_BYTES, "little")


def unsealed(data: bytes) -> bytes:
    return data[:-_CHECKSUM_BYTES]


def is_sealed(data: bytes) -> bool:
    # Any bytes that end in their own CRC-32C have the same CRC-32C.
    return len(data) > _CHECKSUM_BYTES and google_crc32c.value(data) == 0x48674BC7


def fingerprint(data: bytes) -> list[int]:
    """The size and CRC-32 of a file. CRC-32C would not do: it is equal for all sealed bytes."""
    return [len(data), zlib.crc32(data)]


def plain(value: Any) -> Any:
    """A NumPy value in the types that MessagePack knows."""
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufU":
        kind = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"cannot store {kind}; use numbers, text, arrays, lists and dicts")
    # Copying a small array is quicker than lending its memory.
    data = value.tobytes() if value.size < 4096 else np.ascontiguousarray(value).data
    return {_ARRAY: [value.dtype.str, list(value.shape), data]}


def unmasked(value: Any) -> NDArray[Any]:
    """A value as a plain array, with NaN or empty text wherever it is masked."""
    nested = list, tuple, np.ma.MaskedArray
    if isinstance(value, list | tuple) and any(isinstance(item, nested) for item in value):
        return np.asarray([unmasked(item) for item in value])
    if not (isinstance(value, np.ma.MaskedArray) and value.mask.any()):
        return np.asarray(value)
    return np.where(value.mask, "" if value.dtype.kind == "U" else np.float32("nan"), value.data)


def _tagged(value: Any) -> Any:
    kind = type(value)
    if kind in (np.ndarray, np.memmap):
        return plain(value)
    if kind in (tuple, Counter, OrderedDict):
        return {f"__{kind.__name__}__": list(value) if kind is tuple else dict(value)}
    if isinstance(value, np.generic):
        return {"__scalar__": np.asarray(value)}
    if isinstance(value, np.ma.MaskedArray):
        fill = None if value is np.ma.masked else value.fill_value
        return {"__masked__": [value.data, np.ma.getmaskarray(value), fill]}
    raise TypeError(
        f"a {kind.__name__} would not come back from the store as one. Return numbers, text, "
        "arrays, and plain lists, tuples and dicts of those"
    )


def _untagged(mapping: dict[Any, Any]) -> Any:
    if len(mapping) == 1 and (tag := next(iter(mapping))) in _READERS:
        return _READERS[tag](mapping[tag])
    return mapping

"""Write MATLAB files; `array_files` reads them.

SciPy's writer stores text as UTF-8 but counts it in characters, so Octave cuts the end off any
label with an accent. This writer stores text as MATLAB itself does, which both MATLAB and Octave
read.
"""

import struct
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from sweep.errors import SpecError

#: MATLAB's limit on one variable, less room for its header.
VARIABLE_BYTES = 2**31 - 2**12

_INT8, _INT32, _UINT32, _MATRIX, _UTF16, _UTF32 = 1, 5, 6, 14, 17, 18
_CELL, _STRUCT, _CHAR, _LOGICAL = 1, 2, 4, 0x200
#: For each NumPy type, MATLAB's codes for the array class and for the element type.
_NUMBERS = {
    "float64": (6, 9),
    "float32": (7, 7),
    "int8": (8, 1),
    "uint8": (9, 2),
    "int16": (10, 3),
    "uint16": (11, 4),
    "int32": (12, 5),
    "uint32": (13, 6),
    "int64": (14, 12),
    "uint64": (15, 13),
    "bool": (9 | _LOGICAL, 2),
}
_NAME_BYTES = 64

_Pieces = list[bytes | memoryview]


def write_mat(variables: Mapping[str, Any], file: BinaryIO, version: str = "5") -> None:
    """Write variables to a .mat file.

    Mappings become structs. Lists and arrays of text or objects become cells. Vectors become
    columns.

    Version "7.3" takes only matrices of doubles and cells of them, and a file opened as "w+b".
    """
    if version == "7.3":
        _write_73(variables, file)
        return
    file.write(b"MATLAB 5.0 MAT-file, written by rfsweep".ljust(116) + bytes(8) + b"\0\1IM")
    for name, value in variables.items():
        file.writelines(_matrix(value, _name(name)))


def _write_73(variables: Mapping[str, Any], file: BinaryIO) -> None:
    import h5py

    def store(name: str, value: Any) -> Any:
        if is_cell := value.dtype == object:
            items = [store(f"#refs#/{name}{i}", item).ref for i, item in enumerate(value.flat)]
            value = np.array(items, h5py.ref_dtype).reshape(value.shape)
        dataset = root.create_dataset(name, data=value.T, dtype=value.dtype if is_cell else float)
        dataset.attrs["MATLAB_class"] = np.bytes_("cell" if is_cell else "double")
        return dataset

    with h5py.File(file, "w", userblock_size=512) as root:
        for name, value in variables.items():
            store(name, value)
    file.seek(0)
    file.write(b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM")


def _matrix(value: Any, name: bytes = b"") -> _Pieces:
    shape: tuple[int, ...]
    if isinstance(value, Mapping):
        kind, shape = _STRUCT, ()
        fields = b"".join(_name(field).ljust(_NAME_BYTES, b"\0") for field in value)
        body: _Pieces = [struct.pack("<HHi", _INT32, 4, _NAME_BYTES), *_element(_INT8, [fields])]
        body += [piece for field in value.values() for piece in _matrix(field)]
    elif isinstance(value, str):
        kind, shape = _CHAR, (min(1, len(value)), len(value))
        is_narrow = max(value, default="") <= "\uffff"
        code, codec = (_UTF16, "utf-16-le") if is_narrow else (_UTF32, "utf-32-le")
        body = _element(code, [value.encode(codec)])
    elif (array := np.asarray(value)).dtype.kind in "OTU":
        if not array.ndim:
            return _matrix(array.item(), name)
        kind, shape = _CELL, array.shape
        body = [piece for cell in array.T.ravel().tolist() for piece in _matrix(cell)]
    else:
        array = array.astype(np.float32) if array.dtype == np.float16 else array
        (kind, code), shape = _NUMBERS[array.dtype.name], array.shape
        body = _element(code, [array.ravel("F").view(np.uint8).data])
    head = [
        *_element(_UINT32, [struct.pack("<II", kind, 0)]),
        *_element(_INT32, [np.array(shape + (1,) * (2 - len(shape)), "<i4").tobytes()]),
        *_element(_INT8, [name]),
    ]
    return _element(_MATRIX, head + body)


def _element(code: int, pieces: _Pieces) -> _Pieces:
    size = sum(map(len, pieces))
    return [struct.pack("<II", code, size), *pieces, bytes(-size % 8)]


def _name(name: str) -> bytes:
    if not (name.isascii() and name.isidentifier() and name[0] != "_" and len(name) < _NAME_BYTES):
        raise SpecError(f"MATLAB cannot name a variable {name!r}. Write a .nc or .csv file.")
    return name.encode()

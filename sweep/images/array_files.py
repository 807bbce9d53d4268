"""Read named arrays from NumPy, MATLAB, HDF5 and NetCDF files.

Nothing is unpickled, and axes of length 1 are kept.

A header may claim any size, so each array's size is counted against a limit before it is read.
"""

import math
import re
import struct
import warnings
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.errors import DataError
from sweep.images.files import Unusable, check_length
from sweep.images.limits import MAX_ARRAY_BYTES

#: For each kind of file that can be read, the tool that writes it. Error messages name it.
ARRAY_SUFFIXES = {
    ".npy": "numpy.save",
    ".npz": "numpy.savez",
    ".mat": "`save -v7`",
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "h5py"),
}
_WRITERS = ARRAY_SUFFIXES | {".nc": "xarray"}
_MATLAB_OBJECT = (
    "is a MATLAB string, table, sparse matrix or other object, which cannot be read. Convert it "
    "with cellstr, table2array or full, or save a table with writetable."
)
_PYTHON_OBJECTS = (
    "holds Python objects, and loading those could run code. Save only numeric arrays and arrays "
    "of str."
)
_MAT_COMPRESSED, _MAT_HEADER_BYTES = 15, 128


@dataclass
class ArrayFile:
    """The arrays and attributes that were read from one file.

    Keys are `variable`, `struct.field` or `group/dataset`; the key of a .npy file is the file's
    stem. Text comes as arrays of str. A MATLAB cell, or a field of an array of structs, keeps its
    shape, and is an object array of arrays unless all its elements are text.
    """

    #: Only these variables, structs or groups are read. If this is empty, everything is read.
    names: Collection[str] = ()
    limit: int = MAX_ARRAY_BYTES
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    #: HDF5 and NetCDF attributes, as `dataset/attribute`.
    attributes: dict[str, NDArray[Any]] = field(default_factory=dict)
    #: The names of an array's axes, where the file gives them.
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The cause and the remedy, for each variable that cannot be read.
    unread: dict[str, str] = field(default_factory=dict)
    spent: int = 0

    def wants(self, key: str) -> bool:
        return not self.names or any(is_within(key, name) for name in self.names)

    def spend(self, size: int) -> None:
        self.spent += size
        check_length(self.spent, self.limit)

    def add(self, key: str, values: Any) -> None:
        """Keep an array, or each field of a struct."""
        if type(values) is np.ndarray and values.dtype.names:
            for name in values.dtype.names:
                own = values[name]
                is_single = own.dtype == object and own.size == 1
                self.add(f"{key}.{name}", own.item() if is_single else own)
        elif self.wants(key) and _is_plain(values):
            self.arrays[key] = _text_if_possible(values)
        elif self.wants(key):
            self.unread[key] = _MATLAB_OBJECT

    def add_attributes(self, key: str, attributes: Mapping[str, Any]) -> None:
        for name, value in attributes.items():
            if (values := np.array(np.asarray(value).tolist())).dtype.kind in "iufSU":
                self.attributes[f"{key}/{name}".lstrip("/")] = _text_if_possible(values)


def is_within(key: str, name: str) -> bool:
    """Whether `key` is the variable `name`, or lies in a struct or group of that name."""
    return bool(re.match(rf"{re.escape(name)}($|[./])", key))


def read_arrays(
    path: Path, names: Collection[str] = (), limit: int = MAX_ARRAY_BYTES
) -> dict[str, NDArray[Any]]:
    """Read the arrays in `names`, or all of a file's arrays. Raise if any array is unreadable."""
    found = read_array_file(path, names, limit)
    for key, cause in found.unread.items():
        raise DataError(f"{path}: {key} {cause}")
    return found.arrays


def read_array_file(
    path: Path, names: Collection[str] = (), limit: int = MAX_ARRAY_BYTES
) -> ArrayFile:
    """Read the variables, structs or groups in `names`, or else everything in the file."""
    suffix, found = path.suffix.lower(), ArrayFile(names, limit)
    try:
        if suffix not in _WRITERS:
            raise Unusable(f"is not named as an array file. Use {', '.join(_WRITERS)}.")
        if not path.is_file():
            raise Unusable("is not a file. Correct the path.")
        if suffix in (".npy", ".npz"):
            _read_numpy(path, found)
        elif suffix in (".mat", ".nc") and not _is_hdf5(path):
            (_read_mat_5 if suffix == ".mat" else _read_netcdf_3)(path, found)
        else:
            _read_hdf5(path, found)
    except Unusable as cause:
        raise DataError(f"{path}: {cause}") from None
    except PermissionError as error:
        raise DataError(f"{path}: cannot be read. Check its permissions.") from error
    except MemoryError:
        raise DataError(
            f"{path}: does not fit in memory, or is damaged. Save a smaller array."
        ) from None
    except Exception as error:  # These parsers raise almost any exception for a damaged file.
        raise DataError(
            f"{path}: is damaged, or is not a {suffix} file of real numeric arrays. "
            f"Save it again with {_WRITERS[suffix]}."
        ) from error
    return found


def _read_numpy(path: Path, found: ArrayFile) -> None:
    if path.suffix.lower() == ".npy":
        found.spend(path.stat().st_size)
        found.add(path.stem, np.load(path, mmap_mode="r").view(np.ndarray))
        return
    npy = np.lib.format
    with path.open("rb") as file, np.load(file) as arrays:
        for key in filter(found.wants, arrays):
            with arrays.zip.open(f"{key}.npy") as member:
                is_first = npy.read_magic(member) == (1, 0)
                read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                shape, _, dtype = read_header(member)
            found.spend(math.prod(shape) * dtype.itemsize)
            if dtype.hasobject:
                found.unread[key] = _PYTHON_OBJECTS
            else:
                found.add(key, arrays[key])


def _read_mat_5(path: Path, found: ArrayFile) -> None:
    from scipy.io import matlab

    check_length(path.stat().st_size, found.limit)
    with path.open("rb") as file:
        # SciPy calls every MATLAB object "None", so each variable is read from a file of its own.
        is_version_4 = matlab.matfile_version(file)[0] == 0
        parts = [("None", BytesIO(file.read()))] if is_version_4 else matlab.varmats_from_mat(file)
    wanted = {name.partition(".")[0] for name in found.names}
    for name, part in parts:
        if not name or (wanted and name not in (*wanted, "None")):
            continue
        found.spend(_mat_bytes(part, name))
        # MATLAB stores doubles that are whole numbers as small integers. `mat_dtype` converts them
        # back, but it also drops imaginary parts, so that warning is made an error.
        with warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning):
            variables = matlab.loadmat(part, mat_dtype=True)
        for key, value in variables.items():
            if key == "None" and isinstance(own := value.item()[0], bytes):
                found.add(own.decode(), value)
            elif not key.startswith("__") and not isinstance(value, matlab.MatlabFunction):
                found.add(key, value)


def _mat_bytes(part: BytesIO, name: str) -> int:
    """The size of a .mat file's only variable, after decompression and conversion to its type."""
    from scipy.io import whosmat

    content = part.getbuffer()
    if name == "None":  # SciPy can give no shape for an object.
        return len(content)
    tag = "<II" if content[_MAT_HEADER_BYTES - 2] == ord("I") else ">II"
    code, size = struct.unpack_from(tag, content, _MAT_HEADER_BYTES)
    if code == _MAT_COMPRESSED:
        start = zlib.decompressobj().decompress(content[_MAT_HEADER_BYTES + 8 :][:4096], 8)
        _, size = struct.unpack(tag, start)
    ((_, shape, kind),) = whosmat(part)
    item_bytes = {"double": 8, "single": 4, "cell": 8, "struct": 8, "sparse": 0}.get(kind, 1)
    return int(max(size, math.prod(map(int, shape)) * item_bytes))


def _read_netcdf_3(path: Path, found: ArrayFile) -> None:
    import xarray as xr

    # NetCDF 3 has no compression, and SciPy memory-maps the file, so no array is larger than the
    # file.
    found.spend(path.stat().st_size)
    dataset = xr.load_dataset(path, engine="scipy", mask_and_scale=False, decode_times=False)
    found.add_attributes("", dataset.attrs)
    for key, variable in dataset.variables.items():
        values = variable.to_numpy()
        found.add(str(key), np.array(values.tolist()) if values.dtype == object else values)
        found.add_attributes(str(key), variable.attrs)
        found.dims[str(key)] = tuple(map(str, variable.dims))


def _is_hdf5(path: Path) -> bool:
    import h5py

    return bool(h5py.is_hdf5(path))


def _read_hdf5(path: Path, found: ArrayFile) -> None:
    import h5py

    def values(node: Any) -> NDArray[Any] | None:
        if isinstance(node, h5py.Group) or "MATLAB_object_decode" in node.attrs:
            return None
        # MATLAB stores an empty matrix as its shape.
        if node.attrs.get("MATLAB_empty") or node.shape is None:
            return np.empty((0, 0), str if node.attrs.get("MATLAB_class") == b"char" else float)
        found.spend(math.prod(node.shape) * node.dtype.itemsize)
        stored, kind = np.asarray(node[()]), node.attrs.get("MATLAB_class")
        if stored.dtype == "S1" and stored.ndim == 2:  # NetCDF keeps text as rows of characters.
            return stored.view(f"S{stored.shape[1]}")[:, 0]
        if not is_matlab:
            return stored
        if h5py.check_ref_dtype(node.dtype):
            cell = np.fromiter((values(file[reference]) for reference in stored.flat), object)
            return cell.reshape(stored.shape).T
        if kind == b"char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in stored.T])
        return stored.T.astype(bool) if kind == b"logical" else stored.T

    is_matlab = path.suffix.lower() == ".mat"
    with h5py.File(path) as file:
        places = ["/"]
        file.visit(places.append)
        for place in places:
            key = place.replace("/", ".") if is_matlab else place
            if not found.wants(key) or key.startswith(("#refs#", "#subsystem#")):
                continue
            node = file[place]
            if str(node.attrs.get("NAME")).startswith("b'This is a netCDF dimension but not"):
                continue
            if isinstance(node, h5py.Dataset) or "MATLAB_sparse" in node.attrs:
                found.add(key, values(node))
            if is_matlab:
                continue
            if key in found.arrays and node.shape:
                found.dims[key] = tuple(_axis_name(node, axis) for axis in node.dims)
                # HDF5's fill value is 0 unless the writer set another. As in NetCDF, one-byte types
                # have no fill value, because all 256 values may be data.
                if node.dtype.kind in "iuf" and node.dtype.itemsize > 1 and node.fillvalue:
                    found.add_attributes(key, {"_FillValue": node.fillvalue})
            found.add_attributes(key, {k: v for k, v in node.attrs.items() if "_LIST" not in k})


def _axis_name(dataset: Any, axis: Any) -> str:
    scale = dataset if dataset.is_scale else next(iter(axis.values()), None)
    return str(axis.label if scale is None else scale.name.rpartition("/")[2])


def _is_plain(values: Any) -> bool:
    """Whether this is text, an array of numbers or text, or a cell of such things."""
    if type(values) is not np.ndarray:
        return isinstance(values, bytes)
    return not values.dtype.names and (values.dtype != object or all(map(_is_plain, values.flat)))


def _text_if_possible(values: NDArray[Any] | bytes) -> NDArray[Any]:
    """Convert byte strings, and MATLAB cells of single strings, to an array of str.

    The strings may be nested to any depth. Other values are returned unchanged.
    """
    values = np.asarray(values)
    if values.dtype.kind == "S":
        return np.asarray(np.strings.decode(values, "utf-8", "replace"))
    if values.dtype == object and values.size:
        items = [_text_if_possible(item) for item in values.flat]
        if all(item.dtype.kind == "U" and item.size <= 1 for item in items):
            return np.array(["".join(item.flat) for item in items]).reshape(values.shape)
    return values

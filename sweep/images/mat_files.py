"""Numeric matrices, and cells of them, in MATLAB files of either version.

Nothing is squeezed: a matrix with one column and a cell with one matrix keep their meaning.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.images.files import check_length
from sweep.images.limits import MAX_DICTIONARY_BYTES

Variable = NDArray[Any] | list[NDArray[Any]]
"""A matrix, or a cell in MATLAB's linear order."""

# 116 bytes of text, no subsystem data, version 2.0, little-endian.
_HEADER_73 = b"MATLAB 7.3 MAT-file, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM"


def load_mat(path: Path, names: Sequence[str]) -> dict[str, Variable]:
    """Those of the named variables that the file holds."""
    from scipy.io import loadmat, matlab

    with path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            return _load_73(path, names)
        found = loadmat(file, variable_names=names)
    return {
        name: list(value.ravel("F")) if value.dtype == object else value
        for name, value in found.items()
        if name in names
    }


def save_mat(path: Path, variables: Mapping[str, Variable], version: str) -> None:
    """Write matrices and cells of doubles as version "5" or "7.3". A cell is a row.

    MATLAB takes a cell either way, but pytorch_hmax reads only its first row.
    """
    if version == "7.3":
        _save_73(path, variables)
        return

    from scipy.io import savemat

    cells = {
        name: np.fromiter(value, object) if isinstance(value, list) else value
        for name, value in variables.items()
    }
    savemat(path, cells, oned_as="row")


def _load_73(path: Path, names: Sequence[str]) -> dict[str, Variable]:
    import h5py

    def matrix(dataset: Any) -> NDArray[Any]:
        # An empty matrix is stored as its shape.
        return np.empty((0, 0)) if dataset.attrs.get("MATLAB_empty") else dataset[()].T

    variables: dict[str, Variable] = {}
    with h5py.File(path) as file:
        for name in filter(file.__contains__, names):
            stored = file[name]
            check_length(stored.nbytes, MAX_DICTIONARY_BYTES)
            if h5py.check_ref_dtype(stored.dtype):
                cell = [file[reference] for reference in stored[()].flat]
                check_length(sum(item.nbytes for item in cell), MAX_DICTIONARY_BYTES)
                variables[name] = [matrix(item) for item in cell]
            else:
                variables[name] = matrix(stored)
    return variables


def _save_73(path: Path, variables: Mapping[str, Variable]) -> None:
    import h5py

    def store(name: str, value: Variable) -> Any:
        if isinstance(value, list):
            items = [store(f"#refs#/{name}{i}", item).ref for i, item in enumerate(value)]
            dataset = file.create_dataset(
                name, data=[[item] for item in items], dtype=h5py.ref_dtype
            )
        else:
            dataset = file.create_dataset(name, data=value.T, dtype=np.float64)
        dataset.attrs["MATLAB_class"] = np.bytes_("cell" if isinstance(value, list) else "double")
        return dataset

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(name, value)
    with path.open("r+b") as raw:
        raw.write(_HEADER_73)

"""Patch dictionaries in NumPy and MATLAB files.

A dictionary is a list of (patch, orientation, rows, cols) arrays, one for each patch size.
"""

import re
import tempfile
from collections.abc import Sequence
from math import isqrt
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sweep.errors import DataError
from sweep.images.array_files import read_arrays
from sweep.images.files import Unusable
from sweep.images.limits import MAX_DICTIONARY_BYTES
from sweep.images.mat_files import write_mat

Patches = list[NDArray[np.float32]]

_SUFFIX_ADVICE = "is not named as a dictionary. Use a .npz or .mat file."
#: Holds the digests of the files that the patches were cut from, as the bytes of one text.
SOURCES = "source_digests"
_RELEASE_SIDES = (4, 8, 12, 16)


def read_patches(path: str | Path, orientations: int = 4) -> Patches:
    """The dictionary in a .npz or .mat file, in the file's order.

    Parameters
    ----------
    path : str or Path
    orientations : int
        The model's number of orientations.

    Returns
    -------
    list of (patch, orientation, rows, cols) float32 arrays

    Raises
    ------
    DataError
        Unless the patches are finite and were made for this many orientations.

    Examples
    --------
    >>> np.savez("mine.npz", patches_8=np.ones((25, 4, 8, 8)))
    >>> [group.shape for group in read_patches("mine.npz")]
    [(25, 4, 8, 8)]
    """
    path = Path(path)
    try:
        patches = _checked(_read(path, orientations))
        if (found := patches[0].shape[1]) != orientations:
            raise _other_orientations(found, orientations)
    except Unusable as cause:
        raise DataError(f"{path}: {cause}") from cause
    return patches


def read_patch_sources(path: Path) -> frozenset[str]:
    """The digests of the images that a dictionary file was cut from, if it records them."""
    found = read_arrays(path, [SOURCES], MAX_DICTIONARY_BYTES)
    return frozenset(
        np.asarray(found.get(SOURCES, ()), np.uint8).tobytes().decode("latin-1").split()
    )


def write_patches(
    path: str | Path,
    patches: Sequence[ArrayLike],
    *,
    layout: Literal["serre", "georgetown"] = "serre",
    version: Literal["5", "7.3"] = "5",
) -> None:
    """Save a dictionary. The file appears whole or not at all.

    Parameters
    ----------
    path : str or Path
        A .npz or .mat file.
    patches : sequence of (patch, orientation, rows, cols) arrays
        If they come from `sweep.dictionary`, the file also records which images they were cut from.
    layout : {"serre", "georgetown"}
        The MATLAB release of HMAX whose variables a .mat file should have.
    version : {"5", "7.3"}
        The format of a .mat file.

    Examples
    --------
    >>> write_patches("mine.mat", [np.ones((25, 4, 8, 8))], layout="georgetown")
    >>> read_patches("mine.mat")[0].shape
    (25, 4, 8, 8)
    """
    path = Path(path)
    if layout not in ("serre", "georgetown") or version not in ("5", "7.3"):
        raise DataError(
            f"there is no layout {layout!r} of version {version!r}. "
            "Choose 'serre' or 'georgetown', and '5' or '7.3'."
        )
    try:
        groups = _checked(patches)
        digests = " ".join(getattr(group, "attrs", {}).get(SOURCES, "") for group in patches[:1])
        sources: dict[str, Any] = (
            {SOURCES: np.frombuffer(digests.encode(), "u1")} if digests else {}
        )
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
            partial = Path(scratch, path.name.lower())
            if partial.suffix == ".npz":
                np.savez(partial, **_npz_arrays(groups) | sources)
            elif partial.suffix == ".mat":
                with partial.open("w+b") as file:
                    write_mat(_mat_variables(groups, layout) | sources, file, version)
            else:
                raise Unusable(_SUFFIX_ADVICE)
            partial.replace(path)
    except Unusable as cause:
        raise DataError(f"{path}: {cause}") from None
    except OSError as error:
        raise DataError(
            f"{path}: cannot be written ({error.strerror}). Choose another place."
        ) from error


def _read(path: Path, orientations: int) -> list[NDArray[Any]]:
    if path.suffix.lower() == ".mat":
        names = "cPatches", "patches", "patchSizes"
        return _from_columns(read_arrays(path, names, MAX_DICTIONARY_BYTES), orientations)
    if path.suffix.lower() != ".npz":
        raise Unusable(_SUFFIX_ADVICE)
    arrays = read_arrays(path, limit=MAX_DICTIONARY_BYTES)
    patches = {key: arrays[key] for key in arrays if re.fullmatch(r"patches_\d+(x\d+)?", key)}
    if not patches:
        raise Unusable("has no arrays named like patches_4. Give a patch dictionary.")
    for key, group in patches.items():
        if group.ndim == 4 and key != _npz_key(group):
            raise Unusable(
                f"{key} has shape {group.shape}. Order its axes (patch, orientation, rows, cols)."
            )
    return list(patches.values())


def _from_columns(variables: dict[str, Any], orientations: int) -> list[NDArray[Any]]:
    stored = variables.get("cPatches", variables.get("patches"))
    if stored is None or _is_real(stored):
        raise Unusable("has no cell named cPatches or patches. Give a patch dictionary.")
    cell = list(stored.ravel("F"))
    if not all(_is_real(matrix) and matrix.ndim == 2 for matrix in cell):
        raise Unusable("has a cell that is not a real matrix. Store one patch in each column.")
    if "patchSizes" in variables:
        shapes = _stated_shapes(cell, variables["patchSizes"])
    else:
        cell = [matrix for matrix in cell if matrix.size]
        shapes = _square_shapes([len(matrix) for matrix in cell], orientations)
    # Column-major (rows, cols, orientation) is row-major (orientation, cols, rows).
    return [
        matrix.T.reshape(-1, depth, cols, rows).swapaxes(2, 3)
        for matrix, (rows, cols, depth) in zip(cell, shapes, strict=True)
        if matrix.size
    ]


def _stated_shapes(cell: list[NDArray[Any]], sizes: Any) -> list[tuple[int, int, int]]:
    """The (rows, cols, orientations) of each patch size, according to `patchSizes`.

    `patchSizes` is either a vector of side lengths, or a matrix with a column for each size.
    """
    mismatch = Unusable(
        "has a patchSizes that does not describe its patches. "
        "Give each size a column of rows, columns, orientations and count."
    )
    if not _is_real(sizes) or not np.isfinite(sizes).all() or (sizes % 1).any():
        raise mismatch
    if sizes.size == len(cell) and (sizes > 0).all():
        pairs = zip(cell, map(int, sizes.flat), strict=True)
        columns = [[side, side, len(matrix) // side**2] for matrix, side in pairs]
    elif sizes.shape in ((3, len(cell)), (4, len(cell))) and (sizes >= 0).all():
        columns = [list(map(int, column)) for column in sizes.T]
    else:
        raise mismatch
    for matrix, (rows, cols, depth, *count) in zip(cell, columns, strict=True):
        if matrix.size and (
            len(matrix) != rows * cols * depth or count not in ([], [len(matrix.T)])
        ):
            raise mismatch
    return [(rows, cols, depth) for rows, cols, depth, *_ in columns]


def _square_shapes(lengths: list[int], orientations: int) -> list[tuple[int, int, int]]:
    """Infer the shapes of square patches from the lengths of their columns.

    The lengths determine the number of orientations only up to a square factor.
    """

    def fits(depth: int) -> bool:
        return all(depth * isqrt(length // depth) ** 2 == length for length in lengths)

    def sides(depth: int) -> tuple[int, ...]:
        return tuple(isqrt(length // depth) for length in lengths)

    depths = [depth for depth in range(1, 65) if fits(depth)]
    usual = next((depth for depth in depths if sides(depth) == _RELEASE_SIDES), None)
    if not fits(orientations):
        if depths:
            raise _other_orientations(usual or " or ".join(map(str, depths)), orientations)
        raise Unusable(f"has columns of {lengths} values, not square patches. Add patchSizes.")
    if usual not in (None, orientations):
        raise Unusable(
            f"could hold sizes {_RELEASE_SIDES} with {usual} orientations, or "
            f"{sides(orientations)} with {orientations}. Save the sizes in it as patchSizes."
        )
    return [(side, side, orientations) for side in sides(orientations)]


def _other_orientations(found: object, wanted: int) -> Unusable:
    return Unusable(
        f"was made for {found} orientations, but the model has {wanted}. "
        "Use another dictionary, or the orientations that this one was made for."
    )


def _checked(patches: Sequence[ArrayLike]) -> Patches:
    groups = [np.asarray(group) for group in patches]
    if not all(_is_real(group) and group.ndim == 4 for group in groups):
        raise Unusable("needs one real (patch, orientation, rows, cols) array for each size.")
    groups = [group for group in groups if group.size]
    if not groups:
        raise Unusable("has no patches. Give a dictionary with at least one.")
    if len({group.shape[1] for group in groups}) > 1:
        raise Unusable("mixes numbers of orientations. Keep one model's patches to a file.")
    if not all((abs(group) <= np.finfo(np.float32).max).all() for group in groups):
        raise Unusable("has patches with NaN or infinite values. Remove those patches.")
    return [np.ascontiguousarray(group, np.float32) for group in groups]


def _is_real(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu"


def _npz_key(group: NDArray[Any]) -> str:
    rows, cols = group.shape[2:]
    return f"patches_{rows}" if rows == cols else f"patches_{rows}x{cols}"


def _npz_arrays(groups: Patches) -> dict[str, Any]:
    arrays = {_npz_key(group): group for group in groups}
    if len(arrays) < len(groups):
        raise Unusable("would hold two arrays of one patch size. Concatenate them.")
    return arrays


def _mat_variables(groups: Patches, layout: str) -> dict[str, Any]:
    matrices = (group.swapaxes(2, 3).reshape(len(group), -1).T.astype(float) for group in groups)
    cell = np.fromiter(matrices, object)[None]  # pytorch_hmax reads only a cell's first row.
    sizes = np.array([group.shape for group in groups], float).T[[2, 3, 1, 0]]
    if layout == "georgetown":
        return {"patches": cell, "patchSizes": sizes}
    if (sizes[0] != sizes[1]).any():
        raise Unusable("the serre layout holds only square patches. Use the georgetown layout.")
    # Without the sides, a reader could not tell the number of orientations.
    return {"cPatches": cell, "patchSizes": sizes[:1]}

"""Write datasets for other programs to read. A file appears whole or not at all."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sweep.engine.store.chunks import chunk_shape
from sweep.engine.store.objects import BLOCKS, PACKS, WORK
from sweep.errors import SpecError
from sweep.images.mat_files import VARIABLE_BYTES, write_mat
from sweep.results.rdm_files import RSATOOLBOX_SUFFIXES, write_rdms
from sweep.results.tidy import write_csv

if TYPE_CHECKING:
    import xarray as xr

    from sweep.results.groups import Groups

    #: The writer for each file suffix.
    Writers = dict[str, Callable[[Groups, Path], None]]

EXPORT_MARK = f"{WORK}/exported"
_IN_MEMORY_BYTES = 2**27


def write_groups(
    groups: Groups,
    path: str | os.PathLike[str],
    *,
    force: bool = False,
    writers: Writers | None = None,
) -> None:
    """Write datasets as .csv, .nc, .mat, .npz or .zarr, by the suffix of `path`.

    A .mat or .npz file holds each variable and coordinate by name, with the same order of
    dimensions, and `about`, which names those dimensions and carries the attributes.

    Raises
    ------
    SpecError
        If the path is taken and `force` is not set, or the format cannot hold the data.
    """
    writers = writers or WRITERS
    with writing(path, writers, force=force) as partial:
        writers[partial.suffix.lower()](groups, partial)


@contextmanager
def writing(
    path: str | os.PathLike[str], writers: Collection[str], *, force: bool
) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` when the block succeeds.

    `writers` lists the suffixes that are allowed.
    """
    target = check_target(path, force=force, writers=writers)
    with tempfile.TemporaryDirectory(prefix=".sweep-", dir=target.parent) as folder:
        partial = Path(folder, target.name)
        yield partial
        if check_target(target, force=force, writers=writers).is_dir():
            target.rename(Path(folder, "replaced"))
        partial.replace(target)


def check_target(
    path: str | os.PathLike[str], *, force: bool = False, writers: Collection[str] = ()
) -> Path:
    """Refuse a path that cannot be written. Call this before any long computation."""
    target = Path(path).expanduser()
    suffix, suffixes = target.suffix.lower(), writers or WRITERS
    if suffix not in suffixes:
        raise SpecError(f"{path}: end the name with one of {', '.join(suffixes)}.")
    if not target.parent.is_dir():
        raise SpecError(f"{path}: there is no folder {target.parent}. Make it first.")
    is_export = suffix == ".zarr" and (target / "zarr.json").is_file()
    if target.is_dir() and (not is_export or _lies_in_store(target)):
        raise SpecError(f"{path} is a folder that no export made. Give another --out.")
    if os.path.lexists(target) and not force:
        raise SpecError(f"{path} is already there. Give another --out, or --force to replace it.")
    return target


def _lies_in_store(folder: Path) -> bool:
    places = folder.resolve(), *folder.resolve().parents
    stores = [p for p in places if (p / WORK).is_dir() and (p / "zarr.json").is_file()]
    # The export of a whole store is itself a store. It may be replaced, unless a pipeline has since
    # been run in it.
    was_run = (folder / BLOCKS).exists() or (folder / PACKS).exists()
    return len(stores) > ((folder / EXPORT_MARK).is_file() and not was_run)


def _write_csv(groups: Groups, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(list(groups.values()), file)


def _write_netcdf(groups: Groups, path: Path) -> None:
    for name, dataset in groups.items():
        with _streamed(dataset) as portable:
            # NetCDF attributes are text or numbers.
            portable.attrs = {
                key: value if type(value) in (str, int, float) else _json(value)
                for key, value in dataset.attrs.items()
            }
            portable.to_netcdf(path, "a" if path.exists() else "w", group=name, engine="h5netcdf")


def _write_zarr(groups: Groups, path: Path) -> None:
    for name, dataset in groups.items():
        with _streamed(dataset) as portable:
            portable.to_zarr(path, mode="a", group=name, zarr_format=3, consolidated=False)


@contextmanager
def _streamed(dataset: xr.Dataset) -> Iterator[xr.Dataset]:
    """The dataset without its store's encodings, and in Dask chunks if it is large."""
    import xarray as xr

    portable = dataset.drop_encoding()
    for name, values in dataset.variables.items():
        if values.dtype.kind in "OTU":
            text = values.to_numpy().astype(object)
            portable[name] = xr.Variable(values.dims, text, values.attrs, fastpath=True)
    if dataset.nbytes <= _IN_MEMORY_BYTES:
        yield portable
        return
    import dask.config

    with dask.config.set(scheduler="synchronous"):
        for name, large in portable.data_vars.items():
            if large.dtype.kind != "O" and large.ndim:
                # Keep the trailing dimensions whole in each chunk, as the store does.
                portable[name] = large.variable.chunk(chunk_shape(large.shape, 2**22))
        yield portable


def _write_npz(groups: Groups, path: Path) -> None:
    arrays: dict[str, Any] = {}
    for group, dataset in groups.items():
        prefix = f"{group}/" if group else ""
        arrays[f"{prefix}about"] = _json({"dims": _dims(dataset), "attrs": dataset.attrs})
        arrays |= {prefix + name: values for name, values in _arrays(dataset).items()}
    with path.open("wb") as file:
        np.savez(file, **arrays)


def _write_mat(groups: Groups, path: Path) -> None:
    if "" in groups:
        sizes = {name: values.nbytes for name, values in groups[""].variables.items()}
    else:
        sizes = {"groups": sum(dataset.nbytes for dataset in groups.values())}
    for name, size in sizes.items():
        if size > VARIABLE_BYTES:
            raise SpecError(
                f"{name} takes {size / 1e9:.2f} GB, and a .mat file holds at most "
                f"{VARIABLE_BYTES / 1e9:.2f} GB in one variable. Write less of it, or a .nc "
                "file, which MATLAB reads with ncread."
            )
    structs = [_struct(dataset) for dataset in groups.values()]
    with path.open("wb") as file:
        write_mat(structs[0] if "" in groups else {"groups": structs}, file)


def _struct(dataset: xr.Dataset) -> dict[str, Any]:
    dims = {name: np.array(own, str) for name, own in _dims(dataset).items()}
    about = {"dims": _as_fields(dims), "attrs": _json(dataset.attrs)}
    return {"about": about, **_as_fields(_arrays(dataset))}


def _as_fields(values: dict[str, Any]) -> dict[str, Any]:
    """Replace characters that MATLAB does not allow in names, such as the dot in `a.patches`."""
    return {re.sub(r"\W", "_", name): value for name, value in values.items()}


def _arrays(dataset: xr.Dataset) -> dict[str, NDArray[Any]]:
    """Every variable as an array. Text gets a fixed width, so that NumPy need not pickle it."""
    arrays = {str(name): values.to_numpy() for name, values in dataset.variables.items()}
    return {
        name: np.array(values.tolist(), str) if values.dtype.kind in "OT" else values
        for name, values in arrays.items()
    }


def _dims(dataset: xr.Dataset) -> dict[str, list[str]]:
    return {str(name): list(map(str, values.dims)) for name, values in dataset.variables.items()}


def _json(value: object) -> str:
    return json.dumps(value, default=lambda number: np.asarray(number).tolist())


WRITERS: Writers = {
    ".csv": _write_csv,
    ".nc": _write_netcdf,
    ".mat": _write_mat,
    ".npz": _write_npz,
    ".zarr": _write_zarr,
    **dict.fromkeys(RSATOOLBOX_SUFFIXES, write_rdms),
}

"""Open a file of responses, RDMs or features, and find its array and the lists beside it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.columns import counts_up, is_whole, unnamed
from sweep.datasets.number_tables import read_number_table
from sweep.engine.graph.experiment import Context
from sweep.errors import DataError, suggest
from sweep.images.array_files import ArrayFile, is_within, read_array_file
from sweep.images.choices import check_choices, split_choices
from sweep.images.entries import cell_text
from sweep.images.files import Unusable
from sweep.images.named import NAMED_SETS, named_file
from sweep.images.table_files import TABLE_SUFFIXES, is_workbook

#: A list with such a name describes what was measured, and not the images.
_MEASURED = re.compile(
    r"unit|neuron|cell|vox|vert|chan|electrode|roi|subj|partic|rdm_desc|feature|column", re.I
)
#: The attributes by which NetCDF and HDF5 files pack numbers and mark absent ones.
_PACKING = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"
#: NetCDF fills unwritten floats with this value, and no attribute says so.
_NETCDF_FILL = 9.969209968386869e36
#: Numbers that programs write in place of an absent value.
_USUAL_FILLS = re.compile(r"-?(99+(\.9+)?|3276[78]|65535|214748364[78]|.*e\+[23]\d+)")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")


@dataclass(frozen=True)
class NumberFile:
    """An open file. A table is the array `table`, along the dimensions `rows` and `columns`."""

    #: The file's name as the user wrote it, with any choices.
    name: str
    path: Path
    choices: dict[str, str]
    contents: ArrayFile
    #: What a table's columns of numbers are called.
    headers: list[str]

    def error(self, fault: str) -> DataError:
        return DataError(f"{self.name} {fault}")

    def spelled(self, choice: str) -> str:
        """How to write the file's name with one more choice."""
        return f"`{self.name}{',' if self.choices else ':'}{choice}`"

    def listed(self, choice: str) -> list[str]:
        """The columns or variables in a choice such as `ignore=run+trial`."""
        return _split(self.choices.get(choice, ""))

    def variable(self, candidates: Collection[str], known: Collection[str]) -> str:
        """The variable that the user chose from `known`, or else the only one in `candidates`."""
        chosen = self.choices.get("variable")
        if chosen:
            # A struct or a group stands for its contents.
            candidates = (
                [chosen] if chosen in known else [k for k in candidates if is_within(k, chosen)]
            )
        if not candidates:
            for key, cause in self.contents.unread.items():
                if is_within(key, chosen) if chosen else "names" not in self.choices:
                    raise self.error(f"has the variable {key}, which {cause}")
            if chosen:
                raise self.error(f"has no variable {chosen!r}. {suggest(chosen, known)}")
        if len(found := candidates or known) == 1:
            return min(found)
        if not found:
            raise self.error("holds no numbers. Save the measurements as a numeric array.")
        listed = " or ".join(list(found)[:20])
        raise self.error(f"could mean {listed}. Name one, as in `{self.path.name}:{min(found)}`.")

    def take(self, key: str) -> tuple[NDArray[Any], list[str]]:
        """Remove an array from the file, and return it squeezed, with the names of its axes."""
        values = self._unpacked(key, self.contents.arrays.pop(key))
        dims = self.contents.dims.get(key) or [""] * values.ndim
        kept = [dim for dim, length in zip(dims, values.shape, strict=True) if length != 1]
        return np.atleast_1d(values.squeeze()), kept or [""]

    def others(self) -> dict[str, NDArray[Any]]:
        """Every variable and attribute that has not been taken."""
        return self.contents.attributes | self.contents.arrays

    def lists(self, length: int, dim: str = "") -> dict[str, list[str]]:
        """The lists of text or whole numbers that could lie along an axis, as text."""
        return {
            key: [cell_text(value) for value in values.tolist()]
            for key, values in self.vectors(length, dim)
            if is_whole(values)
            # A table keeps an ignored column as text, but fractions cannot name anything.
            and not (
                key in self.listed("ignore") and any(map(_FRACTION.fullmatch, map(str, values)))
            )
        }

    def labels(self, count: int, dim: str = "") -> NDArray[Any]:
        """What the file calls the `count` units or subjects on an axis; by default, 0, 1, 2..."""
        for key, values in sorted(self.vectors(count, dim), key=lambda v: v[1].dtype.kind != "U"):
            describes = _MEASURED.search(key) or (dim and self.contents.dims.get(key) == (dim,))
            is_label = values.dtype.kind in "Uiu" and not counts_up(values.tolist())
            if describes and is_label and len(set(values.tolist())) == count:
                return values
        return np.arange(count)

    def vectors(self, length: int, dim: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
        """The vectors of this length, except those that the file puts along another dimension."""
        for key, values in self.others().items():
            own = set(self.contents.dims.get(key, ())) - {""}
            if values.size == length in values.shape and (dim in own or not (dim and own)):
                if values.dtype == object and all(np.size(item) == 1 for item in values.flat):
                    values = np.array([np.ravel(item)[0] for item in values.flat])
                if values.dtype.kind in "iufU":
                    yield key, values.ravel()

    def _unpacked(self, key: str, values: NDArray[Any]) -> NDArray[Any]:
        """Apply the file's scale and offset, and put NaN for missing values."""
        stated = self.contents.attributes
        packing = {
            n: stated[f"{key}/{n}"].squeeze()[()] for n in _PACKING if f"{key}/{n}" in stated
        }
        if packing:
            import xarray as xr

            packed = xr.Dataset({"values": ([*map(str, range(values.ndim))], values, packing)})
            values = xr.decode_cf(packed)["values"].to_numpy()
        return values if values.dtype == object else self.without_fill(values)

    def without_fill(self, values: NDArray[Any]) -> NDArray[Any]:
        """Replace the marker of missing values with NaN.

        Raise if another value, such as -999, looks like an undeclared marker.
        """
        if not values.size:
            raise self.error("holds an empty array. Check the variable.")
        chosen = self.choices.get("missing")
        if chosen == "none":
            return values
        try:
            fill = float(chosen or _NETCDF_FILL)
        except ValueError:
            raise self.error(f"cannot have missing={chosen}. Give a number, or none.") from None
        # Match with a tolerance: the error message prints ten digits of the marker, but single
        # precision keeps only seven.
        low, high = sorted(np.array([1 - 1e-7, 1 + 1e-7]) * fill)
        if (is_fill := (values >= low) & (values <= high)).any():
            values = np.where(is_fill, np.nan, values)
        for end in np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None):
            if _USUAL_FILLS.fullmatch(text := f"{float(end):.10g}"):
                rest = values[np.isfinite(values) & (values != end)].astype(float)
                if rest.size and abs(rest - end).min() > np.ptp(rest):
                    raise self.error(
                        f"holds {text}, far from all its other values. If that marks an absent "
                        f"value, write {self.spelled(f'missing={text}')}; if not, `missing=none`."
                    )
        return values


def locate(name: str, context: Context) -> tuple[Path, dict[str, str]]:
    """The path of `PATH` or `SET/FILE`, and any choices after a colon."""
    path, chosen = split_choices(context.base / Path(name).expanduser())
    known, _, file = split_choices(Path(name))[0].as_posix().partition("/")
    if file and (known in context.data or (known in NAMED_SETS and not path.exists())):
        path = named_file(known, file, context.data)
    return path, chosen


def open_number_file(
    name: str, context: Context, choices: Collection[str] = (), **overrides: str
) -> NumberFile:
    """Open `PATH` or `SET/FILE`, with any choices after a colon.

    `choices` names the choices that the caller accepts in addition to the usual ones. `overrides`
    replace the user's choices.
    """
    path, chosen = locate(name, context)
    chosen |= overrides
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    own = ["decimal"] * is_table + ["sheet"] * is_workbook(path.name)
    usual = ["variable", "axis", "names", "ignore", "keep", "missing"]
    check_choices(path, chosen, [*usual, *own, *choices])
    if not path.is_file():
        raise DataError(f"{path}: no such file. The path is relative to the pipeline's folder.")
    if not is_table:
        return NumberFile(name, path, chosen, read_array_file(path), [])

    names, ignored, kept = (_split(chosen.get(key, "")) for key in ("names", "ignore", "keep"))
    try:
        values, headers, lists = read_number_table(
            path, chosen.get("sheet"), chosen.get("decimal"), names + ignored, kept
        )
    except Unusable as cause:
        raise DataError(f"{path}: {cause}") from None
    contents = ArrayFile(arrays={key: np.array(cells) for key, cells in lists.items()})
    contents.dims = dict.fromkeys(lists, ("rows",)) | {"table": ("rows", "columns")}
    contents.arrays["table"] = values
    if not set(headers) <= set(map(unnamed, range(len(headers) + len(lists)))):
        contents.arrays["columns"], contents.dims["columns"] = np.array(headers), ("columns",)
    return NumberFile(name, path, chosen, contents, headers)


def _split(choice: str) -> list[str]:
    return [part.strip() for part in choice.split("+") if part]

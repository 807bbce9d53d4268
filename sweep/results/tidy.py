"""A dataset as rows: one for each cell, with a column for each label and each variable."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, repeat
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
from numpy.typing import NDArray

from sweep.results.chunks import slabs
from sweep.results.predictions import FILE
from sweep.results.replicates import BOOKKEEPING

if TYPE_CHECKING:
    import xarray as xr

#: Turns an array into text of the same shape.
Spelling = Callable[[NDArray[Any]], NDArray[Any]]

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d*)?([eE][+-]?\d+)?")


def header(datasets: Iterable[xr.Dataset]) -> list[str]:
    """The names of the columns: labels first, then variables."""
    blocks = [block for dataset in datasets for block in _blocks(dataset)]
    labels = [name for block in blocks for name in _labels(block)]
    return list(dict.fromkeys([*labels, *(str(name) for block in blocks for name in block)]))


def count(datasets: Iterable[xr.Dataset]) -> int:
    return sum(int(_is_row(block).sum()) for each in datasets for block in _blocks(each))


def rows(
    datasets: Iterable[xr.Dataset], columns: Sequence[str], spell: Spelling, at_once: int = 2**16
) -> Iterator[tuple[str, ...]]:
    """Yield the rows as text.

    Variables with unrelated dimensions get separate rows, and leave each other's columns empty.
    """
    for block in (block for dataset in datasets for block in _blocks(dataset)):
        is_row = _is_row(block)
        for slab in slabs(is_row.shape, at_once):
            region = dict(zip(_dims(block), slab, strict=True))
            cells = [_column(block, name, region, spell) for name in columns]
            yield from compress(zip(*cells, strict=False), is_row[slab].flat)


def _blocks(dataset: xr.Dataset) -> list[xr.Dataset]:
    """Group the variables into blocks that can share rows.

    There is a block for each maximal set of dimensions. A variable joins every block that has all
    of its dimensions, and is repeated along the block's other dimensions.
    """
    spans = {name: frozenset(values.dims) for name, values in dataset.data_vars.items()}
    widest = [own for own in spans.values() if not any(own < other for other in spans.values())]
    return [dataset[[n for n in spans if spans[n] <= span]] for span in dict.fromkeys(widest)]


def _dims(block: xr.Dataset) -> list[str]:
    return [str(dim) for dim in max((values.dims for values in block.values()), key=len)]


def _is_row(block: xr.Dataset) -> NDArray[np.bool_]:
    """False in the cells that only pad a shorter list of test images."""
    sizes = {dim: block.sizes[dim] for dim in _dims(block)}
    if FILE in block.coords:
        return np.asarray((block[FILE].variable != "").set_dims(sizes))
    return np.broadcast_to(True, tuple(sizes.values()))


def _labels(block: xr.Dataset) -> list[str]:
    """The label columns, in order.

    Scalar coordinates come first, then each dimension followed by its own coordinates, and then any
    other coordinates.
    """
    spans = {str(name): labels.dims for name, labels in block.coords.items()}
    spans = {name: span for name, span in spans.items() if name not in BOOKKEEPING}
    names = [name for name, span in spans.items() if not span]
    for dim in _dims(block):
        names += [dim, *(name for name, span in spans.items() if span == (dim,))]
    return list(dict.fromkeys([*names, *spans]))


def _column(
    block: xr.Dataset, name: str, region: dict[str, slice], spell: Spelling
) -> Iterable[str]:
    import xarray as xr

    if name in block.variables:
        values = block.variables[name].isel(region, missing_dims="ignore")
    elif name in region:
        values = xr.Variable(name, np.arange(region[name].start, region[name].stop))
    else:
        return repeat("")
    # A label is spelled once, however many rows repeat it.
    spelled = spell(values.to_numpy()).astype(object)
    if "padding" in values.attrs:
        spelled[values.to_numpy() == values.attrs["padding"]] = spell(np.array([np.nan]))[0]
    text = xr.Variable(values.dims, spelled, fastpath=True)
    sizes = {dim: part.stop - part.start for dim, part in region.items()}
    cells: list[str] = text.set_dims(sizes).to_numpy().ravel().tolist()
    return cells


def write_csv(datasets: Sequence[xr.Dataset], file: TextIO) -> None:
    """Numbers keep every digit, text is quoted, and a missing number is an empty field."""
    columns = header(datasets)
    file.write(csv_header(columns))
    file.writelines(",".join(row) + "\n" for row in rows(datasets, columns, csv_fields))


def csv_header(columns: Iterable[str]) -> str:
    return ",".join(name if name.isidentifier() else _quoted(name) for name in columns) + "\n"


def csv_fields(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind == "f":
        return np.where(np.isnan(values), "", values.astype(str))
    spell = str if values.dtype.kind in "biu" else _quoted
    return np.array(list(map(spell, values.ravel().tolist())), object).reshape(values.shape)


def _quoted(label: object) -> str:
    text = str(label)
    # Quotes do not stop a spreadsheet from running a formula. A leading apostrophe does.
    if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"'

"""Split a result into cases, each labelled with the parameter values that distinguish it."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from itertools import islice, product
from typing import TYPE_CHECKING, Any

from sweep.errors import SpecError
from sweep.report.figures import short
from sweep.report.text import printable
from sweep.results.groups import label
from sweep.results.replicates import BOOKKEEPING

if TYPE_CHECKING:
    import xarray as xr

Cases = dict[str, dict[Hashable, int]]


def cases(
    values: xr.DataArray, *, besides: Collection[Hashable] = (), most: int | None = None
) -> Cases:
    """Map a label such as `σ = 2, gain = grey` to the `isel` argument that selects that case.

    There is a case for each combination of the dimensions that are not in `besides`.
    """
    dims = [dim for dim in values.dims if dim not in besides]
    indices = islice(product(*(range(values.sizes[dim]) for dim in dims)), most)
    places = (dict(zip(dims, index, strict=True)) for index in indices)
    return {", ".join(_label(values, *item) for item in at.items()): at for at in places}


def _label(values: xr.DataArray, dim: Hashable, index: int) -> str:
    # A zipped or sampled dimension is named by the parameters that move along it.
    along = sorted(str(name) for name, own in values.coords.items() if own.dims == (dim,))
    names = [name for name in along if name not in (dim, "missing", "chance", *BOOKKEEPING)]
    return ", ".join(_setting(n, values[n].to_numpy()[index]) for n in names or [str(dim)])


def _setting(name: str, value: object) -> str:
    if name == "rectified":
        return "rectified" if value else "unrectified"
    return f"{'σ' if name == 'sigma' else printable(name)} = {printable(label(value))}"


def where(result: xr.Dataset, **settings: Any) -> xr.Dataset:
    """The part of a result with these settings, whether they were swept or held fixed."""
    for key, value in settings.items():
        if key in result.dims and value in result[key].to_numpy().tolist():
            result = result.sel({key: value}, drop=True)
        elif key in result.dims or result.attrs["spec"]["params"].get(key) != value:
            raise SpecError(f"The stored sweep has no points with {key} = {value}.")
    return result


def image_set(result: xr.Dataset) -> str:
    """The name of the images that a result was computed from."""
    return short(", ".join(result.attrs["inputs"]))

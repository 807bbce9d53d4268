"""One image's S1 or C1 maps, and a dictionary's patches, as labelled arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import xarray as xr

from sweep.errors import SpecError, suggest
from sweep.models.hmax.maps import MapLayer, unit_centres

_ORIENTATION = {"long_name": "orientation", "units": "degrees"}


def maps(result: xr.Dataset, image: str | int, layer: MapLayer = "c1") -> list[xr.DataArray]:
    """One image's S1 or C1 maps, without their padding.

    Parameters
    ----------
    result
        A `features` result, or a group of the C1 that a sweep keeps.
    image
        The image's name or index.
    layer
        `s1` or `c1`.

    Returns
    -------
    list of xarray.DataArray
        An (orientation, y, x) array for each scale or band, whose `y` and `x` are the units'
        centres in pixels. Nothing is read until the values are used.

    Examples
    --------
    >>> result = sweep.evaluate("features", images="demo-background", layers="c1", height_px=40)
    >>> [band.shape for band in sweep.maps(result, 0)][:2]
    [(4, 10, 9), (4, 8, 7)]
    """
    offsets = f"{layer}_offset"  # A store of format 1 has the maps end to end, in one vector.
    name = "c1_band0" if layer == "c1" and offsets not in result else layer
    stored = _unswept(result, name, f"Add {layer} to the sweep's `layers`.")
    if isinstance(image, str):
        names = result.image.to_numpy().tolist()
        if image not in names:
            raise SpecError(f"the result has no image {image!r}. {suggest(image, names)}")
        image = names.index(image)
    own = result.isel(image=image)
    size = own.height.item(), own.width.item()
    steps = [1] * result.sizes["scale"] if layer == "s1" else result.band_step.to_numpy().tolist()
    shapes = [(result.sizes["orientation"], *(-(-px // step) for px in size)) for step in steps]
    if offsets in result:
        levels = _split(stored[own[offsets].item() :], shapes)
    else:
        padded = own.s1 if layer == "s1" else [own[f"c1_band{b}"] for b in range(len(steps))]
        cut = (
            each.variable[*map(slice, shape)] for each, shape in zip(padded, shapes, strict=True)
        )
        levels = [each.chunk(-1).data for each in cut]
    found = []
    for index, values in enumerate(levels):
        coordinates: dict[str, Any] = {
            "image": own.image.variable,
            "scale" if layer == "s1" else "band": index,
            "orientation": result.orientation.variable,
        }
        pool = 1 if layer == "s1" else result.band_pool[index].item()
        for dim, count, length in zip("yx", values.shape[1:], size, strict=True):
            centres = unit_centres(np.arange(count), steps[index], pool, length)
            coordinates[dim] = dim, centres.astype(int if layer == "s1" else float), {"units": "px"}
        attrs = {"long_name": f"{layer.upper()} response"}
        found.append(xr.DataArray(values, coordinates, ("orientation", "y", "x"), layer, attrs))
    return found


def patches(result: xr.Dataset) -> list[xr.DataArray]:
    """The dictionary of a `features` result that was run with `keep_dictionary`.

    Parameters
    ----------
    result
        The result, at one value of any axis that changes the dictionary.

    Returns
    -------
    list of xarray.DataArray
        A (patch, orientation, y, x) array for each size of patch.

    Examples
    --------
    >>> given = {"height_px": 20, "patches": 4, "patch_sizes": [2, 3], "keep_dictionary": True}
    >>> result = sweep.evaluate("features", images="demo-background", **given)
    >>> [group.shape for group in sweep.patches(result)]
    [(2, 4, 2, 2), (2, 4, 3, 3)]
    """
    flat = _unswept(result, "dictionary_patches", "Set `keep_dictionary: true` in the sweep.")
    sides = zip(result.patch_size.to_numpy(), result.patch_width.to_numpy(), strict=True)
    angles = result.orientation.to_numpy().tolist()
    shapes = [(len(list(run)), len(angles), *map(int, side)) for side, run in groupby(sides)]
    return labelled_patches(_split(flat, shapes), angles)


def labelled_patches(groups: Sequence[Any], angles: Sequence[float]) -> list[xr.DataArray]:
    """Label arrays of patches. Numbering runs on through all sizes, as C2's columns do."""
    found, first = [], 0
    for group in groups:
        count, _, rows, columns = group.shape
        coordinates = {
            "patch": np.arange(first, first + count),
            "orientation": ("orientation", list(angles), _ORIENTATION),
            "y": ("y", np.arange(rows), {"long_name": "row", "units": "C1 units"}),
            "x": ("x", np.arange(columns), {"long_name": "column", "units": "C1 units"}),
        }
        attrs = {"long_name": "C1 response"}
        found.append(xr.DataArray(group, coordinates, list(coordinates), "patches", attrs))
        first += count
    return found


def by_image(result: xr.Dataset) -> xr.Dataset:
    """A `features` result in memory, with its patches numbered and C1's bands side by side."""
    if "patch" in result.dims:
        result = result.assign_coords(patch=np.arange(result.sizes["patch"]))
    if "c1_band0" not in result:
        return result
    names = [f"c1_band{band}" for band in result.band.to_numpy()]
    bands = [result[name].to_numpy() for name in names]
    units = [np.indices(band.shape[1:]).reshape(3, -1) for band in bands]
    angle, row, column = np.hstack(units)
    band = np.repeat(result.band.to_numpy(), [unit.shape[1] for unit in units])
    values = np.hstack([each.reshape(len(each), -1) for each in bands])
    result = result.assign(c1=(("image", "c1_unit"), values, {"long_name": "C1 response"}))
    kept = dict.fromkeys("c1" if name in names else name for name in result.data_vars)
    return (
        result.drop_vars([*result.data_vars])
        .assign({name: result[name] for name in kept})
        .assign_coords(
            c1_band=("c1_unit", band, {"long_name": "band"}),
            c1_orientation=("c1_unit", result.orientation.to_numpy()[angle], _ORIENTATION),
            c1_row=("c1_unit", row, {"long_name": "row in the band"}),
            c1_column=("c1_unit", column, {"long_name": "column in the band"}),
        )
    )


def _unswept(result: xr.Dataset, name: str, remedy: str) -> xr.Variable:
    if name not in result:
        raise SpecError(f"the result holds no {name}. {remedy}")
    axes = result.attrs.get("spec", {}).get("axes", ())
    if swept := [dim for dim in result[name].dims if dim in axes]:
        raise SpecError(f"{name} changes along {swept[0]}. Choose one value with `.sel` first.")
    return result[name].variable


def _split(flat: xr.Variable, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    """Cut a flat variable into consecutive lazy arrays of these shapes."""
    edges = np.cumsum([0, *map(math.prod, shapes)])
    return [
        flat[start:stop].chunk(-1).data.reshape(shape)
        for start, stop, shape in zip(edges, edges[1:], shapes, strict=False)
    ]

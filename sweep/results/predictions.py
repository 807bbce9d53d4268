"""The names of files and classes, for variables that hold their indices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

FILE = "test_file"
#: For each coordinate of names: the variable of indices, and the coordinate that those indices
#: refer to.
_NAMES = {
    FILE: ("test_image", "image"),
    "test_label": ("test_image", "label"),
    "predicted_label": ("prediction", "predicted_class"),
}


def with_names(result: xr.Dataset, variables: Sequence[str]) -> xr.Dataset:
    """Add the names as coordinates, if any of `variables` has a value for each test image."""
    if not any("test" in result[name].dims for name in variables if name in result):
        return result
    names = {}
    for name, (indices, labels) in _NAMES.items():
        if indices in result and labels in result.coords:
            # Padding is negative, or NaN in store format 1, and takes the empty name.
            places = result[indices].fillna(-1).clip(-1).to_numpy().astype(int)
            known = np.array([*result[labels].to_numpy().tolist(), ""], object)
            names[name] = result[indices].dims, known[places]
    return result.assign_coords(names)


def near_copy_note(results: Iterable[xr.Dataset]) -> str:
    """A caveat about near copies, or "" if there are none.

    It gives the count and an example from the point that has the most near copies.
    """
    counts = [
        (each.near_copies.fillna(0).compute(), each) for each in results if "near_copies" in each
    ]
    if not any(count.any() for count, _ in counts):
        return ""
    count, result = max(counts, key=lambda pair: pair[0].max().item())
    note = (
        "Test images that look like a resized or recompressed training image were scored, which "
        f"can raise the score: up to {count.max().item():g} a point."
    )
    names = result.get("image", result.get("probe_image"))
    if names is None or not {"near_copy", "near_copy_of"} <= {*result}:
        return note  # A selection of the result may lack the names.
    point = result.isel(
        dict(zip(count.dims, np.unravel_index(count.data.argmax(), count.shape), strict=True))
    )
    copy, original = (
        names.to_numpy()[int(point[name][0])] for name in ("near_copy", "near_copy_of")
    )
    example = f"For example, {copy} resembles {original}."
    return f"{note} {example} The variables `near_copy` and `near_copy_of` list all pairs."

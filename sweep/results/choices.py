"""How often `select` chose each value, for each setting of the axes that the result keeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from sweep.results import groups as grouped
from sweep.results.groups import Groups
from sweep.results.replicates import replicates

if TYPE_CHECKING:
    import xarray as xr

_MOST_VALUES = 6
_TIE = "tie"


def times_chosen(groups: Groups, most: int) -> tuple[str, list[str], list[list[str]]]:
    """The caption, header and first `most` rows of a table, for a sweep that has `select`."""
    names = [name for name in grouped.variables(groups) if name.startswith("selected_")]
    every = (row for dataset in groups.values() for row in _rows(dataset, names))
    found = list(islice(every, most + 1))
    header = list(dict.fromkeys(key for row in found for key in row))
    rows = [[row.get(key, "") for key in header] for row in found[:most]]
    caption = "The values that validation chose, with the number of times in brackets."
    if any(f"{_TIE} (" in cell for row in rows for cell in row):
        caption += (
            " A tie means that several values shared the best validation score, so the value "
            "that was tested is no better than the others."
        )
    if found[most:]:
        caption += f" Only the first {most:,} rows are shown."
    return caption, header, rows


def _rows(dataset: xr.Dataset, names: list[str]) -> Iterator[dict[str, str]]:
    if not (names := [name for name in names if name in dataset]):
        return  # Every point of this group failed.
    ties = [name for name in map(str, dataset) if name.startswith("tied_")]
    chosen = dataset[names + ties].compute()
    if dataset.attrs["select"]["reserve"]:
        # All replicates share one choice.
        chosen = chosen.isel(dict.fromkeys(replicates(chosen), 0), drop=True)
    # Choices on shuffled labels are not repeats of the choice on the real labels.
    pooled = [dim for dim in replicates(chosen) if "reference" not in chosen[dim].attrs]
    kept = [dim for dim in chosen[names[0]].dims if dim not in pooled]
    labelled = [
        key
        for dim, keys in grouped.axes(dataset).items()
        if dim not in pooled
        for key in keys
        if key in chosen.coords
    ]
    for index in np.ndindex(*(chosen.sizes[dim] for dim in kept)):
        setting = chosen.isel(dict(zip(kept, index, strict=True)))
        row = {key: grouped.label(setting[key].item()) for key in labelled}
        yield row | {name: _counts(setting, name) for name in names}


def _counts(setting: xr.Dataset, name: str) -> str:
    values = setting[name].to_numpy().ravel()
    # A result that was stored before ties were recorded has no such variable.
    is_tied = np.broadcast_to(
        setting.get(name.replace("selected", "tied", 1), 0), setting[name].shape
    )
    # A failed point, or a model that lacks the parameter, leaves NaN or empty text.
    counts = Counter(
        _TIE if tied == 1 else grouped.label(value)
        for value, tied in zip(values, is_tied.flat, strict=True)
        if value == value and value != ""
    )
    text = ", ".join(f"{value} ({count})" for value, count in counts.most_common(_MOST_VALUES))
    return text + (", …" if len(counts) > _MOST_VALUES else "")

"""Open a result's datasets, find its measures, and join its child groups."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sweep.errors import SpecError, suggest
from sweep.results.format_1 import modernised
from sweep.results.predictions import near_copy_note
from sweep.results.reader import Results
from sweep.results.replicates import marked
from sweep.results.trials import pooled, with_candidates

if TYPE_CHECKING:
    import xarray as xr

#: Datasets by the path of their group. A lone dataset has the empty path.
Groups = Mapping[str, "xr.Dataset"]

#: No summary or generic figure reads a variable with more cells than this.
SMALL = 2**21

_VALIDATION = "validation_"
#: Variables that count what a score leaves out, and what to say unless they are 0.
_COUNTED = {
    "copies": "Test images with a training image's pixels were not scored: up to {:g} a point.",
    "untested_classes": "Classes with no test image were trained on but not scored: up to {:g}.",
}
_SUPERSEDED = (
    "Out of date: this is an earlier result. The latest run of this sweep asked for a different "
    "result, and has not finished it. See `sweep status`."
)


def open_groups(results: Results, name: str) -> Groups:
    """The lazy datasets of a sweep. Groups and variables are in the order of the run."""
    found, record = leaves(results.tree(name)), results.record(name)
    # zarr lists members in no fixed order; the record has them as they were written.
    written = {path: place for place, path in enumerate(record.files)}

    def place(*parts: object) -> int:
        return written["/".join(map(str, (*parts, "zarr.json"))).lstrip("/")]

    groups = {
        path: found[path][sorted(found[path].variables, key=partial(place, path))]
        for path in sorted(found, key=place)
    }
    if "" in groups:
        groups[""] = modernised(groups[""], record.points)
    if results.is_superseded(record):
        groups = {path: each.assign_attrs(status="superseded") for path, each in groups.items()}
    return _prepared(groups)


def as_groups(result: xr.Dataset | xr.DataTree | xr.DataArray) -> Groups:
    """Like `open_groups`, for a result from `sweep.open`, whole or after a selection."""
    import xarray as xr

    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    if not isinstance(result, xr.Dataset | xr.DataTree):
        raise SpecError('give the result of one sweep, such as sweep.open("demo.zarr")["banks"].')
    return _prepared(leaves(result) if isinstance(result, xr.DataTree) else {"": result})


def leaves(tree: xr.DataTree) -> Groups:
    return {
        "" if leaf is tree else leaf.relative_to(tree): leaf.to_dataset() for leaf in tree.leaves
    }


def _prepared(groups: Groups) -> Groups:
    """Mark the replicates, and put the caveats that every display must show in the attributes."""
    groups = {
        path: with_candidates(marked(modernised(dataset))) for path, dataset in groups.items()
    }
    known, caveats = variables(groups), []
    if any(is_validation(known[name]) for name in measures(groups)):
        caveats.append("Validation scores are for choosing settings, and are not test scores.")
    for name, sentence in _COUNTED.items():
        counts = [each[name].fillna(0).max().item() for each in groups.values() if name in each]
        if most := max(counts, default=0):
            caveats.append(sentence.format(most))
    caveats += filter(None, [near_copy_note(groups.values())])
    notes = {"caveats": caveats} if caveats else {}
    return {path: dataset.assign_attrs(notes) for path, dataset in groups.items()}


def is_validation(values: xr.DataArray) -> bool:
    """Whether any of these scores are from held-out training images."""
    is_named = str(values.name).startswith(_VALIDATION)
    return is_named or bool(np.any(values.coords.get("validation_images", 0)))


def first(groups: Groups) -> xr.Dataset:
    return next(iter(groups.values()))


def axes(dataset: xr.Dataset) -> dict[str, list[str]]:
    """The sweep's dimensions, and the parameters that each one sets."""
    found: dict[str, list[str]] = dataset.attrs.get("spec", {}).get("axes", {})
    return found


def fixed(dataset: xr.Dataset) -> dict[str, Any]:
    """The parameters that the sweep held fixed."""
    found: dict[str, Any] = dataset.attrs.get("spec", {}).get("params", {})
    return found


def is_sampled(dataset: xr.Dataset, dim: str) -> bool:
    """Whether an axis came from `sample`."""
    return dim in dataset.attrs.get("spec", {}).get("sampled", ())


def dimension(groups: Groups, key: str, option: str) -> str:
    """The dimension along which `key` changes. `option` is what the user wrote."""
    known = {name: dim for dim, names in axes(first(groups)).items() for name in (dim, *names)}
    for dataset in groups.values():
        known |= {str(n): str(c.dims[0]) for n, c in dataset.coords.items() if c.ndim == 1}
        known |= {str(dim): str(dim) for dim in dataset.dims}
    if key in known:
        return known[key]
    if key in (held := fixed(first(groups))):
        raise SpecError(f"{option}: this sweep held {key} fixed, at {label(held[key])}.")
    raise SpecError(f"{option}: no such dimension or label. {suggest(key, known)}")


def variables(groups: Groups) -> dict[str, xr.DataArray]:
    """Each variable, from the first group that has it.

    A group whose points all failed has no variables.
    """
    found: dict[str, xr.DataArray] = {}
    for dataset in groups.values():
        for name, values in dataset.data_vars.items():
            found.setdefault(str(name), values)
    return found


def is_numeric(values: xr.DataArray) -> bool:
    return bool(values.dtype.kind in "biuf")


def measures(groups: Groups) -> list[str]:
    """The experiment's headline variables, or else all variables with one number per point."""
    numeric = {name: values for name, values in variables(groups).items() if is_numeric(values)}
    dataset = first(groups)
    names = [name for name in dataset.attrs.get("headline", ()) if name in numeric] or [
        name for name, values in numeric.items() if {*values.dims} <= {*axes(dataset)}
    ]
    if dataset.attrs.get("select"):
        return [name for name in names if not name.startswith((_VALIDATION, "selected_", "tied_"))]
    return names


def variable(groups: Groups, name: str) -> str:
    """`name`, or its validation score where the result has only that."""
    known = variables(groups)
    for candidate in name, f"{_VALIDATION}{name}":
        if candidate in known:
            return candidate
    raise SpecError(f"no variable is named {name!r}. {suggest(name, known)}")


def measure(groups: Groups, name: str | None) -> str:
    """The variable of numbers that the user named; by default, the first measure."""
    numeric = [own for own, values in variables(groups).items() if is_numeric(values)]
    default = measures(groups) or (numeric if len(numeric) == 1 else [])
    name = variable(groups, name) if name else next(iter(default), "")
    if name not in numeric:
        raise SpecError(f"name a variable of numbers. {suggest('', numeric)}")
    return name


def take(groups: Groups, names: Sequence[str]) -> Groups:
    """Select variables, joining the groups into one dataset if they are small and alike."""
    taken = {
        path: dataset[[name for name in names if name in dataset]]
        for path, dataset in groups.items()
    }
    split = [dim for dim in axes(first(groups)) if dim not in first(groups).dims]
    cells = sum(values.size for dataset in taken.values() for values in dataset.values())
    if len(taken) > 1 and cells <= SMALL and all(taken.values()):
        try:
            joined = _joined(list(taken.values()), split)
            return {"": joined.transpose(*axes(joined), ..., missing_dims="ignore")}
        except ValueError:
            pass  # The groups' dimensions differ, so they stay separate.
    return {path: dataset for path, dataset in taken.items() if dataset}


def take_one(groups: Groups, name: str, *companions: str) -> xr.Dataset:
    """Load one variable for drawing or analysis, with any `companions` of the same shape."""
    dataset, *others = take(groups, [name, *companions]).values()
    if others:
        raise SpecError(f"{name} has another shape in each child group. Select one child.")
    if dataset[name].size > 2 * SMALL:
        raise SpecError(f"{name} has over {2 * SMALL:,} cells. Select a part of it.")
    return pooled(dataset.compute())


def _joined(parts: list[xr.Dataset], dims: Sequence[str]) -> xr.Dataset:
    import xarray as xr

    if not dims:
        return parts[0]
    rows: dict[object, list[xr.Dataset]] = {}
    for part in parts:
        rows.setdefault(part[dims[0]].item(), []).append(part)
    inner = [_joined(row, dims[1:]) for row in rows.values()]
    return xr.concat(
        inner, dims[0], data_vars="all", coords="different", compat="equals", join="exact"
    )


def settings(dataset: xr.Dataset, dim: str) -> dict[str, NDArray[Any]]:
    """The values that vary along a dimension: its parameters, its labels, or else 0, 1, 2..."""
    along = [name for name in axes(dataset).get(dim, ()) if name in dataset.coords]
    along = [name for name in along if dataset[name].dims == (dim,)] or [dim]
    return {name: dataset[name].to_numpy() for name in along}


def label(value: object) -> str:
    """A coordinate's value as a pipeline would write it."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return f"{value:g}"
    is_json = value is None or isinstance(value, bool | list | dict)
    return json.dumps(value, ensure_ascii=False) if is_json else str(value)


def title(dataset: xr.Dataset) -> str:
    """The settings of a child group, such as `images=orl`; empty for any other dataset."""
    names = [name for own in axes(dataset).values() for name in own if name in dataset.coords]
    return ", ".join(f"{n}={label(dataset[n].item())}" for n in names if not dataset[n].ndim)


def numbers(labels: NDArray[Any]) -> NDArray[Any] | None:
    """A sampled parameter's values as numbers, with NaN where the parameter does not apply.

    Returns None if the parameter is categorical.
    """
    if labels.dtype.kind in "iuf":
        return labels.astype(float)
    try:
        found = np.array(["nan" if v in ("", "null") else str(v) for v in labels.tolist()], float)
    except ValueError:
        return None
    # A parameter with only a few values is treated as categorical, with null as one category.
    return found if len(np.unique(found)) > 8 else None


def caveats(attrs: Mapping[str, Any]) -> str:
    """The warnings that must be shown with a result, or "" if there are none."""
    missing = attrs.get("missing_points")
    failed = (
        [f"Incomplete: {missing:,} of {attrs['points']:,} points failed; see `sweep status`."]
        if missing
        else []
    )
    stale = [_SUPERSEDED] if attrs.get("status") == "superseded" else []
    return " ".join([*stale, *failed, *attrs.get("caveats", ())])

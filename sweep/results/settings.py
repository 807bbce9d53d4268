"""Recover the parameters of a stored sweep's single or selected setting, for reuse."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from sweep.engine.spec.documents import parse_yaml
from sweep.errors import SpecError
from sweep.results import groups as grouped
from sweep.results.groups import Groups
from sweep.results.queries import Query
from sweep.results.replicates import replicates


def chosen_settings(
    groups: Groups, where: Sequence[str], ignored: Sequence[str]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The parameters and named models of a sweep's only setting, or of its selected setting.

    `where` must leave one value on each axis, apart from replicates and axes of `ignored`
    parameters. Where splits chose differently, validation scores decide; test scores never do.
    """
    result, *others = Query(where=where).apply(groups, everything=True).values()
    values = dict(grouped.fixed(result))
    chosen = (result.attrs.get("select") or {}).get("over", ())
    for dim, names in grouped.axes(result).items():
        if dim in (*replicates(result), *chosen) or {*names} <= {*ignored}:
            continue
        if result.sizes.get(dim, 1) > 1 or any(not o[dim].equals(result[dim]) for o in others):
            raise SpecError(
                f"the sweep has several values of {dim}. Give --where {dim}=VALUE, or let it "
                f"choose with `select: {{over: [{dim}]}}`."
            )
        values |= {name: result[name].item() for name in names}
    if chosen:
        values |= _selected(result)
    models: dict[str, dict[str, Any]] = defaultdict(dict)
    params: dict[str, Any] = {}
    for key, value in values.items():
        model, _, name = key.rpartition(".")
        is_label = key not in grouped.fixed(result) and name != "features"
        # An axis of lists or of mixed types keeps its values as text.
        typed = parse_yaml(value, key) if is_label and isinstance(value, str) else value
        if is_label and isinstance(typed, float) and typed.is_integer():
            typed = int(typed)  # Integers may have been stored as floats, to allow NaN.
        (models[model] if model else params)[name] = typed
    return params, dict(models)


def _selected(result: xr.Dataset) -> dict[str, Any]:
    select = result.attrs["select"]
    scores = result[f"validation_{select['measure']}"].load() * (-1 if select["minimize"] else 1)
    names = [name for own in select["parameters"].values() for name in own]
    # Each split of an adaptive search has trials of its own, which cannot be averaged.
    own = {dim for name in names for dim in result[name].dims}
    scores = scores.mean([dim for dim in scores.dims if dim not in own])
    best = dict(zip(scores.dims, np.unravel_index(np.nanargmax(scores), scores.shape), strict=True))
    found = {name: result[name].isel(best, missing_dims="ignore").values.item() for name in names}
    return {name: value for name, value in found.items() if value == value and value != ""}

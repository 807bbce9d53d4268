"""Recognise stored points whose keys have changed only because rfsweep has.

A release may change what a built-in stage takes or gives, and so its key. If a sweep still
has that point's settings and the same input files, the point is computed again without `--replace`.
"""

import json
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any

from sweep.engine.graph.missing_work import graph_of
from sweep.engine.graph.sweeps import Request, Sweep
from sweep.engine.spec.axes import labels, points
from sweep.engine.store.objects import Store
from sweep.engine.store.records import Record
from sweep.errors import DamageError

_release = cache(version)


def versions_of(sweep: Sweep) -> dict[str, Any]:
    """The version of rfsweep, and of each of its stages that the sweep uses."""
    stages = {stage.name: stage.version for stage in graph_of(sweep).stages if stage.is_built_in}
    return {"rfsweep": _release("rfsweep"), **stages}


def asks_for_stored_points(sweep: Sweep, store: Store, record: Record) -> bool:
    """Whether another version made the result, from settings and files that the sweep retains."""
    now = versions_of(sweep)
    is_upgrade = not record.versions or any(now.get(k, v) != v for k, v in record.versions.items())
    # A release may also add a stage to an experiment and change no other. With a user's code in the
    # sweep, a new stage could hide an edit to that code.
    is_upgrade |= bool(now.keys() - record.versions.keys()) and not graph_of(sweep).user_nodes
    if sweep.defaults is None or not is_upgrade:
        return False
    from sweep.engine.store.arrays import open_tree

    try:
        tree = open_tree(store, record)
        stored = [point for leaf in tree.leaves for point in _stored_points(leaf.to_dataset())]
    except DamageError:
        return False
    spec, request = tree.attrs["spec"], sweep.request
    if (
        tree.attrs.get("select") != sweep.attrs.get("select")
        or ("select" in tree.attrs and not _asks_for_stored_trials(request, tree, record))
        or spec["experiment"] != sweep.attrs["spec"]["experiment"]
        or any(
            _digests(note) != _digests(request.inputs.get(name))
            for name, note in tree.attrs["inputs"].items()
        )
    ):
        return False

    fixed = sweep.attrs["spec"]["params"]
    axes = [*sweep.axes, *request.candidates]
    # A parameter that no longer applies is ignored, and a new one must be at its default.
    names = [*fixed, *(name for axis in axes for name in axis.values)]
    earlier = {**sweep.defaults, **spec["params"]}
    asked = {_settings(fixed | point, names) for point in points(axes)}
    return all(_settings(earlier | point, names) in asked for point in stored)


def _asks_for_stored_trials(request: Request, tree: Any, record: Record) -> bool:
    """Whether an adaptive axis, if there is one, has its stored distributions and trials."""
    adaptive = {*tree.attrs["select"]["parameters"]} - {axis.name for axis in request.candidates}
    stored = sum(tree.leaves[0].sizes.get(name, 0) for name in adaptive)
    return len({*request.trials} & {*record.points}) >= stored


def _stored_points(dataset: Any) -> Iterator[dict[str, Any]]:
    """The swept settings of each point that has values, with each candidate of `select`."""
    import xarray as xr

    names = [name for own in dataset.attrs["spec"]["axes"].values() for name in own]
    chosen = dataset.attrs.get("select", {}).get("parameters", {}).values()
    # The settings that an adaptive axis tried are variables, and not coordinates.
    names += (name for own in chosen for name in own if name in dataset.coords)
    missing = dataset.coords.get("missing", xr.DataArray(False))
    columns = xr.broadcast(missing, *(dataset[name] for name in names))
    for is_missing, *values in zip(*(c.to_numpy().ravel().tolist() for c in columns), strict=True):
        if not is_missing:
            yield dict(zip(names, values, strict=True))


def _digests(note: Any) -> Any:
    # The reasons for skipping files are worded differently from release to release.
    return {k: v for k, v in note.items() if k != "skipped"} if isinstance(note, dict) else note


def _settings(values: Mapping[str, Any], names: list[str]) -> Hashable:
    return tuple(_comparable(values[name]) if name in values else ... for name in names)


def _comparable(value: Any) -> Hashable:
    """One form for a setting as it was given, as it was validated, and as an axis labels it."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, dict):
        return frozenset((name, _comparable(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return _comparable(value[0]) if len(value) == 1 else tuple(map(_comparable, value))
    is_plain = value is None or isinstance(value, str | int | float)
    return value if is_plain else str(labels([value])[0])

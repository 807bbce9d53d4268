"""A copy of a store with the measures of every result and no images, to hand to a colleague.

Any array may hold a picture: a model's features can be the pixels themselves. So a variable is
copied only if it is known to be a measure or an outcome, or if the user names it.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from posixpath import dirname
from typing import TYPE_CHECKING

from sweep.engine.store.codec import fingerprint
from sweep.engine.store.inventory import is_behaviour
from sweep.engine.store.objects import METADATA, Store
from sweep.engine.store.records import WANTED, Record
from sweep.errors import SpecError, StoreError, suggest
from sweep.results.export import EXPORT_MARK, writing
from sweep.results.groups import axes, leaves
from sweep.results.reader import Results

if TYPE_CHECKING:
    import xarray as xr

#: The measures and outcomes of the built-in experiments, in addition to the variables that a result
#: itself marks as such. They are listed here so that they also apply to results from earlier
#: releases.
_MEASURES = {
    "categorization": "confusion prediction test_image train_image near_copy near_copy_of",
    "detection": "score is_target test_image train_image near_copy near_copy_of",
    "encoding": "r alpha ceiling baseline_r test_image train_image",
    "filter_banks": "correct probe_image probe_identity near_copy near_copy_of",
    "identification": "probe_image near_copy near_copy_of",
    "operator_search": "aprime single_aprime boxes histogram shape_count top_operator top_boxes "
    "top_shape top_aprime top_held_out_aprime identity",
    "rsa": "se low high p bootstrap_similarity baseline_similarity baseline_low baseline_high",
    "stability": "people operator_variance",
    "tuning": "preferred_frequency orientation_curve frequency_curve",
}
#: The fields of `sweep.Items` that name a variable.
_ITEM_FIELDS = "outcomes", "index", "classes", "unit", "training"


def export_results(
    results: Results, path: str | os.PathLike[str], *, force: bool, also: Collection[str] = ()
) -> dict[str, list[str]]:
    """Write a store of the results' measures and outcomes, and of the variables named in `also`.

    Returns the names of the variables that were left out of each result.
    """
    if not (trees := {name: leaves(results.tree(name)) for name in results}):
        raise StoreError(f"{results.store} has no finished result to export. See `sweep status`.")
    known = {str(n) for tree in trees.values() for each in tree.values() for n in each.variables}
    if unknown := min({*also} - known, default=None):
        raise SpecError(f"no result has a variable {unknown!r}. {suggest(unknown, sorted(known))}")
    left_out = {}
    with writing(path, [".zarr"], force=force) as folder:
        (store := Store.at(folder)).create()
        store.touch(EXPORT_MARK)
        for name, tree in trees.items():
            record = results.record(name)
            shared = {
                f"{group}/{variable}".lstrip("/")
                for group, dataset in tree.items()
                for variable in _shared(dataset, also)
            }
            # An array is a folder that holds no other array or group. The files are listed from the
            # store instead of the record, so that variables that a user added are reported too.
            files = results.store.sizes(record.locate(results.store))
            nodes = {dirname(file) for file in files if file.endswith(METADATA)}
            arrays = nodes - set(map(dirname, nodes)) - tree.keys()
            _copy(results, record, store, shared | (nodes - arrays))
            left_out[name] = sorted({array.rpartition("/")[2] for array in arrays - shared})
    return left_out


def _shared(dataset: xr.Dataset, also: Collection[str]) -> Iterator[str]:
    """The measures and outcomes in one dataset, and the coordinates that label them."""
    swept = {*axes(dataset), *dataset.attrs.get("select", {}).get("parameters", ())}
    named = {*also, *dataset.attrs.get("headline", ())}
    named.update(_MEASURES.get(dataset.attrs["spec"]["experiment"], "").split())
    for name, values in dataset.data_vars.items():
        if items := json.loads(values.attrs.get("items", "{}")):
            named.update([name], (items[field] for field in _ITEM_FIELDS))
    kept = {
        str(name): values
        for name, values in dataset.variables.items()
        if name in named or {*values.dims} <= swept
    }
    yield from kept
    labelled = {dim for values in kept.values() for dim in values.dims}
    for name, values in dataset.coords.items():
        # Keep all text coordinates, because indices such as `test_image` refer to names along a
        # dimension that no measure has.
        if values.dtype.kind == "U" or (values.ndim == 1 and values.dims[0] in labelled):
            yield str(name)


def _copy(results: Results, record: Record, target: Store, folders: Collection[str]) -> None:
    """Check and copy the files of a result that lie directly in `folders`."""
    source, files = record.locate(results.store), {}
    for file in record.files:
        if dirname(file) in folders:
            data = record.read(results.store, source, file)
            target.write(f"{record.name}/{file}", data)
            files[file] = fingerprint(data)
    if any(map(is_behaviour, record.sources)):
        # A model's record holds features of images, and is not shared. Nothing in the copy shows
        # that the model is unchanged, so no run may recompute these points without --replace.
        record = replace(record, points=[f"unchecked {key}" for key in record.points])
    # The key is replaced. With the original key, running the pipeline on the copy would wrongly
    # treat the result as complete.
    replace(record, key="exported", files=files, sources=[], maps={}).save(target)
    if results.is_superseded(record):
        target.save(f"{WANTED}/{record.name}", {"key": "", "nodes": []})

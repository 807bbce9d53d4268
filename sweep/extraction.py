"""Compute one point of an experiment, features or a dictionary, with no cluster or store."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import psutil
from dask.system import CPU_COUNT

from sweep.clusters.machine import memory_bytes
from sweep.datasets.listings import RememberingContext
from sweep.engine.graph.experiment import Context, Experiment, Mosaic
from sweep.engine.graph.missing_work import stored_inputs
from sweep.engine.graph.stages import walk
from sweep.engine.graph.sweeps import Sweep, expand
from sweep.engine.runtime import in_process
from sweep.engine.runtime.evaluate import Cache
from sweep.engine.spec.pipeline import Pipeline, read_pipeline
from sweep.errors import ModelChangedError, RunError, SpecError
from sweep.experiments import features as extracting
from sweep.experiments import find_experiment
from sweep.images.in_memory import image_source
from sweep.images.patch_files import SOURCES
from sweep.modelling.checks import behaviours, require_unchanged
from sweep.models.hmax.dictionaries import source_digests
from sweep.models.hmax.standard import C2
from sweep.results import maps

if TYPE_CHECKING:
    import xarray as xr

PathLike = str | os.PathLike[str]

_NAME = "point"
_TOO_LARGE = "Ask for less, or run it as a sweep, which keeps its values in a store."

_cache = Cache(512 * 2**20)


class _FeatureParameters(extracting.FeatureParameters):
    hmax_layers: ClassVar[tuple[str, ...]] = ("c2",)


_FEATURES = replace(find_experiment("features"), parameters=_FeatureParameters)


def evaluate(
    experiment: PathLike | Experiment,
    /,
    *,
    data: Mapping[str, PathLike] | None = None,
    models: Mapping[str, Any] | None = None,
    threads: int | None = None,
    **params: Any,
) -> xr.Dataset:
    """Compute one point of an experiment here, with no cluster or store.

    Up to 512 MB of intermediate values, such as decoded images and C1, is cached between calls. A
    file that has changed is read again, and the features of a model that has changed are computed
    again. An error in your own stage reaches you with its traceback.

    Parameters
    ----------
    experiment
        A built-in experiment's name, a Python file, or a function marked `@sweep.experiment`.
    data
        The paths of local copies of named image sets, such as `{"orl": "~/att_faces"}`.
    models
        Named models, as in a pipeline's `models`.
    threads
        By default, one thread for each core, or fewer if memory is short.
    **params
        The experiment's parameters, `images` among them.

    Returns
    -------
    xarray.Dataset
        The same variables and values as that point has in a sweep's result.

    Examples
    --------
    >>> found = sweep.evaluate("filter_banks", images="demo", sigma=2)
    >>> found.accuracy.dims, found.gallery_images.item()
    ((), 24)
    """
    with _explained():
        context = RememberingContext.at(Path.cwd(), data)
        (point,), _ = expand(_pipeline(experiment, params, models), context, find_experiment)
        threads = _threads_that_fit(point, threads)
        with suppress(ModelChangedError):
            return _with_cache(point, threads)
        _cache.clear()
        return _with_cache(point, threads)


def features(
    images: Any,
    *,
    data: Mapping[str, PathLike] | None = None,
    models: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool = False,
    **params: Any,
) -> xr.Dataset:
    """Compute the features of some images, with one row for each image.

    Parameters
    ----------
    images
        A folder, a table, an archive, a stack or a named set; an (image, y, x) array or a list of
        arrays or image files; or `sweep.Images`.
    data, models, threads
        As for `sweep.evaluate`.
    progress
        Show a bar on standard error.
    **params
        The parameters of the `features` experiment and its model, except that HMAX gives C2 alone
        by
        default. `features` chooses another model.

    Returns
    -------
    xarray.Dataset
        The `layers` that were asked for, or the model's `activation`.
        Where images differ in size, S1 and C1
        are padded with NaN, so a column is always one unit.

    Examples
    --------
    >>> sweep.features("demo", layers="c1", height_px=None).c1.shape
    (240, 5184)
    >>> sweep.features(np.zeros((3, 20, 20)), features="grey", template_px=[4, 4]).activation.shape
    (3, 16)
    """
    _refuse_cut_file(params)
    with _explained():
        pipeline = _pipeline(_FEATURES, {**params, "images": images}, models)
        (point,), _ = expand(pipeline, Context.at(Path.cwd(), data), find_experiment)
        threads = _threads_that_fit(point, threads)
        found = in_process.dataset(point, threads, track=_with_bar if progress else None)
        found.attrs = {"params": point.attrs["spec"]["params"], "inputs": found.attrs["inputs"]}
        return maps.by_image(found)


def dictionary(
    source: PathLike | None = None,
    *,
    data: Mapping[str, PathLike] | None = None,
    threads: int | None = None,
    **params: Any,
) -> list[xr.DataArray]:
    """A dictionary of C1 patches for C2.

    Parameters
    ----------
    source
        A set of images to cut patches from, or a .npz or .mat file. Without one this is the
        default dictionary.
    data, threads
        As for `sweep.evaluate`.
    **params
        The parameters of the model `c2`, such as `patches`.

    Returns
    -------
    list of xarray.DataArray
        A (patch, orientation, y, x) array for each size of patch.

    Examples
    --------
    >>> [group.shape for group in sweep.dictionary(patches=6, patch_sizes=[4, 8])]
    [(3, 4, 4, 4), (3, 4, 8, 8)]
    """
    given = {"images": "", **dictionary_source(source), **params, "features": "c2"}
    _refuse_cut_file(given)
    with _explained():
        context = Context.at(Path.cwd(), data)
        p = _FeatureParameters.checked(given, context)
        model = p.parts[0].model
        assert isinstance(model, C2)
        node = model.untrained_dictionary(context, p.skip_bad_images).node
        (groups,) = in_process.evaluate([node], threads)
        sources = {SOURCES: " ".join(sorted(source_digests(model, context, p.skip_bad_images)))}
    angles = model.filters.orientations_deg
    labelled = maps.labelled_patches([group["patches"] for group in groups], angles)
    return [group.assign_attrs(sources) for group in labelled]


def dictionary_source(source: PathLike | None) -> dict[str, PathLike]:
    """The parameter that names a dictionary's file, or else the images to cut one from."""
    if source is None:
        return {}
    is_file = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (
        ".npz",
        ".mat",
    )
    return {"dictionary" if is_file else "dictionary_images": source}


def _pipeline(experiment: Any, params: Mapping[str, Any], models: Any) -> Pipeline:
    if "images" in params:
        params = {**params, "images": image_source(params["images"])}
    sweeps = {_NAME: {"experiment": experiment, "params": params}}
    return read_pipeline({"models": models, "sweeps": sweeps}, "the parameters")


@contextmanager
def _explained() -> Iterator[None]:
    """Reword errors to name parameters as the caller did, without the pipeline's prefix."""
    try:
        yield
    except SpecError as error:
        error.args = (re.sub(rf"^{_NAME}(\.params)?(\.|: )", "", error.args[0]), *error.args[1:])
        raise
    except MemoryError:
        raise RunError(f"this process ran out of memory. {_TOO_LARGE}") from None


def _with_cache(point: Sweep, threads: int) -> xr.Dataset:
    """Compute a point, after checking that its models still give the cached features."""
    recorded = behaviours(walk(point.roots()))
    held = (node for node in recorded if node.key in _cache)
    require_unchanged(held, lambda node: next(in_process.evaluate([node], 1, _cache)))
    try:
        return in_process.dataset(point, threads, _cache)
    finally:
        # Reading a model's record of behaviour keeps it in the cache for longer than the features
        # that it validates. If a record has been dropped, those features cannot be trusted.
        if None in [_cache.get(node.key) for node in recorded]:
            _cache.clear()


def _refuse_cut_file(settings: Mapping[str, Any]) -> None:
    if settings.get("patches") and (file := settings.get("dictionary", "universal")) != "universal":
        raise SpecError(f"patches: {file} is used whole. Leave out the number of patches.")


def _threads_that_fit(point: Sweep, threads: int | None) -> int:
    mosaics = [part for part in point.parts() if isinstance(part, Mosaic)]
    # A writer may need a second copy.
    held: float = 2 * sum(math.prod(m.shape) * np.dtype(m.dtype).itemsize for m in mosaics)
    # Computing a strip of a dissimilarity matrix reads the whole layer.
    sources = stored_inputs(source for each in mosaics for source in each.tiles[0].inputs)
    held += sum(node.cost.disk for node in sources if node.cost)
    each = max([1, *(node.cost.memory for node in walk(point.roots()) if node.cost)])
    # A batch job or a container may be allowed far less than its machine has free.
    allowed = memory_bytes() - psutil.Process().memory_info().rss
    if held + each > (free := max(0, min(psutil.virtual_memory().available, allowed))):
        raise SpecError(
            f"this needs {(held + each) / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is free. "
            f"{_TOO_LARGE}"
        )
    return min(threads or int(CPU_COUNT), int((free - held) / each))


def _with_bar(items: Iterable[Any], count: int) -> Iterable[Any]:
    from rich.console import Console
    from rich.progress import track

    return track(items, "Computing", count, console=Console(stderr=True), transient=True)

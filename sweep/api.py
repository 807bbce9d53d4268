"""`sweep.plan`, `sweep.run` and `sweep.open`. The command line is a thin layer over these."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep import bundled, clusters
from sweep.engine.graph.costs import refuse_oversize
from sweep.engine.graph.experiment import Context
from sweep.engine.graph.gc_pause import gc_paused
from sweep.engine.graph.plan import Plan, make_plan
from sweep.engine.graph.sweeps import expand
from sweep.engine.runtime.submit import submit
from sweep.engine.spec.documents import read_yaml
from sweep.engine.spec.pipeline import read_pipeline
from sweep.engine.store.objects import Store
from sweep.errors import SpecError, suggest
from sweep.experiments import find_experiment
from sweep.modelling.checks import refuse_changed_models
from sweep.results.reader import Results, SetAsideWarning

if TYPE_CHECKING:
    from distributed import Client

PathLike = str | os.PathLike[str]
PipelineLike = PathLike | Mapping[str, Any]


def plan(
    pipeline: PipelineLike,
    store: PathLike | None = None,
    *,
    only: str | Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    data: Mapping[str, PathLike] | None = None,
) -> Plan:
    """Check a pipeline, and work out what running it would compute. Nothing is written.

    Parameters
    ----------
    pipeline
        A YAML file, the name of a bundled pipeline, or the same content as a dict.
    store
        A folder or `s3://` address. By default, the pipeline's name with `.zarr`, here.
    only
        The sweeps to take; all by default.
    overrides
        Values for dotted keys under `sweeps`, such as `{"faces.grid.sigma": [2, 4, 8]}`.
    data
        Where named image sets already lie, such as `{"orl": "~/att_faces"}`.

    Returns
    -------
    Plan
        With the number of `points`, how many blocks and points are `pending`, and their `stages`.

    Examples
    --------
    >>> banks = {"experiment": "filter_banks", "images": "demo", "grid": {"sigma": [2, 4]}}
    >>> sweep.plan({"sweeps": {"banks": banks}}, "banks.zarr").points
    2
    """
    if isinstance(pipeline, Mapping):
        document, source, base = pipeline, "pipeline", Path.cwd()
    else:
        path = _find(pipeline)
        document, source, base = read_yaml(path), os.fspath(pipeline), path.resolve().parent
    only = [only] if isinstance(only, str) else only
    spec = read_pipeline(document, source, only=only, overrides=overrides or {})
    target = Store.at(f"{Path(source).stem}.zarr" if store is None else store)
    target.is_created()  # Refuses a folder of other files before any image is read.
    # A bundled pipeline has no folder of the user's, so paths in its overrides start here.
    context = Context.at(Path.cwd() if base == bundled.PIPELINES else base, data)
    with gc_paused():
        made = make_plan(target, *expand(spec, context, find_experiment))
    refuse_changed_models(made)
    return made


def run(
    pipeline: PipelineLike | Plan,
    store: PathLike | None = None,
    *,
    only: str | Sequence[str] = (),
    overrides: Mapping[str, Any] | None = None,
    data: Mapping[str, PathLike] | None = None,
    client: Client | None = None,
    cluster: PathLike | None = None,
    workers: int | None = None,
    replace: bool = False,
    detach: bool = False,
    progress: bool = True,
    performance_report: PathLike | None = None,
) -> Results:
    """Compute what the store lacks of a pipeline, and return the store's results.

    The first five parameters are those of `plan`, whose result may be given as the pipeline.
    A plan runs on the store that it was made for, unless `store` names another.

    Parameters
    ----------
    client, cluster, workers
        At most one of: a Dask client; a cluster profile or a scheduler's address; the size of
        a local cluster to start. By default one is fitted to the cores and memory.
    replace
        Allow the run to drop or change stored values.
    detach
        Return once the run is submitted. It goes on without this process.
    progress
        Show the dashboard's link and each stage's progress, on standard error.
    performance_report
        An HTML file for Dask's report on the run. None is written if there is nothing to compute.

    Returns
    -------
    Results

    Raises
    ------
    sweep.SweepError
        With the cause and the remedy. Finished work stays in the store.

    Examples
    --------
    >>> banks = {"experiment": "filter_banks", "images": "demo", "grid": {"sigma": [2, 4]}}
    >>> results = sweep.run({"sweeps": {"banks": banks}}, "banks.zarr", workers=1, progress=False)
    >>> results["banks"].accuracy.dims
    ('sigma',)
    """
    from sweep.cli.live import showing_progress

    if sum(choice is not None for choice in (client, cluster, workers)) > 1:
        raise SpecError("give only one of a client, a cluster and a number of workers.")
    if workers is not None and workers < 1:
        raise SpecError(f"workers: {workers} is too few. Give 1 or more.")
    report = None if performance_report is None else Path(performance_report).expanduser()
    start = clusters.prepare(client or cluster, workers, detach=detach, report=report)
    if not isinstance(pipeline, Plan):
        pipeline = plan(pipeline, store, only=only, overrides=overrides, data=data)
    elif only or overrides or data:
        raise SpecError("a plan has its sweeps already. Give only, overrides and data to `plan`.")
    elif store is not None and (target := Store.at(store)) != pipeline.store:
        pipeline = make_plan(target, pipeline.requested, pipeline.skipped)

    if pipeline.outdated:
        refuse_oversize(pipeline, clusters.capacity(client or cluster, workers).memory)
    if notices := pipeline.notices:
        pipeline.refuse_conflicts(overwrite=replace)
        warnings.warn("\n".join(notices), SetAsideWarning, stacklevel=2)
    pipeline.withdraw_other_requests()

    with showing_progress(enabled=progress) as listen:
        latest = submit(pipeline, start, overwrite=replace, detach=detach, listen=listen)
        if detach and latest:
            listen(latest)  # For the dashboard's link.
    return Results(pipeline.store)


def open(store: PathLike, *, chunks: Any = None) -> Results:
    """The results in a store, of any format. Nothing is written, so it may be read-only.

    Parameters
    ----------
    store
        A folder or `s3://` address.
    chunks
        As for xarray: `{}` gives Dask arrays.

    Returns
    -------
    Results
        A mapping from each sweep's name to a lazy `xarray.Dataset` or `DataTree`.

    Examples
    --------
    >>> sweep.open("study.zarr")["banks"].accuracy.dims
    ('separation', 'lobe_norm')
    """
    return Results(Store.existing(store), chunks)


def _find(pipeline: PathLike) -> Path:
    path, known = Path(pipeline).expanduser(), bundled.pipelines()
    if path.exists() and not path.is_dir():
        return path
    if os.fspath(pipeline) in known:
        return known[os.fspath(pipeline)]
    raise SpecError(f"{pipeline}: no such file or bundled pipeline. {suggest(pipeline, known)}")

"""What workers run. Any of it may run twice, or be killed at any point."""

import importlib
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sweep.engine.graph.missing_work import graph_of, stored_inputs
from sweep.engine.graph.stages import Node, Nodes, content_key
from sweep.engine.graph.task import Task, block_path
from sweep.engine.runtime.crash_isolation import Guard, attempt
from sweep.engine.runtime.evaluate import Fetch, compute, compute_all, from_store
from sweep.engine.runtime.job import Job, JobRef
from sweep.engine.runtime.layout import StageError, cells_of
from sweep.engine.runtime.thread_limit import one_thread_per_task
from sweep.engine.spec.user_code import describe
from sweep.engine.store import codec
from sweep.engine.store.chunks import is_sound
from sweep.engine.store.objects import Store
from sweep.engine.store.records import Record
from sweep.errors import DamageError, StoreError, SweepError

_joining = threading.Lock()


@dataclass
class Report:
    seconds: float = 0.0
    #: The error of each point that failed, by key.
    errors: dict[str, str] = field(default_factory=dict)
    #: The single numbers of each point that did not, by key.
    numbers: dict[str, dict[str, float]] = field(default_factory=dict)


def run_task(job_ref: JobRef, keys: str, is_pack: bool, *_: object) -> Report:
    """Write one block or pack."""
    job = _join(job_ref)
    task = Task(tuple(job.nodes[key] for key in keys.split()), (), is_pack)
    sources = (source for node in task.nodes for source in node.inputs)
    with (
        one_thread_per_task(),
        attempt(job_ref.store, job_ref.run, content_key(keys)) as guard,
        _repairing(job_ref, sources),
    ):
        start = time.perf_counter()
        write = _write_pack if is_pack else _write_block
        report = write(task, job_ref.store, from_store(job_ref.store, job_ref.run), guard)
    report.seconds = time.perf_counter() - start
    return report


def stage_result(
    job_ref: JobRef,
    name: str,
    seconds: dict[str, float],
    errors: dict[str, list[str]],
    other_packs: str,
    *_: object,
) -> Record | None:
    from sweep.engine.runtime.assemble import assemble

    sweep = next(sweep for sweep in _join(job_ref).sweeps if sweep.name == name)
    provenance = {"versions": dict(job_ref.versions), "stage_seconds": seconds}
    with (
        attempt(job_ref.store, job_ref.run, content_key(name)) as guard,
        _repairing(job_ref, graph_of(sweep).chunk_writers.values()),
        _blamed_on("assemble"),
        guard(content_key(name)),
    ):
        return assemble(sweep, job_ref.store, provenance, errors, set(other_packs.split()))


def admit_worker(job_ref: JobRef, dask_worker: Any) -> str:
    """Why this worker cannot take part in the run, if it cannot."""
    try:
        job_ref.admit(f"worker {dask_worker.address}")
    except SweepError as error:
        return str(error)
    return ""


def _join(job_ref: JobRef) -> Job:
    with _joining:
        return _job(job_ref)


@lru_cache(maxsize=2)
def _job(job_ref: JobRef) -> Job:
    job = job_ref.load(_name())
    # SciPy brings a second BLAS, whose threads can be limited only once it is loaded.
    importlib.import_module("scipy.linalg")
    return job


def _name() -> str:
    from distributed import get_worker

    with suppress(ValueError):
        return f"worker {get_worker().address}"
    return "a worker"


@contextmanager
def _repairing(job_ref: JobRef, sources: Iterable[Node | Nodes]) -> Iterator[None]:
    """On meeting one damaged input, remove all that are, so that one more round repairs them."""
    try:
        yield
    except DamageError:
        for node in stored_inputs(dict.fromkeys(sources)):
            if not is_sound(job_ref.store, block_path(node)):
                job_ref.store.delete(block_path(node))
        raise


@contextmanager
def _blamed_on(stage: str) -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except (Exception, SystemExit) as error:
        raise StageError(stage, describe(error)) from error


def _write_block(task: Task, store: Store, fetch: Fetch, guard: Guard) -> Report:
    if absent := [node for node in task.nodes if not store.exists(block_path(node))]:
        with _blamed_on(task.stage), guard(absent[0].key):
            blocks = [codec.encode(value) for value in compute_all(absent, fetch)]
        for node, data in zip(absent, blocks, strict=True):
            store.write(block_path(node), data)
    return Report()


def _write_pack(task: Task, store: Store, fetch: Fetch, guard: Guard) -> Report:
    report, pack = Report(), {}
    with suppress(DamageError):
        pack = store.load(task.path)
    for node in task.nodes:
        try:
            with _blamed_on(task.stage), guard(node.key):
                if node.key not in pack:
                    pack[node.key] = cells_of(node, compute(node, fetch))
        except StageError as error:
            report.errors[node.key] = error.message
        else:
            cells = pack[node.key]
            report.numbers[node.key] = {k: v for k, v in cells.items() if isinstance(v, float)}
    if pack:
        store.save(task.path, pack)
    return report

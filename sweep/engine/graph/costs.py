"""Estimate a plan's time, disk and memory, and refuse a plan that cannot fit."""

import sys
import time
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import threadpool_limits

from sweep.engine.graph.experiment import Labels, Mosaic
from sweep.engine.graph.missing_work import graph_of
from sweep.engine.graph.plan import Plan
from sweep.engine.graph.stages import Cost, Node, Nodes, walk
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.store.inventory import SCRATCH
from sweep.errors import ClusterError, StoreError

#: The size of each worker's cache of loaded blocks, and of its cache of `prepared` values.
CACHED_BYTES, PREPARED_BYTES = 192 * 2**20, 384 * 2**20

#: The CPU time of `_exercise` on the reference core, in which every `Cost` is stated.
_REFERENCE_SECONDS = 0.0058

# The engine's own costs, on that core.
_START_SECONDS = 3.5
_TASK_SECONDS, _NODE_SECONDS = 0.005, 2e-4
_RESULT_SECONDS, _RESULT_SECONDS_PER_BYTE = 0.2, 1e-8
_COPY_SECONDS_PER_BYTE = 2e-9
#: A worker with NumPy, SciPy, numba and scikit-learn loaded, once it has compiled its kernels.
_WORKER_BYTES = 400e6
#: The memory that one node takes in every worker, not counting its arrays.
_NODE_BYTES = 700
_POINTS_SAMPLED = 240


@dataclass(frozen=True)
class Needs:
    """Bytes that a run would add to the store, and the most that it would hold on one worker."""

    disk: float
    memory: float
    #: The stage that needs that memory.
    largest: str


def needs(plan: Plan) -> Needs:
    """Estimate disk and memory, ignoring compression and any stages that give no estimate."""
    if not plan.outdated:
        return Needs(0, 0, "")
    results = [_result_bytes(sweep) for sweep in plan.outdated]
    disk = sum(stage.disk for stage in plan.stages) + sum(results)
    disk += sum(map(_copied_bytes, plan.outdated))

    on_workers = [node for task in plan.tasks for node in task.nodes if not task.is_import]
    later = _later(plan)
    disk += sum(count * _cost(node).disk for node, count in later if node.is_stored)
    read = [*plan.reads, *(node for node, _ in later)]
    on_workers += (node for node, _ in later if node.is_stored)
    prepared = [node for node in read if node.stage.kind == "prepared"]
    peaks = [(_cost(node).memory, node.stage.name) for node in (*on_workers, *prepared)]
    joined = (task for task in plan.tasks if not task.is_pack and len(task.nodes) > 1)
    peaks += [(sum(_cost(node).memory for node in task.nodes), task.stage) for task in joined]
    # Assembly holds a result's points twice: as they were loaded, and as arrays.
    peak, largest = max([*peaks, *((2 * size, "assemble") for size in results)])
    blocks = sum(_cost(node).disk for node in read if node.is_stored)
    caches = min(blocks, CACHED_BYTES)
    caches += min(sum(_cost(node).memory for node in prepared), PREPARED_BYTES)
    job = sum(map(_job_bytes, plan.outdated))
    return Needs(disk, _WORKER_BYTES + job + caches + peak, largest)


def seconds(plan: Plan, threads: int) -> float:
    """Estimate the run's time on `threads` cores like ours, ignoring stages with no estimate."""
    if not plan.outdated:
        return 0.0
    ends: dict[str, float] = {}
    shared = serial = 0.0
    for task in plan.tasks:
        own = _TASK_SECONDS + sum(_cost(node).seconds for node in task.nodes)
        start = max((ends.get(node.key, 0.0) for node in task.inputs), default=0.0)
        ends |= dict.fromkeys(task.written, start + own)
        shared += own
        serial += _NODE_SECONDS * len(task.nodes)
    shared += sum(_cost(node).seconds for node in plan.reads if not node.is_stored)
    for node, count in _later(plan):
        shared += count * (_cost(node).seconds + _TASK_SECONDS * node.is_stored)
    results = [
        _RESULT_SECONDS
        + _RESULT_SECONDS_PER_BYTE * _result_bytes(sweep)
        + _COPY_SECONDS_PER_BYTE * _copied_bytes(sweep)
        for sweep in plan.outdated
    ]
    # No number of workers shortens the longest chain of tasks, or the writing of one result.
    computing = max([shared / threads, *ends.values()])
    assembling = max(sum(results) / threads, *results)
    return slowness() * (_START_SECONDS + serial + computing + assembling)


def refuse_oversize(plan: Plan, worker_bytes: float) -> None:
    """Raise, with both figures, if the plan cannot fit the store's disk or a worker."""
    from rich.filesize import decimal

    needed, store = needs(plan), plan.store
    # A run begins by deleting the temporary files of dead runs, so their room counts as free.
    free = store.free_bytes() + sum(sum(store.sizes(folder).values()) for folder in SCRATCH)
    if needed.disk > free:
        raise StoreError(
            f"the run needs {decimal(int(needed.disk))} of disk, and {store} has "
            f"{decimal(int(free))} free. Free some space (`sweep clean` may help), give another "
            "--store, or keep less; nothing was changed."
        )
    if needed.memory > worker_bytes:
        raise ClusterError(
            f"a worker needs {decimal(int(needed.memory))} of memory for {needed.largest}, and has "
            f"{decimal(int(worker_bytes))}. Use fewer --workers, or a cluster with larger ones; "
            "nothing was changed."
        )


@cache
def slowness() -> float:
    """How many times longer this machine's core takes than the reference one."""
    with threadpool_limits(1):
        return min(_exercise() for _ in range(20)) / _REFERENCE_SECONDS


def _exercise() -> float:
    """A little of what stages do: matrix products, sorting, passes over memory, plain Python."""
    values = np.random.default_rng(0).random((256, 256), np.float32)
    out = values.copy()  # Fresh memory would time the kernel's page faults, which vary a lot.
    # Windows counts CPU time in steps longer than this exercise.
    clock = time.perf_counter if sys.platform == "win32" else time.thread_time
    start = clock()
    for _ in range(8):
        np.matmul(values, values, out=out)
        out.sort()
        np.exp(values, out=out).max()
    sum(number * number for number in range(50_000))
    return clock() - start


def _cost(node: Node) -> Cost:
    return node.cost or Cost(0)


def _job_bytes(sweep: Sweep) -> float:
    """Estimate the memory of a sweep's graph from its first points, which share many nodes."""
    sample = sweep.points[:_POINTS_SAMPLED]
    roots = {part.key: part for parts in sample for part in parts if isinstance(part, Node)}
    nodes = walk(roots.values(), lambda node: node.is_stored and node.key not in roots)
    given = (value for node in nodes for value in (*node.args, *node.kwargs.values()))
    arrays = {id(value): value.nbytes for value in given if isinstance(value, np.ndarray)}
    size = sum(arrays.values()) + _NODE_BYTES * sum(not node.is_stored for node in nodes)
    return size * len(sweep.points) / len(sample) + 2 * _NODE_BYTES * len(graph_of(sweep).nodes)


def _later(plan: Plan) -> list[tuple[Node, float]]:
    """Example nodes for the later steps of `select`, with how often each will recur."""
    found = (pair for s in plan.outdated if s.search for pair in s.search.later_nodes())
    return list({node.key: (node, count) for node, count in found}.values())


def _result_bytes(sweep: Sweep) -> float:
    """The size of a result's point variables and labels, which assembly holds in memory."""
    labels = (part.values.values() for part in sweep.parts() if isinstance(part, Labels))
    points = (_cost(part).disk for part in sweep.parts() if isinstance(part, Node))
    return sum(points) + sum(values.nbytes for each in labels for values in each)


def _copied_bytes(sweep: Sweep) -> float:
    """The size of a result's mosaics. Every child group that shows a mosaic has its own copy."""
    writers = graph_of(sweep).chunk_writers
    copies: set[tuple[Hashable, Nodes]] = set()
    for parts in sweep.points if writers else ():
        mosaics = [part for part in parts if isinstance(part, Mosaic)]
        # Points whose labels or shapes differ go to different child groups.
        labels = (part.key for part in parts if isinstance(part, Labels))
        group = *labels, *(tuple(mosaic.shape) for mosaic in mosaics)
        copies.update((group, writers[mosaic.key]) for mosaic in mosaics)
    return sum(_cost(node).disk for _, nodes in copies for node in nodes)

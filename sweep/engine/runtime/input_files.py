"""Read the user's files on the submitting machine, and report all the bad files together."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dask.system import CPU_COUNT

from sweep.engine.graph.stages import Node
from sweep.engine.graph.task import Task, block_path
from sweep.engine.runtime.evaluate import compute, from_store
from sweep.engine.spec.user_code import describe
from sweep.engine.store import lock
from sweep.engine.store.objects import Store
from sweep.engine.store.status import StageProgress, Status
from sweep.errors import DataError, RunError, SweepError


def from_files(node: Node) -> Any:
    """Compute a node and everything that it depends on, without a store or a cache."""
    return compute(node, from_files)


def read_inputs(
    nodes: Sequence[Node], read: Callable[[Node], Any] = from_files
) -> Iterator[tuple[Node, Any]]:
    """Call `read` on each node, on several threads, and yield the node with the value.

    A bad file does not stop the others from being read. One error at the end lists them all.
    """
    errors = []
    pool = ThreadPoolExecutor(min(CPU_COUNT, 8))
    try:
        futures = [pool.submit(read, node) for node in nodes]
        for node in nodes:
            try:
                yield node, futures.pop(0).result()
            except DataError as error:
                errors.append(error)
            except SweepError:
                raise
            except Exception as error:
                name = node.stage.name
                raise RunError(f"{name}: {describe(error)}. Fix that and run again.") from error
    finally:
        pool.shutdown(cancel_futures=True)
    if errors:
        raise type(errors[0]).merged(errors)


def run_imports(tasks: Sequence[Task], store: Store, status: Status) -> None:
    """Compute the tasks of `imported` stages and store their blocks, for the workers to read."""

    def save(node: Node) -> None:
        lock.stop_if_cancelled(store, status.run)
        store.save(block_path(node), compute(node, from_store(store)))

    nodes = [task.nodes[0] for task in tasks if task.is_import]
    for node in nodes:
        status.stages.setdefault(node.stage.name, StageProgress()).total += 1
    for node, _ in read_inputs(nodes, save):
        status.stages[node.stage.name].done += 1
    status.input_files = "unchecked" if any(task.is_decoding for task in tasks) else ""

"""Bring the user's files into the store, so that workers need nothing else.

The submitter computes an `imported` stage itself, unless its first argument is an `Upload`. Then it
only copies that into the store, and a worker computes the stage and deletes the copy.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from dask.system import CPU_COUNT

from sweep.engine.graph.stages import Node
from sweep.engine.graph.tasks import Task, block_path
from sweep.engine.graph.uploads import upload_of
from sweep.engine.runtime.evaluate import compute, from_store
from sweep.engine.spec.user_code import describe
from sweep.engine.store import lock
from sweep.engine.store.inventory import UPLOADS
from sweep.engine.store.objects import Store
from sweep.engine.store.status import StageProgress, Status
from sweep.errors import DataError, RunError, SweepError

#: An upload goes in parts of about this size, so that neither side holds all of it.
_PART_BYTES = 16 * 2**20


def import_all(nodes: Sequence[Node], read: Callable[[Node], Any]) -> Iterator[tuple[Node, Any]]:
    """Each `imported` node with what `read` gives for it. Every bad file is reported at the end."""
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
    """Upload or compute each of these `imported` stages."""
    uploads = {task.keys[0]: upload for task in tasks if (upload := upload_of(task.nodes[0]))}
    room = store.free_bytes() - sum(task.cost.disk for task in tasks)
    if 2 * sum(sum(upload.sizes) for upload in uploads.values()) > room:
        uploads.clear()  # Large photographs may fit the disk only once they are resized.

    def bring(node: Node) -> None:
        lock.stop_if_cancelled(store, status.run)
        if not (upload := uploads.get(node.key)):
            store.save(block_path(node), compute(node, from_store(store)))
            return
        items: list[Any] = []
        size, parts = 0, count()
        for item, own in zip(upload, upload.sizes, strict=True):
            if size >= _PART_BYTES:
                store.save(_part(node, next(parts)), {"items": items, "is_last": False})
                items, size = [], 0
            items.append(item)
            size += own
        store.save(_part(node, next(parts)), {"items": items, "is_last": True})

    def progress(node: Node) -> StageProgress:
        name = "upload" if node.key in uploads else node.stage.name
        return status.stages.setdefault(name, StageProgress())

    nodes = [task.nodes[0] for task in tasks]
    for node in nodes:
        progress(node).total += 1
    for node, _ in import_all(nodes, bring):
        progress(node).done += 1
    status.uploads = "unchecked" if uploads else ""


def raise_for_bad_files(tasks: Sequence[Task], store: Store) -> None:
    """Read again the files that workers refused, so that the caller gets the error itself."""
    absent = [task.nodes[0] for task in tasks if not store.exists(task.path)]
    for _ in import_all(absent, lambda node: compute(node, from_store(store))):
        pass


def is_uploaded(store: Store, node: Node) -> bool:
    return store.exists(_part(node, 0))


def with_upload(store: Store, node: Node) -> Node:
    """An `imported` node that reads its upload from the store."""
    return replace(node, args=(_Uploaded(store, node), *node.args[1:]))


@dataclass(frozen=True)
class _Uploaded:
    """Not a generator, which a stage that is called again would find half used."""

    store: Store
    node: Node

    def __iter__(self) -> Iterator[Any]:
        for number in count():
            part = self.store.load(_part(self.node, number))
            yield from part["items"]
            if part["is_last"]:
                return


def delete_upload(store: Store, node: Node) -> None:
    for number in count():
        if not store.exists(path := _part(node, number)):
            return
        store.delete(path)


def _part(node: Node, number: int) -> str:
    return f"{UPLOADS}/{node.key}.{number}"

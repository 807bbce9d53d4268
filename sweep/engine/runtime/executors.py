"""Run the driver's calls as tasks of a Dask cluster."""

import queue
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from dask.task_spec import List, Task, TaskRef

from sweep.errors import ClusterError

POLL_SECONDS = 0.25
#: Workers start on the first batch while the next is being sent.
_BATCH = 200

#: Set in a scheduler's batch job when it is about to pass its runs to the next job.
HANDING_OVER = threading.Event()


class HandoverError(Exception):
    """The scheduler is about to stop, and the next scheduler will take the run."""


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    """`function(*args)`, once the calls in `after` are over. If one of them fails, so does this."""

    stage: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    after: Sequence["Call"] = ()


class _QueuedTask(Task):
    """A task that waits in the scheduler's queue for the first free worker.

    Dask would otherwise send it to a worker that ran its inputs, although the inputs' values are
    in the store, where every worker can read them.
    """

    @property
    def data_producer(self) -> bool:
        return True


class Dask:
    """Runs calls as Dask tasks, from within the scheduler's own process.

    Each function receives one extra argument: the results of the calls that it waited for.
    """

    def __init__(self, scheduler: Any, client: Any) -> None:
        self._scheduler, self._client = scheduler, client
        self._outcomes: queue.SimpleQueue[tuple[Call, Any]] = queue.SimpleQueue()

    @property
    def threads(self) -> int:
        return int(self._scheduler.total_nthreads)

    def submit(self, calls: Sequence[Call], priority: int = 0) -> None:
        """Queue calls, to start in this order. A call must follow the calls that it waits for."""
        from dask.base import annotate
        from distributed import span

        # A key is never reused: Dask would answer with the old task's result, or its error.
        keys = {call: f"{call.stage}-{uuid.uuid4().hex}" for call in calls}
        ranks = {call: priority - place / len(calls) for place, call in enumerate(calls)}
        depth: dict[Call, int] = {}
        layers: dict[tuple[int, str], list[Call]] = defaultdict(list)
        for call in calls:
            depth[call] = 1 + max((depth[source] for source in call.after), default=0)
            layers[depth[call], call.stage].append(call)

        def task(call: Call) -> Task:
            after = List(*(TaskRef(keys[source]) for source in call.after))
            return _QueuedTask(keys[call], call.function, *call.args, after)

        futures = []  # Dask forgets a task that has no future, even if a later batch reads it.
        for (_, stage), layer in sorted(layers.items(), key=lambda item: item[0][0]):
            for batch in (layer[n : n + _BATCH] for n in range(0, len(layer), _BATCH)):
                graph = {keys[call]: task(call) for call in batch}
                with span(stage), annotate(priority={keys[c]: ranks[c] for c in batch}.get):
                    futures += self._client.get(graph, list(graph), sync=False)
                for call, future in zip(batch, futures[-len(batch) :], strict=True):
                    self._client.loop.add_callback(self._collect, call, future)

    def finished(self) -> Iterator[tuple[Call, Any]]:
        if HANDING_OVER.is_set():
            raise HandoverError
        if self._client.status != "running":
            raise ClusterError("the scheduler shut down. Run the same command again to resume.")
        with suppress(queue.Empty):
            yield self._outcomes.get(timeout=POLL_SECONDS)

    async def _collect(self, call: Call, future: Any) -> None:
        # Dask's `as_completed` would lose a task that finishes, is lost with its worker, and then
        # fails when it is run again.
        try:
            outcome = await self._client.gather(future, asynchronous=True)
        except Exception as error:
            outcome = error
        self._outcomes.put((call, outcome))

"""The driver turns a job into Dask graphs, records what fails, and publishes the results.

It is a thread of the scheduler's process: it needs no client, and outlives any worker. It works
in rounds. Each lists the store and submits what is absent, so resuming, retrying and mending a
damaged block are all one thing.
"""

import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

from distributed import Client, Future, KilledWorker, Scheduler, Security, span

from sweep.engine import runs
from sweep.engine.job import JOBS, Ticket
from sweep.engine.progress import Progress
from sweep.engine.records import Record
from sweep.engine.stages import content_key
from sweep.engine.status import Status
from sweep.engine.sweeps import Sweep
from sweep.engine.tasks import StageError, admit_worker, run_task, stage_result
from sweep.engine.user_code import describe
from sweep.engine.work import Inventory, Task, all_nodes, pending
from sweep.errors import ClusterError, DamageError, RunError, StoreError, SweepError

_TICK_SECONDS = 0.05
_MOST_ROUNDS = 10
_FAILURES_SHOWN = 50
_KILLED = "its worker died each time it ran, as happens when a task runs out of memory or crashes"


class _CancelledError(Exception):
    pass


def hand_over(client: Client, ticket: Ticket, status: Status) -> None:
    """Check the cluster and start the driver. From then on the run needs no client."""
    try:
        problems = [*client.run(admit_worker, ticket).values()]
        if not any(problems):
            problems = [client.run_on_scheduler(_start, ticket, status)]
    except (ImportError, OSError) as error:
        raise ClusterError(
            f"the cluster cannot take the sweep: {describe(error)}. "
            "Check that it is up, and that its scheduler and workers have rfsweep installed."
        ) from None
    if problem := max(problems):
        raise ClusterError(problem)


def _start(ticket: Ticket, status: Status, dask_scheduler: Scheduler) -> str:
    """Returns once the driver's marker is in the store, so the run is never without one."""
    with ExitStack() as stack:
        try:
            ticket.admit("the scheduler")
            stack.enter_context(runs.marking(ticket.store, status, "driver"))
        except SweepError as error:
            return str(error)
        arguments = ticket, status, dask_scheduler, stack.pop_all()
    threading.Thread(target=_drive, args=arguments, name="sweep-driver", daemon=True).start()
    return ""


def _drive(ticket: Ticket, status: Status, scheduler: Scheduler, marker: ExitStack) -> None:
    with marker:
        try:
            with Client(
                scheduler.address, security=_security(scheduler), set_as_default=False
            ) as client:
                _Driver(ticket, status, scheduler, client).run()
            ending = replace(status, state="failed" if status.error else "done")
        except _CancelledError:
            ending = replace(status, state="cancelled")
        except Exception as error:
            ending = replace(status, state="failed", error=describe(error))
        with suppress(StoreError):
            ticket.store.delete(f"{JOBS}/{ticket.run}")
            runs.record_end(ticket.store, ending)


def _security(scheduler: Scheduler) -> Security:
    """The scheduler's own certificate, in the role of a client."""
    own: Any = scheduler.security
    return Security(
        require_encryption=own.require_encryption,
        tls_ca_file=own.tls_ca_file,
        tls_client_cert=own.tls_scheduler_cert,
        tls_client_key=own.tls_scheduler_key,
    )


class _Driver:
    def __init__(
        self, ticket: Ticket, status: Status, scheduler: Scheduler, client: Client
    ) -> None:
        self.ticket, self.store, self.status = ticket, ticket.store, status
        self.scheduler, self.client = scheduler, client
        self.sweeps = {sweep.name: sweep for sweep in ticket.redeem("the scheduler").sweeps}
        self.progress = Progress(status, self.sweeps.values())
        #: The stage at fault and its message, for each node that this run has given up on.
        self.errors: dict[str, list[str]] = {}
        #: How often each node was in a task that Dask blamed for its workers' deaths.
        self.strikes: Counter[str] = Counter()
        self.serial = 0
        self.next_look = 0.0

    def run(self) -> None:
        self.status.threads, self.status.state = self.scheduler.total_nthreads, "running"
        for _ in range(_MOST_ROUNDS):
            self._round()
            if not self.sweeps:
                return
        raise RunError(f"{', '.join(self.sweeps)}: work kept being lost. Run the command again.")

    def _round(self) -> None:
        # A task that keeps being present when workers die runs alone, so no other takes the blame.
        for task in self._pending() if self.strikes else ():
            if self.strikes[task.nodes[0].key] > 1:
                self._follow([task], publish=False)
        self._follow(self._pending(), publish=True)

    def _pending(self) -> list[Task]:
        tasks = []
        for task in pending(self.sweeps.values(), Inventory(self.store), self.strikes, self.errors):
            if cause := next(
                (self.errors[n.key] for n in task.inputs if n.key in self.errors), None
            ):
                self._give_up(task, *cause)
            else:
                tasks.append(task)
        if any(task.is_import for task in tasks):
            raise StoreError(
                f"{self.store}: images that were brought into the store are damaged or gone. "
                "Run the same command again; finished work is kept."
            )
        self.progress.expect(tasks)
        return tasks

    def _follow(self, tasks: list[Task], *, publish: bool) -> None:
        """Run tasks to their end, and publish each sweep as soon as its own are over."""
        running: dict[Future[Any], Task | Sweep] = dict(self._submit(tasks))
        busy = {key for task in tasks for key in task.keys}
        waiting = {
            name: busy & all_nodes([sweep]).keys() for name, sweep in self.sweeps.items() if publish
        }
        while running or waiting:
            for name in [name for name, keys in waiting.items() if not keys]:
                del waiting[name]
                running[self._submit_result(self.sweeps[name])] = self.sweeps[name]
            self._tick()
            for future in [future for future in running if future.done()]:
                work = running[future]
                with suppress(TimeoutError):  # Its worker has just died; Dask will run it again.
                    if isinstance(work, Sweep):
                        self._settle_result(future, work)
                    else:
                        self._settle_task(future, work)
                        for keys in waiting.values():
                            keys.difference_update(work.keys)
                    del running[future]

    def _submit(self, tasks: list[Task]) -> dict[Future[Any], Task]:
        depth: dict[str, int] = {}
        layers: dict[tuple[int, str], list[Task]] = defaultdict(list)
        for task in tasks:
            level = 1 + max((depth.get(node.key, 0) for node in task.inputs), default=0)
            depth[task.nodes[0].key] = level
            layers[level, task.stage].append(task)
        blocks: dict[str, Future[Any]] = {}
        futures: dict[Future[Any], Task] = {}
        for (_, stage), layer in sorted(layers.items()):
            with span(stage):
                submitted = self.client.map(
                    run_task,
                    [self.ticket] * len(layer),
                    [" ".join(task.keys) for task in layer],
                    [task.is_pack for task in layer],
                    [[blocks[n.key] for n in task.inputs if n.key in blocks] for task in layer],
                    key=[self._key(stage) for _ in layer],
                    batch_size=200,
                )
            for future, task in zip(submitted, layer, strict=True):
                futures[future] = task
                if not task.is_pack:
                    blocks[task.nodes[0].key] = future
        return futures

    def _submit_result(self, sweep: Sweep) -> Future[Any]:
        nodes = all_nodes([sweep])
        stages = {node.stage.name for node in nodes.values()}
        seconds = {name: round(s, 3) for name, s in self.progress.seconds.items() if name in stages}
        errors = {key: cause for key, cause in self.errors.items() if key in nodes}
        with span("assemble"):
            future: Future[Any] = self.client.submit(
                stage_result, self.ticket, sweep.name, seconds, errors,
                key=self._key("assemble"), priority=1,
            )  # fmt: skip
        return future

    def _key(self, stage: str) -> str:
        # Never reused: Dask would answer with the old task's result, or its error.
        self.serial += 1
        return f"{stage}-{content_key(self.ticket.run, self.serial)}"

    def _tick(self) -> None:
        time.sleep(_TICK_SECONDS)
        if self.client.status != "running":
            raise ClusterError("the scheduler shut down. Run the same command again to resume.")
        if time.monotonic() > self.next_look:
            self.next_look = time.monotonic() + 0.5
            self.progress.forecast(self.scheduler.total_nthreads)
            self._stop_if_cancelled()

    def _stop_if_cancelled(self) -> None:
        if runs.is_cancelled(self.store, self.ticket.run):
            raise _CancelledError

    def _settle_task(self, future: Future[Any], task: Task) -> None:
        try:
            report = future.result(timeout=2)
        except DamageError:
            return  # The next round finds that block absent.
        except StageError as error:
            self._give_up(task, error.stage, error.message)
        except KilledWorker as error:
            if error.task == future.key:
                self.strikes.update(task.keys)
                if self.strikes[task.nodes[0].key] > 2:
                    self._give_up(task, task.stage, _KILLED)
        else:
            self.progress.finished(task, report)
            for key, message in report.errors.items():
                self._blame([key], task.stage, message)

    def _give_up(self, task: Task, stage: str, message: str) -> None:
        self.progress.failed(task)
        self._blame(task.keys, stage, message)

    def _blame(self, keys: list[str], stage: str, message: str) -> None:
        self.errors.update((key, [stage, message]) for key in keys)
        self._show({"sweep": "", "point": "", "stage": stage, "error": message})

    def _show(self, failure: dict[str, str]) -> None:
        if len(self.status.failures) < _FAILURES_SHOWN and failure not in self.status.failures:
            self.status.failures.append(failure)

    def _settle_result(self, future: Future[Any], sweep: Sweep) -> None:
        try:
            record = future.result(timeout=2)
        except (DamageError, KilledWorker):
            return
        except StageError as error:
            record = None
            self._fail(sweep, f"{sweep.name} could not be assembled: {error.message}.")
        if record:
            self._publish(sweep, record)

    def _publish(self, sweep: Sweep, record: Record) -> None:
        self._stop_if_cancelled()
        stored: list[str] = []
        with suppress(DamageError):
            stored = Record.load(self.store, sweep.name).points
        if record.failures and not (record.points and set(stored) <= set(record.points)):
            # Only a whole result may take the place of stored values.
            self.store.delete_folder(record.staged_at)
        else:
            record.publish(self.store)
            self.status.published.append(sweep.name)
        if not record.failures:
            del self.sweeps[sweep.name]
            return
        causes = {(failure["stage"], failure["error"]) for failure in record.failures}
        self.status.failures = [
            f for f in self.status.failures if f["sweep"] or (f["stage"], f["error"]) not in causes
        ]
        for failure in record.failures[:_FAILURES_SHOWN]:
            self._show({"sweep": sweep.name, **failure})
        first = record.failures[0]
        self._fail(
            sweep,
            f"{sweep.name}: {len(record.failures)} of {len(sweep.points)} points failed. "
            f"The first ({first['point'] or 'the only one'}), in {first['stage']}: "
            f"{first['error'].rstrip('.')}. Running again retries only these.",
        )

    def _fail(self, sweep: Sweep, message: str) -> None:
        self.status.error = f"{self.status.error}\n{message}".strip()
        del self.sweeps[sweep.name]

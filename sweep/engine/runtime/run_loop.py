"""The driver's loop, which turns a job into calls, records what fails, and publishes the results.

Each round of the loop lists the store and submits whatever is absent. So one mechanism resumes an
interrupted run, retries work after a worker's death, and repairs a damaged block.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from distributed import KilledWorker

from sweep.engine.graph.gc_pause import gc_paused
from sweep.engine.graph.missing_work import (
    Inventory,
    all_nodes,
    caught_up,
    lost_blocks,
    pending,
    record_request,
)
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.graph.task import Task, block_path
from sweep.engine.runtime.executors import POLL_SECONDS, Call, Dask
from sweep.engine.runtime.job import Job, JobRef
from sweep.engine.runtime.layout import StageError
from sweep.engine.runtime.progress import Progress
from sweep.engine.runtime.worker import Report, run_task, stage_result
from sweep.engine.spec.user_code import describe
from sweep.engine.store import lock
from sweep.engine.store.inventory import ATTEMPTS, is_behaviour
from sweep.engine.store.records import Record, has_result
from sweep.engine.store.status import Status
from sweep.errors import DamageError, RunError, StoreError

_MOST_IDLE_ROUNDS = 5
_BRIEF_SECONDS = 0.25


class RunLoop:
    """One run, as its driver sees it."""

    def __init__(self, job_ref: JobRef, status: Status, executor: Dask) -> None:
        self.job_ref, self.store, self.status = job_ref, job_ref.store, status
        self.executor = executor
        #: The sweeps that have not yet been published and have not failed, by name.
        self.sweeps = {s.name: s for s in job_ref.load("the scheduler", to_drive=True).sweeps}
        self.progress = Progress(status, self.sweeps.values())
        #: The stage at fault and its message, for each node that this run has given up on.
        self.errors: dict[str, list[str]] = {}
        #: The packs that this run has written.
        self._packs: list[Task] = []
        self._submitted: dict[Call, Task | Sweep] = {}
        self._next_look = 0.0

    def run(self) -> None:
        self.status.threads, self.status.state = self.executor.threads, "running"
        seen: Counter[tuple[int, ...]] = Counter()
        while self.sweeps:
            with gc_paused():
                self._advance()
                tasks = self._pending()
            # A new crash marker narrows down the failing point, so it counts as progress.
            left = sum(len(task.nodes) for task in tasks)
            state = left, self.job_ref.step, len(self.sweeps), len(self.store.names(ATTEMPTS))
            seen[state] += 1
            if seen[state] > _MOST_IDLE_ROUNDS:
                raise RunError(
                    f"{', '.join(self.sweeps)}: workers keep dying, or the store keeps losing "
                    "what they write. Check the workers' logs and the disk, and run again."
                )
            self._decode([task for task in tasks if task.is_decoding])
            tasks = [task for task in tasks if self.sweeps and not task.is_decoding]
            if first := _recording_behaviour(tasks):
                self._round(first, ())
                if self.errors:
                    # This gives up on a refused model's points, so the next round stores no
                    # features of that model.
                    self._pending()
            else:
                self._round(tasks, self.sweeps.values())

    def _decode(self, tasks: list[Task]) -> None:
        """Decode the user's files first, so that a bad file ends the run before its long work."""
        self._round(tasks, ())
        messages = [self.errors[key][1] for t in tasks for key in t.keys if key in self.errors]
        self.status.input_files = "bad" if messages else ""
        if messages:
            self.status.error = "\n".join(messages)
            self.sweeps.clear()

    def _advance(self) -> None:
        """Plan the next points of each sweep whose validation points are all stored."""
        moved = False
        for sweep in [each for each in self.sweeps.values() if each.search]:
            assert sweep.search
            self.status.best_so_far[sweep.name] = sweep.search.note
            if cause := next(
                filter(None, (self.errors.get(n.key) for n in sweep.search.nodes)), None
            ):
                self._fail(
                    sweep,
                    f"{sweep.name}: nothing was chosen, since a validation point failed in "
                    f"{cause[0]}: {cause[1].rstrip('.')}. Running again retries only what failed.",
                )
                continue
            try:
                after = self.sweeps[sweep.name] = caught_up(self.store, sweep)
            except StoreError:
                raise
            except Exception as error:
                self._fail(
                    sweep, f"{sweep.name}: its next points cannot be planned: {describe(error)}"
                )
                continue
            if after is not sweep:
                moved = True
                record_request(self.store, after)
                self.status.best_so_far[sweep.name] = after.search.note if after.search else ""
        if moved:
            former, job = self.job_ref, Job(list(self.sweeps.values()))
            self.job_ref = JobRef.save(self.store, former.run, job, former.step + 1)
            if former.step:  # The first job stays, for a scheduler that may take over the run.
                self.store.delete(former.path)

    def _pending(self) -> list[Task]:
        sweeps, tasks = self.sweeps.values(), []
        lost = lost_blocks(self.store, sweeps)
        for task in pending(sweeps, Inventory(self.store), self.errors, lost):
            causes = (self.errors[node.key] for node in task.inputs if node.key in self.errors)
            if cause := next(causes, None):
                self._give_up(task, *cause)
            else:
                tasks.append(task)
        if any(task.is_import for task in tasks):
            raise StoreError(
                f"{self.store}: the store has lost its copy of some input files, which only the "
                "submitting machine can read. Run the same command again; finished work is kept."
            )
        self.progress.expect(tasks)
        return tasks

    def _round(self, tasks: list[Task], sweeps: Iterable[Sweep]) -> None:
        """Run the tasks, and publish each of `sweeps` as soon as its own tasks are over."""
        self._submit(tasks)
        busy = {key for task in tasks for key in task.keys}
        waiting = {
            sweep.name: busy & all_nodes([sweep]).keys() for sweep in sweeps if not sweep.search
        }
        while self._submitted or waiting:
            for name in [name for name, keys in waiting.items() if not keys]:
                del waiting[name]
                self._submit_result(self.sweeps[name])
            for call, outcome in self._finished():
                if isinstance(work := self._submitted.pop(call), Task):
                    for keys in waiting.values():
                        keys.difference_update(work.keys)
                with suppress(DamageError):  # The next round assembles the result again.
                    self._settle(work, outcome)

    def _finished(self) -> Iterator[tuple[Call, Any]]:
        if time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + POLL_SECONDS
            self.progress.forecast(self.executor.threads)
            lock.stop_if_cancelled(self.store, self.job_ref.run)
        return self.executor.finished()

    def _submit(self, tasks: list[Task]) -> None:
        blocks: dict[str, Call] = {}
        for task in _longest_first(tasks):
            after = [*dict.fromkeys(blocks[n.key] for n in task.inputs if n.key in blocks)]
            arguments = self.job_ref, " ".join(task.keys), task.is_pack
            self._submitted[call := Call(task.stage, run_task, arguments, after)] = task
            if not task.is_pack:
                blocks |= dict.fromkeys(task.keys, call)
        self.executor.submit(list(self._submitted))

    def _submit_result(self, sweep: Sweep) -> None:
        nodes = all_nodes([sweep])
        seconds: dict[str, float] = defaultdict(float)
        for key in nodes.keys() & self.progress.node_seconds.keys():
            seconds[nodes[key].stage.name] += self.progress.node_seconds[key]
        errors = {key: cause for key, cause in self.errors.items() if key in nodes}
        others = " ".join(pack.path for pack in self._packs if nodes.keys().isdisjoint(pack.keys))
        arguments = self.job_ref, sweep.name, dict(seconds), errors, others
        self._submitted[call := Call("assemble", stage_result, arguments)] = sweep
        self.executor.submit([call], priority=1)

    def _settle(self, work: Task | Sweep, outcome: Report | Record | Exception | None) -> None:
        """Act on how a task ended, or on how the assembly of a sweep's result ended."""
        match work, outcome:
            case Task() as task, Report() as report:
                self.progress.finished(task, report)
                self._packs += [task] * task.is_pack
                self.errors.update((key, [task.stage, e]) for key, e in report.errors.items())
            case Task() as task, StageError() as error:
                self._give_up(task, error.stage, error.message)
            case Sweep() as sweep, Record() as record:
                self._publish(sweep, record)
            case Sweep() as sweep, StageError() as error:
                self._fail(
                    sweep, f"{sweep.name} could not be assembled: {error.message.rstrip('.')}."
                )
            case _, DamageError() | KilledWorker():
                pass  # The next round finds the work still to be done.
            case _, Exception() as other:
                raise other

    def _give_up(self, task: Task, stage: str, message: str) -> None:
        self.progress.failed(task, stage, message)
        self.errors.update((key, [stage, message]) for key in task.keys)

    def _publish(self, sweep: Sweep, record: Record) -> None:
        lock.stop_if_cancelled(self.store, self.job_ref.run)
        stored: list[str] = []
        with suppress(DamageError):
            if has_result(self.store, sweep.name):
                stored = Record.load(self.store, sweep.name).points
        # A result with failed points may not replace stored values that it lacks.
        has_values = len(record.failures) < len(sweep.points)
        is_fit = not record.failures or (has_values and set(stored) <= set(record.points))
        if is_fit:
            record.publish(self.store)
            self.status.published.append(sweep.name)
        else:
            self.store.delete_folder(record.staged_at)
        if not record.failures:
            del self.sweeps[sweep.name]
            return
        self.progress.attribute(sweep.name, record.failures)
        first = record.failures[0]
        self._fail(
            sweep,
            f"{sweep.name}: {len(record.failures):,} of {len(sweep.points):,} points failed. "
            f"The first ({first['point'] or 'the only one'}), in {first['stage']}: "
            f"{first['error'].rstrip('.')}. Running again retries only what failed."
            + (" The earlier result stays until then." if stored and not is_fit else ""),
        )

    def _fail(self, sweep: Sweep, message: str) -> None:
        self.status.error = f"{self.status.error}\n{message}".strip()
        del self.sweeps[sweep.name]


def _recording_behaviour(tasks: list[Task]) -> list[Task]:
    """The tasks that record how models behave, and the tasks whose blocks they need.

    These run first, so that an interrupted run leaves no features without their model's record.
    """
    needed, found = set[str](), list[Task]()
    for task in reversed(tasks):
        if is_behaviour(block_path(task.nodes[0])) or not needed.isdisjoint(task.keys):
            needed.update(node.key for node in task.inputs)
            found.append(task)
    return found[::-1]


def _longest_first(tasks: list[Task]) -> list[Task]:
    """Sort tasks by the time of the longest chain that each begins, longest first.

    This keeps a long task from running alone at the end. Tasks whose chains are within a factor of
    two keep their order, because neighbours in that order read the same blocks.
    """
    following: dict[str, float] = defaultdict(float)
    lengths: dict[tuple[str, bool], float] = {}
    for task in reversed(tasks):
        keys = task.written
        seconds = task.seconds + max(following[key] for key in keys)
        lengths |= {(key, task.is_pack): seconds for key in keys}
        for node in task.inputs:
            following[node.key] = max(following[node.key], seconds)

    def rank(task: Task) -> int:
        seconds = lengths[task.nodes[0].key, task.is_pack]
        if task.is_pack:
            # A pack goes right after its last input. If all the brief packs came at the end, they
            # would swamp the scheduler.
            inputs = (lengths.get((node.key, False)) for node in task.inputs)
            seconds = min(filter(None, inputs), default=seconds)
        return -math.frexp(max(seconds, _BRIEF_SECONDS))[1]

    return sorted(tasks, key=rank)

"""Keep a run's status up to date from the reports of its tasks."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import product

from sweep.engine.graph.stages import Node
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.graph.task import Task
from sweep.engine.runtime.worker import Report
from sweep.engine.spec.axes import Axis, point_label
from sweep.engine.store.status import StageProgress, Status

_FAILURES_SHOWN = 50
_ROWS_SHOWN = 20
_PRIOR_SECONDS = 30


class Progress:
    def __init__(self, status: Status, sweeps: Iterable[Sweep]) -> None:
        self.status = status
        #: Each computed node's share of its task's time, by key.
        self.node_seconds: dict[str, float] = {}
        #: Task time so far, by stage.
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._estimated_done: defaultdict[str, float] = defaultdict(float)
        self._estimated_left: defaultdict[str, float] = defaultdict(float)
        self._tasks_left: Counter[str] = Counter()
        #: For each stage, that stage and all the stages that it waits for.
        self._upstream: dict[str, set[str]] = {}
        self._sweeps = {sweep.name: sweep for sweep in sweeps if not sweep.search}
        #: For each point's key, the rows of `partial_results` in which it has yet to be counted.
        self._rows: dict[str, set[tuple[str, str]]] | None = None

    def expect(self, tasks: Collection[Task]) -> None:
        """Start counting again, with `tasks` as the remaining work. Inputs must come first."""
        if self._rows is None:
            self._rows = self._make_rows({key for task in tasks for key in task.keys})
        self._estimated_left.clear()
        self._tasks_left = Counter(task.stage for task in tasks)
        self._upstream = {name: {name} for name in self._tasks_left}
        counts: Counter[str] = Counter()
        for task in tasks:
            counts[task.stage] += len(task.nodes)
            self._estimated_left[task.stage] += task.seconds
            for name in {node.stage.name for node in task.inputs}:
                self._upstream[task.stage].update(self._upstream.get(name, ()))
        for name in dict.fromkeys([*self.status.stages, *counts]):
            stage = self.status.stages.setdefault(name, StageProgress())
            stage.total = stage.done + stage.failed + counts[name]

    def finished(self, task: Task, report: Report) -> None:
        stage = self.status.stages[task.stage]
        stage.done += len(task.nodes) - len(report.errors)
        stage.failed += len(report.errors)
        self.seconds[task.stage] += report.seconds
        self.node_seconds.update(dict.fromkeys(task.keys, report.seconds / len(task.nodes)))
        self._estimated_done[task.stage] += task.seconds
        self._remove(task)
        for message in report.errors.values():
            self._show({"sweep": "", "point": "", "stage": task.stage, "error": message})
        for key, numbers in report.numbers.items():
            self._count(key, numbers)

    def failed(self, task: Task, stage: str, message: str) -> None:
        """Count a task as failed, through an error in its own stage or in that of an input."""
        self._show({"sweep": "", "point": "", "stage": stage, "error": message})
        self.status.stages.setdefault(task.stage, StageProgress()).failed += len(task.nodes)
        self._remove(task)

    def attribute(self, sweep: str, failures: list[dict[str, str]]) -> None:
        """Replace the errors shown so far with the points of `sweep` that they made fail."""
        causes = {(failure["stage"], failure["error"]) for failure in failures}
        self.status.failures = [
            f for f in self.status.failures if f["sweep"] or (f["stage"], f["error"]) not in causes
        ]
        for failure in failures[:_FAILURES_SHOWN]:
            self._show({"sweep": sweep, **failure})

    def _show(self, failure: dict[str, str]) -> None:
        if len(self.status.failures) < _FAILURES_SHOWN and failure not in self.status.failures:
            self.status.failures.append(failure)

    def forecast(self, threads: int) -> None:
        """Estimate the time left, from how long finished tasks took against their estimates."""
        work = {}
        for name, left in self._estimated_left.items():
            done, left = self._estimated_done[name], max(left, 0)
            # The first tasks also import and compile, so the estimate keeps some weight.
            prior = min(_PRIOR_SECONDS, (done + left) / 10)
            work[name] = left and left * (self.seconds[name] + prior) / (done + prior)

        def seconds_for(stages: Collection[str]) -> float | None:
            # However many threads there are, the work takes as long as one task.
            one_task = (work[name] / max(self._tasks_left[name], 1) for name in stages)
            return (
                max([sum(map(work.__getitem__, stages)) / threads, *one_task]) if threads else None
            )

        self.status.threads, self.status.seconds_left = threads, seconds_for(self._upstream)
        for name, stages in self._upstream.items():
            self.status.stages[name].seconds_left = seconds_for(stages)

    def _remove(self, task: Task) -> None:
        self._estimated_left[task.stage] -= task.seconds
        self._tasks_left[task.stage] -= 1

    def _make_rows(self, pending: set[str]) -> dict[str, set[tuple[str, str]]]:
        """Give a row of `partial_results` to the first few settings that have pending points."""
        rows_of = defaultdict(set)
        for name, sweep in self._sweeps.items():
            rows, left_out = self.status.partial_results.setdefault(name, {}), set()
            labels = product(*(_row_labels(axis, sweep) for axis in sweep.axes))
            for parts, words in zip(sweep.points, labels, strict=True):
                for key in pending.intersection(p.key for p in parts if isinstance(p, Node)):
                    settings = ", ".join(filter(None, words))
                    if settings in rows or len(rows) < _ROWS_SHOWN:
                        rows.setdefault(settings, {})
                        rows_of[key].add((name, settings))
                    else:
                        left_out.add(settings)
            self.status.rows_left_out[name] = len(left_out)
        return rows_of

    def _count(self, key: str, numbers: dict[str, float]) -> None:
        for sweep, settings in (self._rows or {}).pop(key, ()):
            row = self.status.partial_results[sweep][settings]
            for name in self._sweeps[sweep].attrs["headline"] or numbers:
                if math.isfinite(value := numbers.get(name, math.nan)):
                    total, count = row.get(name, (0.0, 0))
                    row[name] = [total + value, count + 1]


def _row_labels(axis: Axis, sweep: Sweep) -> list[str]:
    """A label for each value of an axis. Only values that are replicates share a label."""
    if (replicate := sweep.attrs["replicates"].get(axis.name)) is None:
        return [point_label([axis], index) for index in range(len(axis))]
    if (reference := replicate["reference"]) is None:
        return [""] * len(axis)
    return [
        f"{axis.name}{'=' if v == reference else '≠'}{reference}" for v in axis.values[axis.name]
    ]

"""Run `sweep run` on its own local cluster, and record its tasks and each process's CPU time."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from scipy.optimize import nnls

import sweep
from benchmarks.timing import SWEEP, Bench
from sweep.engine.graph import costs
from sweep.engine.graph.gc_pause import gc_paused
from sweep.engine.graph.missing_work import all_nodes
from sweep.engine.graph.plan import Plan
from sweep.engine.runtime.job import Job, JobRef

_SAMPLE_SECONDS = 0.1


class Step(NamedTuple):
    """One task. `after` has the places of those that it waits for."""

    stage: str
    seconds: float
    after: list[int]


class Phases(NamedTuple):
    """A process's CPU time before the first task started, until the last one ended, and after."""

    head: float
    body: float
    tail: float


@dataclass(frozen=True)
class Trace:
    #: In order of priority.
    steps: list[Step]
    submitter: Phases
    #: The process of the scheduler and the driver.
    scheduler: Phases
    #: That process's CPU time for each task, without what it spends by the clock on heartbeats.
    task_cost: float
    #: The CPU time of all workers from the first task on, and of all processes.
    workers: float
    total: float
    #: The CPU time that a worker takes to load the job.
    loading: float
    #: By the clock: from the first task's start to the last one's end, and the whole command.
    span: float
    wall: float
    #: The most memory that any worker held.
    peak_bytes: int
    #: What `sweep plan` gives for those two.
    planned_wall: float
    planned_bytes: float

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(vars(self)))

    @classmethod
    def load(cls, path: Path) -> "Trace":
        values = json.loads(path.read_text())
        values["steps"] = [Step(*step) for step in values["steps"]]
        return cls(**values | {name: Phases(*values[name]) for name in ("submitter", "scheduler")})


def record(bench: Bench, pipeline: Path, workers: int, store: Path | None = None) -> Trace:
    store = store or bench.fresh(".zarr")
    log = store.with_suffix(".tasks.jsonl")
    words = *SWEEP, "run", pipeline, "--store", store, "--workers", workers
    for name, folder in named_sets(bench).items():
        words += "--data", f"{name}={folder}"
    recorder = [str(Path(__file__).with_name("recorder.py"))]
    variables = {"DASK_DISTRIBUTED__SCHEDULER__PRELOAD": repr(recorder), "SWEEP_TASK_LOG": str(log)}
    start = time.time()
    submitter, samples, peaks = _watch([*map(str, words)], variables)
    wall = time.time() - start

    lines = sorted(map(json.loads, log.read_text().splitlines()), key=lambda line: line["priority"])
    first, last = min(line["start"] for line in lines), max(line["stop"] for line in lines)
    phases = {
        pid: Phases(*np.diff([0, *np.interp([first, last], *np.transpose(own)), own[-1][1]]))
        for pid, own in samples.items()
    }
    total = sum(map(sum, phases.values()))
    own, scheduler = phases.pop(submitter), phases.pop(lines[0]["pid"])
    with gc_paused():
        plan = sweep.plan(pipeline, bench.fresh(".zarr"), data=named_sets(bench))
    return Trace(
        _steps(lines, plan),
        own,
        scheduler,
        _task_cost(lines, scheduler.body, last - first),
        sum(each.body for each in phases.values()),
        total,
        _loading(plan),
        last - first,
        wall,
        max(peaks[pid] for pid in phases),
        costs.seconds(plan, workers),
        costs.needs(plan).memory,
    )


def named_sets(bench: Bench) -> dict[str, Path]:
    return {name: bench.data / name for name in ("caltech-101", "caltech-5")}


def _watch(
    words: list[str], variables: dict[str, str]
) -> tuple[int, dict[int, list[tuple[float, float]]], dict[int, int]]:
    """Run a command. Gives its pid, and each process's (clock, CPU) times and peak bytes."""
    samples: dict[int, list[tuple[float, float]]] = {}
    peaks: dict[int, int] = {}
    with tempfile.TemporaryFile() as output:
        process = psutil.Popen(words, env=os.environ | variables, stdout=output, stderr=output)
        while process.poll() is None:
            with suppress(psutil.Error, OSError, IndexError):
                for each in process, *process.children(recursive=True):
                    seconds = sum(each.cpu_times()[:2])
                    samples.setdefault(each.pid, []).append((time.time(), seconds))
                    # Linux keeps the true peak, which sampling would miss.
                    status = Path(f"/proc/{each.pid}/status").read_text()
                    peaks[each.pid] = 1024 * int(status.split("VmHWM:")[1].split()[0])
            with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        if process.returncode:
            output.seek(0)
            raise RuntimeError(output.read().decode()[-2000:])
    return process.pid, samples, dict.fromkeys(samples, 0) | peaks


def _loading(plan: Plan) -> float:
    plan.store.create()
    job_ref = JobRef.save(plan.store, "run", Job(plan.sweeps))
    start = time.process_time()
    assert job_ref.load("a worker").nodes
    return time.process_time() - start


def _steps(lines: list[dict[str, Any]], plan: Plan) -> list[Step]:
    """With the waits that the driver keeps to itself: for the images, and before assembly."""
    first_keys = {key: task.keys[0] for task in plan.tasks for key in task.keys}
    waits = {each.name: set(map(first_keys.get, all_nodes([each]))) for each in plan.sweeps}
    places = {line[name]: n for n, line in enumerate(lines) for name in ("key", "subject")}
    images = [n for n, line in enumerate(lines) if line["stage"] == "images"]
    steps = []
    for line in lines:
        after = waits[line["subject"]] if line["stage"] == "assemble" else line["after"]
        own = [places[key] for key in after if key in places]
        own = own or ([] if line["stage"] == "images" else [len(lines)])
        steps.append(Step(line["stage"], line["stop"] - line["start"], own))
    return [*steps, Step("all_images", 0, images)]


def _task_cost(lines: list[dict[str, Any]], cpu: float, span: float) -> float:
    """Fit CPU time by the second and by the task. All that the first leaves goes to the tasks."""
    clock, used = np.transpose(sorted((line["stop"], line["cpu"]) for line in lines))
    step = max(1, len(lines) // 200)
    seconds, spent = np.diff(clock[::step]), np.diff(used[::step])
    if len(seconds) < 2:
        return cpu / len(lines)
    (by_second, by_task), _ = nnls(np.column_stack([seconds, np.full(len(seconds), step)]), spent)
    return float(max((cpu - by_second * span) / len(lines), by_task))

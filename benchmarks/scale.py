"""What more workers do not shorten: the work of single processes, and a replay on a large cluster.

Shares are of CPU time. The group `study` does the same for the whole of `serre2004`.
"""

import io
import json
import time
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

import sweep
from benchmarks.replay import replay, sleeping
from benchmarks.timing import Bench, Row
from benchmarks.traces import Step, Trace, record
from sweep import bundled
from sweep.engine.runtime.input_files import run_imports
from sweep.engine.runtime.job import Job, JobRef
from sweep.engine.spec.documents import read_yaml
from sweep.engine.store.status import Status

WORKERS = 2
_SLEEPERS = 32
#: The stages that have one task for a whole result, or a whole group of maps.
_ASSEMBLY = "assemble", "write_maps"


def measure(bench: Bench) -> Iterator[Row]:
    fixed = start_up(bench)
    subset = {"classes": 6} if bench.quick else {}
    for experiment in "features", "categorization":
        params = {"patches": 1000, **subset}
        spec = {"experiment": experiment, "images": "caltech-101", "params": params}
        yield from shares(f"`{experiment}`", record(bench, bench.pipeline(spec), WORKERS), fixed)
    trace = record(bench, _part_of_serre2004(bench), WORKERS)
    yield from shares("Part of `serre2004`", trace, fixed)
    yield from check_on_sleepers(bench, "Part of `serre2004`", trace, 10 if bench.quick else 20)
    yield from _many_files(bench)


def start_up(bench: Bench) -> Trace:
    """A job that loads the same libraries and kernels, and computes next to nothing."""
    params = {"classes": 2, "height_px": 40, "category": "china1", "patches": 8, "patch_sizes": [2]}
    grid = {"classifier": ["svm", "boost"]}
    spec = {"experiment": "detection", "images": "demo", "params": params, "grid": grid}
    record(bench, bench.pipeline(spec), 1)  # Compiles the kernels.
    return record(bench, bench.pipeline(spec), 1)


def shares(job: str, trace: Trace, fixed: Trace) -> Iterator[Row]:
    parts = {
        "the submitter": sum(trace.submitter),
        "the scheduler and driver": sum(trace.scheduler),
        "assembly": sum(step.seconds for step in in_cpu_time(trace) if step.stage in _ASSEMBLY),
        "a worker's loading of the job": trace.loading,
    }
    serial, limit = sum(parts.values()), 0.02 * trace.total
    unavoidable = sum(fixed.submitter) + sum(fixed.scheduler)
    against = f"2% of {trace.total:,.0f} core-seconds"
    for part, seconds in parts.items():
        yield Row(f"{job}, {part}", against, seconds, limit)
    yield Row(f"{job}, all of those", against, serial, limit, 1)
    name = f"{job}, all of those but {unavoidable:.1f} s of fixed start-up"
    yield Row(name, against, serial - unavoidable, limit, 1)


def efficiency(job: str, trace: Trace, fixed: Trace) -> Iterator[Row]:
    """The serial parts follow one another, though some of start-up really overlaps."""
    steps = in_cpu_time(trace)
    work = sum(step.seconds for step in steps)
    serial = sum(each.head + each.tail for each in (trace.submitter, trace.scheduler))
    for workers, target in (64, 0.8), (512, None):
        tasks = replay(steps, workers, trace.task_cost, fixed.workers)
        name, against = f"{job}, replayed on {workers} workers", f"its tasks ÷ {workers}"
        yield Row(name, against, serial + tasks, work / workers, target)
        yield Row(f"{name}, from the first task to the last", against, tasks, work / workers)
    limits = {
        "before the first task and after the last": serial,
        "its longest chain of tasks": replay(steps, len(steps), 0, 0),
        f"the scheduler's {1e3 * trace.task_cost:.1f} ms for each of {len(steps):,} tasks": (
            trace.task_cost * len(steps)
        ),
        "a worker's imports and kernels": fixed.workers,
    }
    for limit, seconds in limits.items():
        yield Row(f"{job}, {limit}", against, seconds, work / workers)


def check_on_sleepers(bench: Bench, job: str, trace: Trace, seconds: float) -> Iterator[Row]:
    """Real workers sleep through the graph, stretched to take about so many seconds."""
    steps = in_cpu_time(trace)
    stretch = seconds / replay(steps, _SLEEPERS, 0, 0)
    steps = [step._replace(seconds=stretch * step.seconds) for step in steps]
    real = record(bench, sleeping(bench, steps), _SLEEPERS)
    # The naps have a result of their own, which the graph lacks.
    extra = sum(step.seconds for step in real.steps if step.stage == "assemble")
    model = replay(steps, _SLEEPERS, trace.task_cost, real.loading) + extra
    yield Row(f"{job}, asleep on {_SLEEPERS} real workers", "the replay", real.span, model, 0.9)


def in_cpu_time(trace: Trace) -> list[Step]:
    """Tasks are timed by the clock. Scaled to the workers' CPU time, they leave out other work."""
    scale = trace.workers / sum(step.seconds for step in trace.steps)
    return [step._replace(seconds=scale * step.seconds) for step in trace.steps]


def _many_files(bench: Bench) -> Iterator[Row]:
    """All that the submitter does for each file, up to the hand-over. The files are 64×64 JPEGs."""
    Image.effect_noise((64, 64), 20).save(jpeg := io.BytesIO(), "JPEG")

    def seconds(count: int) -> float:
        folder = bench.fresh()
        for number in range(count):
            (own := folder / str(number // 500)).mkdir(parents=True, exist_ok=True)
            (own / f"{number}.jpg").write_bytes(jpeg.getvalue() + b"%d" % number)
        spec = {"experiment": "features", "images": folder, "params": {"patches": 1000}}
        start = time.process_time()
        plan = sweep.plan({"sweeps": {"it": spec}}, bench.fresh())
        plan.store.create()
        JobRef.save(plan.store, "run", Job(plan.sweeps))
        run_imports(plan.tasks, plan.store, Status("run", plan.goal, ["it"]))
        return time.process_time() - start

    count = 1000 if bench.quick else 10_000
    _, few, many = map(seconds, (100, count, 10 * count))  # The first imports what they need.
    job = f"Listing, hashing, planning and copying {10 * count:,} files"
    yield Row(job, "11 × a tenth of it", many, 11 * few, 1)


def _part_of_serre2004(bench: Bench) -> Path:
    """Figures 8 and 9, for a few categories and splits."""
    sweeps = read_yaml(bundled.pipelines()["serre2004"])["sweeps"]
    categories = ["Faces", "Motorbikes", "airplanes", "Leopards", "car_side", "starfish"]
    few = {"category": categories[: 2 if bench.quick else None], "split": {"range": 3}}
    own = {name: sweeps[name] for name in ("figure8", "figure9_objects")}
    cut = {name: spec | {"grid": spec["grid"] | few} for name, spec in own.items()}
    path = bench.fresh(".yaml")
    path.write_text(json.dumps({"sweeps": cut}))
    return path

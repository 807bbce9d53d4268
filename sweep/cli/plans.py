"""A plan as text."""

import math
import sys

from rich.console import RenderableType
from rich.filesize import decimal

from sweep.cli.terminal import table
from sweep.engine.graph import costs
from sweep.engine.graph.plan import Plan
from sweep.report.text import duration


def describe_plan(plan: Plan, threads: int, worker_bytes: int) -> list[RenderableType]:
    outdated = {sweep.name for sweep in plan.outdated}
    sweeps = [
        (
            sweep.name,
            sweep.attrs["experiment"],
            " × ".join(f"{axis.name} {len(axis)}" for axis in sweep.axes),
            "to do" if sweep.name in outdated else "stored",
            f"{len(sweep.points):,}",
        )
        for sweep in plan.sweeps
    ]
    stages = [
        (
            stage.name,
            f"{stage.total:,}",
            f"{stage.total - stage.pending:,}",
            f"{stage.pending:,}",
            f"{stage.tasks:,}",
            duration(stage.seconds * costs.slowness()) if stage.is_estimated else "?",
            decimal(int(stage.disk)) if stage.is_estimated else "?",
        )
        for stage in plan.stages
    ]
    return [
        table(["sweep", "experiment", "axes", "result", "points"], sweeps, left=4),
        "",
        table(["stage", "needed", "stored", "to do", "tasks", "core time", "disk"], stages),
        "",
        *(_totals(plan, threads, worker_bytes) if outdated else ["Nothing to do."]),
        *(f"Needs --replace: {reason}." for reason in plan.conflicts()),
        *plan.notices,
        *(
            f"{s.name}: `select` will add more points, which only the totals include."
            for s in plan.outdated
            if s.search
        ),
    ]


def _totals(plan: Plan, threads: int, worker_bytes: int) -> list[str]:
    needs, free = costs.needs(plan), plan.store.free_bytes()
    unknown = [stage.name for stage in plan.stages if not stage.is_estimated]
    about = "at least" if unknown else "about"
    cores = "1 core" if threads == 1 else f"{threads:,} cores"
    lines = [
        f"To compute: {plan.pending:,} blocks and points, in {len(plan.tasks):,} tasks",
        f"Time:       {about} {duration(costs.seconds(plan, threads))} on {cores} "
        "like this machine's",
        f"Disk:       {about} {decimal(int(needs.disk))}"
        + (f", of {decimal(int(free))} free" if math.isfinite(free) else ""),
        f"Memory:     {about} {decimal(int(needs.memory))} a worker"
        + (f", of {decimal(worker_bytes)}" if worker_bytes < sys.maxsize else ""),
    ]
    if unknown:
        lines.append(f"No estimate for {', '.join(unknown)}: a stage gives one with `costing`.")
    return lines

"""A plan as text."""

from rich.console import RenderableType
from rich.filesize import decimal

from sweep.engine.plan import Plan
from sweep.report.text import duration, table


def describe_plan(plan: Plan, workers: int) -> list[RenderableType]:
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
            duration(stage.seconds),
            decimal(int(stage.disk)),
        )
        for stage in plan.stages
    ]
    seconds = sum(stage.seconds for stage in plan.stages) / workers
    return [
        table(["sweep", "experiment", "axes", "result", "points"], sweeps, left=4),
        "",
        table(["stage", "needed", "stored", "to do", "tasks", "core time", "disk"], stages),
        "",
        f"{plan.pending:,} to compute in {len(plan.tasks):,} tasks: about {duration(seconds)} on "
        f"{workers} workers.",
        *(f"Needs --replace: {reason}." for reason in plan.conflicts()),
    ]

"""Commands that plan, run and follow sweeps."""

from __future__ import annotations

import gc
import time
from typing import TYPE_CHECKING, Any

import click

import sweep
from sweep.cli import options

if TYPE_CHECKING:
    from sweep.engine.graph.plan import Plan


_pipeline_options = options.together(
    click.argument("pipeline"),
    click.option("--store", metavar="PATH|URL", help="Default: the pipeline's name + .zarr."),
    click.option("--only", multiple=True, metavar="SWEEP", help="Take just this sweep."),
    options.settings("Change a key under `sweeps`, as in faces.grid.sigma=[2,4,8]."),
    options.data,
    click.option("--workers", type=click.IntRange(1), help="Size of the local cluster."),
    click.option("--cluster", metavar="PROFILE|ADDRESS", help="Where else to compute."),
)


@click.command()
@_pipeline_options
@click.option("--graph", metavar="FILE", help="Draw the stages, as .png, .svg or .pdf.")
@options.force
def plan(
    workers: int | None, cluster: str | None, graph: str | None, force: bool, **given: Any
) -> None:
    """Show what a run would compute, and what it would take.

    PIPELINE is a YAML file or a bundled name.
    """
    from dask.system import CPU_COUNT

    from sweep.cli.plans import describe_plan
    from sweep.cli.terminal import console
    from sweep.clusters import capacity
    from sweep.engine.graph.costs import refuse_oversize

    figure = None
    if graph:
        from sweep.results.export import check_target

        figure = check_target(graph, force=force, writers=(".png", ".svg", ".pdf"))
    made = _make_plan(**given)
    threads, memory = capacity(cluster, workers)
    for part in describe_plan(made, threads if cluster else min(threads, CPU_COUNT), memory):
        console().print(part)
    if figure:
        from sweep.report.plan_graph import draw_plan

        draw_plan(made, figure)
    refuse_oversize(made, memory)


@click.command()
@_pipeline_options
@click.option("--detach", is_flag=True, help="Return once the run is submitted.")
@click.option("--replace", is_flag=True, help="Allow stored values to be dropped or changed.")
@click.option("--performance-report", metavar="FILE", help="Save Dask's HTML report on the run.")
def run(detach: bool, **given: Any) -> None:
    """Compute what the store lacks of a pipeline.

    PIPELINE is a YAML file or a bundled name. Running again resumes, retries or extends.
    """
    import shlex
    import warnings

    from sweep.cli.result_tables import summary_table
    from sweep.cli.terminal import console
    from sweep.report.text import duration, printable
    from sweep.results.reader import SetAsideWarning

    start = time.monotonic()
    how = {key: given.pop(key) for key in ("workers", "cluster", "replace", "performance_report")}
    made = _make_plan(**given)
    for notice in made.notices:
        made.refuse_conflicts(overwrite=how["replace"])
        click.echo(printable(notice), err=True)
    with warnings.catch_warnings(action="ignore", category=SetAsideWarning):
        results = sweep.run(made, detach=detach, **how)
    if detach and made.outdated:
        click.echo(
            f"Submitted. Follow it with: sweep status --watch {shlex.quote(str(made.store))}"
        )
        return
    console().print(summary_table(results, [each.name for each in made.sweeps]))
    work = f"Computed {made.pending:,} blocks and points" if made.pending else "Computed nothing"
    click.echo(f"\n{work} in {duration(time.monotonic() - start)}. Store: {made.store}")


@click.command()
@click.argument("store")
@click.option("--watch", is_flag=True, help="Follow the run until it is over.")
def status(store: str, watch: bool) -> None:
    """Say how the latest run on a store stands. Exits non-zero if it did not finish."""
    from sweep.cli.live import showing_progress
    from sweep.cli.status_text import describe_status
    from sweep.cli.terminal import console
    from sweep.engine.runtime import submit

    results = sweep.open(store)
    if watch:
        with showing_progress() as listen:
            latest = submit.watch(results.store, listen)
    else:
        latest = sweep.status(store)
    for part in describe_status(results, latest, progress=not watch):
        console().print(part)
    if latest:
        submit.raise_for_status(latest, results.store)


@click.command()
@click.argument("store")
def cancel(store: str) -> None:
    """Stop the run on a store. Finished blocks are kept, and running again resumes."""
    if (latest := sweep.cancel(store)) is None:
        click.echo("Nothing is running.")
    elif latest.state == "cancelled":
        click.echo("Cancelled. Finished blocks are kept; run the same command again to resume.")
    elif latest.is_over:
        click.echo(f"The run ended first: {latest.state}.")
    else:
        click.echo("The run has not answered yet. It will stop as soon as it sees the request.")


def _make_plan(**given: Any) -> Plan:
    from sweep.engine.graph.gc_pause import gc_paused
    from sweep.report.text import printable

    with gc_paused():
        made = sweep.plan(**given)
        # The plan lasts as long as the command, so the collector need never go through it.
        gc.freeze()
    for name, reason in made.skipped.items():
        click.echo(printable(f"Skipped {name}: {reason}"), err=True)
    return made

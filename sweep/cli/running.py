"""Commands that plan, run and follow sweeps."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import sweep
from sweep.errors import RunError, SpecError

if TYPE_CHECKING:
    from sweep.engine.plan import Plan


def _pipeline_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("pipeline"),
        click.option("--store", metavar="PATH|URL", help="Default: the pipeline's name + .zarr."),
        click.option("--only", multiple=True, metavar="SWEEP", help="Take just this sweep."),
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="KEY=VALUE",
            help="Change a key under `sweeps`, as in faces.grid.sigma=[2,4,8].",
        ),
        click.option("--data", multiple=True, metavar="NAME=PATH", help="Where a named set lies."),
        click.option("--workers", type=click.IntRange(1), help="Size of the local cluster."),
        click.option("--cluster", metavar="PROFILE|ADDRESS", help="Where else to compute."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_pipeline_options
def plan(workers: int | None, cluster: str | None, **options: Any) -> None:
    """Show what a run would compute, and what it would take.

    PIPELINE is a YAML file or a bundled name.
    """
    from sweep.engine.clusters import default_workers
    from sweep.report.plans import describe_plan
    from sweep.report.text import console

    for part in describe_plan(_make_plan(**options), workers or default_workers()):
        console().print(part)


@click.command()
@_pipeline_options
@click.option("--detach", is_flag=True, help="Return once the run is submitted.")
@click.option("--replace", is_flag=True, help="Allow stored values to be dropped or changed.")
def run(
    workers: int | None, cluster: str | None, detach: bool, replace: bool, **options: Any
) -> None:
    """Compute what the store lacks of a pipeline.

    PIPELINE is a YAML file or a bundled name. Running again resumes, retries or extends.
    """
    import shlex

    from sweep.report.summary import summary_table
    from sweep.report.text import console, duration

    start = time.monotonic()
    made = _make_plan(**options)
    results = sweep.run(made, workers=workers, cluster=cluster, detach=detach, replace=replace)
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
    from sweep.engine import runs, submit
    from sweep.report.live import progress_table, showing_progress
    from sweep.report.text import console, table

    results, out = sweep.open(store), console()
    if watch:
        with showing_progress() as listen:
            submit.watch(results.store, listen)
    latest = runs.read_status(results.store)
    out.print(f"Run: {latest.state if latest else 'none on record'}")
    if latest and not watch:
        out.print(progress_table(latest))
    failures = {name: results.record(name).failures for name in results}
    rows = [(name, "incomplete" if failed else "complete") for name, failed in failures.items()]
    rows += [(name, "unfinished") for name in results.unfinished]
    out.print(table(["sweep", "result"], rows, left=2))
    if latest and latest.failures:
        columns = ["sweep", "point", "stage", "error"]
        out.print(table(columns, ([f[c] for c in columns] for f in latest.failures), left=4))
    if latest and latest.is_over and latest.state != "done":
        raise RunError(latest.error or f"the run is {latest.state}. Run it again to resume.")


def _make_plan(
    pipeline: str,
    store: str | None,
    only: tuple[str, ...],
    settings: tuple[str, ...],
    data: tuple[str, ...],
) -> Plan:
    from sweep.engine.spec import parse_override
    from sweep.report.text import printable

    copies = {}
    for item in data:
        name, _, path = item.partition("=")
        if not (name and path):
            raise SpecError(f"--data {item}: write NAME=PATH, such as orl=~/att_faces.")
        copies[name] = path
    overrides = dict(map(parse_override, settings))
    made = sweep.plan(pipeline, store, only=only, overrides=overrides, data=copies)
    for name, reason in made.skipped.items():
        click.echo(printable(f"Skipped {name}: {reason}"), err=True)
    return made

"""The commands `sweep show`, `sweep compare` and `sweep report`."""

from pathlib import Path
from typing import Any

import click

import sweep
from sweep.cli import options
from sweep.errors import SpecError, suggest

_rows = click.option(
    "--rows", type=click.IntRange(1), help="The largest number of rows to print in one table."
)
_ROWS_IN_OVERVIEW = 16


@click.command()
@click.argument("store")
@click.argument("name", metavar="[SWEEP]", required=False)
@options.query
@_rows
def show(store: str, name: str | None, rows: int | None, **given: Any) -> None:
    """List what a store or one SWEEP holds, or select, average and rank its values."""
    from sweep.cli import result_tables
    from sweep.cli.terminal import console
    from sweep.results.groups import open_groups
    from sweep.results.queries import Query

    results, query = sweep.open(store), Query(**given)
    if name is None and query:
        raise SpecError(f"name the sweep to ask, after the store. {suggest('', results)}")
    if name is None:
        parts = result_tables.describe_store(results, rows or _ROWS_IN_OVERVIEW)
    elif query:
        parts = result_tables.describe_answer(
            name, query.apply(open_groups(results, name)), rows or options.ROWS
        )
    else:
        parts = result_tables.describe_sweep(results, name, rows or options.ROWS)
    for part in list(parts):
        console().print(part)


@click.command()
@click.argument("store")
@click.argument("name", metavar="SWEEP")
@click.option(
    "--between",
    metavar="NAME=A,B",
    help="The values of NAME to compare. NAME alone compares all its values.",
)
@click.option(
    "--against",
    nargs=2,
    metavar="STORE SWEEP",
    help="Compare with another result that has the same test images.",
)
@click.option("--baseline", metavar="NAME", help="Compare with one of the sweep's `baselines`.")
@click.option(
    "--over",
    multiple=True,
    metavar="NAME",
    help="Treat only this dimension as a random sample: bank, split, subject, identity or image. "
    "By default all of them are. Any other dimension, such as category, is added to the "
    "sample.",
)
@options.variable
@options.where
@_rows
def compare(
    store: str,
    name: str,
    between: str | None,
    against: tuple[str, str] | None,
    baseline: str | None,
    over: tuple[str, ...],
    variable: str | None,
    where: tuple[str, ...],
    rows: int | None,
) -> None:
    """Test paired differences: their size, 95% interval and p."""
    from sweep.cli.result_tables import print_frame
    from sweep.results.comparisons import compare_groups
    from sweep.results.groups import open_groups
    from sweep.results.queries import select_each

    sources = [(store, name), *([against] if against else [])]
    first, *second = select_each([open_groups(sweep.open(s), n) for s, n in sources], where)
    other = second[0] if second else None
    print_frame(
        compare_groups(first, between, other, baseline, variable, over), rows or options.ROWS
    )


@click.command()
@click.argument("store")
@click.option(
    "--out",
    type=Path,
    metavar="DIR",
    help="The folder to write. Default: the store's name followed by -report, in this folder.",
)
@click.option(
    "--experiment",
    "experiments",
    multiple=True,
    metavar="FILE|MODULE:NAME",
    help="Run this experiment's code to draw its own figures. An installed plug-in does not need "
    "this option.",
)
def report(store: str, out: Path | None, experiments: tuple[str, ...]) -> None:
    """Write one HTML page of a store's results, and each figure as PNG and SVG."""
    with options.plain_warnings():
        page = sweep.write_report(store, out, experiments=experiments)
        click.echo(f"Wrote {page}, with its figures beside it.")

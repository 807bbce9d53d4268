"""The command that writes results for other programs."""

from pathlib import Path
from typing import Any

import click

import sweep
from sweep.cli import options
from sweep.errors import SpecError, suggest


@click.command()
@click.argument("store")
@click.argument("name", metavar="[SWEEP]", required=False)
@click.option(
    "--out",
    type=Path,
    required=True,
    metavar="FILE",
    help="A .csv, .nc, .mat, .npz or .zarr; or a .h5 of RDMs, for rsatoolbox.",
)
@options.query
@options.force
def export(store: str, name: str | None, out: Path, force: bool, **given: Any) -> None:
    """Write a SWEEP, or part of it, for another program to read.

    Without --var, a CSV gets the sweep's measures, and other formats every variable.
    Without SWEEP, a .zarr gets every result and no image.
    """
    from sweep.report.text import printable
    from sweep.results.export import check_target, write_groups
    from sweep.results.groups import caveats, first, open_groups, variables
    from sweep.results.queries import Query
    from sweep.results.sharing import export_results

    suffix = check_target(out, force=force).suffix.lower()
    results, query = sweep.open(store), Query(**given)
    if name is None:
        if query or suffix != ".zarr":
            raise SpecError(
                "name a sweep after the store; all of them go only whole, to a .zarr. "
                + suggest("", results)
            )
        pictures = ", ".join(export_results(results, out, force=force))
        written = ", ".join(results) + f" (without the pictures in {pictures})" * bool(pictures)
    else:
        groups = query.apply(open_groups(results, name), everything=suffix != ".csv")
        write_groups(groups, out, force=force)
        written = ", ".join(variables(groups))
        if warning := caveats(first(groups).attrs):
            click.echo(warning, err=True)
    click.echo(printable(f"Wrote {written} to {out}"))

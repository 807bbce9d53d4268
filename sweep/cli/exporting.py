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
@click.option(
    "--also",
    multiple=True,
    metavar="NAME",
    help="Without SWEEP: share this variable too, although it may show the images.",
)
@options.query
@options.force
def export(
    store: str, name: str | None, out: Path, also: tuple[str, ...], force: bool, **given: Any
) -> None:
    """Write a SWEEP, or part of it, for another program to read.

    Without --var, a CSV gets the sweep's measures, and other formats every variable.
    Without SWEEP, a .zarr gets the measures and outcomes of every result, and no image or features.
    """
    from sweep.report.text import printable
    from sweep.results.export import check_target, write_groups
    from sweep.results.groups import caveats, first, open_groups, variables
    from sweep.results.queries import Query, interval_notes
    from sweep.results.sharing import export_results

    suffix = check_target(out, force=force).suffix.lower()
    results, query = sweep.open(store), Query(**given)
    if name is None:
        if query or suffix != ".zarr":
            raise SpecError(
                "name a sweep after the store; without a name, the whole store is exported, "
                "which needs a .zarr and no selection. " + suggest("", results)
            )
        left_out = export_results(results, out, force=force, also=also)
        written = ", ".join(left_out)
        lines = [f"  {own}: {', '.join(names)}" for own, names in left_out.items() if names]
        if lines:
            click.echo(
                "Left out, as they are neither measures nor outcomes and may show the images:"
            )
            click.echo("\n".join(map(printable, lines)))
            click.echo("To share a variable that rfsweep wrote, add --also NAME.")
        for own in results.deleted:
            click.echo(printable(f"Left out {own}, whose folder has been deleted."))
    elif also:
        raise SpecError("--also is for a whole store. With a sweep, choose its variables by --var.")
    else:
        groups = query.apply(open_groups(results, name), everything=suffix != ".csv")
        write_groups(groups, out, force=force)
        written = ", ".join(variables(groups))
        for note in filter(None, [caveats(first(groups).attrs), interval_notes(groups)]):
            click.echo(printable(note), err=True)
    click.echo(printable(f"Wrote {written} to {out}"))

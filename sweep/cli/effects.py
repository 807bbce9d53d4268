"""The command that shows which parameters matter."""

from pathlib import Path

import click

import sweep
from sweep.cli import options


@click.command()
@click.argument("store")
@click.argument("name", metavar="SWEEP")
@options.variable
@options.where
@click.option("--out", type=Path, metavar="FILE", help="Draw the marginal means: .png or .svg.")
@options.force
def effects(
    store: str,
    name: str,
    variable: str | None,
    where: tuple[str, ...],
    out: Path | None,
    force: bool,
) -> None:
    """Show how much of a measure's variance each axis or sampled parameter explains."""
    from sweep.cli.result_tables import print_frame
    from sweep.results.effects import main_effects
    from sweep.results.groups import open_groups
    from sweep.results.queries import select_each

    (groups,) = select_each([open_groups(sweep.open(store), name)], where)
    found = main_effects(groups, variable)
    if out:
        from sweep.report.analyses import write_marginals

        with options.plain_warnings():
            write_marginals(found, out, force=force)
    print_frame(found.frame(), options.ROWS)

"""Commands that read results."""

import click

import sweep


@click.command()
@click.argument("store")
def show(store: str) -> None:
    """List a store's results."""
    from sweep.report.summary import summary_table
    from sweep.report.text import console

    results = sweep.open(store)
    console().print(summary_table(results, results))

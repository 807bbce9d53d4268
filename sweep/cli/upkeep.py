"""Commands that check and tidy a store."""

from collections import Counter

import click

import sweep
from sweep.errors import DamageError


@click.command()
@click.argument("store")
def verify(store: str) -> None:
    """Check every object in a store, and remove damaged objects.

    The exit status is non-zero if any object was damaged.
    """
    from sweep.cli.terminal import console, table
    from sweep.engine.store.inventory import is_behaviour
    from sweep.engine.store.objects import Store
    from sweep.engine.store.verify import find_damage, remove_damage

    target = Store.existing(store)
    # Show the damage before repairing it, since a read-only store can be checked but not repaired.
    if found := find_damage(target):
        console().print(table(["object", "path", "fault"], found, left=3))
    if any(is_behaviour(each.path) for each in found):
        click.echo(
            "A record of a model's behaviour cannot be computed again, and is not removed. Runs "
            "refuse that model until you restore the record or raise the model's `version`."
        )
    if damage := remove_damage(target, found):
        raise DamageError(
            f"{len(damage):,} damaged or absent in {target}. The objects that could not be read "
            "have been removed. Run the pipeline again to recompute only those objects. To drop "
            "a result that you no longer want, use `sweep remove`."
        )
    click.echo(f"{target} is sound.")


@click.command()
@click.argument("store")
@click.option("--all", "everything", is_flag=True, help="Free every block, pack and group of maps.")
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
def clean(store: str, everything: bool, dry_run: bool) -> None:
    """Free intermediates that no result or unfinished sweep refers to. Results are not touched."""
    from rich.filesize import decimal

    from sweep.cli.terminal import console, table
    from sweep.engine.store import clean as cleaning
    from sweep.engine.store.inventory import stage_of

    def announce(sizes: cleaning.Sizes) -> None:
        counts, totals = Counter(map(stage_of, sizes)), Counter[str]()
        for path, size in sizes.items():
            totals[stage_of(path)] += size
        rows = [(s or "(left by dead runs)", f"{counts[s]:,}", decimal(totals[s])) for s in counts]
        if rows:
            console().print(table(["to free", "objects", "size"], sorted(rows)))
        if rows and everything:
            click.echo(
                "Without these intermediates, extending or resuming a sweep recomputes all its "
                "points."
            )

    freed = cleaning.clean(store, everything=everything, dry_run=dry_run, announce=announce)
    if freed:
        click.echo(f"{'Would free' if dry_run else 'Freed'} {decimal(sum(freed.values()))}.")
    else:
        hint = (
            ""
            if everything
            else " With --all, the intermediates of finished results are freed too."
        )
        click.echo(f"Nothing to free.{hint}")


@click.command()
@click.argument("store")
@click.argument("name", metavar="SWEEP")
def remove(store: str, name: str) -> None:
    """Delete the result of one SWEEP. A result that you have edited is set aside, not deleted."""
    if place := sweep.remove(store, name):
        click.echo(f"{name} was no longer as rfsweep wrote it, so it is kept as the group {place}.")
    click.echo(f"Removed {name}. `sweep clean` frees the blocks that only this sweep used.")

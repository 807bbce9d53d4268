"""Options that several commands take."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from sweep.errors import SpecError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

#: How many rows of one table are printed, unless `--rows` asks for more.
ROWS = 200


def together(*options: Decorator) -> Decorator:
    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def settings(help: str) -> Decorator:
    """`--set KEY=VALUE`, which arrives as the dict `overrides`."""
    return click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", callback=_overrides, help=help
    )


def _overrides(_context: Any, _option: Any, items: tuple[str, ...]) -> dict[str, Any]:
    if not items:
        return {}
    from sweep.engine.spec.pipeline import parse_override

    return dict(map(parse_override, items))


def _copies(_context: Any, _option: Any, items: tuple[str, ...]) -> dict[str, str]:
    copies = {}
    for item in items:
        name, _, path = item.partition("=")
        if not (name and path):
            raise SpecError(f"--data {item}: write NAME=PATH, such as orl=~/att_faces.")
        copies[name] = path
    return copies


data = click.option(
    "--data", multiple=True, metavar="NAME=PATH", callback=_copies, help="Where a named set lies."
)
force = click.option("--force", is_flag=True, help="Replace FILE if it is there.")
where = click.option(
    "--where",
    multiple=True,
    metavar="NAME=VALUE",
    help="Select by a label, as in sigma=2, sigma=2,4, sigma!=2 or 'bank<5'.",
)
variable = click.option("--var", "variable", metavar="NAME", help="Default: the first measure.")
query = together(
    click.option(
        "--var",
        "names",
        multiple=True,
        metavar="NAME",
        help="Take this variable. Default: the sweep's measures.",
    ),
    where,
    click.option(
        "--mean",
        multiple=True,
        metavar="REPLICATE",
        help="Average over it, with standard error, 95% interval and count.",
    ),
    click.option(
        "--over",
        multiple=True,
        metavar="DIMENSION",
        help="The same for any dimension whose values are a sample, such as category.",
    ),
    click.option(
        "--top",
        type=click.IntRange(1),
        metavar="N",
        help="Keep the N cells where the first variable is highest.",
    ),
    click.option("--bottom", type=click.IntRange(1), metavar="N", help="Or lowest."),
)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Print warnings without Python's file names and source lines."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for each in caught:
        click.echo(f"Warning: {each.message}", err=True)

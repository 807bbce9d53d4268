"""Options that several commands take."""

import sys
from collections.abc import Callable
from typing import Any

import click

from sweep.errors import SpecError

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

#: The context's object when the command has the process to itself, and is not called by a program.
OWN_PROCESS = "own process"


def together(*options: Decorator) -> Decorator:
    def apply(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def bar_dask_arrays() -> None:
    """Keep xarray from importing `dask.array`, which takes as long as the rest of `sweep show`.

    It does so only to see whether an array is one. Call this where no user's code will run.
    """
    if click.get_current_context().find_root().obj == OWN_PROCESS:
        sys.modules.setdefault("dask.array", None)  # type: ignore[arg-type]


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

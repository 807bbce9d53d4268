"""Find the models and experiments that other packages offer.

A package offers one by an entry point in the group `rfsweep.models` or `rfsweep.experiments`.
Listing entry points reads only metadata. A package is imported only when its plug-in is asked for,
so a broken plug-in cannot break a command that does not use it.
"""

import pkgutil
import re
from contextlib import suppress
from importlib.metadata import distributions
from typing import Any, Literal, NamedTuple

from sweep.engine.spec.user_code import describe
from sweep.errors import SpecError

Kind = Literal["models", "experiments"]


class Plugin(NamedTuple):
    """An entry point of an installed package."""

    name: str
    #: `package.module:name`
    reference: str
    package: str


def installed(kind: Kind) -> list[Plugin]:
    """The entry points of all installed packages for models, or for experiments."""
    found: dict[str, list[Plugin]] = {}
    for each in distributions():
        # One package's damaged metadata must not hide the other packages' plug-ins.
        with suppress(TypeError, ValueError, OSError):
            if entries := each.entry_points.select(group=f"rfsweep.{kind}"):
                own = [Plugin(e.name, f"{e.module}:{e.attr}", each.name) for e in entries]
                found.setdefault(each.name, own)  # Python imports the first copy on its path.
    return sorted(plugin for own in found.values() for plugin in own)


def is_installed(kind: Kind, name: str) -> bool:
    """Whether an entry point has this name or reference."""
    return any(name in (plugin.name, plugin.reference) for plugin in installed(kind))


def load(kind: Kind, name: str) -> Any:
    """What `package.module:name` or an entry point's name stands for; None if it is neither."""
    if re.fullmatch(r"[\w.]+:[\w.]+", name):
        return _imported(name, name, "Check the spelling, and that its package is installed here.")
    if len(offers := [plugin for plugin in installed(kind) if plugin.name == name]) > 1:
        raise SpecError(
            f"the packages {' and '.join(each.package for each in offers)} each offer {name!r}. "
            f"Say which you mean: {' or '.join(each.reference for each in offers)}."
        )
    for _, reference, package in offers:
        return _imported(reference, f"{name} ({reference})", f"Repair or reinstall {package}.")
    return None


def _imported(reference: str, name: str, remedy: str) -> Any:
    try:
        return pkgutil.resolve_name(reference)
    except (Exception, SystemExit) as error:
        raise SpecError(f"{name} could not be loaded: {describe(error)}. {remedy}") from error

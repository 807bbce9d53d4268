"""The figures that an experiment declares, with `figures` of `sweep.experiment`.

The modules in this package draw the figures of the built-in experiments.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from matplotlib.figure import Figure

from sweep.engine.graph.experiment import Experiment, Figures
from sweep.engine.graph.sweeps import load_experiment
from sweep.engine.spec import plugins
from sweep.engine.spec.user_code import blaming
from sweep.errors import SpecError
from sweep.experiments import EXPERIMENTS, find_experiment
from sweep.report.exhibits import CaptionedFigure, Exhibit, Gap
from sweep.results.summary import Listing


def trusted_experiment(given: str | os.PathLike[str] | Experiment) -> Experiment:
    """Load an experiment that the user named. Unlike a name in a store, it may be imported."""
    if isinstance(given, Experiment):
        return given
    is_file = (path := Path(given)).suffix == ".py"
    return load_experiment(path.expanduser().resolve()) if is_file else find_experiment(str(given))


def declared_figures(
    attrs: Mapping[str, Any], trusted: Sequence[Experiment]
) -> tuple[Figures | str | None, bool]:
    """Find the function that draws a result's own figures.

    Returns that function, or None, or a message that says why it is unavailable. The second value
    says whether to draw the generic figures too.

    A store may come from a stranger, so the experiment that it names is imported only if it is
    built in or is an installed entry point.
    """
    name = attrs["spec"]["experiment"]
    try:
        found = next((each for each in trusted if each.name == attrs["experiment"]), None)
        if not found and (name in EXPERIMENTS or plugins.is_installed("experiments", name)):
            found = find_experiment(name)
        if not found and attrs.get("has_figures"):
            raise SpecError(
                f"The experiment {name} has figures of its own, but is not an installed plug-in. "
                "To draw them, install it, or name its code with `sweep report --experiment`."
            )
    except SpecError as error:
        return str(error), True
    if not found:
        return None, True

    def exhibits(prefix: str, result: Any) -> Iterator[Exhibit]:
        with nullcontext() if found.is_built_in else blaming(f"the figures of {name}"):
            draw = resolve_name(own) if isinstance(own := found.figures, str) else own
            for each in draw(prefix, result) if draw else ():
                is_figure = isinstance(each, CaptionedFigure) and isinstance(each.figure, Figure)
                if not (is_figure or isinstance(each, Listing | Gap)):
                    raise TypeError("yield sweep.CaptionedFigure(name, caption, matplotlib_figure)")
                yield each

    return exhibits, found.generic_figures

"""The built-in experiments, with one module for each."""

from pkgutil import resolve_name

from sweep.engine.graph.experiment import Experiment
from sweep.engine.spec import plugins
from sweep.errors import SpecError, suggest

#: Each name is a module in this package, which holds an experiment of the same name.
EXPERIMENTS = (
    "operator_search",
    "identification",
    "filter_banks",
    "stability",
    "features",
    "detection",
    "categorization",
    "tuning",
    "rsa",
    "encoding",
)


def find_experiment(name: str) -> Experiment:
    """A built-in experiment, an installed package's entry point, or `package.module:name`."""
    reference = f"{__name__}.{name}:{name}"
    found = resolve_name(reference) if name in EXPERIMENTS else plugins.load("experiments", name)
    if found is None:
        known = [*EXPERIMENTS, *(each.name for each in plugins.installed("experiments"))]
        raise SpecError(f"{name!r} is neither an experiment nor a .py file. {suggest(name, known)}")
    if not isinstance(found, Experiment):
        raise SpecError(f"{name} is not an experiment. Mark it with @sweep.experiment(...).")
    return found

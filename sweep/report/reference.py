"""Parameters and variables as rows, for `sweep list` and the manual."""

from typing import Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from sweep.engine.graph.experiment import Experiment, Parameters
from sweep.engine.spec.documents import label

Rows = list[tuple[str, ...]]


def parameter_rows(parameters: type[Parameters]) -> Rows:
    """The name, default and meaning of each parameter. Inherited parameters come last."""
    fields = parameters.model_fields
    names = [name for kind in parameters.__mro__ for name in vars(kind).get("__annotations__", ())]
    rows: Rows = []
    for name in dict.fromkeys(name for name in names if name in fields):
        field = fields[name]
        default = "required" if field.is_required() else label(to_jsonable_python(field.default))
        meaning = " ".join((field.description or "").split())
        if get_origin(field.annotation) is Literal:
            meaning += f" One of: {', '.join(f'`{v}`' for v in get_args(field.annotation))}."
        rows.append((name, default, meaning))
    return rows


def variable_rows(experiment: Experiment) -> Rows:
    return [
        (name, ", ".join(variable.dims), variable.description)
        for name, variable in experiment.variables.items()
    ]


def summary(model: type[Parameters]) -> str:
    return (model.__doc__ or "").strip().partition("\n")[0]

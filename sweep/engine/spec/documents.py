"""Read the YAML that users write, within limits, and say plainly what is wrong with it."""

import json
import os
from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from sweep.errors import SpecError, suggest

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 500_000

#: Values of these types are never a `_Number`, and hold none.
_UNTYPED = frozenset({str, int, float, bool, type(None)})

Model = TypeVar("Model", bound=BaseModel)


class _Number:
    """A number that also remembers how it was typed, since `007` may be the name of a class."""

    text: str


class _Integer(_Number, int):
    pass


class _Float(_Number, float):
    pass


class _Constructor(SafeConstructor):
    def construct_number(self, node: Any) -> Any:
        is_int = node.tag.endswith("int")
        value = self.construct_yaml_int(node) if is_int else self.construct_yaml_float(node)
        if str(value) == node.value:
            return value
        number = _Integer(value) if is_int else _Float(value)
        number.text = node.value
        return number


for _tag in "int", "float":
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.construct_number)


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError(f"{path}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_BYTES:
        raise SpecError(f"{path} is over {MAX_BYTES:,} bytes. Use `range` for long axes.")
    return parse_yaml(data, str(path))


def parse_yaml(text: str | bytes, source: str) -> Any:
    """YAML 1.2 as plain values."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = 2 * MAX_DEPTH  # Stops the parser early; `plain_copy` applies the exact limit.
    try:
        return plain_copy(yaml.load(text), source)
    except MaxDepthExceededError:
        raise _too_deep(source) from None
    except MarkedYAMLError as error:
        remedy = "Keep one of them" if isinstance(error, DuplicateKeyError) else "Fix the YAML"
        if "'\\t'" in str(error.problem):
            remedy = "Indent with spaces, not tabs"
        elif "\xa0" in (getattr(error.problem_mark, "buffer", None) or ""):
            remedy += "; it holds no-break spaces, as text pasted from a web page does"
        problem = str(error.problem).partition(" with value")[0]
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SpecError(f"{source}{line}: {problem}. {remedy}.") from None
    except SpecError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        problem = str(error).partition("\n")[0]
        raise SpecError(f"{source}: {problem}. Save it as plain YAML in UTF-8.") from None


def plain_copy(document: Any, source: str) -> Any:
    """A copy in JSON's types that shares nothing. Aliases cannot expand it past the limits.

    Images given as arrays, and objects such as an experiment or a model, stay as they are.
    """
    budget = MAX_VALUES

    def copy(value: Any, depth: int) -> Any:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise SpecError(f"{source} expands to over {MAX_VALUES:,} values. Split it up.")
        if depth > MAX_DEPTH:
            raise _too_deep(source)
        if type(value) in (str, int, float):
            return value
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, Mapping):
            return {
                str(as_typed(key, str)): item if _is_pixels(key, item) else copy(item, depth + 1)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple | range):
            return [copy(item, depth + 1) for item in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return str(value) if isinstance(value, str | bytes | set | date) else value

    return copy(document, 0)


def label(value: Any) -> str:
    """A parameter's value as canonical text."""
    if value is None or isinstance(value, bool | int | float | list | dict):
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=label)
    return str(getattr(value, "__name__", value))


def as_typed(value: Any, annotation: Any) -> Any:
    """`value` for a field of that type. Where it takes text and no number, `007` stays "007"."""
    kinds = _alternatives(annotation)
    if isinstance(value, list):
        items = tuple(item for kind in kinds for item in get_args(kind))
        return [as_typed(each, items) for each in value]
    if not isinstance(value, _Integer | _Float):
        return value
    return value.text if str in kinds and int not in kinds and float not in kinds else value.real


def takes_only_whole_numbers(annotation: Any) -> bool:
    """Whether a field of that type accepts 3 and refuses 2.5."""
    kinds = _alternatives(annotation)
    return int in kinds and float not in kinds


def validate(model: type[Model], values: Any, where: Callable[[str], str]) -> Model:
    """Build a model, or raise its first fault in one line. `where` locates a field's name."""
    if isinstance(values, dict) and not _UNTYPED.issuperset(map(type, values.values())):
        fields = model.model_fields
        values = values | {
            name: as_typed(value, fields[name].annotation)
            for name, value in values.items()
            if _has_number(value) and name in fields
        }
    try:
        return model.model_validate(values)
    except ValidationError as error:
        faults = error.errors(include_url=False)
    # A mistyped key also leaves the intended one missing; the typo is the cause.
    fault = min(faults, key=lambda fault: fault["type"] != "extra_forbidden")
    name = str(fault["loc"][0]) if fault["loc"] else ""
    if fault["type"] == "extra_forbidden":
        problem = f"unknown key. {suggest(name, model.model_fields)}"
    elif fault["type"] == "missing" and len(fault["loc"]) == 1:
        problem = "is required. Add it."
    elif fault["type"] == "model_type":
        problem = f"should be a mapping with keys among: {', '.join(model.model_fields)}."
    elif fault["type"] == "value_error":
        problem = fault["msg"].removeprefix("Value error, ")
    else:
        expected = fault["msg"].removeprefix("Input ")
        problem = f"{expected[0].lower()}{expected[1:]}, not {repr(fault['input'])[:80]}."
        if isinstance(fault["input"], list) and fault["type"].endswith("_type"):
            problem += " A list of values to sweep belongs under `grid`."
    raise SpecError(f"{where(name).strip('.')}: {problem}")


def _too_deep(source: str) -> SpecError:
    return SpecError(f"{source} nests deeper than {MAX_DEPTH} levels. Flatten it.")


def _has_number(value: Any) -> bool:
    return any(map(_has_number, value)) if type(value) is list else isinstance(value, _Number)


def _alternatives(annotation: Any) -> list[Any]:
    """The members of a union, or of a tuple of types, without their constraints."""
    if get_origin(annotation) is Annotated:
        return _alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        annotation = get_args(annotation)
    if isinstance(annotation, tuple):
        return [kind for member in annotation for kind in _alternatives(member)]
    return [annotation]


def _is_pixels(key: Any, value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else value
    return str(key).endswith("images") and isinstance(first, np.ndarray) and first.ndim > 1

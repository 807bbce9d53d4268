"""Pipelines: named sweeps, as a file or a dict gives them and `--set` amends them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from sweep.engine.spec.distributions import KINDS
from sweep.engine.spec.documents import parse_yaml, plain_copy, validate
from sweep.errors import SpecError, suggest

_NAME = re.compile(r"[^\W_][\w-]{0,99}")


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, values: Any) -> Any:
        # `params:` with every line under it commented out reads as null.
        if not isinstance(values, dict):
            return values
        return {k: v for k, v in values.items() if v is not None or k not in cls.model_fields}


class Select(_Section):
    over: list[str] = Field(min_length=1)
    folds: int = Field(3, ge=2, le=100)
    reserve: int = Field(0, ge=0)
    measure: str = ""
    minimize: bool = False

    @field_validator("over", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class SweepSpec(_Section):
    #: A name, a file, or the experiment itself.
    experiment: str | Any
    description: str = ""
    optional: bool = False
    images: str | Any = None
    params: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    zip: dict[str, Any] = {}
    sample: dict[str, Any] = {}
    select: dict[str, Any] = {}

    @property
    def fixed(self) -> dict[str, Any]:
        return self.params if self.images is None else {"images": self.images, **self.params}


class _Header(_Section):
    title: str = ""
    paper: str = ""
    seed: int = Field(0, ge=0, lt=2**63)
    models: dict[str, dict[str, Any]] = {}
    sweeps: dict[str, Any] = Field(min_length=1)


@dataclass(frozen=True)
class Pipeline:
    title: str
    paper: str
    seed: int
    models: dict[str, dict[str, Any]]
    sweeps: dict[str, SweepSpec]
    #: For each sweep, what the file gave for each parameter that `--set` then changed.
    overridden: dict[str, dict[str, list[Any]]]


def read_pipeline(
    document: Any, source: str, *, only: Sequence[str] = (), overrides: Mapping[str, Any] = {}
) -> Pipeline:
    """Validate a pipeline. `overrides` maps dotted keys to values.

    A key starts with a sweep's name, or with `models`, or is `seed`.
    """
    document, overrides = plain_copy(document, source), plain_copy(overrides, "--set")
    if "seed" in overrides and isinstance(document, dict):
        document["seed"] = overrides.pop("seed")
    header = validate(_Header, document, lambda key: f"{source}: {key}".removesuffix(": "))
    overridden: dict[str, dict[str, list[Any]]] = defaultdict(dict)
    for key, value in overrides.items():
        match key.split("."):
            case ["models", model, parameter] if "models" not in header.sweeps:
                if model not in header.models and not {*overrides} & {
                    f"models.{model}.{own}" for own in ("features", "combine")
                }:
                    raise SpecError(f"--set {key}: no such model. {suggest(model, header.models)}")
                header.models.setdefault(model, {})[parameter] = value
            case _:
                overridden[key.partition(".")[0]] |= _override(header.sweeps, key, value)
    _check_names(list(header.sweeps), only)
    sweeps = {
        name: validate(SweepSpec, body, f"{name}.{{}}".format)
        for name, body in header.sweeps.items()
        if not only or name in only
    }
    for name, spec in sweeps.items():
        if spec.images is not None and "images" in spec.params:
            raise SpecError(f"{name}.images: also given under `params`. Keep one of them.")
    return Pipeline(header.title, header.paper, header.seed, header.models, sweeps, overridden)


def parse_override(setting: str) -> tuple[str, Any]:
    """Split `faces.grid.sigma=[2,4]` into its key and its value."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise SpecError(f"--set {setting}: write KEY=VALUE, such as faces.grid.sigma=[2,4].")
    return key.strip(), parse_yaml(text, f"--set {key}")


def _override(sweeps: dict[str, Any], key: str, value: Any) -> dict[str, list[Any]]:
    """Set a key. If it is a parameter, return the values that it had."""
    name, *path = key.split(".")
    # The rest is a parameter's name, which has a dot if it is a named model's.
    depth = {"params": 1, "grid": 1, "zip": 2, "sample": 2}.get(path[0] if path else "", len(path))
    if len(path) > depth + 1 and path[-1] not in ("range", *KINDS):
        path[depth:] = [".".join(path[depth:])]
    if name not in sweeps or not path:
        raise SpecError(
            f"--set {key}: start with a sweep's name and a dot. {suggest(name, sweeps)}"
        )
    body = place = sweeps[name]
    for part in path[:-1]:
        if isinstance(place, dict):
            if place.get(part) is None:
                place[part] = {}
            place = place[part]
    if not isinstance(place, dict):
        raise SpecError(f"--set {key}: what holds {path[-1]!r} is not a mapping. Set all of it.")
    former: dict[str, list[Any]] = {}
    if path == ["images"] or (len(path) == 2 and path[0] in ("params", "grid")):
        # Fixing an axis, or sweeping a fixed parameter, moves it.
        former[parameter := path[-1]] = []
        fixed, grid = body.get("params"), body.get("grid")
        for section in fixed, grid, body if parameter == "images" else None:
            if isinstance(section, dict) and parameter in section:
                old = section[parameter] if section is place else section.pop(parameter)
                former[parameter] = old if section is grid and isinstance(old, list) else [old]
    place[path[-1]] = value
    return former


def _check_names(names: list[str], only: Sequence[str]) -> None:
    for name in only:
        if name not in names:
            raise SpecError(f"--only {name}: no such sweep. {suggest(name, names)}")
    for name in names:
        if not _NAME.fullmatch(name):
            raise SpecError(f"sweep {name!r}: a name is letters, digits, _ and -. Rename it.")
    if len({name.casefold() for name in names}) < len(names):
        raise SpecError("two sweeps' names differ only in letter case. Rename one.")

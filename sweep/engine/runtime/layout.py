"""Arrange the points of a sweep as labelled arrays, in as few groups as their shapes allow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from sweep.engine.graph.experiment import Labels, Mosaic, Part, Variable
from sweep.engine.graph.mosaics import GroupedMosaic
from sweep.engine.graph.stages import Node, content_key
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.spec.axes import is_name
from sweep.engine.store.chunks import Shape, fill_value
from sweep.engine.store.codec import unmasked
from sweep.errors import RunError, SpecError

if TYPE_CHECKING:
    from sweep.engine.store.arrays import Labelled

#: The variables of one point; empty for a point that failed.
Cells = Mapping[str, Any]

_OUR_COORDINATES = "missing", "point_id"
_LONGEST_NAME = 255
_is_name = lru_cache(is_name)  # It is asked about every variable of every point.


class StageError(RunError):
    """A stage raised or gave the wrong values. Dask fails every task that needs its block too."""

    def __init__(self, stage: str, message: str) -> None:
        super().__init__(stage, message)
        self.stage, self.message = stage, message

    def __str__(self) -> str:
        return f"{self.stage}: {self.message}"


@dataclass
class Group:
    """One dataset of a result.

    The values in `mosaics` are object arrays, which hold a `Mosaic` or None for each point.
    """

    path: str
    coordinates: dict[str, Labelled] = field(default_factory=dict)
    variables: dict[str, Labelled] = field(default_factory=dict)
    mosaics: dict[str, Labelled] = field(default_factory=dict)


def cells_of(node: Node, values: Any) -> dict[str, Any]:
    """What a point's stage returned, as single numbers, text and plain arrays."""
    if not isinstance(values, Mapping):
        raise TypeError(f"{node.stage.name} must return a dict of the result's variables")
    cells = {}
    for name, value in values.items():
        array = value if type(value) is np.ndarray else unmasked(value)
        if array.dtype.kind not in "biufU" or not _is_name(name):
            raise TypeError(f"{name!r} must be a plain name for a number, text or an array")
        cells[str(name)] = array if array.ndim else array.item()
    return cells


def point_reader(sweep: Sweep, values: Mapping[str, Cells]) -> Callable[[Sequence[Part]], Cells]:
    """Return a function that merges the `values` of one point's stages, and checks them.

    Raises `SpecError` if two things in the result would have one name.
    """
    axes = {name for axis in sweep.axes for name in (axis.name, *axis.values)}
    owners = dict.fromkeys([*axes, *_OUR_COORDINATES], "an axis or coordinate")
    labels = {name for part in sweep.parts() if isinstance(part, Labels) for name in part.values}
    mosaics = {part.name for part in sweep.parts() if isinstance(part, Mosaic)}
    outputs = {name for cells in values.values() for name in cells}
    for names, kind in (labels, "a coordinate"), (mosaics, "a mosaic"), (outputs, "an output"):
        if clash := min(names & owners.keys(), default=None):
            raise SpecError(f"{kind} is named {clash!r}, and so is {owners[clash]}. Rename one.")
        owners |= dict.fromkeys(names, kind)
    owed = {name for name, v in sweep.variables.items() if not v.optional} - labels - mosaics

    def read(parts: Sequence[Part]) -> Cells:
        cells: dict[str, Any] = {}
        stages = {part.key: part.stage.name for part in parts if isinstance(part, Node)}
        for key, stage in stages.items():
            for name, value in values[key].items():
                if name in cells:
                    raise StageError(stage, f"another stage also returned {name!r}. Rename one")
                declared, ndim = sweep.variables.get(name), getattr(value, "ndim", 0)
                if declared and len(declared.dims) != ndim:
                    fault = f"{name!r} has {ndim} dimensions, and its `dims` are {declared.dims}"
                    raise StageError(stage, f"{fault}. Make them agree")
                cells[name] = value
        if stages and (absent := owed - cells.keys()):
            raise StageError(
                next(iter(stages.values())),
                f"it returned {', '.join(cells) or 'nothing'}, but not the declared variable "
                f"{min(absent)!r}. Return that, or declare it with `optional=True`",
            )
        return cells

    return read


def describe(sweep: Sweep, name: str, ndim: int, mosaic: Mosaic | None = None) -> Variable:
    """The declaration of a variable, or a plain one if the experiment has none."""
    declared = mosaic.group.variables if isinstance(mosaic, GroupedMosaic) else sweep.variables
    return declared.get(name) or Variable("", tuple(f"{name}_{axis}" for axis in range(ndim)))


def arrange(sweep: Sweep, cells: list[Cells], done: NDArray[np.bool_]) -> Iterator[Group]:
    """Yield the result's datasets. `done` says which points have values.

    There is one dataset for each combination of values on the axes that change a variable's shape.
    """
    split = _splitting_axes(sweep, cells)
    numbers: dict[str, int] = {}
    point_ids = np.array([numbers.setdefault(key, len(numbers)) for key in sweep.point_keys])
    kept = [axis for i, axis in enumerate(sweep.axes) if i not in split]
    dims = tuple(axis.name for axis in kept)
    grid = np.arange(len(cells)).reshape(sweep.shape)
    coordinates = [axis.coordinates() for axis in sweep.axes]
    for index in np.ndindex(*(sweep.shape[i] for i in split)):
        at = dict(zip(split, index, strict=True))
        places = grid[*(at.get(i, slice(None)) for i in range(grid.ndim)), ...]
        names = (_folder_name(coordinates[i][sweep.axes[i].name][j]) for i, j in at.items())
        group = Group("/".join(names))
        for i, axis in enumerate(sweep.axes):
            for name, values in coordinates[i].items():
                group.coordinates[name] = (
                    ((), values[at[i], ...], {}) if i in at else ((axis.name,), values, {})
                )
        if not done.all():
            group.coordinates["missing"] = dims, np.asarray(~done[places]), {}
        if len(numbers) < len(cells):
            note = {"long_name": "equal for points that are one and the same computation"}
            group.coordinates["point_id"] = dims, np.asarray(point_ids[places]), note
        _add_parts(group, sweep, places, dims, done)
        _add_cells(group, sweep, [cells[place] for place in places.flat], places.shape, dims)
        yield group


def _splitting_axes(sweep: Sweep, cells: list[Cells]) -> list[int]:
    """The axes along which a dimension changes its length or its labels."""
    # Most points have the same shapes and labels, so each distinct form is examined only once.
    forms: dict[Hashable, list[int]] = defaultdict(list)
    for place, (parts, values) in enumerate(zip(sweep.points, cells, strict=True)):
        shapes = [(name, v.shape) for name, v in values.items() if isinstance(v, np.ndarray)]
        forms[*shapes, *[part.key for part in parts if not isinstance(part, Node)]].append(place)
    traits: dict[Hashable, NDArray[np.float64]] = defaultdict(lambda: np.full(len(cells), np.nan))
    codes: dict[str, int] = {}
    for places in forms.values():
        parts, values = sweep.points[places[0]], cells[places[0]]
        arrays = [(name, v.shape, None) for name, v in values.items() if isinstance(v, np.ndarray)]
        mosaics = [(part.name, part.shape, part) for part in parts if isinstance(part, Mosaic)]
        for part in parts:
            if isinstance(part, Labels):
                for name, key in part.keys.items():
                    traits["labels", name][places] = codes.setdefault(key, len(codes))
        for name, shape, mosaic in (*arrays, *mosaics):
            variable = describe(sweep, name, len(shape), mosaic)
            if mosaic or not variable.ragged:
                for dim, length in zip(variable.dims, shape, strict=True):
                    traits[dim][places] = length

    def is_uniform(along: tuple[int, ...]) -> bool:
        grids = (trait.reshape(sweep.shape) for trait in traits.values())
        return not any((np.fmax.reduce(g, along) > np.fmin.reduce(g, along)).any() for g in grids)

    merged: tuple[int, ...] = ()
    for axis in reversed(range(len(sweep.axes))):
        if is_uniform((*merged, axis)):
            merged += (axis,)
    return [axis for axis in range(len(sweep.axes)) if axis not in merged]


def _add_parts(
    group: Group, sweep: Sweep, places: NDArray[Any], dims: tuple[str, ...], done: NDArray[np.bool_]
) -> None:
    """Add the labels and the mosaics of the points at `places`."""
    mosaics: dict[str, NDArray[Any]] = defaultdict(lambda: np.full(places.shape, None))
    seen = set()
    for index, place in enumerate(places.ravel().tolist()):
        for part in sweep.points[place]:
            if isinstance(part, Mosaic) and done[place]:
                mosaics[part.name].flat[index] = part
            elif isinstance(part, Labels) and part.key not in seen:
                seen.add(part.key)
                for name in part.values.keys() - group.coordinates.keys():
                    variable = sweep.variables.get(name) or Variable("", (name,))
                    group.coordinates[name] = variable.dims, part.values[name], _attrs(variable)
    for name, spread in mosaics.items():
        # C1 maps are written once, not once for each dictionary or each value of γ.
        keys = np.vectorize(lambda mosaic: mosaic.key if mosaic else "", [object])(spread)
        varies = [(keys != keys.take([0], axis)).any() for axis in range(keys.ndim)]
        spans = tuple(dim for dim, varying in zip(dims, varies, strict=True) if varying)
        first = next(mosaic for mosaic in spread.flat if mosaic)
        variable = describe(sweep, name, len(first.shape), first)
        once = spread[*(slice(None) if varying else 0 for varying in varies), ...]
        group.mosaics[name] = (*spans, *variable.dims), once, _attrs(variable)


def _add_cells(
    group: Group, sweep: Sweep, cells: list[Cells], shape: tuple[int, ...], dims: tuple[str, ...]
) -> None:
    """Add the variables that the points returned, padded where they are ragged or missing."""
    # For each variable, and each shape that it takes, the values by the point's place.
    columns: dict[str, dict[Shape, dict[int, Any]]] = defaultdict(lambda: defaultdict(dict))
    for place, values in enumerate(cells):
        for name, value in values.items():
            columns[name][value.shape if isinstance(value, np.ndarray) else ()][place] = value
    variables, lengths = {}, defaultdict[str, int](int)
    for name, column in columns.items():
        for own in column:
            variables[name] = describe(sweep, name, len(own))
            for dim, length in zip(variables[name].dims, own, strict=True):
                lengths[dim] = max(lengths[dim], length)
    for name, column in columns.items():
        variable, attrs = variables[name], _attrs(variables[name])
        own = tuple(lengths[dim] for dim in variable.dims)
        stacks = [(list(alike), np.array(list(alike.values()))) for alike in column.values()]
        dtype = np.result_type(*(stack for _, stack in stacks))
        is_padded = len(column.get(own, ())) < len(cells)
        if variable.index and dtype.kind in "iu":
            # Not -1, which would quietly index the last item.
            dtype = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
            attrs["padding"] = int(np.iinfo(dtype).min)
        elif is_padded and dtype.kind in "biu":
            dtype = np.result_type(dtype, np.float32)
        array = np.full((len(cells), *own), attrs.get("padding", fill_value(dtype)), dtype)
        for places, stack in stacks:
            array[:, *map(slice, stack.shape[1:])][places] = stack
        group.variables[name] = (*dims, *variable.dims), array.reshape(shape + own), attrs


def _attrs(variable: Variable) -> dict[str, Any]:
    return {name: text for name, text in variable.attrs.items() if text}


def _folder_name(label: Any) -> str:
    name = quote(str(label), safe=" ,[]") or "%"
    # Dots and underscores could spell `..`, `zarr.json`, or a name that zarr reserves.
    if name[0] in "._" or name == "zarr.json":
        name = f"%{ord(name[0]):02X}{name[1:]}"
    # File systems refuse longer names, and one escaped character can take 12 characters.
    return name if len(name) <= _LONGEST_NAME else f"{name[:60]}~{content_key(name)[:16]}"

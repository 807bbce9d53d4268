"""Select, average and rank the cells of a result, reading only the cells that are needed."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from sweep.errors import SpecError, suggest
from sweep.results import groups as grouped
from sweep.results.chunks import floats, slabs
from sweep.results.estimates import estimate, method, sampled_by
from sweep.results.groups import Groups
from sweep.results.items import declared_items
from sweep.results.predictions import with_names
from sweep.results.replicates import replicates, resampled
from sweep.results.scores import Scores, take_scores
from sweep.results.trials import searched_along

_ORDERINGS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}


@dataclass(frozen=True)
class Condition:
    """One `--where` condition, such as `sigma=2,4` or `noise<10`."""

    key: str
    relation: str
    value: str

    @classmethod
    def parse(cls, text: str) -> Condition:
        if not (found := re.fullmatch(r"\s*([\w.]+)\s*(!=|<=|>=|=|<|>)(.*)", text, re.DOTALL)):
            raise SpecError(
                f"--where {text}: write NAME=VALUE, as in sigma=2, sigma=2,4 or bank<5."
            )
        return cls(*found.groups())

    def __str__(self) -> str:
        return f"--where {self.key}{self.relation}{self.value}"

    def test(self, labels: NDArray[Any]) -> NDArray[np.bool_]:
        if self.relation not in _ORDERINGS:
            found = np.any([matches(labels, value) for value in self.choices(labels)], axis=0)
            return np.asarray(found != (self.relation == "!="))
        if labels.dtype.kind not in "iuf" or np.isnan(bound := _number(self.value)):
            raise SpecError(f"{self}: `{self.relation}` compares numbers. For text, use = or !=.")
        ordered = _ORDERINGS[self.relation](labels, bound)
        return np.where(matches(labels, self.value), "=" in self.relation, ordered)

    def choices(self, labels: NDArray[Any]) -> list[str]:
        """Split the value at commas, except inside brackets or if it matches a label as it is."""
        if matches(labels, self.value).any():
            return [self.value]
        return re.split(r",(?![^\[]*\])", self.value)


def matches(labels: NDArray[Any], text: str) -> NDArray[np.bool_]:
    """A mask of the labels that equal `text`.

    If no label matches exactly, rounding of numbers and differences in spaces are allowed.
    """
    if labels.dtype.kind in "iuf":
        exact = labels == _number(text)
        if exact.any() or labels.dtype.kind != "f":
            return np.asarray(exact)
        # Tables show six figures.
        return np.isclose(labels, _number(text), rtol=5e-6, atol=0)
    if labels.dtype.kind == "b":
        return np.asarray(np.where(labels, "true", "false") == text.strip().lower())
    names = [str(label) for label in labels.tolist()]
    if text not in names:
        names, text = [name.replace(" ", "") for name in names], text.replace(" ", "")
    return np.array([name == text for name in names], bool)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


@dataclass(frozen=True)
class Query:
    """The options of `sweep show` and `sweep export`, applied in this order."""

    names: Sequence[str] = ()
    where: Sequence[str] = ()
    mean: Sequence[str] = ()
    over: Sequence[str] = ()
    top: int | None = None
    bottom: int | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def apply(self, groups: Groups, *, everything: bool = False) -> Groups:
        """Run the query.

        If it names no variables, it takes the measures. With `everything`, a query that only
        selects takes every variable.
        """
        if self.top and self.bottom:
            raise SpecError("give --top or --bottom, not both.")
        conditions = [Condition.parse(text) for text in self.where]
        dims = {grouped.dimension(groups, each.key, str(each)) for each in conditions}
        declared = map(declared_items, grouped.variables(groups).values())
        items = {each.sample for each in declared if each}
        averaged = dict.fromkeys(self.mean, "--mean") | dict.fromkeys(self.over, "--over")
        for dim, option in averaged.items():
            if (
                dim not in items
                and (own := grouped.dimension(groups, dim, f"{option} {dim}")) != dim
            ):
                raise SpecError(f"{option} {dim}: it changes along {own!r}. Give {option} {own}.")
        count, taken, names = self.top or self.bottom, groups, self.names
        if self.names or averaged or count or not everything:
            names = self._chosen(groups, {*dims, *averaged} - items)
            taken = grouped.take({p: with_names(d, names) for p, d in groups.items()}, names)
        taken = reduce(_select, conditions, taken)
        for dataset in taken.values() if count else ():
            _refuse_leaky_ranking(dataset)
        if averaged:
            # The intervals need the test items, which the chosen variables alone do not hold.
            taken = self._averaged(reduce(_select, conditions, groups), names)
        if count:
            return {path: _rank(own, count, -1 if self.top else 1) for path, own in taken.items()}
        return taken

    def _averaged(self, groups: Groups, names: Sequence[str]) -> Groups:
        parts: dict[str, dict[str, xr.DataArray]] = {}
        for name in names:
            for path, scores in take_scores(groups, name).items():
                parts.setdefault(path, {}).update(_average(scores, self.mean, self.over))
        attrs = {path: groups.get(path, grouped.first(groups)).attrs for path in parts}
        return {path: xr.Dataset(own, attrs=attrs[path]) for path, own in parts.items()}

    def _chosen(self, groups: Groups, dims: set[str]) -> Sequence[str]:
        known = grouped.variables(groups)
        if not known:
            raise SpecError("every point of that sweep failed. See `sweep status`.")
        if self.names:
            return list(dict.fromkeys(grouped.variable(groups, name) for name in self.names))
        own = dims - grouped.axes(grouped.first(groups)).keys()
        suited = [name for name, values in known.items() if own <= set(values.dims)]
        if chosen := [name for name in grouped.measures(groups) if name in suited]:
            return chosen
        if len({known[name].dims for name in suited}) != 1:
            raise SpecError(f"name a variable with --var. {suggest('', suited or known)}")
        return suited


def select_each(sweeps: Sequence[Groups], where: Sequence[str]) -> list[Groups]:
    """Apply each condition to every sweep that has the condition's coordinate."""
    selected = list(sweeps)
    for text in where:
        having = [Condition.parse(text).key in grouped.first(each).coords for each in selected]
        for index, has in enumerate(having):
            if has or not any(having):
                selected[index] = Query(where=[text]).apply(selected[index], everything=True)
    return selected


def _select(groups: Groups, condition: Condition) -> Groups:
    key = condition.key
    labels = {
        path: np.atleast_1d(dataset[key].to_numpy())
        for path, dataset in groups.items()
        if key in dataset.coords or key in dataset.dims
    }
    if not labels:
        names = ", ".join(grouped.variables(groups))
        raise SpecError(f"{condition}: {key} is no label of {names}. Give another --var.")
    if any(own.ndim > 1 for own in labels.values()):
        raise SpecError(f"{condition}: {key} varies along several axes. Choose one split first.")
    every = np.concatenate(list(labels.values()))
    if condition.relation not in _ORDERINGS:
        for value in condition.choices(every):
            if not matches(every, value).any():
                raise SpecError(f"{condition}: no {key} is {value!r}. {_offer(value, every)}")
    # Tested together, so that a label is read the same way in every group.
    masks = np.split(condition.test(every), np.cumsum([len(own) for own in labels.values()]))
    selected = {}
    for path, mask in zip(labels, masks, strict=False):
        dataset, places = groups[path], np.flatnonzero(mask)
        if len(places) and dataset[key].ndim:
            (dim,) = dataset[key].dims
            dataset = dataset.isel({dim: places})
            if dim not in dataset.coords:
                dataset = dataset.assign_coords({dim: places})
            if len(places) == 1 and (dim, condition.relation) == (key, "="):
                dataset = dataset.isel({dim: 0})
        if len(places):
            selected[path] = dataset
    if not selected:
        raise SpecError(f"{condition} leaves nothing. {_offer('', every)}")
    return {"": grouped.first(selected)} if len(selected) == 1 else selected


def _offer(value: str, labels: NDArray[Any]) -> str:
    if labels.dtype.kind not in "iuf":
        return suggest(value, dict.fromkeys(map(grouped.label, labels.tolist())))
    if len(distinct := np.unique(labels)) <= 30:
        return suggest("", map(grouped.label, distinct))
    return f"It runs from {grouped.label(distinct[0])} to {grouped.label(distinct[-1])}."


def _average(scores: Scores, mean: Sequence[str], over: Sequence[str]) -> dict[str, xr.DataArray]:
    """The mean of one variable, with its standard error, interval and count."""
    values, name, dataset = scores.values, scores.name, scores.dataset
    _check_numeric(values)
    items = scores.sample and scores.sample.items.sample
    options = dict.fromkeys(mean, "--mean") | dict.fromkeys(over, "--over")
    swept = [parameter for own in grouped.axes(dataset).values() for parameter in own]
    for dim, option in options.items():
        if dim in searched_along(dataset, swept):
            raise SpecError(
                f"{option} {dim}: each {dim} tried its own settings. See `sweep effects`."
            )
        if dim != items:
            _check_averaging(values, dim, option)
    scores, dims, new_items = sampled_by(scores, over, [])
    dims = list(dict.fromkeys([*(dim for dim in mean if dim != items), *dims]))
    new_items |= items in mean
    found = estimate(scores, dims, new_items=new_items)
    note = method(scores, dims, new_items=new_items)
    extras = {
        "se": (found.se, "Standard error"),
        "low": (found.low, "Lower end of the 95% interval"),
        "high": (found.high, "Upper end of the 95% interval"),
        "n": (found.n.drop_attrs(deep=False), "Number of scores in the mean"),
    }
    return {name: found.mean.assign_attrs(comment=note)} | {
        f"{name}_{suffix}": part.assign_attrs(long_name=f"{meaning} of {name}")
        for suffix, (part, meaning) in extras.items()
    }


def interval_notes(groups: Groups) -> str:
    """The notes that say which population the intervals in a query's answer generalise to."""
    notes = (values.attrs.get("comment") for values in grouped.variables(groups).values())
    return " ".join(filter(None, dict.fromkeys(notes)))


def _check_averaging(values: xr.DataArray, dim: str, option: str) -> None:
    if dim not in values.dims and dim not in values.coords:
        raise SpecError(f"{option} {dim}: {values.name} has no such dimension. Give another --var.")
    if dim not in values.dims:
        raise SpecError(
            f"{option} {dim}: {values.name} is here at one {dim}, chosen by --where or by its "
            "child group, so there is nothing to average."
        )
    if option == "--mean" and dim not in replicates(values):
        raise SpecError(
            f"--mean {dim}: only replicates are averaged, and this sweep has "
            f"{' and '.join(replicates(values)) or 'none'}. Choose a {dim} with --where, or see "
            f"`sweep effects`. If its values are a sample, as categories are, give --over {dim}."
        )


def _refuse_leaky_ranking(dataset: xr.Dataset) -> None:
    values = next(iter(dataset.data_vars.values()))
    if not grouped.is_validation(values):
        return
    for dim in resampled(values):
        if values.sizes[dim] > 1:
            raise SpecError(
                f"one {dim}'s validation images are another {dim}'s test images, so a ranking "
                "over several lets test images choose the settings. Use `select` in the sweep, "
                f"which chooses within each {dim}; or rank and then test on one, with --where "
                f"{dim}={grouped.label(values[dim][0].item())}."
            )


def _rank(dataset: xr.Dataset, count: int, sign: int) -> xr.Dataset:
    """The `count` cells where `sign` × the first variable is lowest. Ties keep their order."""
    values = next(iter(dataset.data_vars.values()))
    _check_numeric(values)
    keys, places, start = np.empty(0), np.empty(0, int), 0
    for slab in slabs(values.shape):
        piece = sign * floats(values.variable[slab]).ravel()
        contenders = np.flatnonzero(piece < keys[-1] if len(keys) == count else ~np.isnan(piece))
        keys = np.concatenate([keys, piece[contenders]])
        order = np.argsort(keys, kind="stable")[:count]
        keys, places = keys[order], np.concatenate([places, start + contenders])[order]
        start += len(piece)
    if not len(places):
        raise SpecError(f"{values.name} is missing in every cell selected, so none can be ranked.")
    if not values.ndim:
        return dataset
    at = dict(zip(values.dims, np.unravel_index(places, values.shape), strict=True))
    picks = {dim: xr.Variable("place", index) for dim, index in at.items()}
    ranked = dataset.isel(picks)
    labels = {dim: ranked[dim].variable if dim in ranked.coords else picks[dim] for dim in at}
    others = {name: c.variable for name, c in ranked.coords.items() if name not in at}
    return xr.Dataset(
        {name: each.variable for name, each in ranked.data_vars.items()},
        {"place": np.arange(1, len(places) + 1), **labels, **others},
        dataset.attrs,
    )


def _check_numeric(values: xr.DataArray) -> None:
    if not grouped.is_numeric(values):
        raise SpecError(f"{values.name} is text, so has no mean or rank. Give another --var.")

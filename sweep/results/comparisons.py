"""Paired comparisons of a measure, between settings, against a baseline, or between results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from sweep.errors import SpecError, suggest
from sweep.results import groups as grouped
from sweep.results.estimates import PAIR, estimate, method, plural, sampled_by
from sweep.results.groups import Groups
from sweep.results.queries import Condition, matches
from sweep.results.replicates import BOOKKEEPING, apart, replicates, resampled
from sweep.results.scores import Scores, take_scores

_MOST_CELLS = 2**25


def compare(
    result: xr.Dataset | xr.DataTree,
    between: str | Mapping[str, Sequence[Any]] | None = None,
    *,
    against: xr.Dataset | xr.DataTree | None = None,
    baseline: str | None = None,
    variable: str | None = None,
    over: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Test paired differences in a measure, at each setting of the sweep's other axes.

    Parameters
    ----------
    result
        A sweep from `sweep.open`, whole or after a selection.
    between
        A parameter and the values to compare, as `{"separation": [3, 9]}` or `"separation=3,9"`.
        More values give every pair, and a name alone takes all its values.
    against
        In place of `between`, another result with the same test images.
    baseline
        In place of `between`, one of the models in the sweep's `baselines`.
    variable
        By default, the first measure.
    over
        What counts as a random sample. By default that is the test items and every replicate.
        Naming a replicate, `"image"` or `"identity"` restricts the sample to what is named. Any
        other dimension, such as `"category"`, is added to the sample.

    Returns
    -------
    pandas.DataFrame
        One row for each comparison: the `difference` (first minus second), its `se`, the `low`
        and `high` ends of its 95% interval, `p`, `p_holm` (corrected for all rows), and the
        degrees of freedom `df`. `attrs["note"]` says which population the test generalises to.

    Examples
    --------
    >>> import xarray as xr
    >>> scores = [[0.61, 0.70, 0.66, 0.58], [0.52, 0.63, 0.55, 0.53]]
    >>> result = xr.Dataset({"accuracy": (("sigma", "bank"), scores)}, {"sigma": [2, 4]})
    >>> found = sweep.compare(result, {"sigma": [2, 4]}, over="bank")
    >>> found[["difference", "p"]].round(3).to_numpy().tolist()
    [[0.08, 0.008]]
    """
    if isinstance(between, Mapping):
        if len(between) != 1:
            raise SpecError('between: name one parameter, as in {"separation": [3, 9]}.')
        ((key, values),) = between.items()
        between = f"{key}={','.join(map(grouped.label, values))}"
    other = None if against is None else grouped.as_groups(against)
    units = [over] if isinstance(over, str) else over
    return compare_groups(grouped.as_groups(result), between, other, baseline, variable, units)


def compare_groups(
    groups: Groups,
    between: str | None,
    against: Groups | None = None,
    baseline: str | None = None,
    variable: str | None = None,
    over: Sequence[str] = (),
) -> pd.DataFrame:
    """`compare`, for results that are already open."""
    if sum(given is not None for given in (between, against, baseline)) != 1:
        raise SpecError(
            "give one of --between NAME=A,B, --against STORE SWEEP and --baseline NAME."
        )
    name = grouped.measure(groups, variable)
    if against is not None:
        differences = [_against(groups, against, name)]
    elif baseline is not None:
        differences = _against_baseline(groups, name, baseline)
    else:
        grouped.dimension(groups, str(between).partition("=")[0], f"--between {between}")
        differences = [_between(own, str(between)) for own in take_scores(groups, name).values()]
    frames, methods = zip(*(_tested(gaps, over) for gaps in differences), strict=True)
    frame = pd.concat(frames)
    frame.insert(5, "p_holm", holm(frame.p.to_numpy()))
    notes = [
        f"Paired differences in {name}.",
        _contrast(grouped.first(groups), grouped.first(against)) if against else "",
        *methods,
        "Each interval is 95% for its own row; p_holm is corrected for the number of rows.",
        "A row has no p if its differences are missing, too few or all equal."
        * bool(frame.p.isna().any()),
        *(grouped.caveats(grouped.first(side).attrs) for side in (groups, against) if side),
    ]
    frame.attrs["note"] = " ".join(filter(None, dict.fromkeys(notes)))
    return frame


def holm(p: NDArray[Any]) -> NDArray[Any]:
    """Holm's adjusted p-values. A NaN does not count as a test."""
    order = np.argsort(p)
    remaining = np.count_nonzero(~np.isnan(p)) - np.arange(len(p))
    adjusted = np.empty(len(p))
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * remaining), 1)
    return adjusted


def _between(scores: Scores, between: str) -> Scores:
    key, _, listed = between.partition("=")
    values, option = scores.values, f"--between {between}"
    if key not in values.coords or values[key].ndim != 1:
        raise SpecError(
            f"{option}: {scores.name} does not vary with {key} here. Check --var and --where."
        )
    dim, labels = str(values[key].dims[0]), values[key].to_numpy()
    if dim in replicates(values):
        raise SpecError(f"{option}: {key} is a replicate. Compare the values of a setting.")
    known = list(dict.fromkeys(map(grouped.label, labels)))
    places = {}
    for choice in Condition(key, "=", listed).choices(labels) if listed else known:
        found = np.flatnonzero(matches(labels, choice))
        if not len(found):
            raise SpecError(f"{option}: no {key} is {choice!r}. {suggest('', known)}")
        if len(found) > 1:
            raise SpecError(
                f"{option}: {key} is {choice} at {len(found)} places along {dim}. Name two "
                f"places, as in --between {dim}={found[0]},{found[1]}, or narrow it with --where."
            )
        places[found[0]] = grouped.label(labels[found[0]])
    if len(places) < 2:
        raise SpecError(f"{option}: give two or more different values. {suggest('', known)}")
    if len(places) ** 2 / 2 * values.size / len(labels) > _MOST_CELLS:
        raise SpecError(f"{option}: that is too many pairs. List fewer values, or use --where.")
    pairs = np.array(list(combinations(places, 2)))
    names = [f"{key} {places[a]} minus {places[b]}" for a, b in pairs]
    if list(settings := grouped.settings(scores.dataset, dim)) != [key]:
        # Several parameters change together along a zipped axis, so each side's label names all of
        # them.
        sides = {
            place: ", ".join(f"{own}={grouped.label(v[place])}" for own, v in settings.items())
            for place in places
        }
        names = [f"({sides[a]}) minus ({sides[b]})" for a, b in pairs]
    along = [own for own, labelled in values.coords.items() if labelled.dims == (dim,)]
    unlabelled = scores.pipe(lambda own: own.compute().drop_vars({*along} - {*BOOKKEEPING}))
    first, second = (unlabelled.isel({dim: xr.Variable(PAIR, side)}) for side in pairs.T)
    return (first - second).pipe(lambda own: own.assign_coords({PAIR: names}))


def _against_baseline(groups: Groups, name: str, baseline: str) -> list[Scores]:
    if (stored := grouped.variables(groups).get(f"baseline_{name}")) is None:
        raise SpecError(
            f"--baseline {baseline}: this sweep has no baselines for {name}. Set its parameter "
            "`baselines`, or put both models on an axis and use --between."
        )
    if baseline not in (known := np.ravel(stored.baseline).tolist()):
        raise SpecError(f"--baseline {baseline}: no such baseline. {suggest(baseline, known)}")
    sides = (take_scores(groups, str(own)).values() for own in (name, stored.name))
    return [
        _named(model - other.sel(baseline=baseline), f"model minus {baseline}")
        for model, other in zip(*sides, strict=True)
    ]


def _against(these: Groups, those: Groups, name: str) -> Scores:
    if name not in grouped.variables(those):
        raise SpecError(f"one of the two results has no {name}. Give a --var that both have.")
    (first, *more), (second, *others) = (take_scores(own, name).values() for own in (these, those))
    if more or others:
        raise SpecError(f"{name} has another shape in each child group. Choose one with --where.")
    aligned = xr.align(first.dataset, second.dataset, join="inner")
    for dim in map(str, aligned[0].dims & aligned[1].sizes.keys()):
        ours, theirs = (grouped.settings(side, dim) for side in aligned)
        shared = ours.keys() & theirs.keys()
        if not aligned[0].sizes[dim] or any((ours[key] != theirs[key]).any() for key in shared):
            raise SpecError(
                f"the two results differ along {dim}. Choose one value in each result with --where."
            )
        # The sweeps' axes may overlap in part, but a mean must not silently lose subjects or units.
        is_swept = dim in grouped.axes(first.dataset)
        if not is_swept and any(
            own.values.sizes[dim] > aligned[0].sizes[dim] for own in (first, second)
        ):
            raise SpecError(
                f"the two results do not have the same {plural(dim)}, so they cannot be paired. "
                "Choose the shared ones with --where, or read each interval with `sweep show`."
            )
    if not _have_same_tests(first, second):
        raise SpecError(
            "the two results were not tested on the same images, so they cannot be paired. "
            "Run both with the same images, seed, splits and numbers of images."
        )
    spec = {"axes": grouped.axes(second.dataset) | grouped.axes(first.dataset)}
    gaps = (first - second).pipe(lambda own: own.assign_attrs(spec=spec))
    return _named(gaps, "first minus second")


def _contrast(first: xr.Dataset, second: xr.Dataset) -> str:
    """Name the fixed parameters in which two results differ, since those are what is tested."""
    ours, theirs = grouped.fixed(first), grouped.fixed(second)
    differing = [
        f"{key} ({grouped.label(value)} against {grouped.label(theirs[key])})"
        for key, value in ours.items()
        if theirs.get(key, value) != value
    ]
    text = f"The results differ in {', '.join(differing)}." if differing else ""
    if ours.get("target") != theirs.get("target"):
        text += " Their subjects or units are paired by name, or by place if the files name none."
    return text


def _have_same_tests(first: Scores, second: Scores) -> bool:
    """Whether two results were tested on the same items.

    Results that name their test items must agree on them. Other results must share an input and
    must not have been split with different seeds.
    """
    if all(own and (own.items.index or own.items.unit) for own in (first.sample, second.sample)):
        return first.has_same_items(second)
    datasets = first.dataset, second.dataset
    inputs = [set(map(str, each.attrs.get("inputs", {}).values())) for each in datasets]
    seeds = {grouped.fixed(each).get("seed") for each in datasets if resampled(each)}
    return len(seeds) < 2 and (inputs[0] == inputs[1] or bool(inputs[0] & inputs[1]))


def _named(gaps: Scores, name: str) -> Scores:
    return gaps.pipe(lambda own: own.expand_dims({PAIR: [name]}))


def _tested(gaps: Scores, over: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """The table of tests, and a note that says which population they generalise to."""
    every = replicates(gaps.values)
    gaps, dims, new_items = sampled_by(gaps, list(dict.fromkeys(over)), every)
    if not dims and not gaps.sample:
        raise SpecError(
            "a test needs repeats, or an outcome for each test item, and this measure has "
            "neither. If an earlier version of rfsweep wrote the result, run its pipeline again. "
            "Otherwise add a replicate axis, or name a sampled dimension with --over."
        )
    fixed = [dim for dim in every if dim not in dims and not apart(gaps.values, dim)]
    gaps = gaps.mean(fixed) if fixed else gaps
    found = estimate(gaps, dims, new_items=new_items)
    note = method(gaps, dims, new_items=new_items)
    note += "".join(f" They are for these {plural(dim)} only." for dim in fixed)
    columns = {"difference": found.mean, "se": found.se, "low": found.low, "high": found.high}
    columns |= {"p": found.p(), "df": found.df}

    means = found.mean.to_dataset().assign_attrs(gaps.dataset.attrs)
    sizes = {dim: means.sizes[dim] for dim in (PAIR, *map(str, found.mean.dims))}
    names = [name for dim in sizes for name in grouped.settings(means, dim)]
    # Also label the rows with any settings that a child group or a selection has fixed.
    swept = [name for own in grouped.axes(means).values() for name in own if name in means.coords]
    names = list(dict.fromkeys(names + swept))

    def flat(values: xr.DataArray) -> NDArray[Any]:
        return np.ravel(values.variable.set_dims(sizes).to_numpy())

    index = pd.MultiIndex.from_arrays([flat(means[name]) for name in names], names=names)
    return pd.DataFrame({name: flat(values) for name, values in columns.items()}, index), note

"""How much of a measure's variance each axis or sampled parameter explains by itself."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from sweep.engine.spec.distributions import Interval
from sweep.errors import SpecError
from sweep.results import groups as grouped
from sweep.results import surrogate
from sweep.results.groups import Groups
from sweep.results.shares import (
    FEWEST_REPLICATES,
    Array,
    Shares,
    filled,
    grid_shares,
    marginal_means,
)
from sweep.results.surrogate import FEWEST_TRIALS, MOST_FITTED, Factor, Settings

#: A grid that lacks more of its scores than this is fitted, as scattered trials are.
_MOST_MISSING = 0.25


@dataclass(frozen=True)
class Effect:
    """What one axis or sampled parameter does. Its arrays run along `dim`."""

    name: str
    dim: str
    #: The share of the variance, and the ends of its 95% interval. NaN where they are not known.
    share: float
    low: float
    high: float
    #: The mean score at each value, over all the other settings. NaN if there are too few trials.
    means: Array
    #: If `means` are fitted, the ends of their 95% band, and the scores that were observed.
    band: Array | None
    observed: Array | None


@dataclass(frozen=True)
class Effects:
    """The effects on the one variable of `dataset`, largest first."""

    dataset: xr.Dataset
    variable: str
    found: list[Effect]
    #: The share and the interval of the interactions and the noise.
    rest: dict[str, tuple[float, ...]]
    note: str

    @property
    def is_known(self) -> bool:
        """False if there are too few trials to tell."""
        return not math.isnan(self.found[0].share)

    def frame(self) -> pd.DataFrame:
        rows = [
            (e.share, e.low, e.high, np.fmax.reduce(e.means) - np.fmin.reduce(e.means))
            for e in self.found
        ]
        frame = pd.DataFrame(
            [*rows, *((*row, np.nan) for row in self.rest.values())],
            pd.Index([*(effect.name for effect in self.found), *self.rest], name="axis"),
            ["share", "low", "high", "range"],
        )
        frame.attrs["note"] = self.note
        return frame


class _Analysis(NamedTuple):
    #: Sentences that say how the shares were found, or why they were not.
    method: str
    has_replicates: bool
    shares: Shares | None = None
    #: For each factor, of shape (1, level) for plain means, or (3, level) with a band.
    curves: Sequence[Array] = ()


def effects(result: xr.Dataset | xr.DataTree, variable: str | None = None) -> pd.DataFrame:
    """Share out the variance of a measure among the sweep's axes and sampled parameters.

    Parameters
    ----------
    result
        A sweep from `sweep.open`, whole or after a selection.
    variable
        By default the first measure; with `select`, its validation score.

    Returns
    -------
    pandas.DataFrame
        A row for each axis or sampled parameter, largest first, and then the interactions and the
        noise. `share` is the fraction of the variance, and `low` and `high` are the ends of its
        95% interval. `range` is the highest marginal mean minus the lowest, and
        `sweep.plot(result, kind="effects")` draws those means. `attrs["note"]` gives the method.
        If there are too few trials to tell, the values are NaN, and a warning says so.

    Examples
    --------
    >>> import xarray as xr
    >>> result = xr.Dataset({"accuracy": (("sigma", "noise"), [[0.9, 0.8], [0.6, 0.5]])})
    >>> sweep.effects(result).share.round(2).to_dict()
    {'sigma': 0.9, 'noise': 0.1, 'interactions and noise': 0.0}
    """
    found = main_effects(grouped.as_groups(result), variable)
    if not found.is_known:
        warnings.warn(found.note, stacklevel=2)
    return found.frame()


def main_effects(groups: Groups, variable: str | None = None) -> Effects:
    name, select = grouped.measure(groups, variable), grouped.first(groups).attrs.get("select", {})
    if select and not variable:
        name = grouped.measure(groups, f"validation_{name}")
    dataset = _on_real_labels(grouped.take_one(groups, name))
    values = dataset[name].astype(float)
    values = values.where(np.isfinite(values))
    if not values.max() > values.min():
        raise SpecError(f"{name} does not vary in this sweep, so no axis has an effect.")
    axes = grouped.axes(grouped.first(groups)) | select.get("parameters", {})
    factors, repeats = _factors(dataset, values, axes)
    if not factors:
        raise SpecError(f"{name} varies only between replicates. Effects need an axis of settings.")

    is_scored = values.notnull().to_numpy()
    scores = values.to_numpy()[is_scored]
    along = (xr.Variable(each.dim, each.codes) for each in (*factors, *repeats))
    codes = np.stack([each.set_dims(dict(values.sizes)).to_numpy()[is_scored] for each in along], 1)
    analysis = _as_grid(factors, codes, scores) or _as_trials(factors, codes, scores)

    unknown = np.full(len(factors) + 2, np.nan)
    *own, joint, noise = zip(*(analysis.shares or [unknown] * 3), strict=True)
    found = []
    for index, (factor, (share, low, high)) in enumerate(zip(factors, own, strict=True)):
        curve = np.full((3, len(factor.codes)), np.nan)
        if analysis.curves:
            # No mean over real settings can lie outside the scores, though a fitted mean may.
            curve = analysis.curves[index].clip(scores.min(), scores.max())[:, factor.codes]
            curve[:, factor.codes < 0] = np.nan
        band = observed = None
        if len(curve) > 1:
            band, observed = curve[1:], values.mean({*values.dims} - {factor.dim}).to_numpy()
        found.append(Effect(factor.name, factor.dim, share, low, high, curve[0], band, observed))
    rest: dict[str, tuple[float, ...]] = {"interactions and noise": joint}
    if analysis.has_replicates:
        rest = {"interactions": joint, "noise between replicates": noise}
    note = f"Shares of the variance of {name}. {analysis.method} {grouped.caveats(dataset.attrs)}"
    found.sort(key=lambda effect: -effect.share)
    return Effects(dataset, name, found, rest, note.strip())


def _on_real_labels(dataset: xr.Dataset) -> xr.Dataset:
    """Leave out the scores on shuffled labels, if the real labels were also scored."""
    for name in list(dataset.coords):
        labels = dataset[name]
        is_real = labels.to_numpy() == labels.attrs.get("reference")
        if labels.ndim == 1 and is_real.any():
            dataset = dataset.isel({labels.dims[0]: is_real})
    return dataset


def _factors(
    dataset: xr.Dataset, values: xr.DataArray, axes: dict[str, list[str]]
) -> tuple[list[Factor], list[Factor]]:
    """The settings that vary, and the replicates."""
    ranges = dataset.attrs.get("spec", {}).get("ranges", {})
    factors: list[Factor] = []
    repeats: list[Factor] = []
    # Where adaptive searches were pooled, the other axes have become labels of the trials.
    pooled = [axis for axis in axes if axis in values.coords and values[axis].ndim == 1]
    for axis in dict.fromkeys([*map(str, values.dims), *pooled]):
        dim, is_repeat = str(values[axis].dims[0]), "replicate" in values[axis].attrs
        is_scored = values.count({*values.dims} - {dim}).to_numpy() > 0
        names = [axis]
        if not is_repeat and grouped.is_sampled(dataset, axis):
            names = [name for name in axes.get(axis, names) if name in values.coords]
        for name in names or [axis]:
            labels = pd.Series(values[name].to_numpy(), dtype=object)
            # NaN or empty text marks a trial whose model does not have the parameter.
            is_set = is_scored & ((labels != "") | (name == axis))
            codes, levels = labels.where(is_set).factorize(sort=True)
            interval = Interval(*ranges[name]) if name in ranges else None
            if len(levels) > 1:
                factor = Factor(name, dim, codes, np.array(levels.tolist()), interval, name != axis)
                (repeats if is_repeat else factors).append(factor)
    return factors, repeats


def _as_grid(factors: list[Factor], codes: NDArray[np.intp], scores: Array) -> _Analysis | None:
    """The analysis of variance, if the scores cover every combination of values, or nearly."""
    shape, axes = (codes.max(0) + 1).tolist(), len(factors)
    is_continuous = any(each.interval and not each.interval.is_whole for each in factors)
    fewest = (1 - _MOST_MISSING) * math.prod(shape)
    if is_continuous or codes.min() < 0 or len(scores) < fewest:
        return None
    grid = np.full(shape, np.nan)
    grid[*codes.T] = scores
    if (missing := int(np.isnan(grid).sum())) > _MOST_MISSING * grid.size:
        return None
    if not (counts := shape[axes:]):
        method = "With no replicates there are no intervals, and noise can pass for an effect."
    elif min(counts) < FEWEST_REPLICATES:
        method = f"Intervals need {FEWEST_REPLICATES} or more values on each axis of replicates."
    else:
        method = "The 95% intervals are over the replicates, for these images only."
    if missing:
        grid = filled(grid, axes)
        method += (
            f" {missing:,} of {grid.size:,} scores are missing, and were filled in from the rest."
        )
    curves = [marginal_means(grid, axis).reshape(1, -1) for axis in range(axes)]
    return _Analysis(method, bool(counts), grid_shares(grid, axes), curves)


def _as_trials(factors: list[Factor], codes: NDArray[np.intp], scores: Array) -> _Analysis:
    tried = _settings(codes, scores, np.array([each.is_sampled for each in factors]))
    count, has_replicates = tried.trial.max() + 1, tried.noise > 0
    too_few = "There are too few trials to tell which parameters matter"
    if count < FEWEST_TRIALS:
        method = f"{too_few}: {count} have scores, and a fit needs {FEWEST_TRIALS}. Raise `n`."
        return _Analysis(method, has_replicates)
    r2, shares, curves = surrogate.fit(factors, tried)
    if shares:
        method = (
            f"They come from a Gaussian process fitted to {count:,} distinct trials, which "
            f"predicts held-out trials with R² = {r2:.2f}. Each parameter varies independently "
            "over its whole range. The 95% intervals are for these images only."
        )
        if len(tried.means) > MOST_FITTED:
            method += f" The fit used a random {MOST_FITTED:,} of the settings."
    else:
        method = (
            f"{too_few}, or else no parameter matters. A fit to the {count:,} distinct trials does "
            f"not predict held-out trials reliably better than their mean does (R² = {r2:.2f}). "
            "Raise `n`, or sample fewer parameters."
        )
    return _Analysis(method, has_replicates, shares, curves)


def _settings(codes: NDArray[np.intp], scores: Array, is_sampled: NDArray[np.bool_]) -> Settings:
    """Average each setting's replicates. The columns of `codes` are factors, then replicates."""
    # A setting that one search tried twice is one computation, and tells nothing about the noise.
    codes, first = np.unique(codes, axis=0, return_index=True)
    values, count = pd.Series(scores[first]), len(is_sampled)
    settings, setting = np.unique(codes[:, :count], axis=0, return_inverse=True)
    replicate = np.unique(codes[:, count:], axis=0, return_inverse=True)[1]
    setting, replicate = setting.ravel(), replicate.ravel()

    def deviations(values: pd.Series) -> pd.Series:
        own = values.groupby(setting)
        return (values - own.transform("mean"))[own.transform("size") > 1]

    freedom = max(len(values) - len(settings), 1)

    def noise(values: pd.Series) -> float:
        return float(np.square(deviations(values)).sum() / freedom)

    # Remove each split's overall offset, estimated from the settings that several splits tried.
    shared = deviations(values)
    offsets = shared.groupby(replicate[shared.index]).mean().reindex(replicate, fill_value=0)
    level = values - offsets.to_numpy()
    means, errors = level.groupby(setting).mean().to_numpy(), noise(level) / np.bincount(setting)
    drawn = settings[:, is_sampled] if is_sampled.any() else settings
    trial = np.unique(drawn, axis=0, return_inverse=True)[1].ravel()
    return Settings(settings, means, errors, trial, noise(values), freedom)

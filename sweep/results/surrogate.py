"""Share out the variance of scattered trials, through a Gaussian process that is fitted to them.

The trials of a search are few, and an adaptive search crowds them near the best setting, so they
cannot be averaged as a grid is. The fitted process gives the score at settings that cover the
ranges evenly and independently, and the variance there divides into parts that add up. Each draw
from the process divides it differently, which gives the intervals (Oakley & O'Hagan 2004).

The kernel is tuned once for each fold of the trials. The held-out trials test the fit, and pooling
the draws of all folds allows for the uncertainty of the kernel.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from sweep.engine.spec.distributions import Interval, quantile
from sweep.errors import SpecError
from sweep.results.shares import Array, Shares

FEWEST_TRIALS = 10
_FOLDS, _DRAWS = 5, 100
_ENDS = 0.025, 0.975
#: The settings at which the process is drawn, and the most values of a number among them.
_DESIGN_POINTS, _STEPS = 512, 16
#: A fit takes time as the cube of its settings, and tuning the kernel takes about 100 fits.
MOST_FITTED, _MOST_TUNED, _MOST_COLUMNS = 1500, 150, 128


@dataclass(frozen=True)
class Factor:
    """An axis of a grid, or a sampled parameter."""

    name: str
    dim: str
    #: For each place along `dim`, an index into `levels`, or -1 if the parameter does not apply.
    codes: NDArray[np.intp]
    #: The distinct values, in order.
    levels: NDArray[Any]
    #: The range that the values were drawn from, if any.
    interval: Interval | None
    is_sampled: bool

    @property
    def is_ordered(self) -> bool:
        return self.levels.dtype.kind in "iuf" or len(self.levels) == 2

    def places(self) -> Array:
        """Each level's place on the parameter's scale, from 0 to 1."""
        if not self.interval:
            return np.linspace(0, 1, len(self.levels))
        return _scaled(self.levels, self.interval)

    def even_places(self) -> Array:
        """Equally likely places, which cover the whole range however the trials crowded."""
        middles = (np.arange(_STEPS) + 0.5) / _STEPS
        if self.interval:
            return _scaled([quantile(self.interval, level) for level in middles], self.interval)
        return middles if self.is_ordered and len(self.levels) > _STEPS else self.places()

    def columns(self, places: Array) -> Array:
        """The inputs to the process. A place of NaN means that the parameter does not apply."""
        if self.is_ordered:
            return np.nan_to_num(places, nan=0.5)[:, None]
        return np.equal.outer(places, self.places()).astype(float)


def _scaled(values: ArrayLike, interval: Interval) -> Array:
    scale: Any = np.log if interval.is_log else np.asarray
    return np.asarray(np.interp(scale(values), scale([interval.low, interval.high]), [0, 1]))


class Settings(NamedTuple):
    """The distinct settings that were tried, and their scores."""

    #: Of shape (setting, factor).
    codes: NDArray[np.intp]
    #: The mean over each setting's replicates, and the variance of that mean.
    means: Array
    errors: Array
    #: Settings of one trial differ only along the sweep's grid, and are held out together.
    trial: NDArray[np.intp]
    #: The variance between replicates of one setting, or 0 if there are none.
    noise: float
    #: The degrees of freedom of that variance.
    freedom: int


class Fit(NamedTuple):
    #: The fraction of the held-out trials' variance that was predicted.
    held_out_r2: float
    #: None if the predictions were not reliably better than the mean score.
    shares: Shares | None = None
    #: For each factor, the mean score at its levels and the 95% band, of shape (3, level).
    curves: Sequence[Array] = ()


def fit(factors: Sequence[Factor], tried: Settings) -> Fit:
    """Fit and test the process, which needs `FEWEST_TRIALS` or more trials."""
    from sklearn.model_selection import GroupKFold

    rng = np.random.default_rng(0)
    rows = rng.permutation(len(tried.means))[:MOST_FITTED]
    places = [np.append(f.places(), np.nan)[tried.codes[rows, i]] for i, f in enumerate(factors)]
    inputs = _inputs(factors, places)
    centre, spread, trial = tried.means.mean(), tried.means.std() or 1, tried.trial[rows]
    scores, errors = (tried.means[rows] - centre) / spread, tried.errors[rows] / spread**2
    design = _design(factors, rng)
    probes = _inputs(factors, _where_they_apply(design, places))

    predicted = np.empty_like(scores)
    draws, rough = [], []
    for train, test in GroupKFold(_FOLDS, shuffle=True, random_state=0).split(inputs, groups=trial):
        process = _fitted(inputs[train], scores[train], errors[train])
        predicted[test] = process.predict(inputs[test])
        # The draws use every trial, since a held-out one may be the only trial of its model.
        process.set_params(alpha=errors).fit(inputs, scores)
        mean, covariance = process.predict(probes, return_cov=True)
        # The white part of the kernel is variance that no smooth effect explains.
        white = process.kernel_.k2.noise_level
        covariance[np.diag_indices_from(covariance)] += 1e-7 - white
        draws.append(rng.multivariate_normal(mean, covariance, _DRAWS, method="cholesky"))
        rough.append(white * len(train) / rng.chisquare(len(train), _DRAWS))

    missed = np.square(scores - predicted)
    r2 = 1 - missed.mean() / (scores.var() or np.nan)
    if not (r2 > 0 and stats.pearsonr(scores, predicted, alternative="greater").pvalue < 0.01):
        return Fit(r2)
    surfaces = pd.DataFrame(centre + spread * np.concatenate(draws).T)
    noise = tried.noise * tried.freedom / rng.chisquare(tried.freedom, surfaces.shape[1])
    main, curves = _main_effects(factors, design, surfaces)
    joint = np.maximum(surfaces.var(ddof=0).to_numpy() - main.sum(0), 0) + spread**2 * np.ravel(
        rough
    )
    error = spread * np.sqrt(missed.mean() / len(missed))
    return Fit(r2, _shares(np.vstack([main, joint, noise]), error, rng), curves)


def _fitted(inputs: Array, scores: Array, errors: Array) -> Any:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    # With no upper limit on a length scale, a few trials could prove a parameter to have no effect.
    smooth = ConstantKernel(1, (0.01, 100)) * Matern(np.ones(inputs.shape[1]), (0.1, 10), nu=2.5)
    tuned = GaussianProcessRegressor(
        smooth + WhiteKernel(0.1, (1e-4, 2)), alpha=errors[:_MOST_TUNED]
    )
    # A parameter with no effect takes its length scale to that limit, and scikit-learn warns of it.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        tuned.fit(inputs[:_MOST_TUNED], scores[:_MOST_TUNED])
    return GaussianProcessRegressor(tuned.kernel_, alpha=errors, optimizer=None).fit(inputs, scores)


def _inputs(factors: Sequence[Factor], places: Sequence[Array]) -> Array:
    if sum(1 if each.is_ordered else len(each.levels) for each in factors) > _MOST_COLUMNS:
        widest = max(factors, key=lambda each: (not each.is_ordered) * len(each.levels))
        raise SpecError(
            f"{widest.name} has {len(widest.levels):,} values, which is too many to fit beside the "
            f"other parameters. Choose some of them, as with --where {widest.name}=VALUE."
        )
    return np.hstack([each.columns(own) for each, own in zip(factors, places, strict=True)])


def _design(factors: Sequence[Factor], rng: np.random.Generator) -> list[Array]:
    """Each factor's places in a set of settings that is balanced as nearly as a grid."""
    levels = stats.qmc.Sobol(len(factors), seed=rng).random(_DESIGN_POINTS).T
    options = [each.even_places() for each in factors]
    return [own[(level * len(own)).astype(int)] for own, level in zip(options, levels, strict=True)]


def _where_they_apply(design: Sequence[Array], tried: Sequence[Array]) -> list[Array]:
    """The design, with NaN for a parameter wherever the chosen model does not have it."""
    found = list(design)
    for index, own in enumerate(tried):
        if not (is_absent := np.isnan(own)).any():
            continue
        # The choice of model is the factor with the fewest values that tells where it is absent.
        causes = [
            other
            for other, places in enumerate(tried)
            if not np.isnan(places).any() and not {*places[is_absent]} & {*places[~is_absent]}
        ]
        if causes:
            cause = min(causes, key=lambda other: len({*tried[other]}))
            is_idle = np.isin(design[cause], tried[cause][is_absent])
            found[index] = np.where(is_idle, np.nan, design[index])
    return found


def _main_effects(
    factors: Sequence[Factor], design: Sequence[Array], surfaces: pd.DataFrame
) -> tuple[Array, list[Array]]:
    """The variances (factor, draw) and the curves, from scores (setting of the design, draw)."""
    variances, curves = [], []
    for factor, places in zip(factors, design, strict=True):
        means = surfaces.groupby(places).mean()
        variances.append(means.loc[places].var(ddof=0))
        ends = means.quantile([0.5, *_ENDS], axis=1).to_numpy()
        curves.append(np.array([np.interp(factor.places(), means.index, end) for end in ends]))
    return np.array(variances), curves


def _shares(variances: Array, error: float, rng: np.random.Generator) -> Shares:
    """The shares, from the variances of shape (part, draw).

    A kernel that is tuned on a few trials often drops a weak parameter, and the draws then agree
    that it has no effect. So the intervals also allow for the `error` of an effect's standard
    deviation, which follows from the errors on the held-out trials.
    """
    varied = np.square(np.sqrt(variances) + rng.normal(0, error, variances.shape) * (variances > 0))
    share = (variances / variances.sum(0)).mean(1)
    low, high = 100 * np.quantile(varied / varied.sum(0), _ENDS, axis=1)
    # No draw gives a share of exactly 0, so the intervals are widened to whole percentages.
    return Shares(share, np.floor(low) / 100, np.ceil(high) / 100)

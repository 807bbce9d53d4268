"""The one estimator of a mean, its standard error and its 95% interval.

Missing cells are left out, and not counted. docs/statistics.md gives the method.
"""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import special

from sweep.errors import SpecError, suggest
from sweep.results.replicates import apart, replicates, resampled
from sweep.results.scores import Scores
from sweep.results.variance import Term, moments, variance_terms

#: The dimension along which `compare` lays out its differences.
PAIR = "compared"


class Estimate(NamedTuple):
    """Arrays of one shape. Where nothing was sampled, the error and the interval are NaN."""

    mean: xr.DataArray
    se: xr.DataArray
    #: The ends of the 95% confidence interval.
    low: xr.DataArray
    high: xr.DataArray
    #: How many scores were averaged.
    n: xr.DataArray
    #: Degrees of freedom of the standard error.
    df: xr.DataArray

    def percent(self) -> Estimate:
        mean, se, low, high = (100 * part for part in self[:4])
        return Estimate(mean, se, low, high, self.n, self.df)

    def text(self, unit: str = "") -> str:
        """A single estimate and its standard error, such as `91.2 ± 1.4%`."""
        return plus_minus(self.mean.item(), self.se.item()) + unit

    def p(self) -> xr.DataArray:
        """The two-sided p of a t-test against 0, or NaN if the values do not vary."""
        t = abs(self.mean) / self.se.where(self.low < self.high)
        return t.copy(data=2 * special.stdtr(self.df.to_numpy(), -t.to_numpy()))


def estimate(
    scores: Scores, over: Sequence[Hashable] | None = None, *, new_items: bool = True
) -> Estimate:
    """Average scores over dimensions whose values are random samples; by default, the replicates.

    The test items count as a sample too, unless `new_items` is false. A dimension with a reference
    value, such as the unshuffled labels, is kept with two entries: the reference, and the mean of
    the other values.
    """
    dims = replicates(scores.values) if over is None else over
    for dim in dims:
        if parts := apart(scores.values, dim):
            sides = (scores.sel(**{str(dim): part[dim].values}) for part in parts.values())
            each = (estimate(side, dims, new_items=new_items) for side in sides)
            labels = xr.Variable(str(dim), list(parts))
            fields = zip(*each, strict=True)
            return Estimate(*(xr.concat(field, labels, coords="minimal") for field in fields))

    scores = scores.counted_once(dims)
    values, sample = scores.values, scores.sample if new_items else None
    axes = values.get_axis_num(dims)
    with np.errstate(invalid="ignore", divide="ignore"):
        whole = moments(values.variable, axes)
        terms = variance_terms(scores, dims, whole, sample)
        se, df = _standard_error(terms, whole.mean)
        margin = np.where(se > 0, se, np.nan) * special.stdtrit(df, 0.975)
        low, high = whole.mean - margin, whole.mean + margin
        is_fraction = scores.name.endswith(("accuracy", "roc_area")) or (
            sample and sample.is_binary
        )
        if is_fraction and not (abs(whole.mean - 0.5) > 0.5).any():
            if sample:
                low, high = _interval_of_fraction(whole.mean, se, df, units=terms[0].df + 1)
            low, high = low.clip(min=0), high.clip(max=1)

    kept = values.isel(dict.fromkeys(dims, 0)).drop_vars(
        [name for name, labels in values.coords.items() if set(labels.dims) & set(dims)]
    )
    kept.attrs = {key: value for key, value in kept.attrs.items() if key != "items"}
    found = whole.mean, se, low, high, whole.n, df
    return Estimate(*(kept.copy(data=np.asarray(part).squeeze(axes)) for part in found))


def _standard_error(terms: Sequence[Term], mean: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The standard error and its degrees of freedom. Both are NaN where nothing was sampled."""
    fewest = np.full(mean.shape, np.nan)
    for term in terms:
        fewest = np.fmin(fewest, np.where(term.df > 0, term.df, np.nan))
    variance = np.where(fewest > 0, sum(term.variance for term in terms), np.nan)
    # Values that differ only by rounding do not vary.
    se = np.where(variance < (1e-7 * mean) ** 2, 0, np.sqrt(variance))
    # As in Cochran & Cox's (1950) test, a term with few degrees of freedom widens the interval in
    # proportion to its share of the variance.
    per_df = sum(np.where(term.variance > 0, term.variance / term.df, 0) for term in terms)
    return se, np.where(se > 0, variance / per_df, fewest)


def _interval_of_fraction(
    mean: NDArray[Any], se: NDArray[Any], df: NDArray[Any], units: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Korn & Graubard's (1998) interval. Unlike Student's, it stays valid near 0 and 1.

    It is the exact binomial interval for the number of independent trials that would give this
    standard error. If the outcomes do not vary, as with a perfect score, each unit counts as one
    trial.
    """
    shrink = (special.ndtri(0.975) / special.stdtrit(df, 0.975)) ** 2
    trials = np.where(se == 0, units, shrink * mean * (1 - mean) / se**2)
    hits, misses = trials * mean, trials * (1 - mean)
    low = np.where(hits == 0, 0, special.betaincinv(hits, misses + 1, 0.025))
    return low, np.where(misses == 0, 1, special.betaincinv(hits + 1, misses, 0.975))


def sampled_by(
    scores: Scores, over: Sequence[str], replicates_sampled: Sequence[str]
) -> tuple[Scores, list[str], bool]:
    """The dimensions that `--over` treats as random samples, and whether test items are too.

    Naming a replicate or the items restricts the sample to what is named. Any other dimension,
    such as `category`, is added to the sample, so that it cannot make an interval too narrow.
    """
    values = scores.values
    items = [scores.sample.items.sample] if scores.sample else []
    for name in over:
        if name not in (*values.dims, *items):
            raise SpecError(
                f"--over {name}: the result has no such dimension or test items for this measure. "
                + suggest(name, [*(str(dim) for dim in values.dims if dim != PAIR), *items])
            )
    dims = [name for name in over if name in values.dims]
    if {*over} & {*replicates(values), *items}:
        # Drop the allowance for another draw of a single training set.
        sample = scores.sample and replace(scores.sample, size_ratio=0 * scores.sample.size_ratio)
        return replace(scores, sample=sample), dims, len(dims) < len(over)
    return scores, list(dict.fromkeys([*replicates_sampled, *dims])), True


def method(
    scores: Scores, over: Sequence[Hashable] | None = None, *, new_items: bool = True
) -> str:
    """Describe the population to which `estimate` generalises, given the same arguments.

    The text is empty if the estimate has no standard error.
    """
    values, sample = scores.values, scores.sample
    averaged = replicates(values) if over is None else over
    dims = [dim for dim in averaged if values.sizes[dim] > 1]
    sampled = [plural(str(dim)) for dim in dims]
    if sample and new_items:
        sampled.append(plural(sample.items.sample))
    if not sampled:
        return ""
    text = f"Intervals allow for the sampling of {_listed(sampled)}."
    if not sample:
        return (
            f"{text} They are for these images only, since the result does not store an outcome "
            "for each test item."
        )
    if not new_items:
        return f"{text} They are for these images only."
    single = [str(dim) for dim in averaged if dim not in dims and dim not in resampled(values)]
    is_cross_validated = sample.weights.multiply(sample.training).nnz
    if sample.training.nnz and not (is_cross_validated or {*resampled(values)} & {*dims}):
        if sample.size_ratio.any():
            text += (
                " One split cannot measure the effect of the training images, so the intervals "
                "assume that the effect is large. More splits usually narrow them."
            )
        else:
            single.append("training set")
    return f"{text} They are for this one {_listed(single)} only." if single else text


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def plural(noun: str) -> str:
    return re.sub(r"(?<![aeiou])y$", "ie", noun.removesuffix("s")) + "s"


def plus_minus(mean: float, se: float) -> str:
    """Format a mean to the second significant figure of its standard error.

    A mean with no standard error gets four significant figures.
    """
    if not (0 < se < math.inf and math.isfinite(mean)):
        return number(mean) + (" ± 0" if se == 0 else "")
    decimals = 1 - math.floor(math.log10(se))
    if decimals > 6 or abs(mean) >= 1e9:
        return f"{number(mean)} ± {se:.2g}"
    return f"{mean:.{max(decimals, 0)}f} ± {se:.{max(decimals, 0)}f}"


def number(value: float) -> str:
    """Four significant figures, without an exponent for counts in the thousands."""
    if math.isnan(value):
        return "missing"
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"

"""The variance of a mean score over new samples of test items, training images and replicates.

docs/statistics.md explains each term. Every array here keeps the averaged axes, with length 1.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from sweep.results.chunks import floats, slabs
from sweep.results.items import Sample
from sweep.results.replicates import resampled
from sweep.results.scores import Scores

Array = NDArray[Any]

#: The variance that a training item is assumed to add to a score, relative to a test item's, where
#: a single split cannot measure it. docs/statistics.md gives the evidence for this value.
_TRAINING_ITEM_EFFECT = 1 / 3


class Moments(NamedTuple):
    mean: Array
    #: The sum of squared deviations from the mean.
    squares: Array
    n: Array


class Term(NamedTuple):
    """A part of the variance, and the degrees of freedom with which it is known."""

    variance: Array
    df: Array


def moments(values: xr.Variable, axes: tuple[int, ...]) -> Moments:
    """The mean, sum of squares and count over `axes`.

    They are merged slab by slab (Chan, Golub & LeVeque 1983), so the values need not fit in memory.
    """
    shape = [1 if axis in axes else length for axis, length in enumerate(values.shape)]
    total, squares, n = np.zeros(shape), np.zeros(shape), np.zeros(shape, int)
    for slab in slabs(values.shape):
        at: Any = (*(slice(None) if axis in axes else part for axis, part in enumerate(slab)), ...)
        piece = floats(values[slab])
        present = ~np.isnan(piece)
        count = present.sum(axes, keepdims=True)
        subtotal = piece.sum(axes, where=present, keepdims=True)
        mean = subtotal / count
        between = np.square(mean - total[at] / n[at]) * n[at] * count / (n[at] + count)
        squares[at] += np.square(piece - mean).sum(axes, where=present, keepdims=True)
        squares[at] += np.where(n[at] * count > 0, between, 0)
        total[at] += subtotal
        n[at] += count
    return Moments(total / n, squares, n)


def variance_terms(
    scores: Scores, dims: Sequence[Hashable], whole: Moments, sample: Sample | None
) -> list[Term]:
    """The terms of the variance of the mean over `dims`.

    If `sample` is given, the first term is the variance due to the test items.

    `whole` holds the moments of the scores over all of `dims`.
    """
    average = _Average(scores, dims, whole, sample and sample.combined(scores.averaging(dims)))
    # Every combination of resampled axes is one more split, so together they are one factor.
    splits = [dim for dim in resampled(scores.values) if dim in dims]
    factors = ([splits] if splits else []) + [[dim] for dim in dims if dim not in splits]
    found = [average.beyond_items(factor) for factor in factors]
    terms = _crossed(found, average.beyond_items(dims) if found[1:] else None)
    of_items, crossing = average.of_items(), average.crossing(splits)
    if average.sample:
        # One training set cannot show how much another random draw would change the score.
        size_ratio = average.sample.size_ratio.reshape(whole.n.shape)
        assumed = np.maximum(crossing, _TRAINING_ITEM_EFFECT * size_ratio)
        crossing = np.where(found[0].n > 1 if splits else False, crossing, assumed)
    if splits and (sample or not scores.sample):
        between_splits = found[0].squares / np.maximum(found[0].n - 1, 1)
        # This term and the overlap of test and training items (`crossing`) both estimate the
        # variance due to the training items, so only the larger of the two is counted.
        of_training = average.overlap(splits) * between_splits - crossing * of_items.variance
        terms.append(Term(np.maximum(of_training, 0), terms[0].df))
    return [Term((1 + crossing) * of_items.variance, of_items.df), *terms] if sample else terms


@dataclass(frozen=True)
class _Average:
    """Scores averaged over `dims`.

    A factor is one or more of `dims`, and a level is one value of a factor.
    """

    scores: Scores
    dims: Sequence[Hashable]
    whole: Moments
    #: The sample of the averaged scores. None if the test items are not counted as a sample.
    sample: Sample | None

    def of_items(self) -> Term:
        """The variance over new test items. An item counts once, however often it is tested."""
        if not self.sample:
            return Term(np.zeros(()), np.zeros(()))
        # Units of unequal weight give fewer degrees of freedom (Satterthwaite 1946).
        weights = self.sample.weights
        squared = weights.multiply(weights)
        units = self._dots(weights, weights) ** 2 / self._dots(squared, squared)
        variance = self._dots(self.sample.errors, self.sample.errors)
        return Term(np.where(units > 0, variance, np.nan), units - 1)

    def beyond_items(self, factor: Sequence[Hashable]) -> Moments:
        """The moments of a factor's levels, less the scatter that the test items account for."""
        levels = self._levels(factor)
        noise = self._scatter(factor, "errors") if self.sample else 0
        return levels._replace(squares=np.maximum(levels.squares - noise, 0))

    def crossing(self, splits: Sequence[Hashable]) -> Array:
        """How much the test items also train: 0 for a single split, and 1 for cross-validation.

        Two items that each train the other's classifier have correlated outcomes, which can double
        the variance. This is the squared cosine between how often items test and train.
        """
        if not (self.sample and self.sample.training.nnz):
            return np.asarray(self._levels(splits).n > 1 if splits else 0)
        tested, trained = self.sample.weights, self.sample.training
        lengths = self._dots(tested, tested) * self._dots(trained, trained)
        return np.where(lengths > 0, self._dots(tested, trained) ** 2 / lengths, 0)

    def overlap(self, splits: Sequence[Hashable]) -> Array:
        """The ratio of shared to unshared training items between two splits, capped at 1.

        The scatter between splits shows only the effect of the items that differ. This factor gives
        the effect of the shared items, as in Nadeau & Bengio (2003).
        """
        if not (self.sample and self.sample.training.nnz):
            return np.ones(())
        count = self._levels(splits).n
        mean = self._dots(self.sample.training, self.sample.training)
        differing = self._scatter(splits, "training") / (count - 1)
        return np.where(differing > 1e-9 * mean, np.clip(mean / differing - 1 / count, 0, 1), 0)

    def _levels(self, factor: Sequence[Hashable]) -> Moments:
        """The moments of the means of a factor's levels."""
        values = self.scores.values
        if not (others := [dim for dim in self.dims if dim not in factor]):
            return self.whole
        means = moments(values.variable, values.get_axis_num(others)).mean
        return moments(xr.Variable(values.dims, means), values.get_axis_num(factor))

    def _scatter(self, factor: Sequence[Hashable], matrix: str) -> Array:
        """The sum of squared distances between the levels' rows of a matrix and their mean row."""
        values, mean = self.scores.values, getattr(self.sample, matrix)
        others = [dim for dim in self.dims if dim not in factor]
        rows = self.scores.averaging(others) @ getattr(self.scores.sample, matrix)
        shape = [1 if dim in others else length for dim, length in values.sizes.items()]
        lengths = rows.multiply(rows).sum(axis=1).reshape(shape)
        total = lengths.sum(values.get_axis_num(factor), keepdims=True)
        scatter: Array = np.maximum(total - self._levels(factor).n * self._dots(mean, mean), 0)
        return scatter

    def _dots(self, first: sparse.csr_array, second: sparse.csr_array) -> Array:
        """For each averaged score, the dot product of its rows in two matrices."""
        return np.asarray(first.multiply(second).sum(axis=1).reshape(self.whole.n.shape))


def _crossed(factors: Sequence[Moments], cells: Moments | None) -> list[Term]:
    """A term for each crossed random factor. `cells` is needed if there is more than one."""
    dfs = np.array([np.maximum(factor.n - 1, 0) for factor in factors])
    terms = np.array([factor.squares / factor.n for factor in factors])
    terms = np.where(dfs, terms / dfs, 0)
    if cells:
        # Each factor's term includes the residual noise, which must count only once.
        residual_df = cells.n - 1 - dfs.sum(0)
        residual = np.maximum(cells.squares / cells.n - (terms * dfs).sum(0), 0) / residual_df
        surplus = np.where(residual_df > 0, residual, 0) * ((dfs > 0).sum(0) - 1)
        total = np.maximum(terms.sum(0) - surplus, terms.max(0))
        terms = np.where(terms > 0, terms * total / terms.sum(0), terms)
    return list(map(Term, terms, dfs))

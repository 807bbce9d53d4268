"""A measure together with its test items, so that means and differences keep the items paired."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from sweep.results import groups as grouped
from sweep.results.items import Sample, read_sample, stacked
from sweep.results.replicates import distinct

#: The variable that gives each score's row in the matrices of its sample.
_ROW = "row of the sample"


@dataclass(frozen=True)
class Scores:
    """The variable `name` of a dataset, and the sample of items that it was measured on."""

    dataset: xr.Dataset
    name: str
    #: None if the result does not store the outcomes of its items.
    sample: Sample | None = None

    @property
    def values(self) -> xr.DataArray:
        return self.dataset[self.name]

    def pipe(self, select: Callable[[xr.Dataset], xr.Dataset]) -> Scores:
        """Apply a function that selects or rearranges the scores, and does not change them."""
        return replace(self, dataset=select(self.dataset))

    def sel(self, **labels: Any) -> Scores:
        return self.pipe(lambda dataset: dataset.sel(labels, drop=True))

    def isel(self, places: Mapping[Any, Any]) -> Scores:
        return self.pipe(lambda dataset: dataset.isel(places))

    def counted_once(self, dims: Sequence[Hashable]) -> Scores:
        """Put NaN in place of each score that repeats the computation of another along `dims`."""
        return self.pipe(lambda dataset: dataset.assign({self.name: distinct(self.values, dims)}))

    def averaging(self, dims: Sequence[Hashable]) -> sparse.csr_array:
        """The matrix that averages the sample's rows over `dims`, leaving out missing scores."""
        assert self.sample
        is_present = self.values.notnull().to_numpy()
        counts = is_present.sum(self.values.get_axis_num(dims), keepdims=True)
        cells = np.arange(counts.size).reshape(counts.shape)
        cells = np.broadcast_to(cells, is_present.shape)[is_present]
        entries = 1 / counts.ravel()[cells], (cells, self._rows(self.values)[is_present])
        return sparse.csr_array(entries, (counts.size, self.sample.errors.shape[0]))

    def mean(self, dims: Sequence[Hashable]) -> Scores:
        """Average over dimensions that are treated as fixed, and not as random samples."""
        own = self.counted_once(dims)
        sample = own.sample and own.sample.combined(own.averaging(dims))
        return _numbered(own.values.mean(dims, keep_attrs=True), sample, self.dataset.attrs)

    def __sub__(self, other: Scores) -> Scores:
        """The paired differences, at the labels that both sides have."""
        aligned = xr.align(self.dataset, other.dataset, join="inner")
        sides = replace(self, dataset=aligned[0]), replace(other, dataset=aligned[1])
        first, second = (side.values for side in sides)
        gaps = first.astype(float) - second.astype(float)
        gaps = gaps.drop_vars(["point_id", "missing"], errors="ignore").rename("difference")
        if "point_id" in first.coords and "point_id" in second.coords:
            # Two differences are the same computation only if both of their points are the same.
            a, b = (side.point_id.variable.astype(np.int64) for side in (first, second))
            gaps = gaps.assign_coords(point_id=a * (b.max() + 1) + b)
        if not (self.sample and other.sample):
            return _numbered(gaps, None, self.dataset.attrs)
        is_shared = self.sample is other.sample
        both = self.sample if is_shared else stacked([self.sample, other.sample])
        starts = 0, 0 if is_shared else self.sample.errors.shape[0]
        identity = sparse.eye_array(both.errors.shape[0], format="csr")
        plus, minus = (
            identity[start + side._rows(gaps).ravel()]
            for start, side in zip(starts, sides, strict=True)
        )
        sample = replace(both.combined(plus - minus), is_binary=False)
        return _numbered(gaps, sample, self.dataset.attrs)

    def has_same_items(self, other: Scores) -> bool:
        """Whether each pair of scores gives the same weight to the same units."""
        assert self.sample
        assert other.sample
        # Subtraction pairs the rows of `errors`, so the weights stand in for them here.
        gaps = replace(self, sample=replace(self.sample, errors=self.sample.weights)) - replace(
            other, sample=replace(other.sample, errors=other.sample.weights)
        )
        assert gaps.sample
        return bool(abs(gaps.averaging([]) @ gaps.sample.errors).max() < 1e-9)

    def _rows(self, like: xr.DataArray) -> NDArray[Any]:
        return np.asarray(self.dataset[_ROW].variable.set_dims(like.sizes))


def _numbered(
    values: xr.DataArray, sample: Sample | None, attrs: Mapping[Any, Any], start: int = 0
) -> Scores:
    """Scores whose rows in `sample` are in the order of their cells, from the row `start`."""
    dataset = values.to_dataset().assign_attrs(attrs)
    if sample:
        dataset[_ROW] = values.dims, start + np.arange(values.size).reshape(values.shape)
    return Scores(dataset, str(values.name), sample)


def scores_of(result: xr.Dataset, name: str) -> Scores:
    """One measure of a dataset, with its items if the dataset has them."""
    return _numbered(result[name], read_sample(result, name), result.attrs)


def take_scores(groups: grouped.Groups, name: str) -> dict[str, Scores]:
    """One measure of a result, by group. Child groups are joined into one where possible."""
    numbered, sample = _with_rows(groups, name)
    taken = grouped.take(numbered, [name, _ROW])
    return {path: Scores(dataset, name, sample) for path, dataset in taken.items()}


def take_joined_scores(groups: grouped.Groups, name: str) -> Scores:
    """One measure of a result, in memory. Its child groups must be alike enough to be joined."""
    numbered, sample = _with_rows(groups, name)
    return Scores(grouped.take_one(numbered, name, _ROW), name, sample)


def _with_rows(groups: grouped.Groups, name: str) -> tuple[grouped.Groups, Sample | None]:
    """Stack a measure's samples from all child groups, and note each score's row in the stack."""
    having = {path: dataset for path, dataset in groups.items() if name in dataset}
    samples = [own for dataset in having.values() if (own := read_sample(dataset, name))]
    sample = stacked(samples) if len(samples) == len(having) else None
    numbered, start = dict(groups), 0
    for path, dataset in having.items():
        numbered[path] = _numbered(dataset[name], sample, dataset.attrs, start).dataset
        start += dataset[name].size
    return numbered, sample

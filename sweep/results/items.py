"""Read the test items behind a score, as its experiment declared them with `sweep.Items`.

Points may test different items, so the items are kept in sparse matrices. A matrix has a row for
each score and a column for each sampled unit: an image, a group of images, or a person. A mean or
a difference of scores is then the same mean or difference of rows, which pairs the units by name.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from sweep.engine.graph.experiment import Items
from sweep.errors import SpecError
from sweep.results.chunks import floats
from sweep.results.groups import is_numeric


@dataclass(frozen=True)
class Sample:
    """The units that some scores were measured on. Each matrix has the shape (score, unit)."""

    items: Items
    names: pd.Index[Any]
    #: Each unit's term in a score's sampling error. The sum of the squared terms is the variance
    #: due to the test items.
    errors: sparse.csr_array
    #: Each unit's weight in a score. The weights sum to 1 for a score, and to 2 for a difference.
    weights: sparse.csr_array
    #: How many of each unit's images trained the model. All zero if the result does not say.
    training: sparse.csr_array
    #: For each score, its test units over its training units, if those were drawn at random.
    #: Otherwise 0.
    size_ratio: NDArray[Any]
    #: Whether every outcome is 0 or 1.
    is_binary: bool

    def combined(self, factors: sparse.csr_array) -> Sample:
        """The sample of new scores, each of which is a weighted sum or difference of these."""
        magnitudes = abs(factors)
        return replace(
            self,
            errors=factors @ self.errors,
            weights=magnitudes @ self.weights,
            training=magnitudes @ self.training,
            size_ratio=magnitudes @ self.size_ratio / magnitudes.sum(axis=1).clip(min=1),
        )


def stacked(samples: Sequence[Sample]) -> Sample:
    """Stack the rows of several samples. Units with the same name share a column."""
    if len(samples) == 1:
        return samples[0]
    names = pd.Index(np.concatenate([sample.names for sample in samples])).unique()
    columns = [names.get_indexer(sample.names) for sample in samples]

    def stack(field: str) -> sparse.csr_array:
        matrices = (getattr(sample, field) for sample in samples)
        moved = [
            sparse.csr_array((m.data, own[m.indices], m.indptr), (m.shape[0], len(names)))
            for m, own in zip(matrices, columns, strict=True)
        ]
        return sparse.vstack(moved, "csr")

    is_binary = all(sample.is_binary for sample in samples)
    errors, weights, training = map(stack, ("errors", "weights", "training"))
    size_ratio = np.concatenate([sample.size_ratio for sample in samples])
    return Sample(samples[0].items, names, errors, weights, training, size_ratio, is_binary)


def declared_items(values: xr.DataArray) -> Items | None:
    return Items(**json.loads(text)) if (text := values.attrs.get("items")) else None


def read_sample(result: xr.Dataset, name: str) -> Sample | None:
    """Read the sample of the score `name`, with one row for each of the score's cells.

    Returns None if the result does not store the score's items.
    """
    score, items = result[name].variable, declared_items(result[name])
    if items is None:
        return None
    needed = items.outcomes, items.index, items.classes, items.unit
    if any(variable and variable not in result for variable in needed):
        return None
    item_dims = [dim for dim in result[items.outcomes].dims if dim not in score.dims]
    if len(item_dims) != 1:
        raise _not_a_mean(name, items)

    def table(values: xr.Variable) -> NDArray[Any]:
        """The values as (score, item)."""
        listed = {dim: length for dim, length in values.sizes.items() if dim not in score.dims}
        return np.reshape(values.set_dims({**score.sizes, **listed}).to_numpy(), (score.size, -1))

    def by_unit(values: NDArray[Any], rows: NDArray[Any], units: NDArray[Any]) -> sparse.csr_array:
        """Sum the values that belong to the same score and unit."""
        return sparse.csr_array((values, (rows, units)), (score.size, len(design.names)))

    try:
        design = _design(result, items, str(item_dims[0]))
    except IndexError:  # A selection has removed some of the images.
        raise _not_a_mean(name, items) from None
    outcomes, means = table(result[items.outcomes].variable), floats(score).ravel()
    is_tested = ~np.isnan(outcomes) & ~np.isnan(means)[:, None]
    rows, outcomes = np.nonzero(is_tested)[0], outcomes[is_tested]
    weights = _class_weights(rows, table(design.classes)[is_tested])
    deviations = weights * (outcomes - means[rows])
    if abs(np.bincount(rows, deviations)).max(initial=0) > 1e-4 * abs(outcomes).max(initial=0):
        raise _not_a_mean(name, items)

    units = table(design.tested)[is_tested]
    errors, unit_weights = by_unit(deviations, rows, units), by_unit(weights, rows, units)
    # A unit pulls the mean towards itself, which shrinks its deviation (Bell & McCaffrey 2002).
    # A score of only one unit has no error that can be estimated.
    others = 1 - unit_weights.data
    errors.data /= np.sqrt(np.where(others > 1e-9, others, np.nan))

    trained = table(design.trained)
    rows = np.nonzero(trained >= 0)[0]
    training = by_unit(np.ones(len(rows)), rows, trained[trained >= 0])
    is_binary = bool(((outcomes == 0) | (outcomes == 1)).all())
    size_ratio = np.zeros(score.size)
    if items.drawn in result:
        # Where whole groups were drawn, there are fewer units than images.
        units_per_image = np.diff(training.indptr) / training.sum(axis=1).clip(min=1)
        inverse = table(result[items.drawn].variable).ravel() * units_per_image
        inverse *= unit_weights.power(2).sum(axis=1)
        np.divide(1, inverse, size_ratio, where=inverse > 0)
    return Sample(items, design.names, errors, unit_weights, training, size_ratio, is_binary)


class _Design(NamedTuple):
    """Which units were tested and which were trained on, as indices into `names`."""

    names: pd.Index[Any]
    #: The unit and the class of each test item.
    tested: xr.Variable
    classes: xr.Variable
    #: The unit of each training item, or -1 where a short list was padded.
    trained: xr.Variable


def _design(result: xr.Dataset, items: Items, item_dim: str) -> _Design:
    every = xr.Variable(item_dim, np.arange(result.sizes[item_dim]))
    places = _places(result[items.index]) if items.index else every
    training = result.get(items.training, xr.DataArray(np.empty(0, int), dims="no training"))
    trained = _places(training) if is_numeric(training) else None

    def of_items(codes: xr.Variable) -> xr.Variable:
        return codes if item_dim in codes.dims else codes[places]

    dim = "image" if items.index else item_dim
    if dim in result.dims:
        labels = result[dim].variable.to_base_variable()
    else:
        last = max(int(own.max()) for own in (places, trained) if own is not None and own.size)
        labels = xr.Variable(dim, np.arange(last + 1))
    # Prefix the name of an ungrouped item with a tab, so that it cannot be mistaken for the name of
    # a group.
    labels = labels.copy(data=np.array([f"\t{label}" for label in labels.values.tolist()], object))
    if items.unit:
        given = result[items.unit].variable.to_base_variable().compute().astype(object)
        labels = given.where(given != "", labels)
    units, names = _codes(labels)
    if trained is None:
        found = names.get_indexer(pd.Index(training.values.ravel()))
        trained = xr.Variable(training.dims, found.reshape(training.shape))
    elif trained.size:
        trained = units[trained].where(trained >= 0, -1)
    classes = of_items(_codes(result[items.classes].variable)[0]) if items.classes else 0 * every
    return _Design(names, of_items(units), classes, trained)


def _codes(labels: xr.Variable) -> tuple[xr.Variable, pd.Index[Any]]:
    """Number the distinct labels. Return the numbers, in the labels' shape, and those labels."""
    codes, distinct = pd.factorize(labels.values.ravel())
    return xr.Variable(labels.dims, codes.reshape(labels.shape)), pd.Index(distinct)


def _places(listed: xr.DataArray) -> xr.Variable:
    """Indices along a dimension, with -1 where a short list was padded."""
    places = listed.to_numpy()
    return xr.Variable(listed.dims, np.where(places >= 0, places, -1).astype(np.int32))


def _class_weights(rows: NDArray[Any], classes: NDArray[Any]) -> NDArray[Any]:
    """Each item's weight in its row's score, when every class of that row counts equally."""
    width = classes.max(initial=0) + 1
    cells = rows * width + classes
    sizes = np.bincount(cells)
    class_counts = np.bincount(np.flatnonzero(sizes) // width)
    weights: NDArray[Any] = 1 / (sizes[cells] * class_counts[rows])
    return weights


def _not_a_mean(name: str, items: Items) -> SpecError:
    return SpecError(
        f"{name} is not the mean of its items in {items.outcomes}, so it has no interval. The "
        "stored values are unharmed. Select only along the sweep's axes. If the experiment is your "
        "own, give the outcomes in the units of the score, and check its `sweep.Items`."
    )

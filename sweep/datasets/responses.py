"""Load the responses of voxels or neurons to each image, split into shards of units."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.image_sets import ImageBlocks
from sweep.datasets.number_files import NumberFile, open_number_file
from sweep.datasets.rows import (
    Lists,
    Measurements,
    choose_axis,
    imported_array,
    in_single_precision,
    match_rows,
    read_measurements,
)
from sweep.datasets.summaries import check_summaries
from sweep.engine.graph.experiment import Context, Labels
from sweep.engine.graph.stages import Nodes
from sweep.vision.arrays import FloatArray

_SHARD_VALUES = 2**23
#: The names of lists that may differ between the trials of one image.
_OF_TRIALS = re.compile(r"trial|rep|run|sess|block|day|date|time|order|onset", re.I)


class Responses(NamedTuple):
    #: Each value is (image, unit), in the set's order: the mean over any trials.
    shards: Nodes
    #: Each value is (image, unit, trial). This is empty if the file has no repeated trials.
    trials: Nodes
    #: The images to which any unit has a response.
    rows: tuple[int, ...]
    #: The coordinates of `unit`.
    labels: Labels


def load_responses(name: str, images: ImageBlocks, context: Context) -> Responses:
    """The responses in a file, matched to `images`. docs/data-files.md lists the layouts."""
    file = open_number_file(name, context, ["trials"])
    found = read_measurements(file, images)
    values, units = _with_trials(file, found)
    if np.isinf(values).any():
        raise file.error("has infinite values. Write NaN for a response that is absent.")
    check_summaries(file, found.values, found.headers, "unit")
    values, names = in_single_precision(values, (0, 2)), found.names
    if names is not None and len(set(names)) < len(names):
        values, names = _repeats_as_trials(file, values, names, found.lists)
    rows = match_rows(file, images, names)

    trials = [part[rows] for part in _in_shards(values)]
    if values.shape[2] > 1:
        means = _in_shards(np.hstack([_trial_means(part) for part in trials]))
    else:
        means, trials = [part[..., 0] for part in trials], []
    is_measured = np.any([~np.isnan(each).all(axis=1) for each in means], axis=0)
    if not is_measured.any():
        raise file.error("holds only NaN for these images. Check the variable and the images.")
    shards = Nodes(map(imported_array, means))
    labels = Labels({name: {"sha256": shards.key}}, unit=units)
    measured = tuple(np.flatnonzero(is_measured).tolist())
    return Responses(shards, Nodes(map(imported_array, trials)), measured, labels)


def _in_shards(values: NDArray[Any]) -> list[NDArray[Any]]:
    step = max(1, _SHARD_VALUES // values[:, 0].size)
    return np.split(values, range(step, values.shape[1], step), axis=1)


def _trial_means(trials: FloatArray) -> FloatArray:
    means: FloatArray = np.ma.masked_invalid(trials).mean(axis=2).filled(np.nan)
    return means.astype(np.float32)


def _with_trials(file: NumberFile, found: Measurements) -> tuple[NDArray[Any], NDArray[Any]]:
    """The responses as (image, unit, trial), and the units' labels.

    A file with no axis of trials gives one trial.
    """
    values, axes = found.values, found.axes
    shape = tuple(values.shape[axes.index(axis)] for axis in range(len(axes)))
    if values.ndim > 3:
        raise file.error(f"has shape {shape}. Average it to images, units and trials.")
    if values.ndim == 2:
        return values[..., None], found.columns
    named = {axes[at] for at in (1, 2) if re.match("trial|rep", found.dims[at], re.I)}
    shorter = 1 if values.shape[1] <= values.shape[2] else 2
    padded = {axes[shorter]} if not named and _is_padded(values, shorter) else set()
    trial = axes.index(choose_axis(file, "trials", "trials", shape, set(axes[1:]), named or padded))
    values = np.moveaxis(values, trial, 2)
    return values, file.labels(values.shape[1], found.dims[3 - trial])


def _is_padded(values: NDArray[Any], axis: int) -> bool:
    """Whether `axis` ends in a run of NaN whose length varies by image, as missing trials do."""
    absent = np.isnan(np.moveaxis(values, axis, 1))
    trails = (absent[:, 1:] >= absent[:, :-1]).all()
    return bool(trails and len(np.unique(absent.all(axis=2).sum(axis=1))) > 2)


def _repeats_as_trials(
    file: NumberFile, values: NDArray[Any], names: list[str], lists: Lists
) -> tuple[FloatArray, list[str]]:
    """Treat rows that name the same image as trials of that image.

    Raise if another list in the file suggests that the rows are not trials.
    """
    for key, cells in lists.items():
        # A list with a different value in every row only counts the rows.
        differs = len(set(zip(names, cells, strict=True))) > len(set(names))
        is_of_trials = _OF_TRIALS.search(key) or len(set(cells)) == len(cells)
        if differs and not is_of_trials and key not in file.listed("ignore"):
            raise file.error(
                f"has rows that name one image and differ in {key}. If these are trials, write "
                f"{file.spelled(f'ignore={key}')}. If they are images in different folders, write "
                f"`names={key}+NAMES`. If they are units, give each unit a column."
            )
    rows = defaultdict(list)
    for row, name in enumerate(names):
        rows[name].append(row)
    most = max(map(len, rows.values())) * values.shape[2]
    trials = np.full((len(rows), values.shape[1], most), np.nan, np.float32)
    for own, repeats in zip(trials, rows.values(), strict=True):
        own[:, : len(repeats) * values.shape[2]] = np.hstack(list(values[repeats]))
    return trials, list(rows)

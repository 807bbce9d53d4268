"""Load measured RDMs from the usual file layouts."""

import re
from collections import defaultdict
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.columns import is_varied
from sweep.datasets.image_sets import ImageBlocks
from sweep.datasets.number_files import NumberFile, open_number_file
from sweep.datasets.rows import (
    check_position,
    find_names,
    imported_array,
    match_rows,
    measured_columns,
)
from sweep.engine.graph.experiment import Context, Labels
from sweep.engine.graph.stages import Node
from sweep.errors import suggest
from sweep.vision.arrays import FloatArray
from sweep.vision.rsa import image_count

#: An axis or a list with such a name does not count subjects.
_NOT_SUBJECTS = re.compile(r"time|latenc|freq|window|layer|(?<![a-z])(t|ms|rois?|regions?)$", re.I)


class Rdms(NamedTuple):
    #: Its value is (subject, image, image), in the set's order.
    node: Node
    subjects: NDArray[Any]
    provenance: Labels


def load_rdms(name: str, images: ImageBlocks, context: Context) -> Rdms:
    """The RDMs in a file, matched to `images`. docs/data-files.md lists the layouts."""
    file = open_number_file(name, context, ["name", "pairs", "subjects"])
    key = _variable(file, len(images.whole.entries))
    if is_stacked := file.contents.arrays[key].dtype == object:
        values, subjects = _stacked(file, key)
    else:
        values, dims = file.take(key)
        values = _with_blank_edges(values, len(images.whole.entries))
    names = _names(file, images, values.shape)
    count = len(images.whole.entries if names is None else names)
    stack, axis = _stack(file, values.astype(float), count, is_stacked)
    if not is_stacked:
        dim = dims[axis] if values.ndim == stack.ndim else ""
        if stack.ndim == 2 and key != "dissimilarities":
            stack, subjects = _vectors_of_pairs(file, images, stack, dim)
        else:
            subjects = file.labels(len(stack), dim)
    is_pdist = is_stacked or key == "dissimilarities"
    squares = stack if stack.ndim == 3 else _unfolded(file, stack, count, is_pdist)
    if names is None:
        check_position(file, images, count, file.lists(count))
    if chosen := file.choices.get("name"):
        squares, subjects = _named(file, squares, subjects, chosen)
    elif len(regions := {own.split("|")[0] for own in map(str, subjects) if "|" in own}) > 1:
        example = file.spelled(f"name={min(regions).strip()}")
        raise file.error(f"holds RDMs of {len(regions)} regions. Choose one, as in {example}.")

    rows = match_rows(file, images, names)
    if names and key == "table" and sorted(file.headers) == sorted(names):
        squares = squares[..., [file.headers.index(own) for own in names]]
    squares = np.array([_symmetric(file, square)[np.ix_(rows, rows)] for square in squares])
    if np.isnan(squares[:, *np.triu_indices(len(rows), 1)]).all():
        raise file.error("holds only NaN for these images. Check the variable and the images.")
    if not is_stacked:
        _check_subjects(file, squares, dim, "last" if axis else "first")
    node = imported_array(squares)
    return Rdms(node, subjects, Labels({name: {"sha256": node.key}}))


def _names(file: NumberFile, images: ImageBlocks, shape: tuple[int, ...]) -> list[str] | None:
    """The names of the images, from a list as long as the side of an RDM of this shape."""
    sizes = {n for n in shape if shape.count(n) > 1}
    sizes |= {image_count(n) for n in shape if _pairs(image_count(n)) == n}
    lists = {key: cells for size in sizes for key, cells in file.lists(size).items()}
    # A square table may name its images twice, and then its rows give the order.
    rows = {key: cells for key, cells in lists.items() if key != "columns"}
    by_rows = None if "names" in file.choices else find_names(file, images, rows)
    return by_rows or find_names(file, images, lists)


def _with_blank_edges(values: NDArray[Any], count: int) -> NDArray[Any]:
    """Restore the blank row and column that a table drops from a triangle without its diagonal."""
    if values.shape in ((count - 1, count - 1), (count - 1, count)) and count > 3:
        filled = ~np.isnan(values)
        if not np.tril(filled).any():
            return np.pad(values, ((0, 1), (0, 0)), constant_values=np.nan)
        if not np.triu(filled, 1).any() and np.nan_to_num(values.diagonal()).any():
            return np.pad(values, ((1, 0), (0, 1)), constant_values=np.nan)
    return values


def _vectors_of_pairs(
    file: NumberFile, images: ImageBlocks, stack: FloatArray, dim: str
) -> tuple[FloatArray, NDArray[Any]]:
    """Keep the vectors that are subjects' RDMs, and return them with the subjects' labels.

    Vectors of names or counters are dropped by the same rule as the columns of a table.
    """
    columns, subjects, lists = measured_columns(file, images, stack.T, dim, {})
    listed = [key for key, own in {**lists, **file.lists(len(columns))}.items() if is_varied(own)]
    if listed and file.choices.get("pairs") is None:
        raise file.error(
            f"lists {' and '.join(listed[:3])} beside its pairs, which could say which images each "
            "pair has. Save square matrices instead; or, if the pairs are in the order of pdist, "
            f"write {file.spelled('pairs=pdist')}."
        )
    return columns.T, subjects


def _check_subjects(file: NumberFile, squares: FloatArray, dim: str, end: str) -> None:
    """Raise if the RDMs may all come from one subject.

    The statistics treat the RDMs as independent, so the user must confirm that they are.
    """
    if (chosen := file.choices.get("subjects")) not in (None, end):
        raise file.error(f"cannot have subjects={chosen}, since its RDMs lie along the {end} axis.")
    if chosen or len(squares) == 1:
        return
    keys = [dim, *(key for key, _ in file.vectors(len(squares), dim))]
    if key := next(filter(_NOT_SUBJECTS.search, keys), None):
        doubt = f"one for each value of {key}"
    elif _is_series(squares):
        doubt = "and each resembles its neighbours more than the rest, as in a series of times"
    else:
        return
    raise file.error(
        f"holds {len(squares)} RDMs, {doubt}. Save one RDM for each subject; or, if these are "
        f"different subjects, write {file.spelled(f'subjects={end}')}."
    )


def _is_series(squares: FloatArray) -> bool:
    """Whether adjacent RDMs are more alike in this order than in all of 2,000 random orders."""
    pairs = np.ma.masked_invalid(squares[:, *np.triu_indices(squares.shape[1], 1)])
    scores = ((pairs.T - pairs.mean(axis=1)) / pairs.std(axis=1)).filled(0)
    likeness = scores.T @ scores
    orders = np.tile(np.arange(len(squares)), (2000, 1))
    orders = np.random.default_rng(0).permuted(orders, axis=1)
    by_chance = likeness[orders[:, 1:], orders[:, :-1]].sum(axis=1).max()
    return bool(likeness.diagonal(1).sum() > by_chance + 1e-6 * len(scores))


def _variable(file: NumberFile, count: int) -> str:
    def could_be(values: NDArray[Any]) -> bool:
        shape = values.flat[0].shape if values.dtype == object else values.shape
        return bool(_pairs(count) in shape or (len(shape) < 4 and shape.count(count) > 1))

    known = [key for key, v in file.contents.arrays.items() if v.dtype.kind in "biufO" and v.size]
    usual = [key for key in known if key == "dissimilarities" or key.endswith(".RDM")]
    return file.variable(
        [k for k in known if k in usual or could_be(file.contents.arrays[k])], known
    )


def _stacked(file: NumberFile, key: str) -> tuple[FloatArray, NDArray[Any]]:
    """The RDMs in a struct or a cell, and a name for each of them."""
    values = file.contents.arrays.pop(key)
    cells = np.atleast_3d(values)
    if cells.ndim > 3 or any(c.dtype.kind not in "biuf" for c in cells.flat):
        raise file.error(
            f"has no RDMs in {key}. Name a numeric array or a struct with an RDM field."
        )
    if len({cell.size for cell in cells.flat}) > 1:
        raise file.error(f"has RDMs of several sizes in {key}. Save them all alike.")
    given = file.contents.arrays.pop(key.removesuffix("RDM") + "name", np.empty(0))
    titles = given.ravel().tolist() if given.dtype.kind == "U" else []
    # The RSA toolbox keeps (region, subject, session), and names them `hIT | BE | Session: 1`.
    sessions: dict[object, list[FloatArray]] = defaultdict(list)
    names: dict[object, str] = {}
    for (place, cell), title in zip_longest(np.ndenumerate(cells), titles[: cells.size]):
        name, is_session = re.subn(r"\s*\|\s*Session: \d+$", "", title or "")
        subject = name if is_session else place[:2]
        sessions[subject].append(file.without_fill(cell.astype(float).squeeze()))
        names[subject] = name
    is_named = len(set(names.values()) - {""}) == len(names)
    if min(cells.shape[:2]) > 1 and not (is_named and all("|" in n for n in names.values())):
        raise file.error(f"has a {values.shape} grid of RDMs. Save one region's as a row.")
    rdms = [np.ma.masked_invalid(own).mean(axis=0).filled(np.nan) for own in sessions.values()]
    return np.array(rdms), np.array([*names.values()]) if is_named else np.arange(len(rdms))


def _stack(
    file: NumberFile, values: FloatArray, count: int, is_stacked: bool
) -> tuple[FloatArray, int]:
    """Put the subjects first in an array of square RDMs or of vectors of pairs.

    Also returns the axis on which the subjects were.
    """
    choice = "last" if is_stacked else file.choices.get("axis")
    found = {}
    for own in (count, count), (_pairs(count),):
        if values.shape == own:
            found["first"] = values[None]
        elif values.ndim == len(own) + 1:
            ends = {"last": values, "first": np.moveaxis(values, -1, 0)}
            found |= {e: v for e, v in ends.items() if v.shape[1:] == own and choice in (None, e)}
    if not found:
        raise file.error(
            f"has shape {values.shape}. For {count} images, give ({count}, {count}) matrices or "
            f"triangles of {_pairs(count):,} pairs, with any subjects along the first or last axis."
        )
    if len(found) > 1:
        raise file.error(
            f"has shape {values.shape}, so its images could lie along either end. Write "
            f"{file.spelled('axis=first')} or `axis=last`."
        )
    ((end, stack),) = found.items()
    return stack, 0 if end == "last" else -1


def _unfolded(file: NumberFile, triangles: FloatArray, count: int, is_pdist: bool) -> FloatArray:
    orders = {"pdist": np.triu_indices(count, 1), "tril": np.tril_indices(count, -1)}

    def unfold(values: FloatArray, order: str) -> FloatArray:
        squares = np.zeros((len(values), count, count))
        squares[:, *orders[order]] = values
        return squares + squares.mT

    chosen = file.choices.get("pairs", "pdist" if is_pdist else None)
    if chosen not in (None, *orders):
        raise file.error(f"cannot have pairs={chosen}. {suggest(chosen, orders)}")
    if chosen is None:
        # Real RDMs have a few large eigenvalues, which the wrong order of pairs destroys.
        centred = (rdms := np.ma.masked_invalid(triangles)) - rdms.mean(axis=1, keepdims=True)
        usual, other = (
            np.square(np.linalg.matrix_power(unfold(centred.filled(0), order), 2)).sum()
            for order in orders
        )
        if other > 1.25 * usual:
            raise file.error(
                "seems to list its pairs as numpy.tril_indices does, and not as pdist and "
                f"squareform do. Say which: {file.spelled('pairs=tril')} or `pairs=pdist`."
            )
    return unfold(triangles, chosen or "pdist")


def _named(
    file: NumberFile, squares: FloatArray, names: NDArray[Any], chosen: str
) -> tuple[FloatArray, NDArray[Any]]:
    """The RDMs whose name is `chosen`, or contains it between bars, as `hIT | BE` has `hIT`."""
    parts = [[own, *map(str.strip, own.split("|"))] for own in map(str, names)]
    if not any(kept := [chosen in own for own in parts]):
        raise file.error(f"has no RDM named {chosen!r}. {suggest(chosen, names)}")
    return squares[kept], names[kept]


def _symmetric(file: NumberFile, square: FloatArray) -> FloatArray:
    """Check a square RDM, and fill in its other triangle if the file gives only one."""
    if np.isinf(square).any():
        raise file.error("has infinite values. Write NaN for a pair that was not measured.")
    pairs = np.triu_indices(len(square), 1)
    sides = square[pairs], square.T[pairs]
    # A triangle of zeros or NaN is padding.
    first, *second = [side for side in sides if np.nan_to_num(side).any()] or sides[:1]
    values = np.fmax(first, second[0]) if second else first
    if np.isnan(values).all():
        return np.full_like(square, np.nan)
    if second and (abs(first - second[0]) > 1e-5 * np.nanmax(abs(values))).any():
        raise file.error(
            "is not symmetric. Put its rows and columns in one order, or average it with its "
            "transpose."
        )
    if (square.diagonal() > max(np.nanmedian(values), 0)).mean() > 0.5:
        raise file.error(
            "has a high diagonal, so it holds similarities. Give dissimilarities, such as 1 − r."
        )
    whole = np.zeros_like(square)
    whole[pairs] = values
    return whole + whole.T


def _pairs(images: int) -> int:
    return images * (images - 1) // 2

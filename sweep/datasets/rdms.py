"""Load measured RDMs from the usual file layouts."""

import re
from collections import defaultdict
from contextlib import suppress
from itertools import compress, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweep.datasets.columns import is_varied
from sweep.datasets.image_sets import ImageBlocks
from sweep.datasets.number_files import NumberFile, locate, open_number_file
from sweep.datasets.pair_tables import read_pair_table
from sweep.datasets.rows import (
    check_position,
    find_names,
    imported_array,
    match_rows,
    measured_columns,
)
from sweep.datasets.summaries import check_summaries
from sweep.engine.graph.experiment import Context, Labels
from sweep.engine.graph.stages import Node
from sweep.errors import DataError, suggest
from sweep.images.files import DiskFile, Unusable
from sweep.images.limits import MAX_TABLE_BYTES
from sweep.images.table_files import is_workbook, sheets
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.rsa import image_count

#: An axis or a list with such a name does not count subjects.
_NOT_SUBJECTS = re.compile(r"time|latenc|freq|window|layer|(?<![a-z])(t|ms|rois?|regions?)$", re.I)
_SIMILARITY = re.compile(r"(?<!dis)(?<!dis[-_ ])similarit|(?<![a-z])(sim(?![upi])|rsm)", re.I)
#: A z score beyond this is not due to chance.
_CLEAR = 5
_CHOICES = "name", "pairs", "subjects", "values"


class Rdms(NamedTuple):
    #: Its value is (subject, image, image), in the set's order.
    node: Node
    subjects: NDArray[Any]
    provenance: Labels


def load_rdms(name: str, images: ImageBlocks, context: Context) -> Rdms:
    """The RDMs in a file, matched to `images`. docs/data-files.md lists the layouts."""
    path, chosen = locate(name, context)
    titles = _sheets(name, path, chosen)
    if titles:
        ignored = chosen.get("ignore", "").split("+")
        others = "+".join(key for key in ignored if key not in titles)
        keys, parts = [title for title in titles if title not in ignored], []
        for title in keys:
            try:
                file = open_number_file(name, context, _CHOICES, sheet=title, ignore=others)
                parts.append(_read(file, images)[0])
                if len(parts[-1]) > 1:
                    raise file.error("has several RDMs in one sheet. Choose one sheet.")
            except DataError as error:
                hint = f"This is in the sheet {title}, which `ignore={title}` would leave out."
                raise DataError(f"{error} {hint}") from None
        squares, subjects = np.concatenate(parts), np.array(keys)
    else:
        file = open_number_file(name, context, _CHOICES)
        squares, subjects, keys = _read(file, images)
    check_summaries(file, squares[:, *np.triu_indices(squares.shape[1], 1)].T, keys, "subject")
    node = imported_array(squares)
    return Rdms(node, subjects, Labels({name: {"sha256": node.key}}))


def _sheets(name: str, path: Path, chosen: dict[str, str]) -> list[str]:
    """The titles of a workbook's sheets, if the user says that each sheet holds a subject."""
    if not is_workbook(path.name) or chosen.get("sheet", "all") != "all":
        return []
    titles: list[str] = []
    with suppress(Unusable):  # `open_number_file` reports a file that cannot be read.
        titles += sheets(DiskFile(str(path)).read(MAX_TABLE_BYTES))
    if "sheet" not in chosen and len(titles) > 1:
        raise DataError(
            f"{name} has the sheets {' and '.join(titles)}. If each sheet holds one subject's RDM, "
            f"write `{path.name}:sheet=all`. Otherwise name one, as in `sheet={titles[0]}`."
        )
    return (
        titles if "sheet" in chosen and {*titles} - {*chosen.get("ignore", "").split("+")} else []
    )


def _read(file: NumberFile, images: ImageBlocks) -> tuple[FloatArray, NDArray[Any], list[str]]:
    """The RDMs in the set's order, their subjects' labels, and their names in `ignore`."""
    key = _variable(file, len(images.whole.entries))
    is_stacked = file.contents.arrays[key].dtype == object
    values, dims = (np.empty(0), []) if is_stacked else file.take(key)
    table = read_pair_table(file, images, values, dims) if 0 < len(dims) < 3 else None
    squares, subjects, keys, rows = table or _matrices(file, images, key, values, dims)
    if not any(kept := [own not in file.listed("ignore") for own in keys]):
        raise file.error("has no RDM that is not ignored. Shorten the list after `ignore`.")
    squares = _dissimilarities(file, key, squares[kept])[:, rows][:, :, rows]
    if np.isnan(squares[:, *np.triu_indices(len(rows), 1)]).all():
        raise file.error("holds only NaN for these images. Check the variable and the images.")
    return np.ascontiguousarray(squares), subjects[kept], list(compress(keys, kept))


def _matrices(
    file: NumberFile, images: ImageBlocks, key: str, values: NDArray[Any], dims: list[str]
) -> tuple[FloatArray, NDArray[Any], list[str], IntArray]:
    """Like `read_pair_table`, for square matrices and for vectors of pairs.

    If `dims` is empty, the variable `key` is a struct or a cell, and is still in the file.
    """
    keys: list[str] = []
    if is_stacked := not dims:
        values, subjects = _stacked(file, key)
    else:
        values = _with_blank_edges(values, len(images.whole.entries))
    names = _names(file, images, values.shape)
    count = len(images.whole.entries if names is None else names)
    stack, axis = _stack(file, values.astype(float), count, is_stacked)
    if not is_stacked:
        dim = dims[axis] if values.ndim == stack.ndim else ""
        if stack.ndim == 2 and key != "dissimilarities":
            stack, subjects, keys = _vectors_of_pairs(file, images, stack, dim)
        else:
            subjects = file.labels(len(stack), dim)
    is_pdist = is_stacked or key == "dissimilarities"
    squares = stack if stack.ndim == 3 else _unfolded(file, stack, count, is_pdist)
    if names is None:
        check_position(file, images, count, file.lists(count))
    if not keys:
        is_text = subjects.dtype.kind == "U"
        keys = subjects.tolist() if is_text else [f"rdm{n + 1}" for n in range(len(subjects))]
    if chosen := file.choices.get("name"):
        kept = _named(file, subjects, chosen)
        squares, subjects, keys = squares[kept], subjects[kept], list(compress(keys, kept))
    elif len(regions := {own.split("|")[0] for own in map(str, subjects) if "|" in own}) > 1:
        example = file.spelled(f"name={min(regions).strip()}")
        raise file.error(f"holds RDMs of {len(regions)} regions. Choose one, as in {example}.")

    rows = match_rows(file, images, names)
    if names and key == "table" and sorted(file.headers) == sorted(names):
        squares = squares[..., [file.headers.index(own) for own in names]]
    if not is_stacked:
        whole = np.array([_symmetric(file, square)[np.ix_(rows, rows)] for square in squares])
        _check_subjects(file, whole, dim, "last" if axis else "first")
    return squares, subjects, keys, rows


def _dissimilarities(file: NumberFile, key: str, given: FloatArray) -> FloatArray:
    """Whole, symmetric RDMs. Similarities are converted if the user says that they are such."""
    squares = np.array([_symmetric(file, square) for square in given])
    pairs = np.ma.masked_invalid(np.where(np.eye(squares.shape[1]), np.nan, squares))
    chosen, kinds = file.choices.get("values"), ["similarities", "dissimilarities"]
    if chosen not in (None, *kinds):
        raise file.error(f"cannot have values={chosen}. {suggest(chosen, kinds)}")
    if chosen == "similarities":
        return np.where(np.isnan(squares), np.nan, (np.fmax(1, pairs.max()) - pairs).filled(0))
    if chosen or not pairs.count():
        return squares
    middles = np.array([np.median(own.compressed()) if own.count() else 0 for own in pairs]).clip(0)
    transitivity = _transitivity(pairs.mean(axis=0))
    words = " ".join([file.path.stem, key, file.choices.get("sheet", ""), *file.headers[:1]])
    if ((given.diagonal(0, 1, 2) > middles[:, None]).mean(axis=1) > 0.5).any():
        doubt = "its diagonal is high"
    elif transitivity > _CLEAR:
        doubt = "two images that have high values with a third have a high value with each other"
    elif transitivity > -_CLEAR and _SIMILARITY.search(words):
        doubt = "its name says so"
    else:
        return squares
    raise file.error(
        f"probably holds similarities, since {doubt}. If high values mean that images are alike, "
        f"write {file.spelled('values=similarities')}; if not, `values=dissimilarities`."
    )


def _transitivity(square: Any) -> float:
    """A z score that is positive for similarities, negative for distances, and near 0 for noise.

    Two images that resemble a third resemble each other. So once each image's mean is removed, the
    product of the three similarities in a triangle of images tends to be positive.
    """
    means = square.mean(axis=0)
    centred = (square - means - means[:, None] + square.mean()).filled(0)
    centred /= abs(centred).max() or 1
    total, variance = ((own @ own * own).sum() for own in (centred, centred**2))
    return float(total / np.sqrt(6 * variance)) if variance else 0.0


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
) -> tuple[FloatArray, NDArray[Any], list[str]]:
    """Keep the vectors that are subjects' RDMs, and return them with their labels and headers.

    Vectors of names or counters are dropped by the same rule as the columns of a table.
    """
    columns, subjects, headers, lists = measured_columns(file, images, stack.T, dim, {})
    listed = [
        key
        for key, own in {**lists, **file.lists(len(columns))}.items()
        # An ignored list still matters if it tells all the pairs apart.
        if is_varied(own) and (key not in file.listed("ignore") or len(set(own)) == len(own))
    ]
    if listed and file.choices.get("pairs") is None:
        raise file.error(
            f"lists {' and '.join(listed[:3])} beside its pairs, which could say which images each "
            "pair has. Name the two images in two columns; or, if the pairs are in the order of "
            f"pdist, write {file.spelled('pairs=pdist')}."
        )
    return columns.T, subjects, headers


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


def _named(file: NumberFile, names: NDArray[Any], chosen: str) -> list[bool]:
    """Whether each name is `chosen`, or contains it between bars, as `hIT | BE` has `hIT`."""
    parts = [[own, *map(str.strip, own.split("|"))] for own in map(str, names)]
    if not any(kept := [chosen in own for own in parts]):
        raise file.error(f"has no RDM named {chosen!r}. {suggest(chosen, names)}")
    return kept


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
    whole = np.zeros_like(square)
    whole[pairs] = values
    return whole + whole.T


def _pairs(images: int) -> int:
    return images * (images - 1) // 2

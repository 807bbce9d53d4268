"""The exhaustive search over pairs of boxes (Balas & Sinha 2006, section 2).

One pass of the kernel computes both the unrectified and the rectified ROC area of an operator. So
every block of `search: all` holds both, and only the stages that read the blocks depend on
`rectified`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from sweep import (
    Context,
    ImageBlocks,
    ImageParameters,
    Items,
    Labels,
    Mosaic,
    Node,
    Nodes,
    Part,
    Replicate,
    Variable,
    experiment,
    load_images,
    rng,
    stage,
)
from sweep.errors import DataError, SpecError
from sweep.experiments import cohorts
from sweep.experiments.cohorts import Cohort, Subtracted
from sweep.for_experiments import Trial
from sweep.images import decode, open_images, resize
from sweep.vision.arrays import BoolArray, FloatArray, IntArray
from sweep.vision.operators import boxes
from sweep.vision.operators.top_k import BINS, TopK, dissimilar, merge, top_k_of

MAX_OPERATORS = 10**11
MAX_KEPT_SCORES = 10**8
#: `max_correlation` chooses among this many of the best operators.
CANDIDATES = 200_000
#: How many operators are sampled for the histogram of `search: best`.
SAMPLE = 100_000

# One call of the kernel scores `_RANGE` operators, which fill one block of scores. A block that
# keeps only the best operators is always small, so it covers several calls and makes fewer tasks.
_RANGE, _FEWEST_CALLS, _MOST_BLOCKS = 2**19, 3, 1000
# A block of `search: best` pairs this many boxes with all later ones.
_FIRST_BOXES = 512
_SECONDS_PER_RESPONSE, _SECONDS_PER_BOUNDED_RESPONSE = 1e-9, 6e-11


#: Whether boxes may cover each cell of the grid, row by row.
Mask = tuple[tuple[bool, ...], ...] | None


class OperatorSearch(ImageParameters):
    identities: int | tuple[str, ...] = 21
    """The people to search on: a number to draw at random, or a list of labels."""
    rectified: bool = True
    """Score the absolute value of each response."""
    images_per_identity: int = Field(5, ge=2, le=1000)
    """Use the first N images of each identity. Identities with fewer images are left out."""
    grid_shape: tuple[PositiveInt, PositiveInt] = (11, 9)
    """Rows and columns of the grid of block means on which boxes lie."""
    search: Literal["all", "best"] = "all"
    """`best` finds the same `top` operators without scoring the rest, and so is far faster on a
    fine grid.

    It keeps no `aprime`, and its `histogram` counts a seeded sample of 100,000 operators.
    """
    top: int = Field(100, ge=1, le=100_000)
    """How many of the best operators to describe, and to test on held-out identities."""
    max_correlation: float = Field(1, gt=0, le=1)
    """Skip an operator if its responses to the difference images have a higher absolute correlation
    than this with the responses of a better operator in the list. 1 skips none."""
    mask: str | None = None
    """Keep boxes inside `oval`, the ellipse that fills the grid, or inside the white part of this
    picture, which is stretched to the images' size. Other operators score NaN."""
    held_out: int = Field(100, ge=0)
    """Test on the first N of the identities that were not searched, or on all if there are
    fewer."""
    all_scores: bool = True
    """With `search: all`, keep every operator's `aprime`, if there are at most 100 million."""
    draw: Annotated[int, Replicate(resamples=True)] = Field(0, ge=0)
    """Which random draw of the identities."""
    shuffle: Annotated[int, Replicate(reference=0)] = Field(0, ge=0)
    """Which permutation of the images among the searched people; 0 is the real labels."""
    ordering: Annotated[int, Replicate()] = Field(0, ge=0)
    """Which random order of the searched people, which decides the direction of each subtraction. 0
    is the order in which they are listed."""


def _held_out(outcomes: str) -> Items:
    return Items(outcomes, unit="held_out_identity", sample="identity")


VARIABLES = {
    "aprime": Variable(
        "A′ of each pair of boxes, in np.triu_indices order", ("operator",), optional=True
    ),
    "boxes": Variable("each box in grid cells, half-open", ("box", "side")),
    "single_aprime": Variable("A′ of each box alone", ("box",)),
    "bin": Variable(f"middle of a bin of A′, {0.5 / BINS} wide", ("bin",)),
    "histogram": Variable("number of operators, or of sampled ones, in each bin of A′", ("bin",)),
    "histogram_note": Variable("the sample that the histogram counts, if it is one", optional=True),
    "top_operator": Variable("number of each of the best operators", ("rank",)),
    "top_boxes": Variable("its positive and negative box, in grid cells", ("rank", "lobe", "side")),
    "top_shape": Variable("its class of shape", ("rank",)),
    "top_aprime": Variable("its A′ on the searched identities", ("rank",)),
    "top_held_out_aprime": Variable(
        "its A′ on held-out identities, direction fixed",
        ("rank",),
        items=_held_out("top_held_out_outcome"),
    ),
    "shape_count": Variable("number of the best operators in each class", ("shape_class",)),
    "best_aprime": Variable("A′ of the best pair of boxes"),
    "best_single_aprime": Variable("A′ of the best single box"),
    "top_mean_aprime": Variable("mean A′ of the best operators"),
    "held_out_aprime": Variable(
        "their mean A′ on held-out identities, direction fixed", items=_held_out("held_out_outcome")
    ),
    "held_out_identity": Variable(
        "the held-out identities", ("held_out_person",), ragged=True, optional=True
    ),
    "held_out_outcome": Variable(
        "the person's pseudo-value of `held_out_aprime`",
        ("held_out_person",),
        ragged=True,
        optional=True,
    ),
    "top_held_out_outcome": Variable(
        "the person's pseudo-value of `top_held_out_aprime`",
        ("rank", "held_out_person"),
        ragged=True,
        optional=True,
    ),
    "held_out_identities": Variable("number of held-out identities"),
    "held_out_note": Variable("why held-out scores are NaN, where they are"),
    "identity": Variable("the searched identities, in order", ("person",), ragged=True),
    "identity_digest": Trial.VARIABLES["identity_digest"],
    "mean_image": Variable("mean searched image under the grid", ("y", "x"), "grey levels"),
}
_HEADLINE = "best_aprime", "best_single_aprime", "top_mean_aprime", "held_out_aprime"


class _Search(NamedTuple):
    differences: Node
    #: Each value holds the `TopK` of one range of operators, at the index `int(rectified)`.
    leaders: Nodes
    #: Each value holds the counts (rectified, operator) of one range. It is empty unless all scores
    #: are kept.
    counts: Nodes
    #: For `search: best`, the `search_floor`, which also supplies the histogram.
    floor: Node | None = None


@experiment(
    OperatorSearch,
    VARIABLES,
    headline=_HEADLINE,
    figures="sweep.report.experiments.operator_search:exhibits",
)
def operator_search(p: OperatorSearch, context: Context) -> list[Part]:
    """Score every pair of boxes by how well it tells images of one person from those of two."""
    images, grid = load_images(p, context), p.grid_shape
    searched, held_out = _cohorts(p, context, images)
    shape = images.common_shape(searched.all_rows + held_out.all_rows)
    operators = _operator_count(grid, shape)
    mask, allowed, notes = context.once(_mask, context, p.mask, grid, shape)
    top = min(p.top, allowed)
    depth = p.top if p.max_correlation == 1 else CANDIDATES
    keep_all = p.search == "all" and p.all_scores and operators <= MAX_KEPT_SCORES
    if p.search == "all":
        search = context.once(_search, images, searched, grid, depth, keep_all, mask)
    else:
        search = context.once(_best, images, searched, grid, depth, mask, p.rectified, p.seed)
    unseen = context.once(held_out.differences, images, grid, searched) if len(held_out) else None
    summary = search_summary(
        search.differences,
        search.leaders,
        unseen,
        p.rectified,
        (depth, top, p.max_correlation),
        mask,
        searched.names,
        [images.entries[own[0]].digest for own in searched.rows],
        *([search.floor] if search.floor else []),
    )
    singles, pixels = boxes.box_count(grid), images.pixels(searched.rows[0][:1])
    summary.costing(
        1.5e-8 * singles * sum(searched.pairs) + 1e-8 * operators * keep_all,
        disk=8 * singles + 4 * pixels + (170 + 4 * len(held_out)) * p.top,
    )
    parts: list[Part] = [summary, images.provenance, *notes, context.once(_coordinates, grid, top)]
    if keep_all:
        comparisons = math.prod(searched.pairs)
        tiles = Nodes(
            aprime_tile(block, p.rectified, comparisons, i * _RANGE, mask)
            for i, block in enumerate(search.counts)
        )
        parts.append(Mosaic("aprime", tiles, (operators,), "float64"))
    return parts


@stage(version=1)
def operator_scores(differences: Subtracted, start: int, stop: int) -> IntArray:
    from sweep.vision.operators.scores import range_counts

    found = _differences(differences)
    return range_counts(found, start, stop).astype(np.min_scalar_type(2 * found.comparisons))


@stage(version=1, kind="inline")
def kept_leaders(
    counts: IntArray, start: int, comparisons: int, top: int, mask: Mask
) -> list[TopK]:
    operators = np.arange(start, start + counts.shape[1])
    if (allowed := _allowed(mask, start, len(operators))) is not None:
        operators, counts = operators[allowed], counts[:, allowed]
    return [top_k_of(operators, row, comparisons, top) for row in counts]


@stage(version=1)
def operator_leaders(
    differences: Subtracted, start: int, stop: int, top: int, mask: Mask = None
) -> list[TopK]:
    from sweep.vision.operators.scores import range_counts

    found, best = _differences(differences), [merge([], 0, top)] * 2
    for first in range(start, stop, _RANGE):
        counts = range_counts(found, first, min(first + _RANGE, stop))
        latest = kept_leaders.function(counts, first, found.comparisons, top, mask)
        best = [merge(pair, found.comparisons, top) for pair in zip(best, latest, strict=True)]
    return best


@stage(version=1)
def search_floor(
    differences: Subtracted, rectified: bool, top: int, mask: Mask, seed: int
) -> dict[str, Any]:
    """Find a `margin` that the best `top` operators reach, and describe a random sample."""
    from sweep.vision.operators.best import find_floor, random_pairs

    found = _differences(differences)
    allowed = _allowed_boxes(mask, found.grid)
    sample = random_pairs(rng(seed, "operator sample"), allowed, SAMPLE)
    margin, histogram = find_floor(found, allowed, rectified, top, sample)
    total = math.comb(len(allowed), 2)
    note = f"a seeded sample of {SAMPLE:,} of the {total:,} operators" if total > SAMPLE else ""
    return {"margin": margin, "variables": {"histogram": histogram, "histogram_note": note}}


@stage(version=1)
def bounded_leaders(
    differences: Subtracted,
    floor: dict[str, Any],
    start: int,
    rectified: bool,
    top: int,
    mask: Mask,
) -> dict[int, TopK]:
    from sweep.vision.operators.best import best_from

    found = _differences(differences)
    allowed = _allowed_boxes(mask, found.grid)[start:]
    best = best_from(found, allowed, _FIRST_BOXES, rectified, top, floor["margin"])
    return {int(rectified): best}


@stage(version=1, kind="inline")
def aprime_tile(
    counts: IntArray, rectified: bool, comparisons: int, start: int, mask: Mask
) -> FloatArray:
    from sweep.vision.operators.scores import count_aprimes

    scores = count_aprimes(counts[int(rectified)], comparisons)
    if (allowed := _allowed(mask, start, len(scores))) is not None:
        scores[~allowed] = np.nan
    return scores


@stage(version=4)
def search_summary(
    differences: Subtracted,
    leaders: Sequence[list[TopK] | dict[int, TopK]],
    strangers: dict[str, Any] | None,
    rectified: bool,
    listing: tuple[int, int, float],
    mask: Mask,
    names: tuple[str, ...],
    digests: list[str],
    floor: dict[str, Any] | None = None,
) -> dict[str, Any]:
    from sweep.vision.operators.scores import (
        box_counts,
        count_aprimes,
        count_areas,
        pair_counts,
        person_areas,
    )

    found, row = _differences(differences), int(rectified)
    depth, top, max_correlation = listing
    best = merge((both[row] for both in leaders), found.comparisons, depth)
    if max_correlation < 1:
        best = _without_near_copies(best, found, top, max_correlation)
    pairs = boxes.operator_pairs(best["operators"], found.grid)
    lobes = boxes.all_boxes(found.grid)[pairs]
    shapes = boxes.shape_classes(lobes[:, 0], lobes[:, 1])
    scores = count_aprimes(best["counts"], found.comparisons)
    singles = count_aprimes(box_counts(found)[row], found.comparisons)
    if mask:
        singles[~boxes.boxes_within(np.array(mask))] = np.nan
    outcomes: dict[str, Any] = {}
    held_out = strangers["names"] if strangers else []
    if strangers and held_out:
        unseen, areas = (
            _differences(strangers["differences"]),
            count_areas(best["counts"], found.comparisons),
        )
        tested = count_aprimes(
            pair_counts(unseen, pairs)[row], unseen.comparisons, search_areas=areas
        )
        own = person_areas(unseen, lobes, rectified, len(held_out))
        own = np.where(areas[:, None] >= 0.5, own, 1 - own)
        outcomes = {
            "held_out_identity": held_out,
            "held_out_outcome": own.mean(axis=0).astype(np.float32),
            "top_held_out_outcome": own.astype(np.float32),
        }
    else:
        tested = np.full_like(scores, np.nan)
    return {
        "single_aprime": singles,
        "histogram": best["histogram"],
        "top_operator": best["operators"],
        "top_boxes": lobes,
        "top_shape": np.take(boxes.SHAPES, shapes),
        "top_aprime": scores,
        "top_held_out_aprime": tested,
        "shape_count": np.bincount(shapes, minlength=len(boxes.SHAPES)),
        "best_aprime": scores[0],
        "best_single_aprime": np.nanmax(singles),
        "top_mean_aprime": scores.mean(),
        "held_out_aprime": tested.mean(),
        "held_out_identities": len(held_out),
        "held_out_note": "" if held_out else "fewer than two identities are held out",
        "identity": names,
        "identity_digest": digests,
        "mean_image": differences["mean_image"],
        **outcomes,
        **(floor["variables"] if floor else {}),
    }


def _without_near_copies(best: TopK, found: boxes.Differences, top: int, most: float) -> TopK:
    lobes = boxes.all_boxes(found.grid)[boxes.operator_pairs(best["operators"], found.grid)]
    integral = boxes.integral_images(np.vstack([found.intra, found.inter]))
    parts = np.array_split(lobes, math.ceil(len(lobes) * integral.shape[-1] / 2**20))
    responses = (np.subtract(*boxes.box_means(integral, part)).T for part in parts)
    if len(kept := dissimilar(responses, most, top)) < top:
        raise DataError(
            f"only {len(kept)} of the best {len(lobes):,} operators correlate at most {most:g} "
            f"with one another. Lower `top` to {len(kept)}, or raise `max_correlation`."
        )
    return best | {"operators": best["operators"][kept], "counts": best["counts"][kept]}


def _allowed(mask: Mask, start: int, count: int) -> BoolArray | None:
    """Whether each of a range of operators has both boxes inside the mask, if there is one."""
    if not mask:
        return None
    pairs = boxes.operator_pairs(np.arange(start, start + count), (len(mask), len(mask[0])))
    allowed: BoolArray = np.logical_and(*boxes.boxes_within(np.array(mask))[pairs.T])
    return allowed


def _allowed_boxes(mask: Mask, grid: tuple[int, int]) -> IntArray:
    return np.flatnonzero(boxes.boxes_within(np.array(mask) if mask else np.ones(grid, bool)))


def _mask(
    context: Context, name: str | None, grid: tuple[int, int], shape: tuple[int, int]
) -> tuple[Mask, int, list[Labels]]:
    """The mask, how many operators it allows, and a note of its file."""
    if name is None:
        return None, boxes.operator_count(grid), []
    if name == "oval":
        y, x = ((2 * np.arange(n) + 1) / n - 1 for n in grid)
        cells, notes = np.hypot(y[:, None], x) <= 1, []
    elif context.path(name).is_file():
        picture = open_images(name, base=context.base)
        levels = resize(decode(picture.entries[0]), *shape)[None]
        blocks = boxes.cut_blocks(levels, grid, (shape[0] // grid[0], shape[1] // grid[1]))
        # The threshold is half of the brightest pixel, since masks are often saved as 0 and 1.
        cells = blocks.mean(axis=(0, 2, 4)) > levels.max() / 2
        notes = [Labels({name: {"sha256": picture.digest}})]
    else:
        raise SpecError(f"mask: {name} is not a file. Give a black and white picture, or `oval`.")
    if not (allowed := math.comb(int(boxes.boxes_within(cells).sum()), 2)):
        raise SpecError(f"the white of {name} covers fewer than two cells of the grid. Widen it.")
    return tuple(map(tuple, cells.tolist())), allowed, notes


def _differences(block: Subtracted) -> boxes.Differences:
    return boxes.Differences(block["intra"], block["inter"])


def _cohorts(p: OperatorSearch, context: Context, images: ImageBlocks) -> tuple[Cohort, Cohort]:
    """The searched identities and the held-out identities. A lone held-out identity is dropped."""
    everyone = context.once(cohorts.eligible, images, p.images_per_identity)
    if isinstance(p.identities, int):
        searched = cohorts.drawn(everyone, p.identities, p.seed, p.draw)
    elif p.draw:
        raise SpecError("a list of `identities` leaves nothing to `draw`. Give a number instead.")
    else:
        searched = cohorts.listed(everyone, p.identities, images)
    if p.shuffle and not p.rectified:
        raise SpecError(
            "unrectified scores depend on the order of subtraction, so a `shuffle` of the labels "
            "is not a valid control. Set `rectified: true`, or sweep `ordering` instead."
        )
    held_out = context.once(cohorts.strangers, everyone, searched, images, p.held_out)
    if p.ordering:
        searched = searched.reordered(p.seed, p.ordering)
    if p.shuffle:
        searched = searched.shuffled(p.seed, p.shuffle)
    return searched, held_out if len(held_out) >= 2 else held_out.take([])


def _operator_count(grid: tuple[int, int], shape: tuple[int, int]) -> int:
    named = f"a {grid[0]}×{grid[1]} grid"
    if grid[0] > shape[0] or grid[1] > shape[1]:
        raise SpecError(
            f"{named} is finer than images of {shape[0]}×{shape[1]} px. Lower `grid_shape`."
        )
    if not 1 <= (count := boxes.operator_count(grid)) <= MAX_OPERATORS:
        raise SpecError(
            f"{named} has {count:,} operators. "
            f"Choose a `grid_shape` that has from 1 to {MAX_OPERATORS:,}."
        )
    return count


def _search(
    images: ImageBlocks, cohort: Cohort, grid: tuple[int, int], top: int, keep_all: bool, mask: Mask
) -> _Search:
    differences, total = cohort.differences(images, grid), boxes.operator_count(grid)
    step = _RANGE * (1 if keep_all else max(_FEWEST_CALLS, total // _RANGE // _MOST_BLOCKS))
    responses, comparisons = sum(cohort.pairs), math.prod(cohort.pairs)
    memory = 64 * _RANGE + 100 * boxes.box_count(grid) + 48 * responses * math.prod(grid)
    leaders, counts = [], []
    for start in range(0, total, step):
        stop = min(start + step, total)
        seconds = _SECONDS_PER_RESPONSE * responses * (stop - start)
        if keep_all:
            block = operator_scores(differences, start, stop)
            counts.append(block.costing(seconds, disk=8 * (stop - start), memory=memory))
            leaders.append(kept_leaders(block, start, comparisons, top, mask))
        else:
            block = operator_leaders(differences, start, stop, top, *([mask] if mask else []))
            leaders.append(block.costing(seconds, disk=32 * top + 16 * BINS, memory=memory))
    return _Search(differences, Nodes(leaders), Nodes(counts))


def _best(
    images: ImageBlocks,
    cohort: Cohort,
    grid: tuple[int, int],
    top: int,
    mask: Mask,
    rectified: bool,
    seed: int,
) -> _Search:
    differences, n_boxes = cohort.differences(images, grid), len(_allowed_boxes(mask, grid))
    responses, total = sum(cohort.pairs), math.comb(n_boxes, 2)
    memory = 200 * _RANGE + 500 * boxes.box_count(grid)
    memory += responses * (64 * math.prod(grid) + 4 * _FIRST_BOXES)
    # Scoring listed operators takes twice as long as scoring a range.
    listed = 2 * _SECONDS_PER_RESPONSE * responses
    floor = search_floor(differences, rectified, top, mask, seed).costing(
        listed * min(SAMPLE + 8 * top, total), disk=8 * BINS, memory=memory + 400 * top
    )
    each = _SECONDS_PER_BOUNDED_RESPONSE * responses + listed * min(10 * top / total, 1)
    leaders = []
    for start in range(0, n_boxes - 1, _FIRST_BOXES):
        count = min(_FIRST_BOXES, n_boxes - 1 - start)
        operators = count * (n_boxes - start - (count + 1) / 2)
        block = bounded_leaders(differences, floor, start, rectified, top, mask)
        disk = 32 * top * operators / total + 8 * BINS
        leaders.append(block.costing(each * operators, disk=disk, memory=memory))
    return _Search(differences, Nodes(leaders), Nodes([]), floor)


def _coordinates(grid: tuple[int, int], top: int) -> Labels:
    return Labels(
        boxes=boxes.all_boxes(grid),
        side=["top", "bottom", "left", "right"],
        lobe=["positive", "negative"],
        rank=np.arange(1, top + 1),
        bin=0.5 + (np.arange(BINS) + 0.5) / (2 * BINS),
        shape_class=boxes.SHAPES,
    )

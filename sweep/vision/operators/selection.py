"""Choosing, from many candidate operators, a few that tell people apart.

Responses are (image, candidate). Both methods learn from the task that will be tested: a probe
must lie nearer to the gallery image of its own person than to those of the others.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.compiled import inlined, kernel
from sweep.vision.neighbours import Distance
from sweep.vision.simd import LANES, full, load, magnitude, multiply_add, store

#: How much a difference of one standard deviation in one operator adds to a distance. These values
#: were chosen on validation images.
STEPS = {"l1": 0.3, "l2": 0.05}
SHORTLIST = 20

# A pair with less than this fraction of the largest weight would vanish in a float32 sum.
_NEGLIGIBLE = 1e-7
# Keeps the odds of a trial from all rounding to 0, however distant its probe is.
_LEAST_EXPONENT = -500
# This many candidates of every image stay in the cache while all the pairs are visited.
_CANDIDATES_AT_ONCE = 4 * LANES


@dataclass(frozen=True, slots=True, eq=False)
class Lineups:
    """Recognition trials, each of one probe and one gallery image of every person.

    Attributes
    ----------
    pairs : (pair, 2) the rows of two images that some trial compares, each pair once.
    trials : (person, trial) the pair that holds the probe and that person's gallery image.
    answers : (trial,) the person whom the probe shows.
    """

    pairs: IntArray
    trials: IntArray
    answers: IntArray

    @classmethod
    def of(cls, people: IntArray, galleries: IntArray, probes: IntArray) -> "Lineups":
        """Make a trial of each probe with each gallery that does not contain that probe.

        `probes` and `galleries` (gallery, person) hold rows of the image set.

        `people` (image,) numbers the person in each row, as the columns of `galleries` do.
        """
        gallery, probe = np.nonzero(galleries[:, people[probes]] != probes)
        known, unknown = galleries[gallery].T, probes[probe]
        codes = np.minimum(known, unknown) * len(people) + np.maximum(known, unknown)
        distinct, trials = np.unique(codes, return_inverse=True)
        pairs = np.column_stack(np.divmod(distinct, len(people)))
        return cls(pairs, trials.reshape(codes.shape), people[unknown])

    @property
    def correct(self) -> tuple[IntArray, IntArray]:
        """The index into `trials` of each probe's own person."""
        return self.answers, np.arange(len(self.answers))


def unit_scales(responses: FloatArray) -> FloatArray:
    """The factor that gives each candidate a standard deviation of 1, or 0 if it is constant."""
    deviations = responses.std(axis=0, dtype=np.float64)
    scales: FloatArray = 1 / np.where(deviations > 0, deviations, np.inf)
    return scales


def candidate_aprimes(responses: FloatArray, lineups: Lineups) -> FloatArray:
    """The chance that a response differs less within a person than between two people.

    A tie counts as one half.
    """
    is_same = np.zeros(len(lineups.pairs), bool)
    is_same[lineups.trials[lineups.correct]] = True
    same, other = (lineups.pairs[own].astype(np.uint32) for own in (is_same, ~is_same))
    counts = []
    for values in np.ascontiguousarray(responses.T):
        within, between = _gaps(values, same), _gaps(values, other)
        within.sort()
        between.sort()
        counts.append(_count_below(within, between))
    aprimes: FloatArray = 1 - np.array(counts) / (2 * len(same) * len(other))
    return aprimes


def forward_selection(
    responses: FloatArray, lineups: Lineups, size: int, distance: Distance
) -> IntArray:
    """Choose `size` candidates greedily, adding the one that most improves the bank each time.

    In a trial, a softmax of the distances gives each person a probability. The objective (`aims`)
    is the sum over trials of the square root of the correct person's probability. Its gradient is
    greatest for the pairs that the bank still confuses. Unlike the gradient of a logarithm, it
    fades for hopeless probes, such as black images. The gradient ranks all candidates, and the
    objective itself decides among the best few.
    """
    scaled = np.ascontiguousarray(responses * unit_scales(responses), np.float32)
    power, step = {"l1": 1, "l2": 2}[distance], STEPS[distance]
    chances = np.full(lineups.trials.shape, 1 / len(lineups.trials))
    chosen, correct = np.empty(0, np.int64), lineups.correct
    # The two images of each comparison, (trial, person, 2).
    compared = lineups.pairs.astype(np.uint32)[lineups.trials.T.copy()]

    def aims(candidates: IntArray, *, update: bool = False) -> FloatArray:
        values = np.ascontiguousarray(scaled[:, candidates], np.float64)
        return _aims(values, compared, lineups.answers, chances, power, step, update)

    for _ in range(size):
        # The correct person's gradient is the negated sum of the other people's gradients, because
        # computing 1 − p directly would round to 0.
        slopes = chances * np.sqrt(chances[correct])
        slopes[correct] = 0
        slopes[correct] = -slopes.sum(axis=0)
        weights = np.bincount(lineups.trials.ravel(), slopes.ravel())
        largest = abs(weights).max()
        live = abs(weights) > _NEGLIGIBLE * largest
        gains = weighted_gaps(scaled, lineups.pairs[live], weights[live] / largest, power)
        ranked = np.argsort(-gains, kind="stable")
        shortlist = ranked[~np.isin(ranked, chosen)][:SHORTLIST]
        chosen = np.append(chosen, shortlist[aims(shortlist).argmax()])
        aims(chosen[-1:], update=True)
    return chosen


@kernel
def weighted_gaps(
    responses: FloatArray, pairs: IntArray, weights: FloatArray, power: int
) -> FloatArray:
    """For each candidate, the sum over pairs of weight × |difference| ** power (1 or 2)."""
    count, width = responses.shape[1], _CANDIDATES_AT_ONCE
    totals, block = (
        np.empty(count + width, np.float32),
        np.zeros((len(responses), width), np.float32),
    )
    for start in range(0, count, width):
        for image in range(len(block)):
            for i in range(min(width, count - start)):
                block[image, i] = responses[image, start + i]
        a = b = c = d = full(0)
        for pair in range(len(pairs)):
            first, second, weight = (
                pairs[pair, 0] * width,
                pairs[pair, 1] * width,
                full(weights[pair]),
            )
            a = _add_gap(a, block, first, second, weight, power)
            b = _add_gap(b, block, first + LANES, second + LANES, weight, power)
            c = _add_gap(c, block, first + 2 * LANES, second + 2 * LANES, weight, power)
            d = _add_gap(d, block, first + 3 * LANES, second + 3 * LANES, weight, power)
        for i, sums in enumerate((a, b, c, d)):
            store(totals, start + i * LANES, sums)
    return totals[:count]


@inlined
def _add_gap(sums: Any, block: FloatArray, first: int, second: int, weight: Any, power: int) -> Any:
    gap = load(block, first) - load(block, second)
    return multiply_add(weight, magnitude(gap) if power == 1 else gap * gap, sums)


@kernel
def _aims(
    values: FloatArray,
    compared: IntArray,
    answers: IntArray,
    chances: FloatArray,
    power: int,
    step: float,
    update: bool,
) -> FloatArray:
    """The objective that would result from adding each candidate in `values`.

    With `update`, `chances` is overwritten with the probabilities for the first candidate.
    """
    people, count = len(chances), values.shape[1]
    odds, sums, aims = np.empty((people, count)), np.empty(count), np.zeros(count)
    flat = odds.ravel()
    for trial in range(len(compared)):
        for person in range(people):
            first, second = compared[trial, person, 0], compared[trial, person, 1]
            for i in range(count):
                odds[person, i] = values[first, i] - values[second, i]
        # Adding to the distances multiplies the odds.
        for i in range(len(flat)):
            flat[i] = _exp(-step * (abs(flat[i]) if power == 1 else flat[i] * flat[i]))
        sums[:] = 0
        for person in range(people):
            chance = chances[person, trial]
            for i in range(count):
                odds[person, i] *= chance
                sums[i] += odds[person, i]
        for i in range(count):
            aims[i] += np.sqrt(odds[answers[trial], i] / sums[i])
        for person in range(people if update else 0):
            chances[person, trial] = odds[person, 0] / sums[0]
    return aims


@inlined
def _exp(x: float) -> float:
    """exp(x), as the series for exp(x / 2¹⁰) squared ten times. Unlike libm's, it vectorises.

    It is good to 12 digits from 0 to −20, and to 9 at −50, where the odds no longer count.
    """
    x = max(x, _LEAST_EXPONENT) / 2**10
    square = x * x
    tail = 1 / 24 + x * (1 / 120) + square * (1 / 720)
    y = 1 + x + square * (1 / 2 + x * (1 / 6) + square * tail)
    for _ in range(10):
        y *= y
    return y


@kernel
def _gaps(values: FloatArray, pairs: IntArray) -> FloatArray:
    gaps = np.empty(len(pairs), values.dtype)
    for i in range(len(pairs)):
        gaps[i] = abs(values[pairs[i, 0]] - values[pairs[i, 1]])
    return gaps


@kernel
def _count_below(within: FloatArray, between: FloatArray) -> int:
    """Over all pairs from two sorted arrays, count 2 if `between` is smaller and 1 for a tie."""
    count = below = up_to = 0
    for gap in within:
        while below < len(between) and between[below] < gap:
            below += 1
        up_to = max(up_to, below)
        while up_to < len(between) and between[up_to] == gap:
            up_to += 1
        count += below + up_to
    return count

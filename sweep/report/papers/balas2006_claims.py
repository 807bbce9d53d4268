"""What Balas & Sinha 2006 assert, each put to a stated test on the stored results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise, product
from operator import gt
from typing import Any

import xarray as xr

from sweep.errors import SpecError
from sweep.report.cases import cases, where
from sweep.report.exhibits import Claim, judge
from sweep.report.experiments import operator_search as search
from sweep.results.comparisons import holm
from sweep.results.estimates import estimate, plus_minus
from sweep.results.scores import Scores, scores_of

Results = Mapping[str, Any]
Outcome = tuple[str, bool]

TASKS = "faces", "objects"
PORTRAITS = {"stability": "Stirling", "stability_london": "London"}

_PAIRED = (
    "The 95% interval of every paired difference, as `sweep compare` gives it, must lie above 0."
)
_OWN_CHECK = ""


def need(results: Results, sweep: str) -> xr.Dataset:
    """Return a stored sweep. Raise unless it is a single dataset with no missing points."""
    result = results[sweep]
    if not isinstance(result, xr.Dataset):
        raise SpecError(f"{sweep} is split into groups; see its own section.")
    if result.attrs["missing_points"]:
        raise SpecError(f"Some points of {sweep} failed. Run it again.")
    return result


def stored(results: Results, sweeps: Sequence[str]) -> list[str]:
    """The names in `sweeps` that the store has.

    If it has none, the first name is returned, so that `need` reports it as missing.
    """
    return [sweep for sweep in sweeps if sweep in results] or [sweeps[0]]


def suffix(sweep: str) -> str:
    """The suffix for the names of the exhibits of one sweep in `PORTRAITS`."""
    return sweep.removeprefix("stability").replace("_", "-")


def pixel_accuracy(results: Results, task: str, block_px: int = 1, pca: bool = False) -> xr.Dataset:
    """One of a task's pixel baselines."""
    result = need(results, f"{task}_pixels")
    for at in cases(result.accuracy).values():
        own = result.isel(at)
        if own.block_px == block_px and (str(own.components.item()) != "null") == pca:
            return own
    raise SpecError(f"{task}_pixels lacks that baseline.")


def claims(results: Results) -> Iterator[Claim]:
    yield from _search_claims(results)
    for task in TASKS:
        yield from _bank_claims(results, task)
    yield from _baseline_claims(results)
    for sweep in stored(results, list(PORTRAITS)):
        yield from _stability_claims(results, sweep)


def _search_claims(results: Results) -> Iterator[Claim]:
    def found(rectified: bool) -> xr.Dataset:
        return where(need(results, "search"), rectified=rectified)

    def draws(rectified: bool) -> xr.Dataset:
        return where(need(results, "search_draws"), rectified=rectified)

    def over_draws(variable: str, rectified: bool) -> str:
        if "search_draws" not in results:
            return ""
        return f"; over draws, {estimate(scores_of(draws(rectified), variable)).text()}"

    def in_draws(test: Callable[[xr.Dataset, xr.Dataset], bool]) -> str:
        """Say in how many draws of people a test passes. The test gets both kinds of search."""
        if "search_draws" not in results:
            return ""
        both = draws(True), draws(False)
        passes = [test(*(one.sel(draw=draw) for one in both)) for draw in both[0].draw]
        return f"; holds in {sum(passes)} of {len(passes)} draws"

    def best(rectified: bool) -> Outcome:
        value = found(rectified).best_aprime.item()
        return f"{value:.3f}{over_draws('best_aprime', rectified)}", abs(value - 0.71) <= 0.03

    def pairs_win(rectified: bool) -> Outcome:
        def means(one: xr.Dataset) -> tuple[float, float]:
            return one.top_mean_aprime.item(), search.best_singles(one).mean().item()

        pairs, singles = means(found(rectified))
        others = in_draws(lambda rect, plain: gt(*means(rect if rectified else plain)))
        return f"{pairs:.3f} against {singles:.3f}{others}", pairs > singles

    def generalise(rectified: bool) -> Outcome:
        if reason := found(rectified).held_out_note.item():
            raise SpecError(f"{reason.capitalize()}.")
        scores = found(rectified).top_held_out_aprime
        text = f"{scores.mean():.3f}, from {scores.min():.3f} to {scores.max():.3f}"
        return text + over_draws("held_out_aprime", rectified), bool((scores > 0.5).mean() >= 0.95)

    def shapes(names: list[str], test: Callable[[float, float], bool]) -> Outcome:
        def share(one: xr.Dataset) -> float:
            return float(one.shape_count.sel(shape_class=names).sum() / one.sizes["rank"])

        shares = share(found(True)), share(found(False))
        others = in_draws(lambda *both: test(*map(share, both)))
        return f"{shares[0]:.0%} rectified, {shares[1]:.0%} unrectified{others}", test(*shares)

    def significant() -> Outcome:
        result = need(results, "search_shuffles")
        null, real = search.null_scores(result), result.best_aprime.sel(shuffle=0).item()
        if (level := search.threshold(null)) is None:
            raise SpecError("A 5% threshold needs 19 permutations or more.")
        p = (1 + (null >= real).sum()) / (1 + len(null))
        return f"{real:.3f} against {level:.3f}; p = {p:.2g} ({len(null)} shuffles)", real > level

    for rectified, kind in (False, "Unrectified"), (True, "Rectified"):
        yield judge(
            f"{kind}, the best operator scores about 0.71",
            "0.71",
            partial(best, rectified),
            "A′ must be within 0.03.",
            "figure-3",
        )
        yield judge(
            f"{kind}, two boxes discriminate better than one",
            "Figure 3",
            partial(pairs_win, rectified),
            "Compares the mean A′ of the best two-box operators with that of the best single "
            "boxes.",
            "figure-3",
        )
        yield judge(
            f"{kind}, the best operators work on new people",
            _OWN_CHECK,
            partial(generalise, rectified),
            "95% of the best operators must score above 0.5 on held-out identities.",
            "figure-3",
        )
    yield judge(
        "Centre-surround operators rank high, rectified or not",
        "several top slots",
        partial(shapes, ["centre-surround"], lambda *shares: min(shares) >= 0.03),
        "They must make up 3% or more of both the rectified and the unrectified list.",
        "figure-2",
    )
    yield judge(
        "Dissociated dipoles are prevalent, mainly unrectified",
        "Figure 2",
        partial(shapes, ["dissociated dipole"], lambda rect, plain: plain > max(rect, 0.1)),
        "They must make up over 10% of the unrectified list, and a larger share than in the "
        "rectified list.",
        "figure-2",
    )
    yield judge(
        "Edges and lines dominate the rectified operators",
        "Figure 2",
        partial(shapes, ["edge", "line"], lambda rect, _: rect > 0.5),
        "They must make up over half of the list. Any pair of touching boxes that fits no other "
        "class counts as an edge.",
        "figure-2",
    )
    yield judge(
        "The best rectified operator beats the best by chance",
        _OWN_CHECK,
        significant,
        "It must exceed the 5% threshold of the best scores under shuffled labels.",
        "resampling",
    )


def _bank_claims(results: Results, task: str) -> Iterator[Claim]:
    def banks(lobe_norm: str = "printed") -> xr.Dataset:
        return where(need(results, task), lobe_norm=lobe_norm)

    def ordered(*pairs: tuple[int, int], lobe_norm: str = "printed") -> Outcome:
        return _exceeds(banks(lobe_norm), "accuracy", "separation", pairs)

    def surround_helps() -> Outcome:
        alone = scores_of(need(results, f"{task}_single_lobe"), "accuracy")
        return _positive(scores_of(where(banks(), separation=0), "accuracy") - alone, points=True)

    tests: list[tuple[str, str, Callable[[], Outcome], str]] = [
        (
            "centre-surround and nonlocal operators beat local ones",
            "Figure 7",
            partial(ordered, (0, 3), (6, 3), (9, 3)),
            "figure-7",
        ),
        (
            "centre-surround beats nonlocal",
            "slightly",
            partial(ordered, (0, 6), (0, 9)),
            "figure-7",
        ),
        ("a separation of 9σ beats 6σ", "Figure 7", partial(ordered, (9, 6)), "figure-7"),
        (
            "kurtosis falls as the lobes move from 3σ to 9σ apart",
            "significantly",
            lambda: _exceeds(banks(), "kurtosis", "separation", [(3, 6), (6, 9)]),
            "kurtosis",
        ),
        (
            "centre-surround still beats local when its lobes cancel",
            _OWN_CHECK,
            partial(ordered, (0, 3), lobe_norm="unit"),
            "lobe-norm",
        ),
        ("centre-surround beats its centre alone", _OWN_CHECK, surround_helps, "baselines"),
    ]
    for claim, paper, test, exhibit in tests:
        yield judge(f"On {task}, {claim}", paper, test, _PAIRED, exhibit)


def _baseline_claims(results: Results) -> Iterator[Claim]:
    def blocks_help() -> Outcome:
        whole, coarse = (pixel_accuracy(results, "faces", block) for block in (1, 8))
        gain = scores_of(coarse, "accuracy") - scores_of(whole, "accuracy")
        text, holds = _positive(gain, points=True)
        return f"{whole.accuracy.item():.1%} to {coarse.accuracy.item():.1%}: {text}", holds

    def eigenfaces_win() -> Outcome:
        banks = scores_of(where(need(results, "faces"), lobe_norm="printed"), "accuracy")
        eigenfaces = scores_of(pixel_accuracy(results, "faces", pca=True), "accuracy")
        return _positive(eigenfaces - banks, points=True)

    def pca_helps() -> Outcome:
        scores = scores_of(need(results, "faces_pca"), "accuracy")
        reduced = scores.pipe(lambda own: own.drop_sel(components="null"))
        return _positive(reduced - scores.sel(components="null"), points=True, anywhere=True)

    yield judge(
        "Nearest neighbour on faces improves with 8×8 blocks",
        "65% to 70%",
        blocks_help,
        _PAIRED,
        "baselines",
    )
    yield judge(
        "Eigenfaces beat every family of operators",
        "expected",
        eigenfaces_win,
        _PAIRED,
        "baselines",
    )
    yield judge(
        "PCA over operator responses improves recognition",
        "conjectured",
        pca_helps,
        "At least one gain must be significant, after Holm's correction for the number of gains.",
        "pca",
    )


def _stability_claims(results: Results, sweep: str) -> Iterator[Claim]:
    def ordered(variable: str, *pairs: tuple[int, int]) -> Outcome:
        return _exceeds(where(need(results, sweep), gain="grey"), variable, "separation", pairs)

    def grows(gain: str) -> Outcome:
        result = where(need(results, sweep), gain=gain).drop_sel(separation=0)
        pairs = list(pairwise(sorted(result.sigma.values)[::-1]))
        return _exceeds(result, "variance", "sigma", pairs)

    def above_floor() -> Outcome:
        result = where(need(results, sweep), gain="grey")
        return _positive(scores_of(result, "stability") - scores_of(result, "floor"))

    tests: list[tuple[str, str, Callable[[], Outcome], str]] = [
        (
            "centre-surround operators are the most stable",
            "Figure 8",
            partial(ordered, "stability", *product([0], [3, 6, 9])),
            "figure-8",
        ),
        (
            "nonlocal operators (9σ) are more stable than local ones",
            "Figure 8",
            partial(ordered, "stability", (9, 3)),
            "figure-8",
        ),
        ("r is higher within a person than between people", _OWN_CHECK, above_floor, "figure-8"),
        (
            "centre-surround operators vary least over people, and nonlocal ones most",
            "122, 242, 379, 430 at σ = 4",
            partial(ordered, "variance", (3, 0), (6, 3), (9, 3)),
            "table-1",
        ),
        (
            "separated lobes vary more as σ grows, as printed",
            "Table 1",
            partial(grows, "printed"),
            "table-1",
        ),
        (
            "separated lobes vary more as σ grows, in grey levels",
            "Table 1",
            partial(grows, "grey"),
            "table-1",
        ),
    ]
    for claim, paper, test, exhibit in tests:
        yield judge(
            f"On the {PORTRAITS[sweep]} faces, {claim}",
            paper,
            test,
            _PAIRED,
            exhibit + suffix(sweep),
        )


def _exceeds(
    result: xr.Dataset, measure: str, dim: str, pairs: Sequence[tuple[float, float]]
) -> Outcome:
    """Whether a measure is larger at the first of each pair of labels than at the second."""
    scores = scores_of(result, measure)
    first, second = (
        scores.sel(**{dim: xr.Variable("pair", list(own))}) for own in zip(*pairs, strict=True)
    )
    names = [f"{a:g} minus {b:g}" for a, b in pairs]
    gaps = (first - second).pipe(
        lambda own: own.drop_vars(dim, errors="ignore").rename(pair=dim).assign_coords({dim: names})
    )
    return _positive(gaps, points=measure == "accuracy")


def _positive(gaps: Scores, *, points: bool = False, anywhere: bool = False) -> Outcome:
    """Test whether mean differences are significantly above 0, and describe the deciding case.

    The claim holds if every difference is significant or, with `anywhere`, if at least one is. With
    `points`, the differences are given in percentage points.
    """
    found = estimate(gaps).percent() if points else estimate(gaps)
    if found.se.isnull().any():
        raise SpecError("A test needs two banks or more, or the outcome of each probe.")
    p = found.p().fillna(1)
    if anywhere:
        p = p.copy(data=holm(p.to_numpy().ravel()).reshape(p.shape))
    is_positive = (found.mean > 0) & (p < 0.05)
    places, strength = cases(found.mean), (found.mean / found.se).fillna(0)
    label = (max if anywhere else min)(places, key=lambda key: strength.isel(places[key]).item())
    mean, se, own_p = (part.isel(places[label]).item() for part in (found.mean, found.se, p))
    text = f"{plus_minus(mean, se)}{' points' * points}, p = {own_p:.2g}"
    if p.size > 1:
        extreme = "best" if anywhere else "worst"
        text = f"in {is_positive.sum().item()} of {p.size} cases; at {extreme} {text} ({label})"
    if not gaps.sample:
        text += "; for these images only"
    return text, bool(is_positive.any() if anywhere else is_positive.all())

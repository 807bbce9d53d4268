"""The claims of Serre, Wolf & Poggio 2004, each with the rule by which it is judged."""

from collections.abc import Iterator
from functools import partial

from scipy.stats import binomtest, ttest_ind

from sweep.report.exhibits import Claim, judge
from sweep.report.papers.serre2004_measures import (
    FIGURE_5,
    TABLE_2_BEST,
    TABLE_2_WORST,
    Results,
    accuracy_of,
    aligned_accuracies,
    by_category,
    c2_by_set,
    ranking,
    stored,
)
from sweep.results.estimates import Estimate, estimate, plus_minus
from sweep.results.replicates import replicates
from sweep.results.scores import Scores, scores_of

Finding = tuple[str, bool]

_PAIRED = (
    "Holds if the paired difference has that sign, at p < 0.05. The categories, the splits and "
    "the images all count as samples."
)
_FIVE_SETS = [name for name in FIGURE_5 if not name.startswith("hard")]


def claims(results: Results) -> Iterator[Claim]:
    for label, theirs in FIGURE_5.items():
        yield judge(
            f"C2 beats the benchmark on {label}",
            f"{theirs['svm'][1]}% (SVM) and {theirs['boost'][1]}% (boost) "
            f"against {theirs['benchmark']}%",
            partial(_beats_benchmark, results, label),
            "Holds if the 95% intervals of both equilibrium accuracies lie above the benchmark.",
            "serre2004_figure5",
        )
    yield judge(
        "Beyond about 100 features, their number matters little",
        "Figure 6",
        partial(_plateau, results),
        "Holds if the 95% interval of the mean loss with 100 features lies below 5 points.",
        "serre2004_figure6",
    )
    yield judge(
        "C2 beats SIFT on the five sets",
        "Figure 9",
        partial(_beats_sift, results),
        "Holds if C2 is significantly ahead on each set, with each classifier.",
        "serre2004_figure5_controls",
    )
    yield judge(
        "C2 beats SIFT on the 101 categories",
        "p = 10⁻⁷⁸",
        partial(_against_sift, results),
        f"{_PAIRED} The classifier is gentleBoost, and scores are averaged over the training "
        "sizes.",
        "serre2004_figure9_objects",
    )
    for size, better, worse in (1, "svm", "boost"), (15, "boost", "svm"), (30, "boost", "svm"):
        yield judge(
            f"From {size} training image{'s' * (size > 1)}, {better} beats {worse}",
            "Figures 7 and 8",
            partial(_classifiers, results, size, better, worse),
            _PAIRED,
            "serre2004_figure8",
        )
    yield judge(
        "From 40 images, gentleBoost reaches 95% on 42% of categories",
        "42%",
        partial(_share_at_95, results),
        "The measure is equilibrium accuracy. Holds if the 95% interval of our share of "
        "categories reaches 42%, or lies above it.",
        "serre2004_figure8",
    )
    yield judge(
        "Table 2's best categories are easier than its worst",
        "97.6% against 70.4%",
        partial(_table2, results),
        "Holds if Welch's t-test between our accuracies on the table's two lists gives p < 0.05.",
        "serre2004_table2",
    )
    for size, sign, paper in (1, -1, "p = 7.5 × 10⁻¹²"), (30, 1, "p = 3.7 × 10⁻⁷"):
        winner = "object-specific" if sign > 0 else "universal"
        yield judge(
            f"From {size} training image{'s' * (size > 1)}, the {winner} dictionary is better",
            paper,
            partial(_dictionaries, results, size, sign),
            _PAIRED,
            "serre2004_figure10_universal",
        )
    for size, percent in (15, 35), (30, 42):
        yield judge(
            f"102 classes from {size} training images each",
            f"{percent}%",
            partial(_many_classes, results, size, percent),
            "Holds if our 95% interval reaches the paper's figure, or lies above it.",
            "figure10_classes-accuracy",
        )


def _over_categories(gaps: Scores) -> Estimate:
    """The mean of some differences, in percent, with the categories counted as a sample."""
    sampled = ["category", *replicates(gaps.values)]
    fixed = [dim for dim in gaps.values.dims if dim not in sampled]
    return estimate(gaps.mean(fixed), sampled).percent()


def _paired(better: Scores, worse: Scores) -> Finding:
    gaps = better - worse
    if gaps.values.sizes["category"] < 2:
        raise ValueError("a paired test needs two or more categories")
    found = _over_categories(gaps)
    mean, p = found.mean.item(), found.p().item()
    gap, side = plus_minus(abs(mean), found.se.item()), "ahead" if mean > 0 else "behind"
    limit = "" if gaps.sample else "; for these images only"
    return f"{gap} points {side}, p = {p:.2g}{limit}", mean > 0 and p < 0.05


def _beats_benchmark(results: Results, label: str) -> Finding:
    stored(results, "figure5" if label in _FIVE_SETS else label)
    accuracy = accuracy_of(c2_by_set(results)[label])
    found = [estimate(accuracy.sel(classifier=kind)).percent() for kind in ("svm", "boost")]
    holds = all(each.low.item() > FIGURE_5[label]["benchmark"] for each in found)
    return " and ".join(each.text("%") for each in found), holds


def _plateau(results: Results) -> Finding:
    accuracy = accuracy_of(stored(results, "figure6"))
    most = accuracy.values.feature_count.max().item()
    gap = _over_categories(accuracy.sel(feature_count=most) - accuracy.sel(feature_count=100))
    return f"{most:,} features are ahead by {gap.text(' points')}", gap.high.item() < 5


def _beats_sift(results: Results) -> Finding:
    sift = accuracy_of(stored(results, "figure5_controls").sel(features="sift"))
    gaps = accuracy_of(stored(results, "figure5")) - sift
    ahead, overall = estimate(gaps).low > 0, _over_categories(gaps).text(" points")
    return f"ahead in {int(ahead.sum())} of {ahead.size}, by {overall}", bool(ahead.all())


def _against_sift(results: Results) -> Finding:
    return _paired(*aligned_accuracies(results, "figure8", "figure9_objects", classifier="boost"))


def _classifiers(results: Results, size: int, better: str, worse: str) -> Finding:
    accuracy = accuracy_of(stored(results, "figure8").sel(train_images=size))
    return _paired(accuracy.sel(classifier=better), accuracy.sel(classifier=worse))


def _share_at_95(results: Results) -> Finding:
    accuracy = by_category(results, "figure8")[0].sel(classifier="boost", train_images=40)
    reaches = accuracy.dropna("category") >= 0.95
    share = binomtest(int(reaches.sum()), reaches.size)
    low, high = share.proportion_ci()
    return f"{share.statistic:.0%} (95% interval {low:.0%} to {high:.0%})", high >= 0.42


def _table2(results: Results) -> Finding:
    ranked = ranking(results)
    best, worst = (ranked.sel(category=list(names)) for names in (TABLE_2_BEST, TABLE_2_WORST))
    p = ttest_ind(best, worst, equal_var=False, alternative="greater").pvalue
    return f"{best.mean():.1%} against {worst.mean():.1%}, p = {p:.2g}", bool(p < 0.05)


def _dictionaries(results: Results, size: int, sign: int) -> Finding:
    sweeps = "figure8", "figure10_universal"
    arms = aligned_accuracies(results, *sweeps, classifier="svm", train_images=size)
    return _paired(*arms[::sign])


def _many_classes(results: Results, size: int, percent: float) -> Finding:
    result = stored(results, "figure10_classes").sel(train_images=size)
    found = estimate(scores_of(result, "accuracy")).percent()
    return found.text("%"), max(found.mean.item(), found.high.item()) >= percent

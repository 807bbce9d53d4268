"""The figures and Table 1 of Balas & Sinha 2006, and the controls that go with them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from sweep.report.cases import cases, image_set, where
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.experiments import operator_search as search
from sweep.report.experiments.filter_banks import by_separation, error_note, kurtosis
from sweep.report.experiments.stability import conditions
from sweep.report.figures import DOTTED, GUIDE, bars, key, labelled, legend, name_ticks, panels
from sweep.report.papers.balas2006_claims import (
    PORTRAITS,
    TASKS,
    Results,
    claims,
    need,
    pixel_accuracy,
    stored,
    suffix,
)
from sweep.results.estimates import estimate, method, plus_minus
from sweep.results.replicates import replicates
from sweep.results.scores import scores_of
from sweep.results.summary import Listing

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["CITATION", "claims", "exhibits"]

CITATION = "Balas & Sinha (2006). Receptive field structures for recognition. Neural Computation."

#: The paper's Table 1: the mean and standard error for each separation and σ.
_TABLE_1 = {
    0: {4: (122.5, 3.7), 8: (206.6, 6.2), 16: (311.3, 8.5)},
    3: {4: (242.0, 9.6), 8: (527.0, 15.0), 16: (986.9, 26.7)},
    6: {4: (378.8, 11.4), 8: (718.5, 17.7), 16: (1204.1, 29.9)},
    9: {4: (430.2, 11.0), 8: (795.4, 19.7), 16: (1271.7, 32.6)},
}
_RESAMPLING = "search_draws", "search_orderings", "search_shuffles"


def exhibits(results: Results) -> Iterator[Exhibit]:
    def of(name: str, make: Callable[[str, xr.Dataset], Exhibit], sweep: str) -> Exhibit:
        return attempt(name, lambda: make(name, need(results, sweep)))

    yield of("figure-2", search.gallery, "search")
    yield of("figure-3", search.ranks, "search")
    if any(sweep in results for sweep in _RESAMPLING):
        yield attempt("resampling", _resampling, results)
    yield attempt("figure-7", _figure_7, results)
    yield attempt("baselines", _baselines, results)
    yield attempt("lobe-norm", _lobe_norm, results)
    yield attempt("kurtosis", lambda: kurtosis("kurtosis", *_printed(results).values()))
    yield of("pca", _pca, "faces_pca")
    yield of("lobe-shapes", _lobe_shapes, "faces_lobes")
    for sweep in PORTRAITS:
        yield of(f"figure-8{suffix(sweep)}", conditions, sweep)
        yield of(f"table-1{suffix(sweep)}", _table_1, sweep)


def _printed(results: Results) -> dict[str, xr.Dataset]:
    return {
        task: where(need(results, task), lobe_norm="printed") for task in stored(results, TASKS)
    }


def _accuracy(axes: Axes, result: xr.Dataset, title: str) -> None:
    by_separation(axes, result, "accuracy", percent=True)
    axes.set(title=title, ylabel="probes identified (%)")
    if "chance" in result:
        axes.axhline(100 * result.chance.max().item(), label="chance", **GUIDE)


def _figure_7(results: Results) -> CaptionedFigure:
    tasks = _printed(results)
    figure, grid = panels(len(tasks), size=(3.8, 3), sharey=True)
    for axes, (task, result) in zip(grid, tasks.items(), strict=True):
        gallery, probes = (result[own].max().item() for own in ("gallery_images", "probe_images"))
        _accuracy(axes, result, f"{image_set(result)}: {gallery:g} known, {probes:g} probes")
        if f"{task}_pixels" in results:
            pixels = pixel_accuracy(results, task)
            axes.axhline(
                100 * pixels.accuracy.item(), label="all pixels", color="0.3", linestyle="-."
            )
    legend(figure, labelled(grid[0]))
    caption = (
        "Recognition by nearest neighbour from one bank of operators. Separation 0 is "
        f"centre-surround, 3 is local, and 6 and 9 are nonlocal. {error_note(result, 'accuracy')}"
    )
    return CaptionedFigure("figure-7", caption, figure)


def _baselines(results: Results) -> Listing:
    tasks = _printed(results)
    cells: dict[str, dict[str, str]] = {}

    def add(task: str, code: str, result: xr.Dataset) -> None:
        scores = scores_of(result, "accuracy")
        for label, at in cases(result.accuracy, besides=replicates(result.accuracy)).items():
            text = estimate(scores.isel(at)).percent().text("%")
            cells.setdefault(", ".join(filter(None, [code, label])), {})[task] = text

    for task, result in tasks.items():
        add(task, "two lobes", result)
        if f"{task}_single_lobe" in results:
            add(task, "one lobe", need(results, f"{task}_single_lobe"))
        if f"{task}_pixels" in results:
            pixels = need(results, f"{task}_pixels")
            for at in cases(pixels.accuracy).values():
                own = pixels.isel(at)
                code = f"pixels in blocks of {own.block_px.item()}"
                if str(own.components.item()) != "null":
                    code += f", up to {own.components.item()} principal components"
                add(task, code, own)
    rows = [[code, *(row.get(task, "") for task in tasks)] for code, row in cells.items()]
    caption = (
        "Probes identified by each code, with standard errors. The code called one lobe is the "
        "centre of a centre-surround operator alone. Principal components of pixels are "
        "eigenfaces. " + method(scores_of(next(iter(tasks.values())), "accuracy"))
    )
    return Listing("baselines", caption, ["code", *map(image_set, tasks.values())], rows)


def _lobe_norm(results: Results) -> CaptionedFigure:
    tasks = [need(results, task) for task in stored(results, TASKS)]
    figure, grid = panels(len(tasks), size=(3.8, 3), sharey=True)
    for axes, result in zip(grid, tasks, strict=True):
        _accuracy(axes, where(result, lobe_norm="unit"), image_set(result))
        printed = where(result, lobe_norm="printed")
        by_separation(axes, printed, "accuracy", percent=True, label=None, **DOTTED)
    legend(figure, [*labelled(grid[0]), key("unit lobes"), key("as printed", **DOTTED)])
    caption = (
        "Recognition with lobes that each sum to 1 (solid), beside lobes as the paper prints them "
        "(dotted). As printed, a centre and its surround do not cancel, so the operator passes "
        f"mean luminance. {error_note(result, 'accuracy')}"
    )
    return CaptionedFigure("lobe-norm", caption, figure)


def _pca(name: str, result: xr.Dataset) -> CaptionedFigure:
    figure, (axes,) = panels(size=(4.6, 3.2))
    _accuracy(axes, result, image_set(result))
    legend(figure, labelled(axes))
    caption = (
        "Recognition from principal components of a bank's responses, fitted to the gallery. "
        "With components = null, the responses themselves are compared. "
        f"{error_note(result, 'accuracy')}"
    )
    return CaptionedFigure(name, caption, figure)


def _lobe_shapes(name: str, result: xr.Dataset) -> CaptionedFigure:
    figure, (axes,) = panels(size=(4.6, 3))
    accuracy, scores = result.accuracy, scores_of(result, "accuracy")
    groups = cases(accuracy, besides=["elongation", *replicates(accuracy)])
    for series, (label, at) in enumerate(groups.items()):
        bars(axes, estimate(scores.isel(at)).percent(), series=series, of=len(groups), label=label)
    name_ticks(axes, result.elongation.to_numpy())
    axes.set(
        title=image_set(result),
        xlabel="a lobe's width across the axis / its width along the axis",
        ylabel="probes identified (%)",
    )
    legend(figure, labelled(axes))
    caption = (
        "Nonlocal operators with elongated lobes, and with a positive lobe that is narrower "
        f"by lobe_ratio. {error_note(result, 'accuracy')}"
    )
    return CaptionedFigure(name, caption, figure)


def _table_1(name: str, result: xr.Dataset) -> Listing:
    others = cases(result.variance, besides=["separation", "sigma", *replicates(result)])
    scores, rows = scores_of(result, "variance"), []
    for separation in result.separation.to_numpy().tolist():
        for sigma in result.sigma.to_numpy().tolist():
            own = scores.sel(separation=separation, sigma=sigma)
            ours = [estimate(own.isel(at)).text() for at in others.values()]
            paper = _TABLE_1.get(separation, {}).get(sigma)
            rows.append([separation, sigma, plus_minus(*paper) if paper else "", *ours])
    caption = (
        f"Variance of an operator's response over the people of {image_set(result)}: mean and "
        f"standard error. {method(scores)} "
        "The paper does not state its units: gain = grey gives "
        "squared grey levels, and gain = printed is its equation 3.2 as it stands."
    )
    header = ["separation", "σ", "paper (Stirling)", *(label or "ours" for label in others)]
    return Listing(name, caption, header, rows)


def _resampling(results: Results) -> CaptionedFigure:
    sweeps = stored(results, _RESAMPLING)
    figure, grid = panels(len(sweeps), size=(3.3, 2.9))
    for axes, sweep in zip(grid, sweeps, strict=True):
        result = need(results, sweep)
        (repeat,) = replicates(result)
        if repeat == "shuffle":
            search.draw_null(axes, result)
        else:
            for label, at in cases(result.best_aprime, besides=[repeat]).items():
                search.draw_repeats(axes, result.isel(at), label=label)
            if labelled(axes):
                axes.legend(fontsize="small")
        axes.set_title(f"{result.sizes[repeat]} {repeat}s")
    caption = (
        "The search, repeated in three ways. Each draw takes other people. Each ordering "
        "subtracts the same people in another order, without rectification. Each shuffle assigns "
        "the images to the people at random. A horizontal dashed line is chance."
    )
    return CaptionedFigure("resampling", caption, figure)

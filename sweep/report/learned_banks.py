"""Figures of learned banks: how well they do, where their operators lie, and of what kinds."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.patches import Ellipse

from sweep.report import figures
from sweep.report.cases import cases, image_set
from sweep.report.exhibits import CaptionedFigure
from sweep.report.figures import COLOURS, GUIDE
from sweep.results.estimates import estimate
from sweep.results.replicates import replicates
from sweep.results.scores import scores_of
from sweep.results.summary import averaging

if TYPE_CHECKING:
    import xarray as xr

_MOST_BANKS, _DRAWN_SIZE = 4, 50
_ORDERS = "Gaussian", "1st derivative", "2nd derivative"


def by_size(name: str, result: xr.Dataset) -> CaptionedFigure:
    """Accuracy against the number of operators, beside any baselines in the same sweep."""
    figure, (axes,) = figures.panels(size=(4.2, 3.2))
    arms, note = _first(_arms(result), len(COLOURS))
    for series, (label, arm) in enumerate(arms.items()):
        found = estimate(scores_of(arm, "accuracy"))
        figures.curve(axes, result.bank_size, found, series=series, label=label)
    axes.axhline(float(result.chance.mean()), **GUIDE)
    figures.log_axis(axes)
    axes.set_xticks(result.bank_size)
    axes.set(xlabel="operators, or eigenfaces", ylabel="accuracy on unseen people", ylim=(0, 1))
    figures.legend(figure, figures.labelled(axes))
    caption = (
        f"Recognition on {image_set(result)}. Every curve is tested on the same people, none of "
        f"whom was learned on. The dashed line is chance, and error bars are 95% intervals. "
        f"{averaging(scores_of(result, 'accuracy'))}{note}"
    )
    return CaptionedFigure(name, caption, figure)


def on_the_mean_image(name: str, result: xr.Dataset) -> CaptionedFigure:
    """The operators of one bank of each kind."""
    banks, note = _banks(result)
    figure, grid = figures.panels(len(banks), len(banks), size=(3, 4))
    for axes, (label, repeats) in zip(grid, banks.items(), strict=True):
        bank = repeats.isel(dict.fromkeys(replicates(result.accuracy), 0))
        bank = bank.dropna("operator", subset=["bank_weights"])
        axes.imshow(bank.mean_image, cmap="gray", alpha=0.6)
        axes.set_axis_off()
        axes.autoscale(False)
        centres, widths = bank.bank_centres.to_numpy()[..., ::-1], bank.bank_widths.to_numpy()
        angles = np.degrees((bank.bank_angles + bank.bank_turns).to_numpy())
        axes.plot(*centres.T, color="black", linewidth=0.5)
        for lobe in zip(*np.nonzero(bank.bank_signs.to_numpy()), strict=True):
            outline = Ellipse(centres[lobe], *2 * widths[lobe], angle=angles[lobe], fill=False)
            axes.add_patch(outline).set(color=COLOURS[(1, 0)[lobe[1]]], linewidth=0.9)
        figures.title(axes, f"{label}\n{len(centres)} operators".strip())
    caption = (
        f"One bank of each kind, on the mean learning image of {image_set(result)}. A line joins "
        f"an operator's positive lobe (orange) to its negative one (blue), each drawn at 1 σ.{note}"
    )
    return CaptionedFigure(name, caption, figure)


def choices(name: str, result: xr.Dataset) -> CaptionedFigure:
    """The share of the chosen operators at each value of each parameter that the pool varies."""
    banks, note = _banks(result)
    kinds = [_kinds(bank) for bank in banks.values()]
    values = {key: np.unique(np.concatenate([own[key] for own in kinds])) for key in kinds[0]}
    shown = [key for key in values if len(values[key]) > 1] or list(values)[:1]
    figure, grid = figures.panels(len(shown), size=(3, 2.4), sharey=True)
    for axes, key in zip(grid, shown, strict=True):
        for series, (label, own) in enumerate(zip(banks, kinds, strict=True)):
            places = np.arange(len(values[key])) + (series - (len(banks) - 1) / 2) * 0.8 / len(
                banks
            )
            shares = (own[key] == values[key][:, None]).mean(axis=1)
            axes.bar(places, shares, 0.8 / len(banks), label=label)
        names = [_ORDERS[int(v)] if key == "lobe" else f"{v:g}" for v in values[key]]
        figures.name_ticks(axes, names)
        axes.set_xlabel(key)
    grid[0].set_ylabel("share of the operators")
    figures.legend(figure, figures.labelled(grid[0]))
    caption = (
        f"The kinds of operator that were chosen on {image_set(result)}, over all repeats. The "
        f"pool of candidates has equal shares of each combination that fits the images.{note}"
    )
    return CaptionedFigure(name, caption, figure)


def _kinds(banks: xr.Dataset) -> dict[str, np.ndarray]:
    apart = np.sqrt((banks.bank_centres.diff("lobe") ** 2).sum(["lobe", "axis"]))
    negative = banks.isel(lobe=1)
    columns = {
        "separation of the lobes, in σ": apart / banks.bank_sigmas,
        "σ, in pixels": banks.bank_sigmas,
        "lobe": negative.bank_orders,
        "elongation": negative.bank_widths.isel(axis=1) / negative.bank_widths.isel(axis=0),
    }
    exists = banks.bank_weights.notnull().to_numpy()
    return {key: values.to_numpy()[exists].round(4) for key, values in columns.items()}


def _arms(result: xr.Dataset) -> dict[str, xr.Dataset]:
    """Split a result by every axis except bank size and replicates.

    The labels omit settings that are obvious or do not apply.
    """
    found = cases(result.accuracy, besides=["bank_size", *replicates(result.accuracy)])
    unsaid = r"code = bank, |(code = (pixels|eigenfaces).*), selection = \w+"
    labels = [re.sub(unsaid, r"\1", label) for label in found]
    return {label: result.isel(at) for label, at in zip(labels, found.values(), strict=True)}


def _banks(result: xr.Dataset) -> tuple[dict[str, xr.Dataset], str]:
    """The parts of a result that learned a bank, at the bank size nearest the paper's."""
    if "bank_size" in result.dims:
        result = result.isel(bank_size=abs(result.bank_size - _DRAWN_SIZE).argmin("bank_size"))
    arms = {label: arm for label, arm in _arms(result).items() if arm.bank_weights.notnull().any()}
    return _first(arms, _MOST_BANKS)


def _first(arms: dict[str, xr.Dataset], most: int) -> tuple[dict[str, xr.Dataset], str]:
    note = f" {most} of {len(arms)} settings are shown." if len(arms) > most else ""
    return dict(list(arms.items())[:most]), note

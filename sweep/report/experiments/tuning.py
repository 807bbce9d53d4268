"""Tuning curves of S1 and C1 units, and their widths."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib import colormaps

from sweep.report.cases import cases
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import GUIDE, axis_label, log_axis, panels
from sweep.results.summary import Listing

_MOST_PLATES = 6


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    found = cases(result.frequency_curve, besides={*result.dims} - {*result.attrs["spec"]["axes"]})
    points = [(label, result.isel(at)) for label, at in found.items()]
    yield attempt(f"{name}_widths", _widths, f"{name}_widths", points)
    for number, (label, point) in enumerate(points[:_MOST_PLATES], start=1):
        yield attempt(f"{name}_{number}", _curves, f"{name}_{number}", label, point)


def _curves(name: str, label: str, point: xr.Dataset) -> CaptionedFigure:
    curves = {"grating": point.frequency_curve}
    curves |= {
        f"turned {s}": point.orientation_curve.sel(stimulus=s) for s in point.stimulus.values
    }
    figure, axes = panels(len(curves), len(curves), size=(2.4, 2.3), sharey=True)
    colours = colormaps["cividis"](np.linspace(0, 0.9, point.sizes["unit"]))
    for panel, (title, values) in zip(axes, curves.items(), strict=True):
        x = values[values.dims[-1]]
        panel.set_prop_cycle(color=colours)
        panel.plot(x, (values / values.max(x.name)).T, linewidth=0.8)
        panel.axhline(0.5, **GUIDE)
        panel.set(title=title, xlabel=axis_label(x).replace(" (", "\n("))
    log_axis(axes[0])
    axes[0].set_ylabel("response / peak response")
    caption = f"Tuning of {len(colours)} units, from the finest (dark) to the coarsest (light)"
    return CaptionedFigure(name, f"{caption}: {label}." if label else f"{caption}.", figure)


def _widths(name: str, points: list[tuple[str, xr.Dataset]]) -> Listing:
    def spread(values: xr.DataArray) -> str:
        return "{:.3g} ({:.3g} to {:.3g})".format(*np.quantile(values, [0.5, 0, 1]))

    stimuli = points[0][1].stimulus.to_numpy()
    header = ["", "units", *(f"{stimulus}s, degrees" for stimulus in stimuli), "octaves"]
    rows = []
    for label, point in points:
        half = point.sel(level=0.5)
        widths = [*half.orientation_bandwidth.transpose("stimulus", ...), half.frequency_bandwidth]
        rows.append([label, point.sizes["unit"], *map(spread, widths)])
    caption = (
        "Full widths at half the peak, in orientation and frequency. Each cell gives the median "
        "and the range over units."
    )
    return Listing(name, caption, header, rows)

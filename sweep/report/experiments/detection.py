"""ROC curves from the stored scores, and the patches that boosting picks first."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Normalize
from matplotlib.patches import Rectangle

from sweep.report.cases import cases
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import COLOURS, GUIDE, labelled, legend, panels, short, title
from sweep.results.groups import caveats
from sweep.results.replicates import replicates
from sweep.vision.arrays import FloatArray
from sweep.vision.measures import roc_curve

_MOST_CURVES, _MOST_ROWS = 30, 12
RATES = np.linspace(0, 1, 201)


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    if "score" in result and result.test_count.max(replicates(result)).size <= _MOST_CURVES:
        yield attempt(f"{name}_roc", _roc_curves, f"{name}_roc", result)
    if "picked_patch" in result:
        yield attempt(f"{name}_picks", _picks, f"{name}_picks", result)


def mean_roc(result: xr.Dataset) -> FloatArray:
    """The hit rate at each of the false-alarm rates `RATES`, as the mean over replicates."""

    def hits(score: FloatArray, target: FloatArray) -> FloatArray:
        if not (tested := ~np.isnan(score)).any():
            return RATES * np.nan
        return roc_curve(score[tested], target[tested] > 0, RATES)

    curves = xr.apply_ufunc(
        hits,
        result.score.compute(),
        result.is_target.compute(),
        input_core_dims=[["test"], ["test"]],
        output_core_dims=[["rate"]],
        vectorize=True,
        keep_attrs=True,
    )
    mean: FloatArray = curves.mean(replicates(curves)).to_numpy()
    return mean


def draw_roc(axes: Axes, result: xr.Dataset, series: int, label: str) -> None:
    colour = COLOURS[series % len(COLOURS)]
    dashes = ("-", "-.", ":", (0, (6, 2)))[series // len(COLOURS) % 4]
    axes.plot(RATES, mean_roc(result), color=colour, linestyle=dashes, label=label)
    axes.plot([0, 1], [0, 1], **GUIDE)
    axes.set(xlabel="false-alarm rate", ylabel="hit rate", xlim=(-0.02, 1), ylim=(0, 1.02))


def _roc_curves(name: str, result: xr.Dataset) -> CaptionedFigure:
    across = result.coords.get("category", xr.DataArray()).dims
    views = cases(result.test_count, besides={*result.dims} - {*across})
    arms = cases(result.test_count, besides=[*across, *replicates(result)])
    figure, axes = panels(len(views), size=(3, 2.8))
    for panel, view in zip(axes, map(result.isel, views.values()), strict=True):
        for series, (label, at) in enumerate(arms.items()):
            draw_roc(panel, view.isel(at), series, short(label, 60))
        panel.set_title(short(view.category.item()) if across else "")
    if len(arms) > 1:
        legend(figure, labelled(axes[0]))
    caption = (
        f"ROC curves, averaged over any repeats. The dashed line is chance. {caveats(result.attrs)}"
    )
    return CaptionedFigure(name, caption.strip(), figure)


def _picks(name: str, result: xr.Dataset) -> CaptionedFigure:
    points = ((label, result.isel(at)) for label, at in cases(result.test_count).items())
    rows = [(label, at) for label, at in points if at.picked_box.notnull().any()][:_MOST_ROWS]
    widths = [1.7] + [1] * result.sizes["pick"]
    figure, axes = panels(
        len(rows) * len(widths), len(widths), size=(1.5, 1.5), width_ratios=widths
    )
    scale = ScalarMappable(Normalize(0, float(result.picked_patch.max())), colormaps["cividis"])
    for row, (label, point) in enumerate(rows):
        picture, *cells = axes[row * len(widths) : (row + 1) * len(widths)]
        example = point.example.dropna("example_y", how="all").dropna("example_x", how="all")
        picture.imshow(example, cmap="gray", vmin=0, vmax=255)
        title(picture, label.replace("category = ", ""))
        picture.set_axis_off()
        for pick, cell in enumerate(cells):
            top, bottom, left, right = point.picked_box[pick].to_numpy() - 0.5
            if np.isnan(top):
                cell.set_axis_off()
                continue
            colour = COLOURS[pick % len(COLOURS)]
            picture.add_artist(
                Rectangle((left, top), right - left, bottom - top, fill=False, color=colour, lw=1.3)
            )
            patch = (
                point.picked_patch[pick].dropna("patch_y", how="all").dropna("patch_x", how="all")
            )
            _ellipses(cell, patch.to_numpy(), point.picked_orientation.to_numpy(), scale)
            for spine in cell.spines.values():
                spine.set(visible=True, color=colour, linewidth=1.5)
    figure.colorbar(scale, ax=axes, label="C1 response", shrink=0.5)
    caption = (
        "The first distinct patches that gentleBoost picks, beside their best matches in a test "
        "image (boxes of the same colour). Each ellipse is a C1 unit, lying along the stripes that "
        "it prefers. A row is short where a few patches separate all the training images."
    )
    return CaptionedFigure(name, caption, figure)


def _ellipses(axes: Axes, patch: FloatArray, angles: FloatArray, scale: ScalarMappable) -> None:
    order = np.argsort(patch, axis=None)  # The strongest are drawn last, on top.
    orientation, y, x = np.unravel_index(order, patch.shape)
    # At 0° the stripes are vertical, and y runs down the page.
    marks = EllipseCollection(
        np.full(patch.size, 0.28),
        np.full(patch.size, 0.95),
        -angles[orientation],
        units="xy",
        offsets=np.column_stack([x, y]),
        offset_transform=axes.transData,
        facecolors=scale.to_rgba(patch.ravel()[order]),
    )
    axes.add_collection(marks)
    rows, columns = patch.shape[1:]
    axes.set(xlim=(-0.6, columns - 0.4), ylim=(rows - 0.4, -0.6), xticks=[], yticks=[])
    axes.set(aspect="equal", facecolor=scale.to_rgba(np.array(0.0)), title=f"{rows}×{columns}")

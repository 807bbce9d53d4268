"""Maps and patches as rows of small pictures."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from sweep.errors import SpecError
from sweep.report import figures

if TYPE_CHECKING:
    import xarray as xr

_MOST_PANELS = 8


def draw_pictures(values: xr.DataArray) -> Figure:
    """Draw an array ([column,] [row,] y, x) on one colour scale, in at most 8 by 8 panels."""
    dims = values.dims[:-2]
    if len(dims) > 2:
        raise SpecError(f"{values.name} has too many dimensions to draw. Select along {dims[0]}.")
    shown = values[(slice(_MOST_PANELS),) * len(dims)].compute()
    columns, rows = (*shown.shape[:-2], 1, 1)[:2]
    side = 2.4 if rows == 1 else 1.1
    aspect = min(max(shown.sizes["y"] / shown.sizes["x"], 0.3), 2)
    figure, panels = figures.panels(
        rows * columns,
        columns,
        size=(side, side * aspect + (0.3 if rows == 1 else 0)),
        sharex=True,
        sharey=True,
    )
    limits = float(shown.min()), float(shown.max())
    for index, axes in enumerate(panels):
        row, column = divmod(index, columns)
        picture = shown[(column, row)[: len(dims)]]
        mesh = axes.pcolormesh(picture.x, picture.y, picture, clim=limits, rasterized=True)
        axes.set(aspect="equal", xlabel=figures.axis_label(picture.x) if rows == 1 else "")
        names = [f"{dim} {figures.short(picture[dim].item())}" for dim in dims]
        if not row and names:
            axes.set_title(names[0])
        if not column:
            axes.set_ylabel(names[1] if rows > 1 else figures.axis_label(picture.y))
    panels[0].invert_yaxis()
    figure.colorbar(mesh, ax=panels, label=figures.axis_label(values), shrink=0.7)
    if shown.shape != values.shape:
        counts = (f"{shown.sizes[d]} of {values.sizes[d]:,} along {d}" for d in dims)
        figure.supxlabel(f"Shown: {', '.join(counts)}.", fontsize="small", color="0.35")
    return figure

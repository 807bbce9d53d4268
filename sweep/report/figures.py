"""The house style, and the marks that most figures share. Nothing here touches pyplot.

A report makes and saves every figure inside `house_style()`. There, text is never read as
mathtext, since labels come from users: write σ and A′ in Unicode.
"""

from __future__ import annotations

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import matplotlib.style
import numpy as np
from cycler import cycler
from matplotlib import font_manager, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike, NDArray

from sweep.report.text import printable
from sweep.results import groups
from sweep.results.estimates import Estimate

if TYPE_CHECKING:
    import xarray as xr

#: Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
#: For chance levels, diagonals and a paper's own values: `axes.axhline(0.5, **GUIDE)`.
GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 0.8, "zorder": 0}
#: For a second set of curves in the same colours.
DOTTED: dict[str, Any] = {"linestyle": ":", "markerfacecolor": "white"}

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.formatter.useoffset": False,
    "axes.titlesize": "medium",
    "errorbar.capsize": 2,
    "font.size": 9,
    "image.cmap": "cividis",
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "savefig.dpi": 200,
    "svg.fonttype": "none",
    "svg.hashsalt": "sweep",
    "text.parse_math": False,
}

#: Matplotlib's own font has no Chinese, Japanese or Korean letters. Any of these fonts that is
#: installed supplies them.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "Microsoft YaHei", "Malgun Gothic",
    "Arial Unicode MS", "IPAGothic", "WenQuanYi Zen Hei", "Droid Sans Fallback",
)  # fmt: skip
_NO_GLYPH = "Glyph .* missing from font"


@contextmanager
def house_style() -> Iterator[None]:
    """Apply the report's style, and restore the user's Matplotlib settings afterwards."""
    installed = set(font_manager.get_font_names())
    fonts = ["sans-serif", *(name for name in _FALLBACK_FONTS if name in installed)]
    style = matplotlib.style.context(["default", _STYLE, {"font.family": fonts}])
    with style, warnings.catch_warnings():
        # Layout would warn about every missing letter. `render` reports them once, when the figure
        # is saved.
        warnings.filterwarnings("ignore", _NO_GLYPH)
        yield


def render(figure: Figure, kind: str) -> tuple[bytes, bool]:
    """Render a figure as "png" or "svg", with the same bytes every time.

    Also returns whether any letters are missing from the fonts.

    An SVG keeps such letters as text, for the reader's own fonts to draw.
    """
    file = io.BytesIO()
    with house_style(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(file, format=kind, metadata={"Date": None} if kind == "svg" else None)
    return file.getvalue(), any(re.match(_NO_GLYPH, str(each.message)) for each in caught)


def warn_of_boxes(files: Sequence[str]) -> None:
    """Warn about PNG files in which `render` found letters with no font."""
    if files:
        warnings.warn(
            f"No font here has all the letters in {', '.join(files)}, so some are drawn as boxes. "
            "Use SVG, or install a font such as Noto Sans CJK and delete Matplotlib's font cache.",
            stacklevel=3,
        )


class _Figure(Figure):
    """A figure that displays itself in a notebook, although it was made without pyplot."""

    def _repr_svg_(self) -> str:
        return render(self, "svg")[0].decode()


def panels(
    count: int = 1, columns: int = 0, *, size: tuple[float, float] = (3.6, 2.8), **options: Any
) -> tuple[Figure, list[Axes]]:
    """A figure and `count` axes, row by row. `size` is one panel's, in inches.

    `options`, such as `sharey`, go to `Figure.subplots`.
    """
    columns = columns or (2 if count == 4 else min(count, 3))
    rows = -(-count // columns)
    figure = _Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def curve(axes: Axes, x: ArrayLike, values: Estimate, *, series: int = 0, **options: Any) -> None:
    """Means along one dimension, with bars that span their 95% intervals.

    `series` picks the colour and the marker; `options`, such as `label`, go to `errorbar`.
    """
    order = np.argsort(np.asarray(x), kind="stable")
    style: dict[str, Any] = {
        "color": COLOURS[series % len(COLOURS)],
        "marker": MARKERS[series % len(MARKERS)],
        "elinewidth": 0.8,
    }
    values = Estimate(*(part[order] for part in values))
    axes.errorbar(np.asarray(x)[order], values.mean.data, error_bars(values), **style | options)


def bars(axes: Axes, values: Estimate, *, series: int = 0, of: int = 1, **options: Any) -> None:
    """Means along one dimension as bars at 0, 1, 2..., with their 95% intervals.

    The bars are number `series` in clusters of `of` bars. Label the clusters with `name_ticks`.
    """
    width = 0.8 / of
    x = np.arange(values.mean.size) + (series - (of - 1) / 2) * width
    style: dict[str, Any] = {
        "color": COLOURS[series % len(COLOURS)],
        "error_kw": {"elinewidth": 0.8},
    }
    axes.bar(x, values.mean, width, yerr=error_bars(values), **style | options)


#: What a caption says of the bars that `error_bars` gives.
ERROR_BAR_NOTE = "Error bars are 95% intervals."


def error_bars(values: Estimate) -> NDArray[Any] | None:
    """How far the 95% intervals reach below and above the means, as Matplotlib takes them."""
    reach = np.abs([values.mean - values.low, values.high - values.mean]).reshape(2, -1)
    return None if np.isnan(reach).all() else reach


def name_ticks(axes: Axes, names: Sequence[object] | NDArray[Any]) -> None:
    """Label x = 0, 1, 2..., slanting the names if they would collide."""
    texts = [short(name) for name in names]
    if len(texts) * max(map(len, texts)) <= 40:
        axes.set_xticks(range(len(texts)), texts)
    else:
        axes.set_xticks(range(len(texts)), texts, rotation=40, ha="right", rotation_mode="anchor")


def title(axes: Axes, text: str) -> None:
    """A title, wrapped to the width of its panel."""
    grid = axes.get_gridspec()
    inches = axes.figure.bbox.width / axes.figure.dpi / (grid.ncols if grid else 1)
    width = max(int(13 * (inches - 0.6)), 14)
    # Keep each setting on one line, if it fits there.
    text = re.sub(
        r"\S+ = \S+", lambda m: m[0].replace(" ", "\0") if len(m[0]) <= width else m[0], text
    )
    lines = (textwrap.fill(line, width) for line in text.splitlines())
    axes.set_title("\n".join(lines).replace("\0", " "))


def key(label: str, **style: Any) -> Line2D:
    """A legend entry for a line style that is used in several colours."""
    style.setdefault("color", "0.3")
    return Line2D([], [], label=label, **style)


def legend(owner: Figure | Axes, entries: Sequence[Any], heading: str | None = None) -> None:
    """Put a legend inside a user's axes, or beside a figure, which is enlarged to hold it."""
    if not entries:
        return
    labels = [entry.get_label() for entry in entries]
    if isinstance(owner, Axes):
        owner.legend(entries, labels, title=heading)
        return
    drawn = owner.legend(entries, labels, title=heading, loc="outside right upper")
    width, height = np.divide(drawn.get_window_extent().size, owner.dpi)
    owner.set_size_inches(owner.get_figwidth() + width, max(owner.get_figheight(), height + 0.7))


def labelled(axes: Axes) -> list[Artist]:
    """The labelled artists of these axes, for `legend`."""
    return axes.get_legend_handles_labels()[0]


def log_axis(axes: Axes, which: str = "x") -> None:
    """A logarithmic "x" or "y" axis. Matplotlib's own would need mathtext for its labels."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.NullFormatter())


def axis_label(values: xr.DataArray) -> str:
    """A variable's description if that is brief, or else its name; then its units."""
    description = values.attrs.get("long_name", "")
    name = description if 0 < len(description) <= 60 else str(values.name)
    units = values.attrs.get("units")
    return textwrap.fill(printable(f"{name} ({units})" if units else name), 30)


def short(label: object, width: int = 32) -> str:
    """A label that fits beside an axis. A long label is shortened in the middle."""
    text = printable(groups.label(label))
    half = width // 2
    return text if len(text) <= width else f"{text[: half - 1]}…{text[-half:]}"

"""A figure of any measure of any sweep, laid out from its dimensions alone."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sweep.errors import SpecError
from sweep.report import charts, figures
from sweep.report.analyses import marginals
from sweep.report.cases import cases
from sweep.report.charts import SERIES, Dimension, Panel
from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import COLOURS, ERROR_BAR_NOTE
from sweep.report.pictures import draw_pictures
from sweep.results import groups as grouped
from sweep.results.effects import main_effects
from sweep.results.estimates import Estimate, estimate, method
from sweep.results.groups import Groups
from sweep.results.replicates import replicates
from sweep.results.scores import Scores, take_joined_scores, take_scores
from sweep.results.summary import at, averaging, span

_PANELS = 12


def plot(
    result: xr.Dataset | xr.DataTree | xr.DataArray,
    variable: str | None = None,
    *,
    x: str | None = None,
    hue: str | None = None,
    col: str | None = None,
    ax: Axes | None = None,
    kind: Literal["means", "effects"] = "means",
) -> Figure:
    """Draw a variable against the sweep's axes, as means over replicates with 95% intervals.

    Parameters
    ----------
    result
        A sweep from `sweep.open`, whole or after a selection. Maps and patches, whose last
        dimensions are y and x, are drawn as pictures.
    variable
        By default, the first measure.
    x, hue, col
        The parameters to show along the x axis, by colour, and as one panel for each value. Any
        that you leave out are chosen automatically. Settings are never averaged.
    ax
        Draw on these axes, if the figure has one panel.
    kind
        `"effects"` draws each axis's marginal means instead; see `sweep.effects`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import xarray as xr
    >>> scores = np.random.default_rng(0).random((3, 2, 5))
    >>> result = xr.Dataset({"accuracy": (("sigma", "noise", "bank"), scores)})
    >>> len(sweep.plot(result, x="sigma", col="noise").axes)
    2
    """
    roles = {role: name for role, name in {"x": x, "hue": hue, "col": col}.items() if name}
    is_picture = isinstance(result, xr.DataArray) and result.dims[-2:] == ("y", "x")
    if kind not in ("means", "effects"):
        raise SpecError(f"kind={kind!r}: give 'means' or 'effects'.")
    if (is_picture or kind == "effects") and (roles or ax):
        raise SpecError("maps and effects lay out their own panels. Drop x, hue, col and ax.")
    with figures.house_style():
        if isinstance(result, xr.DataArray) and is_picture:
            return draw_pictures(result)
        groups = grouped.as_groups(result)
        if kind == "effects":
            made = marginals("effects", main_effects(groups, variable))
        else:
            variable = grouped.measure(groups, variable or next(iter(_drawn(groups)), None))
            scores = take_joined_scores(_with_chance(groups, variable), variable)
            made = _means(variable, scores, roles, ax)
        if ax is None:
            caption = textwrap.fill(made.caption, int(16 * made.figure.get_figwidth()))
            made.figure.set_figheight(made.figure.get_figheight() + 0.13 * caption.count("\n"))
            made.figure.supxlabel(caption, fontsize="small", color="0.35")
    return made.figure


def exhibits(name: str, groups: Groups) -> Iterator[Exhibit]:
    """Yield a figure of each measure that has more than one value."""
    for variable in _drawn(groups):
        for path, scores in take_scores(_with_chance(groups, variable), variable).items():
            if 1 < scores.values.size <= 2 * grouped.SMALL:
                own = "-".join(filter(None, [name, path, variable]))
                yield attempt(own, _means, own, scores.pipe(xr.Dataset.compute), {}, None)


def _drawn(groups: Groups) -> list[str]:
    """The variables to draw: the measures, or else any arrays that are small enough to label."""
    swept = grouped.axes(grouped.first(groups))
    return grouped.measures(groups) or [
        name
        for name, values in grouped.variables(groups).items()
        if grouped.is_numeric(values) and max(values.shape, default=0) <= 2**15
        if len({*values.dims} - {*swept}) < 4  # Maps have four or more.
    ]


def _with_chance(groups: Groups, variable: str) -> Groups:
    """Add the chance level of `variable` as a coordinate, or NaN where it is unknown."""

    def level(dataset: xr.Dataset) -> Any:
        if variable.endswith(("roc_area", "equilibrium_accuracy", "held_out_aprime")):
            return 0.5
        if not variable.endswith("accuracy"):
            return np.nan
        if "chance" in dataset:
            return dataset.chance.max(replicates(dataset.chance)).variable
        return 1 / dataset.sizes.get("true_class", np.nan)

    if variable == "chance":
        return groups
    return {path: each.assign_coords(chance=level(each)) for path, each in groups.items()}


def _means(name: str, scores: Scores, roles: Mapping[str, str], ax: Axes | None) -> CaptionedFigure:
    variable = scores.name
    dataset, dims = _with_roles(scores.dataset, variable, roles)
    scores, values = replace(scores, dataset=dataset), dataset[variable]
    over = [dim for dim in replicates(values) if dim not in dims.values()]
    found = estimate(scores, over)
    means = found.mean.to_dataset(name=variable).assign_attrs(dataset.attrs)
    free = {
        str(dim): Dimension.of(means, str(dim), roles["x"] if dim == dims.get("x") else None)
        for dim, length in found.mean.sizes.items()
        if length > 1 or dim in dims.values()
    }
    if not free:
        return _single(name, scores, ax)
    x, series = _arranged(found.mean, free, dims)

    shown = [*([series.name] if series else []), x.name]
    # A sampled axis is drawn against each of its parameters in turn.
    views = [Dimension.of(means, x.name, each) for each in x.settings] if x.is_scattered else [x]
    single = [dim for dim in found.mean.dims if dim not in free]
    found = Estimate(*(part.squeeze(single) for part in found))
    facets = cases(found.mean, besides=shown, most=max(_PANELS // len(views), 1))
    panels = []
    for title, place in facets.items():
        parts = [part.isel(place).transpose(*shown) for part in found]
        cells = Estimate(*(xr.DataArray(np.atleast_2d(part)) for part in parts))
        chance = np.asarray(parts[0].coords.get("chance", np.nan))
        panels += [Panel(title, view, cells, chance) for view in views]
    total = math.prod(len(dim) for dim in free.values() if dim.name not in shown) * len(views)
    if ax is not None and total > 1:
        raise SpecError(
            f"this needs {total} panels, and `ax` is one. Select a smaller part of the result, or "
            "give `x`."
        )

    notes = [at(dataset), ERROR_BAR_NOTE * bool(found.low.notnull().any()), averaging(scores, over)]
    if over:
        notes.append(f"n = {span(np.unique(found.n.where(found.n > 0, found.n.max())).tolist())}.")
    if over and series and len(series) > SERIES:
        notes.append("Only the means are drawn.")
    if total > len(panels):
        notes.append(f"Only the first {len(panels)} of {total:,} panels are drawn.")
    if charts.differ_in_scale([panel.found.mean for panel in panels]):
        notes.append("Each panel has its own scale.")
    figure = charts.draw(panels, series, figures.axis_label(values), ax)
    return CaptionedFigure(name, _caption(dataset, values, notes), figure)


def _with_roles(
    dataset: xr.Dataset, variable: str, roles: Mapping[str, str]
) -> tuple[xr.Dataset, dict[str, str]]:
    """Sort the dataset's numeric axes, and find the dimension for each of x, hue and col."""
    if len(set(roles.values())) < len(roles):
        raise SpecError("x, hue and col must name different parameters.")
    for axis in map(str, dataset.dims):
        if (along := Dimension.of(dataset, axis)).is_numeric:
            dataset = dataset.isel({axis: np.argsort(along.values, kind="stable")})
    dims: dict[str, str] = {}
    for role, name in roles.items():
        dim = grouped.dimension({"": dataset}, name, f"{role}={name!r}")
        if dim not in dataset[variable].dims:
            raise SpecError(f"{role}={name!r}: {variable} does not vary with it here.")
        if (
            role != "x"
            and dim != name
            and (dim in dims.values() or grouped.is_sampled(dataset, dim))
        ):
            # Split the points of one axis by this parameter's value, which becomes a new dimension.
            own, dim = dataset[name].variable, name
            levels = np.unique(own)
            if len(levels) > _PANELS:
                raise SpecError(f"{role}={name!r} has {len(levels)} values. Give it as `x`.")
            dataset = dataset.drop_vars(name).assign_coords({name: levels})
            dataset[variable] = dataset[variable].where(own == dataset[name].variable)
        dims[role] = dim
    return dataset, dims


def _arranged(
    means: xr.DataArray, free: Mapping[str, Dimension], dims: Mapping[str, str]
) -> tuple[Dimension, Dimension | None]:
    """Choose the dimensions to show along x and by colour. The other dimensions get panels."""
    spare = [dim for dim in free.values() if dim.name not in dims.values()]
    if "x" not in dims and not spare:
        raise SpecError("hue and col leave no parameter for the x axis. Give one of them as `x`.")
    x = free[dims["x"]] if "x" in dims else max(spare, key=_claim_to_x)
    if "hue" in dims:
        if x.is_scattered and len(free[dims["hue"]]) > SERIES:
            raise SpecError(f"hue can show {SERIES} values beside a sampled axis. Use `col`.")
        return x, free[dims["hue"]]

    def suits_colours(dim: Dimension) -> bool:
        if len(dim) > SERIES:
            return not x.is_scattered
        # A choice that changes the units, as `gain` does, needs panels with their own scales.
        return dim.is_numeric or not charts.differ_in_scale(means.transpose(dim.name, ...).data)

    others = (dim for dim in spare if dim is not x and suits_colours(dim))
    return x, max(others, key=len, default=None)


def _claim_to_x(dim: Dimension) -> tuple[int, ...]:
    """A sort key for how well a dimension suits the x axis.

    Dimensions that colours or panels cannot show come first. Numeric dimensions come next, because
    they make curves.
    """
    is_curve = dim.is_numeric and len(dim) > 2
    return dim.is_scattered, dim.is_tall, len(dim) > SERIES, is_curve, len(dim)


def _caption(dataset: xr.Dataset, values: xr.DataArray, notes: Sequence[str]) -> str:
    description = values.attrs.get("long_name")
    about = f"{values.name}: {description}." if description else f"{values.name}."
    return " ".join(filter(None, [about, *notes, grouped.caveats(dataset.attrs)]))


def _single(name: str, scores: Scores, ax: Axes | None) -> CaptionedFigure:
    """Draw a single setting: each replicate's value, beside the mean and its interval."""
    figure: Any = ax.figure if ax else figures.panels()[0]
    dataset, values = scores.dataset, scores.values
    axes, found = ax or figure.axes[0], estimate(scores)
    spread = np.linspace(-0.15, 0.15, values.size + 2)[1:-1]
    axes.plot(spread, values.to_numpy().ravel(), "o", color=COLOURS[0], alpha=0.6)
    axes.errorbar(1, found.mean.item(), figures.error_bars(found), fmt="s", color=COLOURS[1])
    chance = np.asarray(values.coords.get("chance", np.nan))
    charts.mark_chance(axes, chance)
    each = " and ".join(replicates(values)) or "point"
    axes.set_xticks([0, 1], [f"each {each}", "mean, 95% interval"])
    axes.set(xlim=(-0.6, 1.6), ylabel=figures.axis_label(values))
    notes = [at(dataset), f"The mean and its standard error are {found.text()}."]
    notes += [ERROR_BAR_NOTE * bool(found.low.notnull().any()), method(scores)]
    notes.append("The dashed line is chance." * bool(np.isfinite(chance).any()))
    return CaptionedFigure(name, _caption(dataset, values, notes), figure)

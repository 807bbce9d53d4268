"""Models against the noise ceiling, and their RDMs beside the target's."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy.stats import rankdata

from sweep.report.exhibits import CaptionedFigure, Exhibit, attempt
from sweep.report.figures import panels, short, title
from sweep.report.model_bars import averaged, caveats, draw_bars, models, questions, with_intervals
from sweep.results import groups as grouped
from sweep.results.replicates import replicates

_MOST_RDMS, _MOST_CLASSES = 8, 12
_METHODS = {
    "spearman": "Spearman's correlation",
    "tau_a": "Kendall's τa",
    "pearson": "Pearson's r",
    "cosine": "cosine",
}


def exhibits(name: str, result: xr.Dataset) -> Iterator[Exhibit]:
    if "similarity" not in result:
        return
    yield attempt(f"{name}_models", _bars, f"{name}_models", result)
    label, first = next(questions(result, "similarity"))
    yield attempt(f"{name}_rdms", _rdms, f"{name}_rdms", first, label)


def _bars(name: str, result: xr.Dataset) -> CaptionedFigure:
    parts = list(questions(result, "similarity"))
    scores = averaged(parts[0][1], "similarity")
    figure, grid = panels(len(parts), size=(2.6 + 0.3 * len(models(result, scores)), 3.6))
    for axes, (label, part) in zip(grid, parts, strict=True):
        values = with_intervals(part, "similarity")
        baselines = with_intervals(part, "baseline_similarity") if "baseline" in part.dims else None
        draw_bars(axes, models(part, values.score), values, baselines)
        if part.ceiling_upper.notnull().any():
            axes.axhspan(part.ceiling_lower.mean(), part.ceiling_upper.mean(), color="0.88", lw=0)
        method = part.coords.get("method", np.array(grouped.fixed(part).get("method"))).item()
        axes.set_ylabel(_METHODS[method])
        title(axes, label)
    caption = (
        f"Similarity to {short(grouped.fixed(result).get('target', 'each target'), 80)}, as the "
        f"mean over subjects (n = {result.sizes['subject']}). A grey band is the noise ceiling. "
        f"{caveats(parts[0][1], 'similarity')}"
    )
    return CaptionedFigure(name, caption.strip(), figure)


def _rdms(name: str, result: xr.Dataset, label: str) -> CaptionedFigure:
    scores = averaged(result, "similarity")
    rdms = {"measured": result.target_dissimilarity}
    for model, at in models(result, scores, _MOST_RDMS).items():
        rdms[model] = result.dissimilarity.isel(at, missing_dims="ignore")
    classes = result.label.to_numpy()
    starts = np.flatnonzero(np.r_[True, classes[1:] != classes[:-1]])
    figure, grid = panels(len(rdms), size=(3, 2.8), sharex=True, sharey=True)
    for axes, (model, rdm) in zip(grid, rdms.items(), strict=True):
        values = rdm[(0,) * (rdm.ndim - 2)].to_numpy().astype(float)
        np.fill_diagonal(values, np.nan)
        ranks = rankdata(values, nan_policy="omit").reshape(values.shape)
        shown = axes.imshow(100 * ranks / np.nanmax(ranks), vmin=0, vmax=100)
        title(axes, model)
        if 1 < len(starts) <= _MOST_CLASSES:
            middles = (starts + np.r_[starts[1:], len(classes)] - 1) / 2
            axes.set_yticks(middles, [short(each, 20) for each in classes[starts]], size=7)
    figure.supxlabel("image", size="medium")
    figure.colorbar(shown, ax=grid, label="dissimilarity (percentile)", shrink=0.6)
    caption = (
        f"RDMs in the order of the images{f' ({label})' * bool(label)}: the subjects' mean, and "
        f"{f'the best {_MOST_RDMS} models' if scores.size > _MOST_RDMS else 'each model'}."
    )
    if len(replicates(result.dissimilarity)):
        caption += " Of several repeats, the first is shown."
    return CaptionedFigure(name, caption, figure)

"""Draw maps of which parts of an image drove a classifier's decision."""

import re
from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from sweep.images import Entry, decode, resize
from sweep.report import figures


def draw_evidence(result: xr.Dataset, entries: Sequence[Entry], folder: Path) -> None:
    """Write a PNG for each image of `sweep.predict`'s result."""
    folder.mkdir(parents=True, exist_ok=True)
    for place, entry in enumerate(entries):
        found, image = result.isel(image=place), resize(decode(entry), 280)
        limit = float(abs(found.evidence).max()) or 1
        with figures.house_style():
            figure, (axes,) = figures.panels(size=(4.4, 3.6))
            box = 0, image.shape[1], image.shape[0], 0
            axes.imshow(image, "gray", extent=box, vmin=0, vmax=255)
            shown = axes.imshow(
                found.evidence,
                "RdBu_r",
                extent=box,
                vmin=-limit,
                vmax=limit,
                alpha=0.55,
                interpolation="bicubic",
            )
            axes.set_axis_off()
            figures.title(axes, f"{entry.name}, labelled {found.predicted.item()}")
            bar = axes.inset_axes((0, -0.08, 1, 0.04))
            key = "← against the label     drop in its margin when hidden     for the label →"
            figure.colorbar(shown, bar, orientation="horizontal", label=key)
        # The files are numbered, because image names are shortened here and may differ only in
        # letter case.
        name = re.sub(r"[^\w-]+", "-", entry.name)[-50:]
        number = str(place).zfill(len(str(len(entries) - 1)))
        (folder / f"{number}-{name}.png").write_bytes(figures.render(figure, "png")[0])

"""Image sets small enough to reason about, and one-sweep pipelines over them."""

import numpy as np
import pytest
from PIL import Image

import sweep
from sweep.errors import SpecError


def write_table(folder, rows, columns="label"):
    """Save rows of (pixels, *cells) as images and a table, and return the table's path."""
    folder.mkdir(exist_ok=True)
    lines = [f"path,{columns}"]
    for number, (pixels, *cells) in enumerate(rows):
        Image.fromarray(np.asarray(pixels, np.uint8)).save(folder / f"{number}.png")
        lines.append(",".join([f"{number}.png", *cells]))
    (folder / "images.csv").write_text("\n".join(lines))
    return str(folder / "images.csv")


def one(experiment, images, grid=None, **params):
    return {"experiment": experiment, "images": str(images), "params": params, "grid": grid}


def run(client, folder, **sweeps):
    return sweep.run({"sweeps": sweeps}, folder / "out.zarr", client=client, progress=False)


def refusal(folder, spec):
    """The one line with which planning refuses a sweep."""
    with pytest.raises(SpecError) as caught:
        sweep.plan({"sweeps": {"it": spec}}, folder / "out.zarr")
    assert "\n" not in str(caught.value)
    return str(caught.value)

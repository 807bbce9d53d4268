"""Write features for other programs: one row for each image, or matrices for rsatoolbox."""

from __future__ import annotations

import os
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from sweep.results import export, tidy
from sweep.results import groups as grouped

if TYPE_CHECKING:
    import xarray as xr


def write_features(
    features: xr.Dataset, path: str | os.PathLike[str], *, force: bool = False
) -> None:
    """Save what `sweep.features` gives, in the format that the suffix of `path` names.

    A .mat, .npz, .nc or .zarr holds every array by name, and a .csv one row for each image.
    A .h5 holds the dissimilarity matrices alone, for `rsatoolbox.rdm.load_rdm`.

    Parameters
    ----------
    features
        The result of `sweep.features`.
    path
        The file to write. It appears whole or not at all.
    force
        Replace the file if it is there.

    Examples
    --------
    >>> found = sweep.features(np.zeros((3, 20, 20)), features="grey", template_px=[4, 4])
    >>> sweep.write_features(found, "features.npz")
    >>> np.load("features.npz")["activation"].shape
    (3, 16)
    """
    export.write_groups({"": features}, path, force=force, writers=WRITERS)


def _write_rows(groups: grouped.Groups, path: Path) -> None:
    features = grouped.first(groups)
    text = [features[name] for name in ("image", "label", "condition")]
    arrays = [*text, *(values for values in features.values() if "image" in values.dims)]
    names = [
        "_".join([str(values.name), *place])
        for values in arrays
        for place in product(*(_names(features, str(dim)) for dim in values.dims[1:]))
    ]
    tables = [values.to_numpy().reshape(len(values), -1) for values in arrays]
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(tidy.csv_header(names))
        for row in zip(*tables, strict=True):
            file.write(",".join(",".join(tidy.csv_fields(part)) for part in row) + "\n")


def _names(features: xr.Dataset, dim: str) -> list[str]:
    """Names for a dimension's positions: its labels, its other coordinates, or else 0, 1, 2..."""
    along = [labels for labels in features.coords.values() if labels.dims == (dim,)]
    columns = [features[dim]] if dim in features.coords or not along else along
    spelled = (map(grouped.label, column.to_numpy().tolist()) for column in columns)
    return ["_".join(parts) for parts in zip(*spelled, strict=True)]


WRITERS = export.WRITERS | {".csv": _write_rows}

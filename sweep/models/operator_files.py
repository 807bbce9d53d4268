"""Store chosen operators as variables of a result, and read them from an exported result."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep import Labels, Variable, content_key
from sweep.errors import DataError, SpecError
from sweep.images import MAX_ARRAY_BYTES, Entry

if TYPE_CHECKING:
    import xarray as xr

#: Each field of a `Bank`: what it is, and its dimensions after `operator`.
FIELDS = {
    "centres": ("a lobe's row and column, in pixels; the positive lobe is first", "lobe", "axis"),
    "widths": ("a lobe's σ along its own axis and across it, in pixels", "lobe", "axis"),
    "signs": ("+1, −1, or 0 for a lobe that is left out", "lobe"),
    "angles": ("direction from the positive lobe to the negative, in radians",),
    "sigmas": ("the operator's nominal σ, in pixels",),
    "turns": ("angle from that direction to the lobe's own axis, in radians", "lobe"),
    "orders": ("0 for a Gaussian lobe, or the order of its derivative", "lobe"),
    "weights": ("1 over the response's standard deviation on the training people",),
}
SETTINGS = "comparison", "lobe_norm", "gain"

BANK_VARIABLES = {
    **{
        f"bank_{name}": Variable(text, ("operator", *dims), ragged=True, optional=True)
        for name, (text, *dims) in FIELDS.items()
    },
    **{
        f"bank_{name}": Variable(f"the learned bank's `{name}`", optional=True) for name in SETTINGS
    },
    "mean_image": Variable(
        "mean learning image", ("y", "x"), "grey levels", ragged=True, optional=True
    ),
}


@dataclass(frozen=True, slots=True, eq=False)
class OperatorFile:
    """The operators of one search or one learned bank, as `sweep export` wrote them."""

    name: str
    #: The `FIELDS`, or a search's `boxes`. Each has a row for each operator, best first.
    columns: dict[str, Any]
    #: A learned bank's `SETTINGS` and the `shape` of its images, or a search's `grid`.
    settings: dict[str, Any]
    #: The digest of one image of each person on whom the operators were chosen.
    seen: Collection[str]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def provenance(self) -> Labels:
        return Labels({self.name: {"sha256": content_key(self.columns, self.settings)}})

    def refuse_seen(self, tested: Iterable[Entry]) -> None:
        """Refuse to test anyone on whom the operators were chosen, which would inflate scores."""
        if seen := next((entry for entry in tested if entry.digest in self.seen), None):
            raise SpecError(
                f"the operators in {self.name} were chosen on {seen.label or seen.name!r}, who "
                "would also be tested. Use other images, or list only the others under `classes`."
            )


def read_operators(path: Path) -> OperatorFile:
    """Read a file of operators. Raises `DataError` unless it holds one search or learned bank."""
    import xarray as xr

    remedy = "Write one search or learned bank with `sweep export STORE SWEEP --out FILE.nc`."
    if not path.is_file():
        raise DataError(f"{path}: no such file. {remedy}")
    try:
        with xr.open_dataset(path, engine="h5netcdf", create_default_indexes=False) as file:
            if file.nbytes > MAX_ARRAY_BYTES:
                raise DataError(f"{path} claims to hold {file.nbytes:,} bytes. {remedy}")
            if "top_boxes" in file:
                return _search(path.name, _one_point(path, file, file.best_aprime))
            return _bank(path.name, _one_point(path, file, file.bank_gain))
    except DataError:
        raise
    except (OSError, ValueError, KeyError, AttributeError):
        raise DataError(f"{path} holds no whole set of operators. {remedy}") from None


def _one_point(path: Path, file: xr.Dataset, scalar: xr.DataArray) -> xr.Dataset:
    if several := [dim for dim, length in scalar.sizes.items() if length > 1]:
        options = " ".join(f"--where {dim}=VALUE" for dim in several)
        raise DataError(
            f"{path} holds {scalar.size} sets of operators. Export one, with {options}."
        )
    return file.squeeze(scalar.dims)


def _search(name: str, point: xr.Dataset) -> OperatorFile:
    boxes = point.top_boxes.to_numpy().reshape(-1, 2, 4)
    if not (boxes[..., 1::2] > boxes[..., ::2]).all():
        raise ValueError("the search failed")
    grid = point.boxes.to_numpy().max(axis=0)[1::2].astype(int).tolist()
    return OperatorFile(name, {"boxes": boxes.astype(int)}, {"grid": grid}, _seen(point))


def _bank(name: str, point: xr.Dataset) -> OperatorFile:
    from sweep.vision.operators.banks import Bank

    # Smaller banks and images are padded to the sweep's largest.
    point = point.dropna("operator", subset=["bank_weights"])
    shape = point.mean_image.dropna("y", how="all").dropna("x", how="all").shape
    columns = {field: point[f"bank_{field}"].to_numpy() for field in FIELDS}
    if not len(Bank(**columns)):
        raise ValueError("the point learned no bank")
    settings = {key: point[f"bank_{key}"].item() for key in SETTINGS}
    return OperatorFile(name, columns, settings | {"shape": shape}, _seen(point))


def _seen(point: xr.Dataset) -> Collection[str]:
    return set(np.ravel(point.get("identity_digest", [])).tolist())

"""Write a result's RDMs as the HDF5 file that `rsatoolbox.rdm.load_rdm` reads."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.errors import SpecError
from sweep.results.groups import Groups, axes, first, fixed, label

if TYPE_CHECKING:
    import xarray as xr

RSATOOLBOX_SUFFIXES = ".h5", ".hdf5"


def write_rdms(groups: Groups, path: Path) -> None:
    """One RDM for each variable and point, described by its `layer`, `name` and settings."""
    import h5py

    params = first(groups).attrs.get("params") or fixed(first(groups))
    rdms = [each for dataset in groups.values() for each in _rdms(dataset, params)]
    if not rdms:
        raise SpecError(
            "an .h5 file holds RDMs for rsatoolbox, and there is none here. Export a sweep of "
            "`rsa`, or of `features` with `dissimilarities`; or write a .nc file."
        )
    images = rdms[0][1].image
    if not all(np.array_equal(images, side) for _, r in rdms for side in (r.image, r.other_image)):
        raise SpecError("these RDMs are not all square, over one set of images. Change --where.")
    swept = [name for names in axes(first(groups)).values() for name in names]
    # The descriptor `layer` names the variable that an RDM comes from, so an axis called `layer` is
    # renamed.
    keys = {name: "model_layer" if name == "layer" else name for name in swept}
    settings = [
        {"layer": layer} | {keys[k]: label(rdm[k].item()) for k in swept if k in rdm.coords}
        for layer, rdm in rdms
    ]
    model = label(params.get("features", "" if "features" in swept else "c2"))
    descriptors = {
        "descriptors": {"model": "HMAX" if model in ("c1", "c2") else model},
        "rdm_descriptors": {
            "name": [", ".join(own.values()) for own in settings],
            **{key: [own.get(key, "") for own in settings] for key in ("layer", *keys.values())},
        },
        "pattern_descriptors": {
            key: images[key].to_numpy().tolist() for key in ("image", "label", "condition")
        },
    }
    pairs = np.triu_indices(len(images), 1)
    # rsatoolbox reads a dataset's text as ASCII, but an attribute's as Unicode. Attributes over
    # 64 kB need the file format of HDF5 1.8.
    with h5py.File(path, "w", libver="v108") as file:
        file.attrs["dissimilarity_measure"] = params.get("metric", "")
        for name, values in descriptors.items():
            file.create_group(name).attrs.update(values)
        vectors = file.create_dataset("dissimilarities", (len(rdms), len(pairs[0])), float)
        for row, (_, rdm) in enumerate(rdms):
            vectors[row] = rdm.to_numpy()[pairs]


def _rdms(dataset: xr.Dataset, params: Mapping[str, Any]) -> list[tuple[str, xr.DataArray]]:
    """Each RDM with the name of its layer, in the order in which the layers were requested.

    The layers of an `rsa` result are called `model` and `target`.
    """
    layers = {
        "model" if name == "dissimilarity" else str(name).removesuffix("_dissimilarity"): values
        for name, values in dataset.data_vars.items()
        if values.dims[-2:] == ("image", "other_image")
    }
    asked = [layer for layer in params.get("dissimilarities", ()) if layer in layers]
    return [
        (layer, layers[layer][place])
        for layer in dict.fromkeys([*asked, *sorted(layers)])
        for place in np.ndindex(layers[layer].shape[:-2])
    ]

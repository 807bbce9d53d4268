"""Built-in models with settings, written as under a pipeline's `models`.

docs/hmax-family.md says how the settings were chosen.
"""

from typing import Any

Settings = dict[str, Any]

_SHARED: Settings = {
    "features": "hmax",
    "inhibition": 0.6,
    "c1_pooling": "mean",
    "power": 0.5,
    "components": 48,
    "whitening": 0.7,
    "kmeans_rounds": 4,
    "threshold": 0.25,
    "c2_pooling": "soft",
    "regions": 4,
}
_ODD: Settings = {"phase": "odd", "sigma_px": 0.7, "aspect": 1}
_PAIRS: Settings = {"phase": "quadrature"}
_LARGE, _SMALL = {"image_sizes_px": [150, 106]}, {"image_sizes_px": [120, 85]}
_PATHS = {
    "hmax_edges": _ODD | _LARGE,
    "hmax_signed": _PAIRS | _LARGE | {"signed": True, "orientations": 6, "sigma_px": 1},
    "hmax_energy": _PAIRS | _SMALL | {"patch_size": 6},
    "hmax_colour": _ODD | _SMALL | {"signed": True, "orientations": 4, "colour": True},
}

NAMED: dict[str, Settings] = {name: _SHARED | own for name, own in _PATHS.items()}
NAMED["hmax_multipath"] = {"combine": list(_PATHS)}

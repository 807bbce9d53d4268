"""Ways to combine the responses a and b of an operator's two lobes."""

from collections.abc import Callable
from typing import Literal, get_args

import numpy as np

from sweep.vision.arrays import FloatArray

Comparison = Literal["difference", "sign", "contrast"]

# On flat grey, rounding makes two float32 lobes differ by less than this fraction of their sum.
_ROUNDING = 1e-6


def compare(
    differences: FloatArray, sums: Callable[[], FloatArray], comparison: Comparison
) -> FloatArray:
    """a − b, its sign, or (a − b) / (a + b + 1 grey level). `sums` gives a + b if it is needed."""
    if comparison == "difference":
        return differences
    if comparison == "sign":
        return np.where(abs(differences) > _ROUNDING * sums(), np.sign(differences), 0)
    if comparison == "contrast":
        return differences / (sums() + 1)
    raise ValueError(f"comparison must be one of {get_args(Comparison)}, not {comparison!r}")

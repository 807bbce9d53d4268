"""The lighting of each Extended Yale B image, read from its file's name."""

import math
import re
from bisect import bisect
from dataclasses import replace

from sweep.images.entries import Listing

_LIGHT = re.compile(r"A([+-]\d{3})E([+-]\d{2})\.\w+$")
# The upper limits of `frontal` and of subsets 1 to 4, in degrees between the light and the camera's
# axis.
_LIMITS_DEG = 1, 15, 30, 55, 80


def with_lighting(listing: Listing) -> Listing:
    """Assign the conditions `frontal` and `subset1` to `subset5`, unless the images have some."""
    lights = {item.name: _LIGHT.search(item.name) for item in listing.items}
    if any(item.condition for item in listing.items) or not any(lights.values()):
        return listing
    items, left_out = [], dict(listing.left_out)
    for item in listing.items:
        if light := lights[item.name]:
            cosine = math.prod(math.cos(math.radians(int(angle))) for angle in light.groups())
            subset = bisect(_LIMITS_DEG, math.degrees(math.acos(cosine)))
            items.append(item._replace(condition=f"subset{subset}" if subset else "frontal"))
        else:
            left_out[item.name] = "is an ambient image, or is marked as bad."
    return replace(listing, items=items, left_out=left_out)

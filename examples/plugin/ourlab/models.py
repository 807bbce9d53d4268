"""A model with two layers."""

from scipy import ndimage

import sweep


@sweep.model
def retina(image, centre_px: float = 1):
    """Blurred luminance, and centre-surround contrast."""
    centre, surround = (ndimage.gaussian_filter(image, k * centre_px)[::4, ::4] for k in (1, 3))
    return {"cones": centre, "ganglion": centre - surround}

"""An experiment of one's own: how well does blurred edge energy tell identities apart?

sweep run examples/contrast_energy.yaml
"""

import numpy as np
from scipy import ndimage

import sweep


class Settings(sweep.ImageParameters):
    edge_px: float = 1
    """The σ of the edge filter."""
    pool_px: float = 4
    """The σ over which its energy is pooled."""


@sweep.stage()
def edges(images, edge_px):
    return [ndimage.gaussian_gradient_magnitude(image, edge_px) for image in images]


@sweep.stage()
def recognise(maps, labels, pool_px):
    codes = np.array([ndimage.gaussian_filter(each, pool_px)[::4, ::4].ravel() for each in maps])
    likeness = np.corrcoef(codes) - 2 * np.eye(len(codes))  # No image may match itself.
    correct = labels[likeness.argmax(axis=1)] == labels
    return {"accuracy": correct.mean(), "correct": correct}


# The accuracy is a mean over images, and people were sampled. Its interval allows for new people.
PEOPLE = sweep.Items("correct", unit="person", sample="identity")
VARIABLES = {
    "accuracy": sweep.Variable("leave-one-out accuracy", items=PEOPLE),
    "correct": sweep.Variable("whether the image was recognised", ("image",)),
    "person": sweep.Variable("whom the image shows", ("image",)),
}


@sweep.experiment(Settings, VARIABLES)
def contrast_energy(p, context):
    images = sweep.load_images(p, context)
    # One task for each block of images. Every `pool_px` shares them.
    blocks = sweep.Nodes(edges(block, p.edge_px) for block in images.blocks)
    labels = np.array([entry.label for entry in images.entries])
    return [recognise(images.pick(blocks=blocks), labels, p.pool_px), sweep.Labels(person=labels)]

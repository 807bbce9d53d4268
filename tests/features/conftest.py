import numpy as np
import pytest
from PIL import Image

from sweep.images import photographs

NAMES = ["=1+1/a.png", "café/2.png", "café/10.png", "z/b c.PNG"]


@pytest.fixture(scope="session")
def pixels():
    """Four 60×52 crops, by name, in natural order."""
    scene = photographs()["china"].astype(np.uint8)
    return {name: scene[200:260, 90 * i + 40 :][:, :52] for i, name in enumerate(NAMES)}


@pytest.fixture
def folder(tmp_path, pixels):
    for name, image in pixels.items():
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path, "PNG")
    return tmp_path / "set"

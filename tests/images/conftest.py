from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from sweep.images import NAMED_SETS, open_images


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, and no address that a slip in a test could download from."""
    for name, known in NAMED_SETS.items():
        monkeypatch.setitem(NAMED_SETS, name, replace(known, download=None))
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SWEEP_CACHE", str(folder))
    return folder


@pytest.fixture
def grey():
    """A 16×24 picture with every grey level."""
    levels = np.random.default_rng(0).permutation(16 * 24) % 256
    return levels.reshape(16, 24).astype(np.uint8)


@pytest.fixture
def encode():
    def encode(picture, format="PNG", **options):
        image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        content = BytesIO()
        image.save(content, format, **options)
        return content.getvalue()

    return encode


@pytest.fixture
def put(tmp_path, grey, encode):
    """Write files under the test's folder: a PNG, unless there is other content."""

    def put(*names, content=None):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(encode(grey) if content is None else content)

    return put


@pytest.fixture
def listed(tmp_path):
    def listed(source=".", data=None, **options):
        return open_images(source, base=tmp_path, data=data or {}, **options)

    return listed

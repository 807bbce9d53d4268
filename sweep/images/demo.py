"""Labelled demo sets that need no download.

They are cut from photographs that ship with scikit-learn and Matplotlib.
"""

from collections.abc import Callable, Iterator
from importlib.metadata import distribution
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from sweep.images.decoding import file_levels
from sweep.images.entries import Listed
from sweep.images.files import MemoryFile
from sweep.images.pixels import Levels

_PHOTOGRAPHS = {
    "china": ("scikit-learn", "sklearn/datasets/images/china.jpg"),
    "flower": ("scikit-learn", "sklearn/datasets/images/flower.jpg"),
    "hopper": ("matplotlib", "matplotlib/mpl-data/sample_data/grace_hopper.jpg"),
}

# Each photograph is cut into tiles. `I` marks an identity, `b` marks background, and a dot marks a
# tile that is too plain to use. Every view is cut from within its own tile, so no two regions share
# a pixel.
_TILES = {
    "china": (".bb....", "bIIbbbI", "IIIIbbI", "bIIbIIb"),
    "flower": ("bbbbb..", "bbbbb..", ".bbbb..", ".bbbb.b"),
    "hopper": ("IIII.", "IbII.", "bIII.", "bbIbb", "bbIbb"),
}
_TILE_HEIGHT, _TILE_WIDTH = 106, 90
_HEIGHT, _WIDTH = 88, 72


class _View(NamedTuple):
    down_px: int = 0
    right_px: int = 0
    turn_deg: float = 0
    gain: float = 1
    side_light: float = 0
    """The gain that is added at the right edge and subtracted at the left edge."""
    noise: float = 0
    """Standard deviation in grey levels. Without noise, C2 would score almost 100% here."""


_VIEWS = {
    "neutral": _View(),
    "shift_right": _View(down_px=1, right_px=5, noise=4),
    "turn_left": _View(right_px=-2, turn_deg=8, noise=8),
    "dim": _View(down_px=-2, right_px=2, gain=0.6, noise=20),
    "lit_from_left": _View(down_px=2, right_px=-1, side_light=-0.6, noise=12),
    "shift_up": _View(down_px=-7, right_px=-2, noise=28),
    "turn_right": _View(down_px=2, turn_deg=-9, noise=16),
    "bright": _View(down_px=3, right_px=-3, gain=1.4, noise=40),
    "lit_from_right": _View(down_px=-1, right_px=3, side_light=0.6, noise=32),
    "shift_far": _View(down_px=8, right_px=-8, noise=24),
}


def photographs(colour: bool = False) -> dict[str, Levels]:
    """The photographs `china`, `flower` and `hopper`, as levels from 0 to 255."""
    return {
        name: file_levels(Path(str(distribution(package).locate_file(path))).read_bytes(), colour)
        for name, (package, path) in _PHOTOGRAPHS.items()
    }


def _identities() -> list[Listed]:
    return [
        Listed(f"{region}/{number}_{condition}.pgm", _render(tile, view), region, condition)
        for region, tile in _tiles("I")
        for number, (condition, view) in enumerate(_VIEWS.items(), start=1)
    ]


def _background() -> list[Listed]:
    return [Listed(f"{region}.pgm", _render(tile, _View())) for region, tile in _tiles("b")]


def _scenes() -> list[Listed]:
    return [
        Listed(f"{name}_{side}_{row}{column}.pgm", _as_file(tile))
        for name, photograph in photographs().items()
        for side in (1, 2, 3)
        for row, strip in enumerate(np.array_split(photograph, side))
        for column, tile in enumerate(np.array_split(strip, side, axis=1))
    ]


BUILT_IN: dict[str, Callable[[], list[Listed]]] = {
    "demo": _identities,
    "demo-background": _background,
    "photographs": _scenes,
}


def _tiles(kind: str) -> Iterator[tuple[str, Levels]]:
    for name, photograph in photographs().items():
        places = np.argwhere(np.array([list(row) for row in _TILES[name]]) == kind)
        for number, (top, left) in enumerate(places * (_TILE_HEIGHT, _TILE_WIDTH), start=1):
            yield f"{name}{number}", photograph[top : top + _TILE_HEIGHT, left : left + _TILE_WIDTH]


def _render(tile: Levels, view: _View) -> MemoryFile:
    turned = Image.fromarray(tile).rotate(view.turn_deg, Image.Resampling.BICUBIC)
    top = (_TILE_HEIGHT - _HEIGHT) // 2 - view.down_px
    left = (_TILE_WIDTH - _WIDTH) // 2 - view.right_px
    light = view.gain + view.side_light * np.linspace(-1, 1, _WIDTH)
    pixels = np.asarray(turned)[top : top + _HEIGHT, left : left + _WIDTH] * light
    rng = np.random.default_rng([int(tile.sum(dtype=float)), int(view.noise)])
    pixels += rng.normal(0, view.noise, pixels.shape)
    return _as_file(pixels)


def _as_file(pixels: Levels) -> MemoryFile:
    # PGM is not compressed, so its digest does not depend on the version of zlib.
    content = BytesIO()
    Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8)).save(content, "PPM")
    return MemoryFile(content.getvalue())

"""HMAX from S1 to C2 with PyTorch, for a GPU. Images of any sizes go through in batches.

S1 is a direct correlation, computed as a matrix product over squares of pixels. The rounding error
of a response therefore depends only on the pixels under it, and a flat square gives 0.

C2 searches with half-precision products. Each value is split into two half-precision numbers that
together keep 22 bits, and each position carries its own terms of |w|² − 2wp + |p|², so the running
sum is never more than d² and rounds as float32 does. The winning window is then measured directly.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sweep.errors import RunError, SpecError
from sweep.vision.arrays import FloatArray, IntArray
from sweep.vision.hmax.gabor import Filters
from sweep.vision.hmax.s1_folded import NOISE
from sweep.vision.hmax.windows import checked_bands, checked_patches, locate, regions, shapes_of

STEP_BYTES = 2**28  # The size limit of a step's largest array, unless one image needs more.
_SQUARE = 8  # One row of a matrix product gives a square of S1 units with this side.
_TILE = 64  # The least d² is taken over this many windows of one group at once.
_PEAK, _ONE = 2.0**12, 2.0**15  # Scales that keep values and their squares in half precision.

_lock = threading.Lock()


def find_device() -> torch.device:
    if not torch.cuda.is_available():
        raise SpecError(
            f"device: PyTorch {torch.__version__} finds no CUDA GPU here. Install a build of it "
            "that suits the driver in `nvidia-smi`, or use `device: cpu`."
        )
    return torch.device("cuda")


@contextmanager
def _alone() -> Iterator[None]:
    """Let one thread at a time use the GPU, so that more threads need no more GPU memory."""
    with _lock:
        try:
            yield
        except torch.OutOfMemoryError:
            raise RunError(
                "the GPU ran out of memory. Use fewer workers or smaller images, or `device: cpu`."
            ) from None


@_alone()
def s1(images: Sequence[FloatArray], filters: Filters) -> list[FloatArray]:
    """`layers.s1` of each image, whose grey levels must be finite in float32."""
    found = []
    for image in images:
        maps = torch.cat(list(_scales([image], filters)))
        found.append(maps.masked_fill_(maps < NOISE, 0).cpu().numpy())
    return found


@_alone()
def c1(images: Sequence[FloatArray], filters: Filters) -> list[list[FloatArray]]:
    """`layers.c1` of each image, before any normalisation."""
    found: list[list[FloatArray]] = []
    for batch in _batches([image.shape for image in images], 16 * len(filters.orientations_deg)):
        scales, bands = _scales(images[batch], filters), []
        for pool, step in zip(filters.pool_px, filters.steps_px, strict=True):
            most = next(scales)
            for _ in range(1, filters.scales_per_band):
                most = torch.maximum(most, next(scales))
            band = functional.max_pool2d(functional.pad(most, (0, pool - 1) * 2), pool, step)
            bands.append(band.masked_fill_(band < NOISE, 0))
        for image, *own in zip(images[batch], *(b.cpu().numpy() for b in bands), strict=True):
            shapes = filters.c1_shapes(*image.shape)
            found.append([band[:, :h, :w].copy() for band, (h, w) in zip(own, shapes, strict=True)])
    return found


def _scales(images: Sequence[FloatArray], filters: Filters) -> Iterator[Tensor]:
    """S1 at each scale, (image, orientation, y, x), with zeros beyond a smaller image."""
    device, shapes = find_device(), [image.shape for image in images]
    stack = np.zeros((len(images), 1, *np.max(shapes, axis=0)), np.float32)
    for padded, image in zip(stack, images, strict=True):
        padded[0, : len(image), : image.shape[1]] = image
    pixels, (height, width) = torch.as_tensor(stack, device=device), stack.shape[2:]
    heights, widths = torch.tensor(shapes, device=device).T[..., None, None, None]
    y, x = torch.arange(height, device=device)[:, None], torch.arange(width, device=device)
    margin = torch.minimum(torch.minimum(y, heights - y), torch.minimum(x, widths - x))
    squares = pixels.double().square()
    # A program may have told PyTorch to round float32 products to 11 bits.
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        pixels = pixels.double()

    for size, weights in zip(filters.sizes_px, _square_weights(filters, device), strict=True):
        radius, span = size // 2, size + _SQUARE - 1
        edges = radius, radius + -width % _SQUARE, radius, radius + -height % _SQUARE
        under = functional.pad(pixels[:, 0], edges).unfold(1, span, _SQUARE)
        under, weights = under.unfold(2, span, _SQUARE), weights.to(pixels.dtype)
        strips = under.split(_how_many(under[:, 0].nbytes), dim=1)
        sums = torch.cat([strip.flatten(3) @ weights for strip in strips], dim=1)
        sums = sums.unflatten(3, (-1, _SQUARE, _SQUARE)).permute(0, 3, 1, 4, 2, 5)
        sums = sums.flatten(4).flatten(2, 3)[..., :height, :width]

        energy = functional.pad(squares, [radius] * 4)
        for line in (size, 1), (1, size):
            energy = functional.avg_pool2d(energy, line, 1, divisor_override=1)
        norm = energy.sqrt_().float()
        yield sums.abs().float() / norm.masked_fill_((margin <= radius) | (norm == 0), torch.inf)


@lru_cache(4)
def _square_weights(filters: Filters, device: torch.device) -> list[Tensor]:
    """For each scale, (pixel under a square of units, orientation × unit)."""
    found = []
    for scale in range(len(filters.sizes_px)):
        bank = torch.as_tensor(filters.weights(scale), dtype=torch.float32, device=device)
        shifted = [
            functional.pad(bank, (x, _SQUARE - 1 - x, y, _SQUARE - 1 - y)).flatten(1)
            for y, x in np.ndindex(_SQUARE, _SQUARE)
        ]
        found.append(torch.stack(shifted, dim=1).flatten(0, 1).T)
    return found


class Matcher:
    """The GPU version of `c2.Matcher`, for several groups of patches and many images at once.

    The C1 values must lie from 0 to 1.

    If two windows have the same d² apart from rounding, either window may be chosen.
    """

    def __init__(self, groups: Iterable[FloatArray]) -> None:
        device, checked = find_device(), [checked_patches(group) for group in groups]
        self._scale = _PEAK / max(1, *(float(abs(group).max()) for group in checked))
        with _alone():
            self._groups = [torch.tensor(g, device=device).permute(0, 2, 3, 1) for g in checked]
            # Products are fastest with sides that are multiples of 8.
            self._terms = [
                functional.pad(self._halves(g, is_patch=True).flatten(1), (0, 0, 0, -len(g) % 8))
                for g in self._groups
            ]

    def least(self, maps: Sequence[Sequence[FloatArray]]) -> FloatArray:
        """The least d², (image, patch)."""
        return np.vstack([least for least, _ in self._search(maps, is_regional=False)])

    def nearest(self, maps: Sequence[Sequence[FloatArray]]) -> FloatArray:
        """(image, field, patch), whose fields are the least d² and its band, y and x."""
        found = zip(maps, self._search(maps, is_regional=False), strict=True)
        return np.array(
            [(least, *locate(where, shapes_of(bands))) for bands, ((least,), (where,)) in found],
            np.float32,
        )

    def regional(self, maps: Sequence[Sequence[FloatArray]]) -> FloatArray:
        """The least d², (image, patch, cell), in the default cells."""
        found = zip(maps, self._search(maps, is_regional=True), strict=True)
        return np.array([regions(shapes_of(bands)).pool(least) for bands, (least, _) in found])

    def _search(
        self, maps: Sequence[Sequence[FloatArray]], is_regional: bool
    ) -> Iterator[tuple[FloatArray, IntArray]]:
        """For each image, the least d² and its window's number, each (group, patch)."""
        orientations = len(checked_bands(maps[0], self._groups[0].shape[3])[0])
        shapes = [shapes_of(bands) for bands in maps]
        sizes = [(sum(h for h, _ in own), max(w for _, w in own)) for own in shapes]
        for batch in _batches(sizes, 64 * orientations):
            groups = [
                regions(own).groups if is_regional else np.zeros(sum(h * w for h, w in own), int)
                for own in shapes[batch]
            ]
            edges = np.cumsum([0, *(own.max() + 1 for own in groups)])
            numbered = np.concatenate(
                [own + edge for own, edge in zip(groups, edges, strict=False)]
            )
            least, where = self._search_bands([b for bands in maps[batch] for b in bands], numbered)
            firsts = np.cumsum([0, *map(len, groups)])
            for start, stop, first in zip(edges, edges[1:], firsts, strict=False):
                yield least[start:stop], where[start:stop] - first

    @_alone()
    def _search_bands(
        self, bands: list[FloatArray], groups: IntArray
    ) -> tuple[FloatArray, IntArray]:
        device = self._groups[0].device
        # The bands lie one below another on a flat canvas, with zeros between them.
        gap = max(side // 2 for group in self._groups for side in group.shape[1:3])
        heights, widths = torch.tensor(shapes_of(bands), device=device).T
        stride, bottoms = int(widths.max()) + gap, (heights + gap).cumsum(0)
        band, rank = _ranks(heights * widths)
        places = ((bottoms - heights)[band] + rank // widths[band]) * stride
        places += rank % widths[band] + gap
        canvas = torch.zeros((int(bottoms[-1]) + gap + 1) * stride, len(bands[0]), device=device)
        values = np.concatenate([b.reshape(len(b), -1) for b in bands], axis=1, dtype=np.float32)
        canvas[places] = torch.as_tensor(values, device=device).T
        # View four half-precision numbers as one int64, so that they are copied together.
        terms = self._halves(canvas, is_patch=False).view(torch.int64)

        # Each group fills whole tiles, by repeating its last window.
        numbered = torch.as_tensor(groups, device=device)
        counts = numbered.bincount()
        owners, rank = _ranks(-(-counts // _TILE))
        slots = rank[:, None] * _TILE + torch.arange(_TILE, device=device) - counts[owners, None]
        tiles = numbered.argsort(stable=True)[counts.cumsum(0)[owners, None] + slots.clamp(max=-1)]

        least, where = [], []
        for patches, weights in zip(self._groups, self._terms, strict=True):
            count, rows, columns, _ = patches.shape
            starts = places - (rows - 1) // 2 * stride - (columns - 1) // 2
            windows = _windows(terms, rows, columns, stride)
            best = torch.full((len(counts), count), torch.iinfo(torch.int64).max, device=device)
            step = _how_many(_TILE * max(4 * count, weights[0].nbytes))
            for some, own in zip(tiles.split(step), owners.split(step), strict=True):
                found = _product(
                    windows[starts[some.flatten()]].flatten(1).view(torch.half), weights
                )
                found, place = found.view(*some.shape, -1)[..., :count].min(dim=1)
                # Pack d² into the high bits and the window's number into the low bits, so that a
                # tie goes to the first window.
                keys = found.abs().view(torch.int32).long() << 32 | some.gather(1, place)
                best.scatter_reduce_(0, own[:, None].expand_as(keys), keys, "amin")
            where.append(best & 0xFFFFFFFF)
            windows, flat = _windows(canvas, rows, columns, stride), patches.flatten(2)
            parts = starts[where[-1]].split(_how_many(flat.nbytes))
            least.append(torch.cat([windows[at].sub_(flat).square_().sum((2, 3)) for at in parts]))
        return torch.hstack(least).cpu().numpy(), torch.hstack(where).cpu().numpy()

    def _halves(self, values: Tensor, is_patch: bool) -> Tensor:
        """Expand (..., orientation) values into half-precision terms.

        The dot product of a window's terms with a patch's terms is their d².
        """
        scaled = values * self._scale
        high, low = _split(scaled)
        energy = _split(scaled.square().sum(dim=-1, keepdim=True) / _ONE)
        one = torch.full_like(energy[0], _ONE)
        terms = torch.cat(
            [-2 * high, -2 * low, -2 * high, one, one, *energy]
            if is_patch
            else [high, high, low, *energy, one, one],
            dim=-1,
        )
        return functional.pad(terms, (0, -terms.shape[-1] % 8))


def _split(values: Tensor) -> tuple[Tensor, Tensor]:
    return (high := values.half()), (values - high).half()


def _product(windows: Tensor, patches: Tensor) -> Tensor:
    """The product of half-precision matrices, summed in float32.

    PyTorch offers this directly only on a GPU.
    """
    if windows.is_cuda:
        return torch.mm(windows, patches.T, out_dtype=torch.float32)
    return windows.float() @ patches.float().T


def _windows(canvas: Tensor, rows: int, columns: int, stride: int) -> Tensor:
    """A view (start, row, column × channel) of a canvas (place, channel)."""
    starts, depth = len(canvas) - (rows - 1) * stride - columns + 1, canvas.shape[1]
    return canvas.as_strided((starts, rows, columns * depth), (depth, stride * depth, 1))


def _ranks(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For runs of these lengths, each item's run and its place in the run."""
    runs = torch.repeat_interleave(counts)
    return runs, torch.arange(len(runs), device=runs.device) - (counts.cumsum(0) - counts)[runs]


def _how_many(item_bytes: int) -> int:
    return max(1, STEP_BYTES // item_bytes)


def _batches(shapes: Sequence[tuple[int, ...]], unit_bytes: int) -> Iterator[slice]:
    """Runs of arrays that fit in one step when all are padded to the largest."""
    start, height, width = 0, 0, 0
    for stop, (rows, columns) in enumerate(shapes):
        height, width = max(height, rows), max(width, columns)
        if stop - start >= _how_many(height * width * unit_bytes):
            yield slice(start, stop)
            start, height, width = stop, rows, columns
    yield slice(start, len(shapes))

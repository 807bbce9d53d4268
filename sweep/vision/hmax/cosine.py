"""S2 and C2 of the wider HMAX family: learned patches, matched by cosine and pooled by region."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sweep.vision.arrays import FloatArray

# A window is divided by hypot(its norm, this fraction × the typical norm), so that faint windows
# match no patch well. The first floor applies to C1, and the second applies after projection on the
# subspace.
C1_FLOOR, SUBSPACE_FLOOR = 0.4, 0.2
# How many matches are held at once. They must stay in the cache until they are pooled.
_MATCHES = 2**17


class Dictionary(TypedDict):
    """The result of `Matching.learn`. If there is no subspace, `mean` and `axes` are empty."""

    floor: float
    mean: FloatArray
    #: (input, component)
    axes: FloatArray
    #: (patch, component or input), each of unit norm.
    patches: FloatArray


@dataclass(frozen=True)
class Matching:
    """The parameters of S2 and C2. They are documented with the model `hmax`."""

    patches: int
    patch_size: int
    components: int | None
    whitening: float
    kmeans_rounds: int
    sparse: bool
    c2_pooling: Literal["max", "soft"]
    threshold: float
    regions: int

    def windows(self, band: FloatArray) -> FloatArray:
        """A view (y, x, row, column, channel) of a band's windows, with zeros past its edge."""
        size = self.patch_size
        # A window may overhang the edge by a quarter of its side, or by more if the band is smaller
        # than the window.
        margins = [(max((size + 1) // 4, (size + 1 - side) // 2),) * 2 for side in band.shape[:2]]
        padded = np.pad(band, [*margins, (0, 0)])
        return np.moveaxis(sliding_window_view(padded, (size, size), (0, 1)), 2, -1)

    def learn(
        self, maps: Iterable[Sequence[FloatArray]], count: int, rng: np.random.Generator
    ) -> Dictionary:
        """Learn patches from `count` random windows of each image's C1 bands."""
        cut = []
        for bands in maps:
            sizes = np.array([band.size for band in bands])
            for band, share in zip(bands, rng.multinomial(count, sizes / sizes.sum()), strict=True):
                view = self.windows(band)
                cut.append(view[tuple(rng.integers(view.shape[:2], size=(share, 2)).T)])
        channels = cut[0].shape[-1]
        samples = np.concatenate(cut).reshape(-1, self.patch_size**2 * channels)
        floor = C1_FLOOR * _typical_norm(samples)
        mean = axes = np.empty(0, np.float32)
        if self.components:
            mean, axes = self._subspace(_normalised(samples, floor))
        samples = _embedded(samples, floor, mean, axes)

        patches = _normalised(samples[rng.choice(len(samples), self.patches, replace=False)])
        for _ in range(self.kmeans_rounds):
            nearest = [(samples[rows] @ patches.T).argmax(1) for rows in self._chunks(samples)]
            # Each patch is added to the sum of its own samples, so a patch that attracts no samples
            # stays unchanged.
            np.add.at(patches, np.concatenate(nearest), samples)
            patches = _normalised(patches)
        if self.sparse:
            places = patches.reshape(-1, channels)
            places *= np.arange(channels) == places.argmax(axis=1)[:, None]
            patches = _normalised(places.reshape(patches.shape))
        return {"floor": floor, "mean": mean, "axes": axes, "patches": patches}

    def c2(self, bands: Sequence[FloatArray], dictionary: Dictionary) -> FloatArray:
        """Each patch's response in each region, over all bands: (region, patch)."""
        views = [self.windows(band) for band in bands]
        inputs = np.concatenate([view.reshape(-1, view[0, 0].size) for view in views])
        inputs = _embedded(inputs, dictionary["floor"], dictionary["mean"], dictionary["axes"])
        weights = np.hstack([self._region_weights(*view.shape[:2]) for view in views])
        patches = dictionary["patches"].T
        pooled = np.zeros((self.regions**2, self.patches), np.float32)
        for rows in self._chunks(inputs):
            matches = inputs[rows] @ patches
            if self.sparse:
                # Take the cosine over only the inputs where the patch is non-zero. Those inputs get
                # their share of the floor.
                has = (patches > 0).astype(np.float32)
                rest = 1 - np.square(inputs[rows]).sum(axis=1, keepdims=True)
                matches /= np.sqrt(np.maximum((inputs[rows] ** 2 + rest / len(has)) @ has, 1e-12))
            matches -= self.threshold
            np.maximum(matches, 0, out=matches)
            if self.c2_pooling == "soft":
                pooled += weights[:, rows] @ np.square(matches, out=matches)
            else:
                for best, inside in zip(pooled, weights[:, rows] > 0, strict=True):
                    np.maximum(best, matches[inside].max(axis=0, initial=0), out=best)
        if self.c2_pooling == "soft":
            return np.asarray(np.sqrt(np.sqrt(pooled / weights.sum(axis=1, keepdims=True))))
        return pooled

    def _subspace(self, samples: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and principal axes, scaled so that the samples' typical norm on them is 1."""
        mean = samples.mean(axis=0)
        centred = samples - mean
        variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(samples))
        variances, axes = variances[::-1][: self.components], axes[:, ::-1][:, : self.components]
        # Without the added constant, whitening would amplify axes that hold only rounding errors.
        axes = axes / (variances + 0.01 * variances.mean() + 1e-12) ** (self.whitening / 2)
        axes = axes.astype(np.float32)
        return mean, axes / _typical_norm(centred @ axes)

    def _region_weights(self, height: int, width: int) -> FloatArray:
        """Pooling weights (region, position).

        With max pooling, a region is the square that reaches the centres of the neighbouring
        regions.
        """

        def along(length: int) -> FloatArray:
            places = (np.arange(length) + 0.5) / length * (self.regions + 1)
            spacings = places - np.arange(1, self.regions + 1)[:, None]
            is_soft = self.c2_pooling == "soft"
            weights = np.exp(-((spacings / 0.55) ** 2) / 2) if is_soft else abs(spacings) < 1
            # Tiny weights would give subnormal products, which are slow.
            return np.asarray(np.maximum(weights, 1e-9 * is_soft), np.float32)

        return np.kron(along(height), along(width))

    def _chunks(self, rows: FloatArray) -> list[slice]:
        step = max(128, _MATCHES // self.patches)
        return [slice(start, start + step) for start in range(0, len(rows), step)]


def _embedded(windows: FloatArray, floor: float, mean: FloatArray, axes: FloatArray) -> FloatArray:
    windows = _normalised(windows, floor)
    return _normalised(windows @ axes - mean @ axes, SUBSPACE_FLOOR) if axes.size else windows


def _normalised(rows: FloatArray, floor: float = 1e-12) -> FloatArray:
    return np.asarray(rows * (np.einsum("ij,ij->i", rows, rows) + floor**2)[:, None] ** -0.5)


def _typical_norm(rows: FloatArray) -> float:
    return max(float(np.einsum("ij,ij->i", rows, rows).mean()) ** 0.5, 1e-6)

"""Tuning of S1 and C1 units to gratings, bars and edges, as a physiologist would measure it.

Serre, Wolf & Poggio chose their filters by comparing such curves with those of V1 cells. Their
paper gives neither the stimuli's details nor the figures, so these are the choices made here:

- A grating is a sinusoid of 50% contrast. If its troughs were black, S1's division by the local
  norm would give strong responses inside them, however coarse the grating.
- A bar is white on mid-grey, and half the unit's preferred wavelength wide. An edge steps from
  mid-grey to white.
- A point on a curve is the best response over the stimulus's phase or position.

Moving the stimulus has the same effect as a C1 unit's pooling over space. A C1 unit's best response
is therefore the best S1 response among its scales, whatever the size of its pool.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sweep.vision.arrays import FloatArray
from sweep.vision.hmax.gabor import Filters

Stimulus = Literal["grating", "bar", "edge"]

STIMULI: tuple[Stimulus, ...] = ("grating", "bar", "edge")
# Fractions of the peak at which widths are taken: half the height, and half the power.
LEVELS = (0.5, 0.71)
# Turns of the stimulus away from the filter's own orientation.
OFFSETS_DEG = np.arange(-90.0, 90.0, 2.0)
# In cycles per pixel, 32 to the octave, up to the finest grating that pixels can show.
FREQUENCIES = 2.0 ** np.linspace(-8, -1, 7 * 32 + 1)


@dataclass(frozen=True, slots=True)
class Tuning:
    """One layer's curves, and their full widths at each of `LEVELS`.

    A unit is a scale for S1, and a band for C1. Where a curve never falls to a level, its width
    runs to the end of the range probed: a width of 180° means an untuned unit, and a width in
    octaves is then a lower bound.

    Attributes
    ----------
    frequency_curves : (unit, frequency) responses to gratings of `FREQUENCIES`.
    preferred_frequency : (unit,) cycles per pixel.
    frequency_bandwidth_octaves : (unit, level)
    orientation_curves : (unit, stimulus, offset) responses to `STIMULI` at `OFFSETS_DEG`.
    orientation_bandwidth_deg : (unit, stimulus, level)
    """

    frequency_curves: FloatArray
    preferred_frequency: FloatArray
    frequency_bandwidth_octaves: FloatArray
    orientation_curves: FloatArray
    orientation_bandwidth_deg: FloatArray


def tuning(filters: Filters, layer: Literal["s1", "c1"]) -> Tuning:
    """Measure the tuning of the units of `layer` at the first of `filters.orientations_deg`."""
    if layer not in ("s1", "c1"):
        raise ValueError(f"unknown layer {layer!r}; use 's1' or 'c1'")
    if layer == "c1" and filters.semisaturation:
        raise ValueError("one orientation is probed alone; leave out the filters' semisaturation")
    weights = [filters.weights(scale)[0] for scale in range(len(filters.sizes_px))]
    per_unit = 1 if layer == "s1" else filters.scales_per_band
    units = [weights[start : start + per_unit] for start in range(0, len(weights), per_unit)]
    own_deg = filters.orientations_deg[0]

    by_frequency = np.array(
        [[_best_response(unit, "grating", f, own_deg) for f in FREQUENCIES] for unit in units]
    )
    preferred = FREQUENCIES[by_frequency.argmax(axis=1)]
    by_orientation = np.array(
        [
            [_best_response(unit, stimulus, frequency, own_deg + turn) for turn in OFFSETS_DEG]
            for unit, frequency in zip(units, preferred, strict=True)
            for stimulus in STIMULI
        ]
    ).reshape(len(units), len(STIMULI), -1)
    return Tuning(
        frequency_curves=by_frequency,
        preferred_frequency=preferred,
        frequency_bandwidth_octaves=np.apply_along_axis(_octaves, -1, by_frequency),
        orientation_curves=by_orientation,
        orientation_bandwidth_deg=np.apply_along_axis(_degrees, -1, by_orientation),
    )


def full_width(positions: FloatArray, curve: FloatArray, level: float) -> float:
    """The width of the range around the peak in which `curve` exceeds `level` × the peak.

    `positions` must be in ascending order.

    Crossings are interpolated. A side that never falls that far ends at its last position.

    >>> full_width(np.arange(4.0), np.array([0, 1, 0.75, 0.75]), 0.5)
    2.5
    """
    peak = int(curve.argmax())
    height = level * curve[peak]
    ends = []
    for outward in np.arange(peak, -1, -1), np.arange(peak, len(curve)):
        fallen = np.flatnonzero(curve[outward] < height)
        crossing = outward[[fallen[0], fallen[0] - 1]] if len(fallen) else outward[-1:]
        ends.append(np.interp(height, curve[crossing], positions[crossing]))
    return float(ends[1] - ends[0])


def _octaves(curve: FloatArray) -> list[float]:
    return [full_width(np.log2(FREQUENCIES), curve, level) for level in LEVELS]


def _degrees(curve: FloatArray) -> list[float]:
    # Orientation is circular. Cutting the curve at its lowest point keeps the peak in one piece.
    opened = np.roll(curve, -curve.argmin())
    closed = np.append(opened, opened[0])
    return [full_width(np.linspace(0, 180, len(closed)), closed, level) for level in LEVELS]


def _best_response(
    unit: Sequence[FloatArray], stimulus: Stimulus, frequency: float, angle_deg: float
) -> float:
    """The highest S1 response of any of the unit's filters, over the stimulus's placements."""
    best = 0.0
    for weights in unit:
        windows = _windows(stimulus, len(weights), frequency, angle_deg)
        norms = np.sqrt(np.einsum("ij,ij->i", windows, windows))
        best = max(best, float(np.max(abs(windows @ weights.ravel()) / norms)))
    return best


def _windows(stimulus: Stimulus, size_px: int, frequency: float, angle_deg: float) -> FloatArray:
    """The stimulus under a filter, shape (placement, pixel).

    Mid-grey is 1, which is allowed because S1 ignores the overall gain.
    """
    y, x = np.indices((size_px, size_px)).reshape(2, -1) - size_px // 2
    across = x * np.cos(np.radians(angle_deg)) - y * np.sin(np.radians(angle_deg))
    if stimulus == "grating":
        # The filters are even, so mirrored placements would repeat these responses.
        phases = 0.5 * np.exp(1j * np.linspace(0, np.pi, 13))
        return np.asarray(1 + np.outer(phases, np.exp(2j * np.pi * frequency * across)).real)
    distance = across - np.arange(-size_px, size_px + 1)[:, None] / 2
    depth = distance if stimulus == "edge" else 1 / (4 * frequency) - abs(distance)
    # A pixel on the boundary is brightened in proportion to how much of it is covered.
    return np.asarray(np.clip(depth + 1.5, 1, 2))

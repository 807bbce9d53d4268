"""Tuning curves and bandwidths of S1 and C1 units, by which Serre et al. (2004) chose filters."""

from typing import Any, Literal

from sweep import Context, Labels, Part, Variable, experiment, stage
from sweep.models.hmax.filters import FilterParameters
from sweep.vision.hmax import tuning as physiology
from sweep.vision.hmax.gabor import Filters

Layer = Literal["s1", "c1"]


class TuningParameters(FilterParameters):
    layer: Layer = "s1"
    """The layer whose units are probed. S1 has a unit for each scale, and C1 for each band."""


VARIABLES = {
    "orientation_bandwidth": Variable(
        "full width of orientation tuning", ("unit", "stimulus", "level"), "degrees"
    ),
    "frequency_bandwidth": Variable("full width of frequency tuning", ("unit", "level"), "octaves"),
    "preferred_frequency": Variable("best grating frequency", ("unit",), "cycles/px"),
    "orientation_curve": Variable("best response", ("unit", "stimulus", "offset")),
    "frequency_curve": Variable("best response to a grating", ("unit", "frequency")),
    "stimulus": Variable("stimulus", ("stimulus",)),
    "level": Variable("fraction of the peak at which a width is taken", ("level",)),
    "offset": Variable("turn from the preferred orientation", ("offset",), "degrees"),
    "frequency": Variable("spatial frequency", ("frequency",), "cycles/px"),
}

_PROBES = Labels(
    stimulus=physiology.STIMULI,
    level=physiology.LEVELS,
    offset=physiology.OFFSETS_DEG,
    frequency=physiology.FREQUENCIES,
)


@experiment(
    TuningParameters,
    VARIABLES,
    headline=["orientation_bandwidth", "frequency_bandwidth"],
    figures="sweep.report.experiments.tuning:exhibits",
    generic_figures=False,
)
def tuning(p: TuningParameters, context: Context) -> list[Part]:
    """Orientation and frequency bandwidths of S1 and C1 units under gratings, bars and edges."""
    seconds = 1.5e-4 * sum(size**2 for size in p.sizes_px)
    return [tuning_curves(p.filters, p.layer).costing(seconds, disk=70_000), _PROBES]


@stage(version=1)
def tuning_curves(filters: Filters, layer: Layer) -> dict[str, Any]:
    found = physiology.tuning(filters, layer)
    return {
        "orientation_bandwidth": found.orientation_bandwidth_deg,
        "frequency_bandwidth": found.frequency_bandwidth_octaves,
        "preferred_frequency": found.preferred_frequency,
        "orientation_curve": found.orientation_curves,
        "frequency_curve": found.frequency_curves,
    }

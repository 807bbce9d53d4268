"""A model's features of a set of images, or any of its layers."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, model_validator

from sweep import Context, ImageBlocks, ModelParameters, Part, Variable, experiment, load_images
from sweep.for_experiments import LAYER_VARIABLES, Metric, layer_arrays
from sweep.models.hmax.best_matches import MATCH_VARIABLES
from sweep.models.hmax.maps import MAP_VARIABLES, MapLayer
from sweep.models.hmax.summaries import SUMMARY_VARIABLES

_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)


class FeatureParameters(ModelParameters):
    fits_models: ClassVar[bool] = False
    hmax_layers: ClassVar[tuple[str, ...]] = ("c1", "c2")

    layers: Annotated[tuple[str, ...], _OneOrMore] = hmax_layers
    """What to keep: any of the model's layers, `all` of them, or `activation`, which means the
    features that the model gives other experiments. The default is `activation`, except for `c2`
    with global pooling and no `layer`, which keeps C1 and C2. S1 takes about 7 MB an image, and C1
    85 kB."""
    positions: bool = False
    """Keep the band and the place at which each of C2's patches matches best."""
    keep_dictionary: bool = False
    """Keep C2's patches too, for `sweep.patches`. 10,000 patches take 19 MB."""
    summaries: Annotated[tuple[MapLayer, ...], _OneOrMore] = ()
    """Keep the mean and maximum of each map in these layers, which may be `s1` and `c1`."""
    dissimilarities: Annotated[tuple[str, ...], _OneOrMore] = ()
    """Layers for which to compare every pair of images. `s1` and `c1` need images of one size."""
    metric: Metric = "correlation"
    """A dissimilarity is 1 − Pearson's r, 1 − the cosine, or the Euclidean distance."""

    @model_validator(mode="after")
    def _keeps_something(self) -> Self:
        if not (self.layers or self.positions or self.summaries or self.dissimilarities):
            raise ValueError("nothing is asked for. Name one or more `layers`.")
        return self

    @classmethod
    def from_values(
        cls, values: Mapping[str, Any], context: Context, where: Callable[[str], str]
    ) -> Self:
        p = super().from_values(values, context, where)
        shaped = p.parts[0].model.shaped_layers if len(p.parts) == 1 else ()
        given = {*values, *(p.parts[0].choice.settings or ())}
        has_layer = any(key.rpartition(".")[2] == "layer" for key in given)
        usual = cls.hmax_layers if "c2" in shaped and not has_layer else ("activation",)
        return p if "layers" in values else p.model_copy(update={"layers": usual})


VARIABLES = {
    **LAYER_VARIABLES,
    **MATCH_VARIABLES,
    **MAP_VARIABLES,
    **SUMMARY_VARIABLES,
    **ImageBlocks.VARIABLES,
    "file_height": Variable("height before resizing", ("image",), "px"),
    "file_width": Variable("width before resizing", ("image",), "px"),
}


@experiment(FeatureParameters, VARIABLES)
def features(p: FeatureParameters, context: Context) -> list[Part]:
    """Any model's features of every image, or its layers, such as HMAX's S1, C1 and C2."""
    images = load_images(p, context)
    asked = {
        "layers": p.layers,
        "dissimilarities": p.dissimilarities,
        "summaries": p.summaries,
        "positions": ["c2"] * p.positions,
        "keep_dictionary": ["c2"] * p.keep_dictionary,
    }
    return [*layer_arrays(p, context, images, asked, p.metric), images.labels]

"""The parameters of experiments that score other models beside the chosen one."""

from typing import Annotated, ClassVar

from pydantic import BeforeValidator

from sweep.engine.graph.experiment import Context, TrainingParameters
from sweep.modelling.choice import ModelParameters

Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
"""The type of a parameter that takes one name or a list of names."""


class BaselineParameters(ModelParameters, TrainingParameters):
    """The parameters of an experiment that scores `baselines` beside the chosen model."""

    divides: ClassVar[tuple[str, ...]] = "images", "classes", "images_per_class"

    baselines: Names = ("grey", "silhouette")
    """Other models to score, each at its own settings. Any value of `features` may be listed."""

    def other_model(self, features: str, key: str, context: Context) -> ModelParameters:
        """The parameters of a model that the parameter `key` names."""
        values = {"images": self.images, "seed": self.seed, "features": features}
        return _Other.from_values(values, context, lambda _: key)


class _Other(ModelParameters):
    fits_models = False

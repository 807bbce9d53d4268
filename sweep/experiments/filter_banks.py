"""Recognition from banks of operators (Balas & Sinha 2006, section 3).

This is `identification` with the paper's models and defaults. It also describes the bank.
"""

from typing import Any, Literal

from pydantic import Field

from sweep import Context, Model, Part, Variable, experiment, stage
from sweep.errors import SpecError
from sweep.experiments import identification
from sweep.for_experiments import Answers, GalleryParameters, features_of, load_trial
from sweep.models.banks import Bank, BankParameters
from sweep.models.learned_banks import LearnedBank, LearningParameters, bank_variables
from sweep.models.operator_files import BANK_VARIABLES
from sweep.models.pixels import Eigenfaces, Pixels
from sweep.vision import recognition
from sweep.vision.arrays import BoolArray, FloatArray
from sweep.vision.neighbours import Distance


class FilterBanks(LearningParameters, GalleryParameters):
    code: Literal["bank", "pixels", "eigenfaces"] = "bank"
    """What represents an image.

    `bank` is a bank's responses. The baselines are `pixels`, and `eigenfaces`, which is the first
    `bank_size` principal components of the images of `learn_identities`. With `learn_identities`,
    the bank is a `learned_bank` that is chosen from the pool.
    """
    block_px: int = Field(1, ge=1)
    """Average pixels over square blocks of this side, for `pixels` and `eigenfaces`."""
    components: int | None = Field(None, ge=1)
    """Keep up to this many principal components of the gallery; with pixels, its eigenfaces."""


VARIABLES = {
    **identification.VARIABLES,
    "kurtosis": Variable("excess kurtosis of the code, pooled over images and features"),
    "features": Variable("length of the code that was compared"),
    **BANK_VARIABLES,
}

_LEARNING = [
    name for name in LearningParameters.model_fields if name not in BankParameters.model_fields
]


@experiment(
    FilterBanks,
    VARIABLES,
    headline=["accuracy"],
    figures="sweep.report.experiments.filter_banks:exhibits",
)
def filter_banks(p: FilterBanks, context: Context) -> list[Part]:
    """Recognise identities by nearest neighbour, from a bank of two-lobe operators."""
    trial, model = load_trial(p, context), _model(p, context)
    images = trial.split.images
    shape = context.cached((trial, "shape"), lambda: images.common_shape(trial.seen.rows))
    features = features_of(model, context, trial.split, trial.training)
    is_copy = trial.stored(trial.seen.is_copy, context)
    point = recognise(trial.answers, is_copy, *features.tables[0].shards, p.components, p.distance)
    point.costing(**identification.point_cost(trial, features, p.distance))
    parts: list[Part] = [point, *trial.parts, *features.provenance]
    if p.code == "bank" and (learned := features.fits[0].nodes):
        bank = bank_variables(images.stack(trial.training.rows), *learned)
        parts.append(bank.costing(0.02, disk=150 * features.columns + 4 * shape[0] * shape[1]))
    return parts


def _model(p: FilterBanks, context: Context) -> Model:
    """The model that `code` names. The values of its parameters are already validated."""
    learns = p.learn_identities is not None
    if not learns and (name := "code" if p.code == "eigenfaces" else p.differs_in(_LEARNING)):
        raise SpecError(
            f"`{name}: {getattr(p, name)}` needs people to learn on. Set `learn_identities` for "
            "the whole sweep, so that every point is tested on the same others."
        )
    if p.code != "bank":
        kind = Pixels if p.code == "pixels" else Eigenfaces
        return kind.model_construct(block_px=p.block_px, components=p.size(context))
    if p.block_px != 1:
        raise SpecError("`block_px` applies to pixels only. Set `code: pixels`, or drop it.")
    if learns and not p.operators:
        return LearnedBank.model_construct(**vars(p), selection_distance=p.distance)
    if p.selection != "random":
        raise SpecError(f"{p.operators} fixes the operators. Remove `selection`, or `operators`.")
    return Bank.model_construct(**vars(p))


@stage(version=4)
def recognise(
    answers: Answers,
    is_copy: BoolArray,
    codes: FloatArray,
    components: int | None,
    distance: Distance,
) -> dict[str, Any]:
    kurtosis = recognition.response_kurtosis(codes)
    if components:
        mean, axes = recognition.principal_axes(codes[: len(answers["gallery"])], components)
        codes = (codes - mean) @ axes.T
    found = identification.identify.function(answers, is_copy, distance, False, [1], [codes])
    return {**found, "kurtosis": kurtosis, "features": codes.shape[1]}

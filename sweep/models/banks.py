"""Banks of two-lobe operators (Balas & Sinha 2006), as a model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field, model_validator

from sweep import (
    Context,
    Fit,
    ImageBlocks,
    Node,
    Nodes,
    Parameters,
    Replicate,
    Table,
    Training,
    rng,
    stage,
)
from sweep.errors import SpecError
from sweep.for_models import OneSizeModel
from sweep.models.operator_files import SETTINGS, OperatorFile, read_operators
from sweep.vision.arrays import FloatArray
from sweep.vision.operators.boxes import box_responses
from sweep.vision.operators.comparisons import Comparison

if TYPE_CHECKING:
    from sweep.vision.operators.banks import Bank as Operators
    from sweep.vision.operators.scale_space import ScaleSpace


#: Everything that decides a bank's responses: the settings for drawing its operators, or the
#: `operators` themselves.
Recipe = dict[str, Any]

Separation = Annotated[float, Field(ge=0, le=1000)]
Sigma = Annotated[float, Field(ge=0.5, le=1000)]
Ratio = Annotated[float, Field(ge=0.01, le=100)]
Order = Annotated[int, Field(ge=0, le=2)]

_USUAL_SIZE = 50
_MOST_SPACE_BYTES = 500e6
#: The parameters that decide which kind of operator is drawn.
_FAMILY = ["separation", "sigma", "lobe_norm", "gain", "surround_ratio", "lobe_ratio"]
_FAMILY += ["elongation", "single_lobe", "lobe_order", "turn_lobes"]


class BankParameters(Parameters):
    separation: Separation = 6
    """Distance between the lobes, in σ: 0 is centre-surround, 3 is local, 6 and 9 are nonlocal."""
    sigma: Sigma = 4
    """Width σ of the negative lobe, in pixels."""
    bank: Annotated[int, Replicate()] = Field(0, ge=0)
    """Which random bank; families with the same number share their random draws."""
    bank_size: int | None = Field(None, ge=1, le=100_000)
    """Operators in a bank.

    A smaller bank is the start of a larger one. Null means 50, or all the operators in the file
    `operators`.
    """
    lobe_norm: Literal["printed", "unit"] = "printed"
    """`printed` is the paper's equation 3.2; `unit` makes each lobe sum to 1 inside the image."""
    gain: Literal["grey", "printed"] = "grey"
    """`grey` divides the `printed` lobes by √(2π) σ, so that responses are in grey levels;
    `printed` does not divide them."""
    surround_ratio: Ratio = 1.6
    """How many times narrower the centre is than its surround, at separation 0."""
    lobe_ratio: Ratio = 1
    """How many times narrower the positive lobe is than the negative, at other separations."""
    elongation: Ratio = 1
    """A lobe's width across the operator's axis, divided by its width along that axis."""
    single_lobe: bool = False
    """Leave out the negative lobe, as a control."""
    lobe_order: Order = 0
    """0 for Gaussian lobes; 1 or 2 for that derivative, each lobe at its own random angle."""
    turn_lobes: bool = False
    """Give Gaussian lobes their own random angles too, which matters if they are elongated."""
    comparison: Comparison | None = None
    """How the lobes' responses a and b are combined: a − b (`difference`), its `sign`, or (a − b) /
    (a + b + 1) (`contrast`). Null is `difference`, or the comparison that `operators` were learned
    with."""
    operators: str | None = None
    """Use the operators of a search or of a learned bank, from the .nc file that `sweep export`
    wrote. They are stretched to fit the images."""

    @model_validator(mode="before")
    @classmethod
    def _usual_size(cls, values: dict[str, Any]) -> dict[str, Any]:
        is_given = values.get("bank_size") is not None or values.get("operators")
        return values if is_given else {**values, "bank_size": _USUAL_SIZE}

    def differs_in(self, names: Iterable[str]) -> str:
        """The first of these parameters that is not at its default, or ""."""
        fields = type(self).model_fields
        return next((name for name in names if getattr(self, name) != fields[name].default), "")

    def file(self, context: Context) -> OperatorFile | None:
        """The file that `operators` names, which is read once for each plan."""
        if not self.operators:
            return None
        return context.once(read_operators, context.path(self.operators))

    def size(self, context: Context) -> int:
        """How many operators the bank has."""
        return self.bank_size or len(self.file(context) or ())

    def recipe(self, shape: tuple[int, int], context: Context) -> Recipe:
        """The bank's `Recipe` for images of `shape`. Raises `SpecError` if it does not fit."""
        if file := self.file(context):
            return self._from_file(file, shape, self.size(context))
        distance, diagonal = self.separation * self.sigma, math.hypot(shape[0] - 1, shape[1] - 1)
        if distance > diagonal:
            raise SpecError(
                f"lobes {distance:g} px apart do not fit images of {shape[0]}×{shape[1]} px. "
                f"Keep `separation` × `sigma` within {math.floor(diagonal)}."
            )
        ratio = self.lobe_ratio if self.separation else self.surround_ratio
        if not self.separation and ratio == 1 and not self.single_lobe:
            raise SpecError(
                "equal lobes at separation 0 cancel. Use a `surround_ratio` other than 1."
            )
        stretch = max(self.elongation, 1 / self.elongation)
        if (narrowest := self.sigma / max(ratio, 1) / math.sqrt(stretch)) < 0.25:
            raise SpecError(
                f"a lobe {narrowest:.2g} px wide falls between the pixels. "
                "Raise `sigma`, or bring the lobes' ratio and `elongation` nearer to 1."
            )
        own = {name: getattr(self, name) for name in ("seed", "bank", "bank_size", *_FAMILY)}
        return own | {"shape": shape, "comparison": self.comparison or "difference"}

    def _from_file(self, file: OperatorFile, shape: tuple[int, int], size: int) -> Recipe:
        if name := self.differs_in(["bank", *_FAMILY]):
            raise SpecError(f"{file.name} fixes the operators. Remove `{name}`, or `operators`.")
        comparison = file.settings.get("comparison", self.comparison or "difference")
        if self.comparison not in (None, comparison):
            raise SpecError(
                f"{file.name} was learned and weighted for `comparison: {comparison}`. "
                "Remove `comparison`, or learn another bank."
            )
        if size > len(file):
            raise SpecError(f"{file.name} holds {len(file):,} operators. Lower `bank_size`.")
        if (grid := file.settings.get("grid")) and np.greater(grid, shape).any():
            raise SpecError(
                f"the {grid[0]}×{grid[1]} grid of {file.name} is finer than images of "
                f"{shape[0]}×{shape[1]} px. Raise `height_px`."
            )
        columns = {name: values[:size].tolist() for name, values in file.columns.items()}
        return file.settings | {"comparison": comparison, "bank_size": size, "operators": columns}

    def seconds(self, shape: tuple[int, int], images: int, size: int, *, scaled: bool) -> float:
        """Estimate the time of `bank_codes`. `scaled` means that it reads a `scale_space`."""
        support = math.prod(min(10 * self.sigma, side) for side in shape)
        if scaled and not self.lobe_order:
            support = min(support, 300)
        passes = 1 if self.comparison in (None, "difference") else 2
        reading = 0 if scaled else 4e-10 * images * math.prod(shape)
        each = 5e-9 + (7e-11 if scaled else 2.5e-11) * images
        return passes * (2e-4 + reading + size * support * each)


class Bank(BankParameters, OneSizeModel):
    """The responses of two-lobe operators: a random bank, or operators from a file."""

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        shape, file = super().fit(context, images, training).info, self.file(context)
        if file:
            has_test = training and len(set(training.rows)) < len(images)
            file.refuse_seen(images.tested_people or (images.entries if has_test else ()))
        # With the recipe kept, a fitted model no longer needs the file.
        info = *shape, self.recipe(shape, context)
        return Fit(info=info, provenance=(file.provenance,) if file else ())

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        shape, recipe = fit.info[:2], fit.info[2]
        # A scale space saves time only if many random banks share it.
        is_shared = bool(images.tested_people) and "operators" not in recipe

        def prepare() -> tuple[Node, bool]:
            self.fitted_shape(images, rows, fit)
            space = _scale_space_of(images.pick(rows), len(rows), shape) if is_shared else None
            return space or images.stack(rows), bool(space)

        stack, is_scaled = context.cached((Bank, images, tuple(rows), *shape, is_shared), prepare)
        seconds = self.seconds(shape, len(rows), size := recipe["bank_size"], scaled=is_scaled)
        return Table(Nodes([bank_codes(stack, recipe)]), size, seconds)


def draw(recipe: Recipe, *stream: str | int) -> Operators:
    """Draw random operators. All families with the same `bank` use the same random numbers."""
    from sweep.vision.operators.banks import draw_bank

    family = {name: recipe[name] for name in _FAMILY if name not in SETTINGS}
    draws = rng(recipe["seed"], "bank", recipe["bank"], *stream)
    return draw_bank(draws, recipe["shape"], size=recipe["bank_size"], **family)


def respond(stack: FloatArray | ScaleSpace, bank: Operators, recipe: Recipe) -> FloatArray:
    """The responses of these operators to the images, with the recipe's `SETTINGS`."""
    from sweep.vision.operators.banks import bank_responses

    return bank_responses(stack, bank, **{name: recipe[name] for name in SETTINGS})


def _scale_space_of(images: Node, count: int, shape: tuple[int, int]) -> Node | None:
    """The images' scale space, which speeds up random banks, or None if it is too large."""
    # The scale space holds whole tiles of images at every level, with their margins.
    memory = 4 * (count + 80) * (2 * math.prod(shape) + 100 * sum(shape) + 8000)
    return scale_space(images).costing(0, memory=memory) if memory < _MOST_SPACE_BYTES else None


@stage(version=1, kind="prepared")
def scale_space(images: Sequence[FloatArray]) -> ScaleSpace:
    from sweep.vision.operators.scale_space import ScaleSpace

    return ScaleSpace(images)


@stage(version=1, kind="inline")
def bank_codes(stack: Any, recipe: Recipe) -> FloatArray:
    """Responses (image, operator) to a stack (image, row, column), or to its `scale_space`."""
    from sweep.vision.operators import banks

    if "operators" not in recipe:
        return respond(stack, draw(recipe), recipe)
    columns = {name: np.array(values) for name, values in recipe["operators"].items()}
    if "grid" in recipe:
        return box_responses(stack, columns["boxes"], recipe["grid"], recipe["comparison"])
    return respond(stack, banks.Bank(**columns).resized(recipe["shape"], stack.shape[1:]), recipe)

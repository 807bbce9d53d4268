"""The wider HMAX family as a model."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sweep import (
    Context,
    Fit,
    ImageBlocks,
    Model,
    Node,
    Nodes,
    Replicate,
    Table,
    Training,
    rng,
    stage,
)
from sweep.errors import SpecError
from sweep.for_models import Source, Stream, images_at, matrix
from sweep.models.hmax.standard import outside_digests
from sweep.vision.arrays import FloatArray
from sweep.vision.hmax.cosine import Dictionary, Matching
from sweep.vision.hmax.pyramid import Pyramid

# A dictionary is learned from `_WINDOWS` windows for each patch, but from no fewer than
# `_FEWEST_WINDOWS` in all. They come from at most `_MOST_IMAGES` images.
_WINDOWS, _FEWEST_WINDOWS, _MOST_IMAGES = 30, 10_000, 400
_MOST_INPUTS = 4096

Size = Annotated[int, Field(ge=8, le=1024)]


class Hmax(Model):
    """One path from Gabor filters to patches that are matched by cosine."""

    untrained_defaults: ClassVar[dict[str, Any]] = {"dictionary": "universal"}

    image_sizes_px: tuple[Size, ...] = Field((150,), min_length=1, max_length=16)
    """For each C1 band, the image is resized to the area of a square of this side."""
    colour: bool = False
    """Filter red against green and yellow against blue, as well as luminance."""
    orientations: int = Field(8, ge=1, le=32)
    """How many evenly spaced orientations."""
    wavelength_px: float = Field(4, gt=2, le=100)
    """The filters' wavelength."""
    sigma_px: float = Field(1.3, ge=0.4, le=25)
    """The σ of a filter's envelope across the stripes."""
    aspect: float = Field(0.7, ge=0.1, le=2)
    """The envelope's width across the stripes, divided by its length along them."""
    phase: Literal["even", "odd", "quadrature"] = "even"
    """`even` filters detect bars, `odd` filters detect edges, and `quadrature` uses both.

    Unless `signed` is set, a quadrature pair gives its amplitude.
    """
    signed: bool = False
    """Keep positive and negative responses in channels of their own."""
    inhibition: float = Field(0, ge=0, lt=1)
    """Subtract from each S1 unit this fraction of the strongest orientation's response at its
    place."""
    step_px: int = Field(4, ge=1, le=64)
    """The distance between C1 units."""
    c1_pooling: Literal["max", "mean"] = "max"
    """The maximum in a square two steps wide, or the mean under a Gaussian of σ = 0.6 steps."""
    power: float = Field(1, ge=0.1, le=2)
    """Raise C1 to this power."""
    dictionary: Literal["specific", "reserve", "universal"] = "specific"
    """Where the patches are learned.

    `specific` uses the training images. `reserve` uses the reserved images, so one dictionary
    serves every split. `universal` uses `dictionary_images`. No label is read.
    """
    dictionary_images: Source = "photographs"
    """The images of a universal dictionary. None of them may be among the images under test."""
    dictionary_draw: Annotated[int, Replicate()] = Field(0, ge=0)
    """Which random dictionary to draw from the same images."""
    patches: int = Field(500, ge=1, le=20_000)
    """How many patches."""
    patch_size: int = Field(4, ge=1, le=32)
    """The side of a patch, in C1 units."""
    components: int | None = Field(None, ge=1)
    """Match patches in the subspace of this many principal components."""
    whitening: float = Field(0, ge=0, le=1)
    """Divide each component by its standard deviation raised to this power."""
    kmeans_rounds: int = Field(0, ge=0, le=100)
    """Refine the patches by this many rounds of spherical k-means."""
    sparse: bool = False
    """A patch reads only its strongest channel at each place (Mutch & Lowe 2008)."""
    threshold: float = Field(0, ge=0, lt=1)
    """An S2 unit responds with the amount by which the cosine exceeds this threshold."""
    c2_pooling: Literal["max", "soft"] = "max"
    """The best S2 response in a square, or the fourth root of the mean squared response under a
    Gaussian."""
    regions: int = Field(1, ge=1, le=8)
    """C2 pools in a grid of overlapping regions, with this many regions along each side."""
    mirror: float = Field(0, ge=0, le=1)
    """Add this much of the mirror image's C2. At 1 the model cannot tell left from right."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.whitening and not self.components:
            raise ValueError("`whitening` acts on principal components. Give `components` too.")
        if self.sparse and self.components:
            raise ValueError("`sparse` patches are matched in C1 itself. Remove `components`.")
        if self._inputs > _MOST_INPUTS:
            raise ValueError(
                f"a patch would have {self._inputs:,} inputs, over the limit of {_MOST_INPUTS:,}. "
                "Lower `patch_size` or `orientations`."
            )
        return self

    def view(self, context: Context, images: ImageBlocks) -> ImageBlocks:
        return context.once(ImageBlocks.in_colour, images) if self.colour else images

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        if self.dictionary == "universal":
            sources = images_at(context, self.dictionary_images, images.height_px, images.skip_bad)
            seen = (context.once(outside_digests, images, sources),) if training else ()
            node = self._dictionary(self.view(context, sources), range(len(sources)))
            return Fit((node,), provenance=(sources.provenance,), seen=seen)
        training = self.require_training(training, f"hmax with `dictionary: {self.dictionary}`")
        if self.dictionary == "specific":
            return Fit((self._dictionary(images, training.sources, training.stream),))
        if not training.reserved:
            raise SpecError(
                "`dictionary: reserve` needs images that no split tests. Set `reserve` in "
                "`categorization`, or use `dictionary: specific`."
            )
        return Fit((self._dictionary(images, training.reserved),))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        columns = self.regions**2 * self.patches
        seconds = self._seconds * (2 if self.mirror else 1)

        def features(block: Sequence[int]) -> Node:
            node = cosine_c2(images.pick(block), *self.layers, fit.nodes[0], self.mirror)
            size = 4 * len(block) * columns
            return node.costing(seconds * len(block), disk=size, memory=self._memory + 3 * size)

        if self.dictionary == "specific":
            return Table.in_blocks(rows, features, columns)
        blocks = context.cached(
            (images, self, fit.nodes[0].key), lambda: Nodes(map(features, images.spans()))
        )
        return Table(Nodes([matrix(images.pick(rows, blocks))]), columns)

    def column_names(self, fit: Fit) -> list[str]:
        cells = np.ndindex(self.regions, self.regions, self.patches)
        return [f"{row}_{column}_{patch}" for row, column, patch in cells]

    def _dictionary(self, images: ImageBlocks, rows: Sequence[int], stream: Stream = ()) -> Node:
        name = "cosine dictionary", *stream, self.dictionary_draw
        chosen = np.sort(rng(self.seed, *name, "images").permutation(sorted(rows))[:_MOST_IMAGES])
        windows = max(_FEWEST_WINDOWS, _WINDOWS * self.patches)
        count = -(-windows // len(chosen))
        node = cosine_dictionary(images.pick(chosen), *self.layers, count, self.seed, name)
        return node.costing(
            self._seconds * (len(chosen) + self.kmeans_rounds * windows / self._positions),
            disk=4 * self._inputs * self.patches,
            memory=self._memory + 16 * windows * self._inputs,
        )

    @property
    def layers(self) -> tuple[Pyramid, Matching]:
        s1, s2 = ({f.name: getattr(self, f.name) for f in fields(c)} for c in (Pyramid, Matching))
        return Pyramid(**s1), Matching(**s2)

    @property
    def _inputs(self) -> int:
        signs = (4 if self.phase == "quadrature" else 2) if self.signed else 1
        return self.patch_size**2 * self.orientations * signs * (3 if self.colour else 1)

    @property
    def _positions(self) -> float:
        return sum((size / self.step_px) ** 2 for size in self.image_sizes_px)

    @property
    def _seconds(self) -> float:
        """The estimated time for one image's S1 and C1, plus its S2."""
        products = (self._inputs + self.patches) * (self.components or self._inputs)
        return self._positions * (1e-7 * self.step_px**2 + 5e-11 * products)

    @property
    def _memory(self) -> float:
        return 5e7 + 12 * self._positions * self._inputs


@stage(version=2)
def cosine_dictionary(
    images: Sequence[FloatArray],
    pyramid: Pyramid,
    matching: Matching,
    count: int,
    seed: int,
    name: Stream,
) -> Dictionary:
    return matching.learn(map(pyramid.c1, images), count, rng(seed, *name))


@stage(version=2)
def cosine_c2(
    images: Sequence[FloatArray],
    pyramid: Pyramid,
    matching: Matching,
    dictionary: Dictionary,
    mirror: float,
) -> FloatArray:
    def c2(image: FloatArray) -> FloatArray:
        return matching.c2(pyramid.c1(image), dictionary).ravel()

    return np.array([c2(i) + mirror * c2(i[:, ::-1]) if mirror else c2(i) for i in images])

"""What every model is: parameters, an optional fit to training images, and a table of features."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin

import numpy as np
from pydantic import Field

from sweep.datasets.image_sets import ImageBlocks, locate, pick
from sweep.datasets.picked_items import in_block_order
from sweep.datasets.splits import Nest as Nest
from sweep.datasets.splits import Stream as Stream
from sweep.datasets.splits import Training as Training
from sweep.engine.graph.experiment import Context, Labels, Parameters, Part
from sweep.engine.graph.stages import Node, Nodes, stage
from sweep.errors import DataError, SpecError
from sweep.vision.arrays import BoolArray, FloatArray, IntArray

_BLOCK_IMAGES = 200

Blocks = tuple[tuple[int, ...], ...]
#: What the experiment `features` may ask about a layer. Each is a parameter of that experiment.
Wanted = Collection[
    Literal["layers", "dissimilarities", "summaries", "positions", "keep_dictionary"]
]


class Fit(NamedTuple):
    """What a model has learned. `info` and the nodes' values are plain data, which can be saved.

    Examples
    --------
    >>> mean = sweep.stage()(lambda images: np.mean(images, axis=0))
    >>> images = sweep.load_images(sweep.ImageParameters(images="demo"), sweep.Context())
    >>> sweep.Fit((mean(images.stack([0, 1])),), info=images.shapes[0]).info
    (88, 72)
    """

    nodes: tuple[Node, ...] = ()
    #: What `transform` must know while it plans, such as a dictionary's size.
    info: Any = None
    provenance: tuple[Labels, ...] = ()
    #: `ImageBlocks.digests` of any images outside the training set that it learned from.
    seen: tuple[Node, ...] = ()


class Table(NamedTuple):
    """Features of some images, in shards of columns. Each shard's value is (image, feature).

    Examples
    --------
    >>> zeros = sweep.stage()(lambda: np.zeros((2, 5)))
    >>> sweep.Table(sweep.Nodes([zeros()]), columns=5).columns
    5
    """

    shards: Nodes
    #: An estimate, for planning.
    columns: int
    #: What it takes to work the shards out from stored blocks.
    seconds: float = 0


class ShapedLayer(NamedTuple):
    """A layer of every image, in its own shape and not as a table. See `Model.shaped_layer`."""

    #: The arrays and labels that were asked for, except dissimilarities.
    parts: Sequence[Part]
    #: If dissimilarities were asked for: the values of consecutive images, and how many each has.
    blocks: Nodes | None = None
    columns: int = 0


class Model(Parameters):
    """Turns images into features. Its fields are its parameters, and any may be an axis.

    `sweep.model` makes one of a plain function, which is enough for most. Subclass this to share
    stages between settings, as C2 shares C1. The methods compute nothing: they call stages.

    To offer several layers, declare a field such as `layer: Literal["edges", "corners"]`, and let
    `transform` give the layer that the field names. Layers that call the same stage share its
    work. The result of `fit` must serve every layer.

    Examples
    --------
    >>> @sweep.stage(kind="inline")
    ... def quantiles(images, count):
    ...     return np.array([np.quantile(each, np.linspace(0, 1, count)) for each in images])
    >>> class Quantiles(sweep.Model):
    ...     count: int = 5
    ...     def transform(self, context, images, rows, fit):
    ...         shard = quantiles(images.pick(rows), self.count)
    ...         return sweep.Table(sweep.Nodes([shard]), self.count)
    >>> found = sweep.evaluate("categorization", images="demo", classes=2, features=Quantiles)
    >>> found.accuracy.item() > 0.5
    True
    """

    #: Defaults that differ in an experiment with no training images.
    untrained_defaults: ClassVar[dict[str, Any]] = {}

    def view(self, context: Context, images: ImageBlocks) -> ImageBlocks:
        """The images as `fit` and `transform` want them: in colour, say, or at one width."""
        return images

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        """Learn from the training images, if there are any and there is something to learn."""
        return Fit()

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        """The features of `rows`, in that order."""
        raise NotImplementedError

    def column_count(self, context: Context, images: ImageBlocks, fit: Fit) -> int:
        """Exactly how many features an image has. Asked only where there are no training images."""
        return self.transform(context, images, [0], fit).columns

    def column_names(self, fit: Fit) -> list[str] | None:
        """What each feature is, if there is more to say than its number."""
        return None

    def layer_names(self, context: Context, images: ImageBlocks) -> Sequence[str]:
        """The values of the field `layer`, if the model has one. `layer: all` lists them."""
        kind = getattr(type(self).model_fields.get("layer"), "annotation", None)
        return get_args(kind) if get_origin(kind) is Literal else ()

    def at_layer(self, layer: str) -> Self:
        """The same model, giving another of its layers."""
        return self.model_copy(update={"layer": layer})

    def every_layer(self, context: Context, images: ImageBlocks, fit: Fit) -> Node:
        """The features of a few images: an array, or a dict with an array for each layer."""
        names, rows = self.layer_names(context, images), range(len(images))
        models = [*map(self.at_layer, names)] or [self]
        tables = Nodes(joined(m.transform(context, images, rows, fit).shards) for m in models)
        return by_name(names, tables) if names else tables[0]

    @property
    def shaped_layers(self) -> Sequence[str]:
        """The layers that `shaped_layer` gives. A result keeps any other layer as a table."""
        return ()

    def shaped_layer(
        self, context: Context, images: ImageBlocks, layer: str, wanted: Wanted
    ) -> ShapedLayer:
        """One of `shaped_layers`, such as a stack of maps, for the experiment `features`."""
        raise NotImplementedError

    def boosting_picks(
        self, context: Context, images: ImageBlocks, table: Table, fit: Fit, picks: "Picks"
    ) -> Node | None:
        """The features that boosting picks first, as pictures, if the model can show them."""
        return None


class Picks(NamedTuple):
    """What `detection` asks of `Model.boosting_picks`."""

    #: Whether each training image is positive. Their features are the table's first rows.
    is_target: BoolArray
    #: The row of the image in which to show the features.
    example: int
    most: int
    rounds: int


class WidthParameters(Parameters):
    width_px: int | None = Field(None, ge=1, le=10_000)
    """Stretch or squeeze every image to this width, so that all give equally many features."""

    def view(self, context: Context, images: ImageBlocks) -> ImageBlocks:
        return (
            context.once(ImageBlocks.with_width, images, self.width_px) if self.width_px else images
        )


class OneSizeModel(WidthParameters, Model):
    """A model whose features are tied to places in the image."""

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        return Fit(info=images.shapes[training.rows[0] if training else 0])

    def fitted_shape(self, images: ImageBlocks, rows: Sequence[int], fit: Fit) -> tuple[int, int]:
        remedy = "Give `height_px` and `width_px`, or use a model for any size, such as `c2`."
        return fitted_shape(images, rows, fit, remedy)


def fitted_shape(
    images: ImageBlocks, rows: Sequence[int], fit: Fit, remedy: str
) -> tuple[int, int]:
    """The shape that `OneSizeModel.fit` noted, which all of `rows` must have."""
    shape = fit.info[0], fit.info[1]
    if (odd := next((row for row in rows if images.shapes[row] != shape), None)) is not None:
        name, (height, width) = images.entries[odd].name, images.shapes[odd]
        raise DataError(
            f"image {name} is {height}×{width}, and this model needs all to be "
            f"{shape[0]}×{shape[1]}, as the first is. {remedy}"
        )
    return shape


def required(training: Training | None, model: str) -> Training:
    if training is None:
        raise SpecError(
            f"features: {model} is fitted to training images, and this experiment has none. "
            "Choose another model."
        )
    return training


def required_people(training: Training | None, model: str) -> Training:
    """Training images for a model that must not learn from the people whom it will identify."""
    if (training := required(training, model)).probes == ():
        raise SpecError(
            f"features: {model} needs people to learn on. Set `learn_identities` for the whole "
            "sweep, so that every point is tested on the same others."
        )
    return training


@stage(version=2, kind="inline")
def matrix(rows: Sequence[FloatArray]) -> FloatArray:
    values = np.empty((len(rows), len(rows[0])), np.float32)
    for index, row in in_block_order(rows):
        if len(row) != len(values[0]):
            raise DataError(
                f"the model gives {len(values[0]):,} features for one image and {len(row):,} for "
                "another. Set `width_px`, so that all images have one size."
            )
        values[index] = row
    return values


@stage(version=1, kind="inline")
def joined(shards: Sequence[FloatArray]) -> FloatArray:
    return shards[0] if len(shards) == 1 else np.hstack(list(shards))


@stage(version=1, kind="inline")
def by_name(names: Sequence[str], tables: Sequence[FloatArray]) -> dict[str, FloatArray]:
    return dict(zip(names, tables, strict=True))


def in_blocks(rows: Sequence[int]) -> Blocks:
    """Rows cut into tasks, for features that only one split needs."""
    return _in_blocks(tuple(rows))


@lru_cache(maxsize=32)  # Training sets of several sizes share their rows.
def _in_blocks(rows: tuple[int, ...]) -> Blocks:
    ordered = tuple(sorted(set(rows)))
    count = -(-len(ordered) // _BLOCK_IMAGES)
    size, longer = divmod(len(ordered), count)
    edges = (index * size + min(index, longer) for index in range(count + 1))
    return tuple(ordered[start:stop] for start, stop in pairwise(edges))


def rows_of(found: Nodes, blocks: Blocks, rows: Sequence[int]) -> Node:
    """Pick `rows` from nodes that each hold one of `in_blocks`."""
    starts, every = _concatenated(blocks)
    return pick(found, locate(starts, every.searchsorted(np.fromiter(rows, int))))


@lru_cache(maxsize=32)
def _concatenated(blocks: Blocks) -> tuple[IntArray, IntArray]:
    return np.array([0, *accumulate(map(len, blocks))]), np.fromiter(chain(*blocks), int)


def split_table(rows: Sequence[int], compute: Callable[[Sequence[int]], Node]) -> Nodes:
    """The shards of a fitted model, whose `compute` gives the features of a block of rows."""
    blocks = in_blocks(rows)
    return Nodes([matrix(rows_of(Nodes(map(compute, blocks)), blocks, rows))])

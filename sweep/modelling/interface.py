"""The interface of every model: parameters, an optional fit, and a table of features."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any, ClassVar, Literal, NamedTuple, Self, get_args, get_origin

import numpy as np
from pydantic import Field

from sweep.datasets.image_sets import ImageBlocks, locate, pick
from sweep.datasets.picked_items import in_block_order
from sweep.datasets.splits import Training as Training
from sweep.engine.graph.experiment import Context, Labels, Parameters, Part
from sweep.engine.graph.stages import Node, Nodes, stage
from sweep.errors import DataError, SpecError
from sweep.vision.arrays import BoolArray, FloatArray, IntArray

_BLOCK_IMAGES = 200

Wanted = Collection[
    Literal["layers", "dissimilarities", "summaries", "positions", "keep_dictionary"]
]
"""What `Model.shaped_layer` is asked for, as names of parameters of the experiment `features`."""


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
    #: Anything that `transform` needs to know at planning time, such as a dictionary's size.
    info: Any = None
    provenance: tuple[Labels, ...] = ()
    #: The `ImageBlocks.digests` of any images outside the training set that the model learned from.
    seen: tuple[Node, ...] = ()


class Table(NamedTuple):
    """The features of some images. Each shard is an (image, feature) array of some columns.

    Examples
    --------
    >>> zeros = sweep.stage()(lambda: np.zeros((2, 5)))
    >>> sweep.Table(sweep.Nodes([zeros()]), columns=5).columns
    5
    """

    shards: Nodes
    #: About how many features there are in all. Only the planner's estimates use it.
    columns: int
    #: About how long it takes to compute the shards from the stored blocks that they read.
    seconds: float = 0

    @classmethod
    def in_blocks(
        cls, rows: Sequence[int], compute: Callable[[Sequence[int]], Node], columns: int
    ) -> Self:
        """A table that is computed in several tasks. `compute` gives the features of some rows."""
        blocks = RowBlocks.cut(rows)
        return cls(Nodes([matrix(blocks.pick(rows, Nodes(map(compute, blocks))))]), columns)

    @property
    def matrix(self) -> Node:
        """A node whose value is all of the shards side by side."""
        return joined(self.shards)


class ShapedLayer(NamedTuple):
    """What `Model.shaped_layer` returns: a layer in its natural shape, such as a stack of maps."""

    #: The arrays and labels that were asked for, except dissimilarities.
    parts: Sequence[Part]
    #: If dissimilarities were asked for, nodes that give the layer's values for consecutive images.
    #: Each image has `columns` values.
    blocks: Nodes | None = None
    columns: int = 0


class Model(Parameters):
    """Turns images into features. Its fields are its parameters, and any may be an axis.

    `sweep.model` makes a model from a plain function, which is enough for most uses. Subclass
    `Model` to share stages between settings, as C2 shares C1. The methods compute nothing
    themselves: they only call stages.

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

    #: Defaults that replace the fields' own in an experiment that has no training images.
    untrained_defaults: ClassVar[dict[str, Any]] = {}

    def view(self, context: Context, images: ImageBlocks) -> ImageBlocks:
        """Prepare the images for `fit` and `transform`, for example in colour or at one width."""
        return images

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        """Learn from the training images, if there are any and there is something to learn."""
        return Fit()

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        """The features of `rows`, in that order."""
        raise NotImplementedError

    @staticmethod
    def require_training(
        training: Training | None, name: str, *, other_people: bool = False
    ) -> Training:
        """For `fit`: refuse an experiment that has no training images. `name` is for the message.

        With `other_people`, also refuse images of the very people who are to be identified.
        """
        if training is None:
            raise SpecError(
                f"features: {name} is fitted to training images, and this experiment has none. "
                "Choose another model."
            )
        if other_people and training.probes == ():
            raise SpecError(
                f"features: {name} needs people to learn on. Set `learn_identities` for the whole "
                "sweep, so that every point is tested on the same others."
            )
        return training

    def column_count(self, context: Context, images: ImageBlocks, fit: Fit) -> int:
        """The exact number of features. Only experiments without training images ask for it."""
        return self.transform(context, images, [0], fit).columns

    def column_names(self, fit: Fit) -> list[str] | None:
        """A name for each feature, or None if the features are only numbered."""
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
        tables = Nodes(m.transform(context, images, rows, fit).matrix for m in models)
        return by_name(names, tables) if names else tables[0]

    @property
    def shaped_layers(self) -> Sequence[str]:
        """The layers that `shaped_layer` gives. A result keeps any other layer as a table."""
        return ()

    def shaped_layer(
        self, context: Context, images: ImageBlocks, layer: str, wanted: Wanted
    ) -> ShapedLayer:
        """Give one of `shaped_layers` for every image, for the experiment `features`."""
        raise NotImplementedError

    def boosting_picks(
        self, context: Context, images: ImageBlocks, table: Table, fit: Fit, picks: "Picks"
    ) -> Node | None:
        """The features that boosting picks first, as pictures, if the model can show them."""
        return None


class Picks(NamedTuple):
    """What `detection` asks of `Model.boosting_picks`."""

    #: Whether each training image is positive. The training images are the table's first rows.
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
    """The base class of models whose features lie at fixed places, and so need one size of image.

    It adds the parameter `width_px`. Its `fit` notes the size, which `fitted_shape` then checks.
    """

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        """Note the size of the first training image, or of the first image if none train."""
        return Fit(info=images.shapes[training.rows[0] if training else 0])

    def fitted_shape(self, images: ImageBlocks, rows: Sequence[int], fit: Fit) -> tuple[int, int]:
        """The height and width that `fit` noted. Raises `DataError` if any of `rows` differs."""
        remedy = "Give `height_px` and `width_px`, or use a model for any size, such as `c2`."
        images.require_shape(rows, shape := (fit.info[0], fit.info[1]), remedy)
        return shape


@stage(version=2, kind="inline")
def matrix(rows: Sequence[FloatArray]) -> FloatArray:
    """A stage that stacks each image's features into an (image, feature) shard of a `Table`."""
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


class RowBlocks(tuple[Sequence[int], ...]):
    """Rows of a set in ascending order, divided into blocks so that each block can be a task."""

    @classmethod
    def cut(cls, rows: Sequence[int]) -> "RowBlocks":
        """Divide some rows into blocks of about equal size, with at most 200 rows in a block."""
        return _cut(tuple(rows))

    def pick(self, rows: Sequence[int], values: Nodes) -> Node:
        """The values of `rows`, as a sequence. `values` has a node for each block."""
        starts, every = self._concatenated
        return pick(values, locate(starts, every.searchsorted(np.fromiter(rows, int))))

    @cached_property
    def _concatenated(self) -> tuple[IntArray, IntArray]:
        return np.array([0, *accumulate(map(len, self))]), np.fromiter(chain(*self), int)


@lru_cache(maxsize=32)  # Training sets of several sizes share their rows.
def _cut(rows: tuple[int, ...]) -> RowBlocks:
    ordered = tuple(sorted(set(rows)))
    count = -(-len(ordered) // _BLOCK_IMAGES)
    size, longer = divmod(len(ordered), count)
    edges = (index * size + min(index, longer) for index in range(count + 1))
    return RowBlocks(ordered[start:stop] for start, stop in pairwise(edges))

"""The models that Serre et al. (2004) compare with C2; and silhouette and width as baselines."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sweep import Context, Fit, ImageBlocks, Model, Node, Nodes, Table, Training, rng, stage
from sweep.errors import SpecError
from sweep.for_models import Stream, mapped, matrix
from sweep.vision.arrays import FloatArray

Side = Annotated[int, Field(ge=2, le=1000)]


class Sift(Model):
    """The distance from each sampled training descriptor to the image's nearest SIFT descriptor."""

    references: int = Field(1000, ge=1, le=100_000)
    """How many descriptors, at most, to take from the training images."""

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        training = self.require_training(training, "sift")
        described = images.pick(training.sources, context.once(_sift_blocks, images))
        return Fit((sift_references(described, self.references, (self.seed, *training.stream)),))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        node = sift_distances(images.pick(rows, context.once(_sift_blocks, images)), *fit.nodes)
        return Table(Nodes([node]), self.references, 3e-7 * len(rows) * self.references)


class Fragments(Model):
    """The best normalised correlation with each of some squares cut from the training images."""

    references: int = Field(1000, ge=1, le=100_000)
    """How many fragments to cut."""
    fragment_px: tuple[Side, Side] = (8, 32)
    """The least and greatest side of a fragment."""

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        training, (least, most) = self.require_training(training, "fragments"), self.fragment_px
        if not least <= min(most, max(min(images.shapes[row]) for row in training.sources)):
            raise SpecError(
                f"fragment_px: no side from {least} to {most} fits the training images. "
                "Give [least, greatest], with the least within the images."
            )
        stream = self.seed, *training.stream
        cut = fragments(images.pick(training.sources), self.references, self.fragment_px, stream)
        return Fit((cut,))

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        count = self.references

        def match(block: Sequence[int]) -> Node:
            return fragment_matches(images.pick(block), *fit.nodes).costing(
                3e-9 * images.pixels(block) * count, disk=4 * len(block) * count, memory=4e4 * count
            )

        return Table.in_blocks(rows, match, count)


class Grey(Model):
    """The grey values of the image, resized to a template."""

    template_px: tuple[Side, Side] = (32, 32)
    """The rows and columns of the template."""

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        node = grey_values(images.pick(rows), self.template_px)
        return Table(Nodes([node]), self.template_px[0] * self.template_px[1], 2e-4 * len(rows))


class Silhouette(Grey):
    """Where the image differs from the median of its border, resized to a template."""

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        node = grey_values(silhouettes(images.pick(rows)), self.template_px)
        return super().transform(context, images, rows, fit)._replace(shards=Nodes([node]))


class Width(Model):
    """The image's width alone. If width tells the classes apart, the image set is biased."""

    def transform(
        self, context: Context, images: ImageBlocks, rows: Sequence[int], fit: Fit
    ) -> Table:
        return Table(Nodes([matrix([[images.shapes[row][1]] for row in rows])]), 1)


@stage(version=1)
def sift(images: Sequence[FloatArray]) -> list[FloatArray]:
    from sweep.vision.controls import sift_descriptors

    return [sift_descriptors(image) for image in images]


@stage(version=1, kind="inline")
def sift_references(sources: Sequence[FloatArray], count: int, stream: Stream) -> FloatArray:
    from sweep.vision.controls import sample_descriptors

    sources = mapped(np.array, sources)
    if not any(map(len, sources)):
        return sources[0]
    return sample_descriptors(sources, rng(int(stream[0]), "descriptors", *stream[1:]), count)


@stage(version=2, kind="prepared")
def sift_distances(described: Sequence[FloatArray], references: FloatArray) -> FloatArray:
    from sweep.vision.controls import sift_features

    if not len(references):
        # With nothing to match, every image looks alike, and a classifier is at chance.
        return np.zeros((len(described), 1), np.float32)
    return np.vstack(mapped(lambda own: sift_features([own], references), described))


@stage(version=1, kind="prepared")
def fragments(
    sources: Sequence[FloatArray], count: int, sides: tuple[int, int], stream: Stream
) -> list[FloatArray]:
    from sweep.vision.controls import sample_fragments

    draws = rng(int(stream[0]), "fragments", *stream[1:])
    return sample_fragments(mapped(np.array, sources), draws, count, *sides)


@stage(version=1)
def fragment_matches(images: Sequence[FloatArray], cut: Sequence[FloatArray]) -> FloatArray:
    from sweep.vision.controls import fragment_features

    return fragment_features(images, cut)


@stage(version=1, kind="inline")
def grey_values(images: Sequence[FloatArray], shape: tuple[int, int]) -> FloatArray:
    from sweep.vision.controls import grey_template

    return np.array(mapped(lambda image: grey_template(image, shape), images))


@stage(version=1, kind="inline")
def silhouettes(images: Sequence[FloatArray]) -> list[NDArray[np.uint8]]:
    def outline(image: FloatArray) -> NDArray[np.uint8]:
        background = np.median(np.r_[image[0], image[-1], image[:, 0], image[:, -1]])
        # A plain background varies by a grey level or two once it is compressed or resized.
        return np.where(abs(image - background) > 2, 255, 0).astype(np.uint8)

    return mapped(outline, images)


def _sift_blocks(images: ImageBlocks) -> Nodes:
    return Nodes(
        sift(block).costing(3e-7 * images.pixels(rows), disk=3 * images.pixels(rows))
        for block, rows in zip(images.blocks, images.spans(), strict=True)
    )

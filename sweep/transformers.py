"""Models as scikit-learn transformers. They need no cluster or store.

Each transformer accepts the same inputs as `sweep.Images`: a stack, or a sequence of arrays, PIL
images or paths.
"""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from sweep.datasets.image_sets import load_images
from sweep.engine.graph.experiment import Context, TrainingParameters
from sweep.engine.graph.keys import caching_code_keys
from sweep.images import Images, decode
from sweep.modelling import fitted
from sweep.modelling.choice import ModelParameters, choose
from sweep.modelling.interface import Training
from sweep.vision.arrays import FloatArray


class _Parameters(ModelParameters, TrainingParameters):
    """The images of `fit` are training images."""


class Features(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """The features of any model. A model that learns, such as C2, learns from `fit`'s images.

    Parameters
    ----------
    features : str or function
        A built-in model, a Python file, a function marked `@sweep.model`, or a name in `models`.
    models : dict, optional
        Named models, as in a pipeline. A combination gives its parts side by side, unscaled.
    height_px : int or None
        Resize every image to this height first.
    **params
        The model's own parameters, which `sweep list models` prints.

    Examples
    --------
    >>> stack = np.random.default_rng(0).integers(0, 256, (3, 40, 40))
    >>> gabor = Features("gabor", height_px=None, cells=(2, 2)).set_params(orientations=4)
    >>> gabor.fit_transform(stack).shape
    (3, 64)
    >>> gabor.get_feature_names_out()[0]
    'gabor_4_90_0_0'
    """

    def __init__(
        self,
        features: Any = "c2",
        *,
        models: Mapping[str, Any] | None = None,
        height_px: int | None = 140,
        **params: Any,
    ) -> None:
        self._known: tuple[Any, dict[str, Any]] = None, {}
        self.models = models
        self.features, self.height_px, self._params = features, height_px, params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in self._own_names()}
        return own | self._defaults() | self._params

    def set_params(self, **params: Any) -> Self:
        former = self._defaults()
        for name in params.keys() & self._own_names():
            setattr(self, name, params.pop(name))
        known = self._defaults()
        # Changing the model drops the previous model's parameters.
        kept = {k: v for k, v in self._params.items() if k in known or k not in former}
        self._params = kept | params
        _Parameters.refuse_unknown({"features": self.features, **self._params}, self._context())
        return self

    def __getattr__(self, name: str) -> Any:
        if "_params" in vars(self) and name[0] != "_" and name in (params := self.get_params()):
            return params[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if "_params" in vars(self) and name not in vars(self) and name in self._defaults():
            self._params = self._params | {name: value}
        else:
            super().__setattr__(name, value)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the images `X`. The labels `y` are used only by a model that asks for them."""
        self.settings_ = {"features": self.features, "height_px": self.height_px, **self._params}
        with caching_code_keys():
            p, context = self._point(images := _images(X, y))
            blocks, rows = load_images(p, context), range(len(images))
            self.learned_, _ = fitted.learn(p, context, blocks, Training(rows, rows))
        self.example_, self.whites_ = decode(blocks.entries[0], colour=True), images.whites
        return self

    def transform(self, X: Any) -> FloatArray:
        """The features (image, feature) of the images `X`."""
        check_is_fitted(self)
        (images := _images(X)).require_scale(self.whites_)
        return np.hstack(self._parts(images))

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> FloatArray:
        images = _images(X, y)  # An iterator can be read only once.
        return self.fit(images).transform(images)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The name of each feature, such as `c2_17` or `c1_BAND_ORIENTATION_ROW_COLUMN`."""
        check_is_fitted(self)
        example = Images([self.example_], white=255)
        p, _ = self._point(example)
        parts = zip(p.parts, fitted.restore(self.learned_), self._parts(example), strict=True)
        names = [
            f"{Path(choice.name).stem}_{name}"
            for (choice, _, model), fit, values in parts
            for name in model.column_names(fit) or range(values.shape[1])
        ]
        return np.array(names, object)

    def _own_names(self) -> list[str]:
        """The parameters that the constructor names, as opposed to the model's parameters."""
        arguments = inspect.signature(type(self)).parameters.values()
        return [each.name for each in arguments if each.kind is not each.VAR_KEYWORD]

    def _context(self) -> Context:
        return Context(models=self.models or {})

    def _point(self, images: Images) -> tuple[ModelParameters, Context]:
        context = self._context()
        return _Parameters.checked({**self.settings_, "images": images}, context), context

    @caching_code_keys()
    def _parts(self, images: Images) -> list[FloatArray]:
        p, context = self._point(images)
        return fitted.apply(p, context, self.learned_, load_images(p, context), range(len(images)))

    def _defaults(self) -> dict[str, Any]:
        """The default values of the model's parameters.

        A named model gets no defaults, because `clone` would pass them back and so override the
        model's own settings.
        """
        if self._known[0] != (self.features, self.models):
            first, *others = choose(self.features, self._context())
            fields = {} if others or first.settings is not None else first.fields()
            defaults = {name: own.default for name, own in fields.items() if not own.is_required()}
            self._known = (self.features, self.models), defaults
        return self._known[1]


class C1(Features):
    """C1 responses of images of one size, by band, orientation, row and column.

    Examples
    --------
    >>> C1(height_px=None, orientations=8).fit_transform(np.zeros((2, 48, 48))).shape
    (2, 3832)
    """

    def __init__(self, *, height_px: int | None = 140, **params: Any) -> None:
        super().__init__("c1", height_px=height_px, **params)


class C2(Features):
    """C2 responses of images of any size.

    By default `fit` cuts the patches from its own images, so a cross-validation's test images never
    shape the patches. `dictionary="universal"` is the default dictionary, and a path names a file.

    Examples
    --------
    >>> stack = np.random.default_rng(0).integers(0, 256, (2, 60, 60))
    >>> c2 = C2(height_px=None, patches=4, patch_sizes=[4], pooling="regional")
    >>> c2.fit_transform(stack).shape
    (2, 100)
    """

    def __init__(self, *, height_px: int | None = 140, **params: Any) -> None:
        super().__init__("c2", height_px=height_px, **params)

    @property
    def patches_(self) -> list[FloatArray]:
        """A (patch, orientation, row, column) array for each size."""
        return [group["patches"] for group in self.learned_[0]["values"][0]]


class FilterBank(Features):
    """Responses of a random bank of two-lobe operators to images of one size.

    Examples
    --------
    >>> FilterBank(sigma=2, bank_size=10).fit_transform(np.zeros((2, 48, 48))).shape
    (2, 10)
    """

    def __init__(self, *, height_px: int | None = None, **params: Any) -> None:
        super().__init__("bank", height_px=height_px, **params)


def _images(X: Any, y: Any = None) -> Images:
    return X if isinstance(X, Images) else Images(X, labels=y if np.ndim(y) == 1 else None)

"""A user's Python function as a model."""

import inspect
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, create_model

from sweep.datasets.data_files import Contents, Upload, unpacked, upload
from sweep.datasets.image_sets import ImageBlocks
from sweep.engine.graph.experiment import Context, Labels, Parameters
from sweep.engine.graph.keys import content_key
from sweep.engine.graph.stages import Keyed, Node, Nodes, stage
from sweep.engine.spec.user_code import blaming
from sweep.engine.store import codec
from sweep.errors import DataError, SpecError
from sweep.models.interface import (
    Fit,
    Model,
    Table,
    Training,
    WidthParameters,
    matrix,
    required,
    split_table,
)
from sweep.vision.arrays import FloatArray

Function = Callable[..., Any]

#: The attribute by which `model` marks a function.
MARK = "sweep_model"


def model(
    function: Function | None = None,
    /,
    *,
    colour: bool = False,
    batch: int = 0,
    load: Function | None = None,
    fit: Function | None = None,
    version: int = 0,
    tolerance: float = 0,
) -> Any:
    """Mark a function from an image to its features as a model, for `features` in any experiment.

    The image is a float32 (row, column) array from 0 to 255. The function returns an array of any
    shape, which must be the same for every image. Its keyword arguments, and those of `load` and
    `fit`, become parameters that can be swept. One that names a file or a folder is keyed by its
    content, and travels to the workers. The function can still be called as it is.

    An image's features must depend on that image alone. A model is refused if they depend on chance
    or on the rest of the batch, or if they no longer match the features that were stored earlier.

    Parameters
    ----------
    colour
        Give it (row, column, RGB) arrays.
    batch
        Give it lists of up to this many images. It returns the features of each.
    load
        Called once on each worker, to build a network, say. Its result is the second argument.
        One call at a time uses the result, and must not change what it computes.
    fit
        Called as `fit(images, labels)` with each split's training images, and then with the result
        of `load` if there is one. It returns numbers, arrays, lists or dicts, which are the
        model's last positional argument.
    version
        Raise it to compute the features again after a change that the code does not show, such as
        a change to a file that the function opens, or an upgrade of a package.
    tolerance
        A relative RMS difference between two computations of the same features that counts as
        rounding, if the usual allowance is too small. A deep network in bfloat16 may need 0.2.

    Examples
    --------
    >>> @sweep.model
    ... def histogram(image, bins: int = 16):
    ...     return np.histogram(image, bins, (0, 256))[0]
    >>> given = {"images": "demo", "classes": 2, "features": histogram, "bins": 8}
    >>> sweep.evaluate("categorization", **given).accuracy.item() > 0.5
    True
    """

    def mark(function: Function) -> Function:
        options = {"colour": colour, "batch": batch, "load": load, "fit": fit}
        setattr(function, MARK, options | {"version": version, "tolerance": tolerance})
        return function

    return mark if function is None else mark(function)


class Definition(NamedTuple):
    """A function and the options of `model`."""

    function: Function
    colour: bool = False
    batch: int = 0
    load: Function | None = None
    fit: Function | None = None
    version: int = 0
    tolerance: float = 0

    @classmethod
    def of(cls, function: Function) -> "Definition":
        return cls(function, **getattr(function, MARK, {}))

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "the model")

    def keywords(self, role: str) -> list[inspect.Parameter]:
        """The arguments of `function`, `load` or `fit` that are parameters."""
        if (function := getattr(self, role)) is None:
            return []
        has_load, has_fit = self.load is not None, self.fit is not None
        supplied = {"function": 1 + has_load + has_fit, "load": 0, "fit": 2 + has_load}[role]
        arguments = list(inspect.signature(function).parameters.values())[supplied:]
        return [a for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD)]

    def parameters(self) -> type[Parameters]:
        fields: dict[str, Any] = {}
        for role in "load", "fit", "function":
            for argument in self.keywords(role):
                default = ... if argument.default is argument.empty else argument.default
                kind: Any = tuple[Any, ...] if isinstance(default, tuple) else Any
                kind = kind if argument.annotation is argument.empty else argument.annotation
                if default is None:
                    kind = f"{kind} | None" if isinstance(kind, str) else kind | None
                if default is not ... or argument.name not in fields:
                    fields[argument.name] = kind, default
        base = _Settings if "width_px" in fields else _WidthSettings
        module = getattr(self.function, "__module__", __name__)
        # The class has no source code, so pydantic must not look for docstrings in the caller's.
        config = {"use_attribute_docstrings": False}
        return create_model(
            "Settings", __base__=base, __module__=module, __cls_kwargs__=config, **fields
        )


class _Settings(Parameters):
    model_config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())


class _WidthSettings(_Settings, WidthParameters):
    pass


class FunctionModel(Model):
    definition: Any
    settings: Any

    def view(self, context: Context, images: ImageBlocks) -> ImageBlocks:
        images = context.once(ImageBlocks.in_colour, images) if self.definition.colour else images
        is_stretched = isinstance(self.settings, WidthParameters)
        return WidthParameters.view(self.settings, context, images) if is_stretched else images

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        own: Definition = self.definition
        code = context.once(content_key, own.function)
        notes = [Labels({own.name: {"sha256": code}})]
        for role in "load", "fit", "function":
            notes += [file.provenance for file in self._files(context, role).values()]
        if own.fit is None:
            return Fit(provenance=tuple(notes))
        rows = sorted(required(training, own.name).rows)
        labels = np.array([images.entries[row].label for row in rows])
        node = model_fit(
            self._call(context, "fit"), images.pick(rows), labels, self._loaded(context)
        )
        return Fit((node,), provenance=tuple(notes))

    def transform(
        self,
        context: Context,
        images: ImageBlocks,
        rows: Sequence[int],
        fit: Fit,
        check: Node | None = None,
    ) -> Table:
        """`check` is computed before each block of features, in the same process."""
        call, batch = self._call(context, "function"), self.definition.batch
        extras = check, self._loaded(context), *fit.nodes

        def features(block: Sequence[int]) -> Node:
            names = Keyed([images.entries[row].name for row in block], None)
            return model_features(call, images.pick(block), names, batch, *extras)

        if fit.nodes:
            return Table(split_table(rows, features), 1000)
        # One image at one setting gives an early error, and an estimate for every setting.
        columns, seconds = context.cached(
            (self.definition.function, images.whole), lambda: self._trial(features([0]))
        )
        blocks = context.cached(
            (images, call.key, batch, *(node.key for node in extras if node)),
            lambda: Nodes(
                features(span).costing(
                    seconds * len(span),
                    disk=4 * len(span) * columns,
                    memory=12 * len(span) * columns,
                )
                for span in images.spans()
            ),
        )
        return Table(Nodes([matrix(images.pick(rows, blocks))]), columns)

    def column_count(self, context: Context, images: ImageBlocks, fit: Fit) -> int:
        (node,) = self.transform(context, images, [0], fit).shards
        return context.cached(node.key, lambda: self._trial(node))[0]

    def _trial(self, node: Node) -> tuple[int, float]:
        """How many features one image has, and about how long it takes."""
        from sweep.engine.runtime.in_process import evaluate

        start = time.perf_counter()
        with blaming(self.definition.name):
            (values,) = evaluate([node], 1)
        # Most of a long wait is loading, which is done once.
        return values.shape[1], min(time.perf_counter() - start, 0.2)

    def _loaded(self, context: Context) -> Node | None:
        return model_load(self._call(context, "load")) if self.definition.load else None

    def _values(self, role: str) -> dict[str, Any]:
        return {a.name: getattr(self.settings, a.name) for a in self.definition.keywords(role)}

    def _files(self, context: Context, role: str) -> dict[str, Upload]:
        return {
            name: upload(value, context)
            for name, value in self._values(role).items()
            if isinstance(value, Path) or _names_a_file(value, context)
        }

    def _call(self, context: Context, role: str) -> Node:
        values, files = self._values(role), self._files(context, role)
        # A file enters the key by its content; only the type of its name is kept.
        kinds = {name: isinstance(values.pop(name), Path) for name in files}
        function = getattr(self.definition, role)
        uploads = Nodes(file.node for file in files.values())
        return bound(self.definition.version, function, values, kinds, uploads)


class _Call(NamedTuple):
    function: Function
    values: Mapping[str, Any]
    is_path: Mapping[str, bool]
    files: Sequence[Contents]

    @contextmanager
    def ready(self, loaded: "_Loaded | None" = None) -> Iterator[Function]:
        """The function with its parameters. It gets copies, which it may change."""
        with ExitStack() as stack:
            paths = {
                name: (Path if is_path else str)(stack.enter_context(unpacked(contents)))
                for (name, is_path), contents in zip(self.is_path.items(), self.files, strict=True)
            }
            if loaded:
                stack.enter_context(loaded.lock)
            yield lambda *args: self.function(*args, **deepcopy(self.values), **paths)


class _Loaded(NamedTuple):
    value: Any
    #: A network's hooks leave their output in one place, where another thread would replace it.
    lock: threading.Lock


@stage(version=2, kind="inline")
def bound(_version: int, *call: Any) -> _Call:
    return _Call(*call)


@stage(version=2, kind="prepared")
def model_load(call: _Call) -> _Loaded:
    with call.ready() as load:
        return _Loaded(load(), threading.Lock())


@stage(version=2)
def model_fit(
    call: _Call, images: Sequence[FloatArray], labels: Any, loaded: _Loaded | None
) -> Any:
    with call.ready(loaded) as fit:
        found = fit([image.copy() for image in images], labels.copy(), *(loaded or ())[:1])
    try:
        return codec.decode(codec.encode(found))
    except TypeError:
        raise SpecError(
            f"the model's `fit` gave a {type(found).__name__}, which cannot be stored. Return "
            "numbers, arrays, lists or dicts, such as a PCA's mean and components."
        ) from None


@stage(version=3)
def model_features(
    call: _Call,
    images: Sequence[FloatArray],
    names: Sequence[str],
    batch: int,
    _check: None,
    loaded: _Loaded | None,
    *fitted: Any,
) -> FloatArray:
    found: list[Any] = []
    with call.ready(loaded) as function:
        for start in range(0, len(images), batch or 1):
            given = [image.copy() for image in images[start : start + (batch or 1)]]
            extras = *(loaded or ())[:1], *deepcopy(fitted)
            outputs = function(given, *extras) if batch else [function(given[0], *extras)]
            if len(outputs) != len(given):
                raise DataError(
                    f"the model gave {len(outputs)} rows for {len(given)} images. "
                    "Return one for each, along the first axis."
                )
            found += map(_flat_copy, outputs)
    for name, row in zip(names, found, strict=True):
        if row.dtype.kind not in "biuf" or not len(row) or not (abs(row * 1.0) < 3e38).all():
            raise DataError(f"the model must give finite real numbers, and does not for {name}.")
    values: FloatArray = matrix.function(found)
    return values


def _flat_copy(output: Any) -> NDArray[Any]:
    """A copy, since a model may fill the same array again. Masked values become NaN."""
    if hasattr(output, "detach"):  # NumPy takes no PyTorch tensor in bfloat16, or on a GPU.
        output = output.detach().cpu()
        output = output.float() if output.is_floating_point() else output
    if np.ma.is_masked(output):
        output = np.where(output.mask, np.nan, output.data)
    values = np.asarray(output).flatten()
    # The bfloat16 of JAX and TensorFlow is a type that NumPy knows only how to convert.
    is_foreign = values.dtype.kind == "V" and np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32) if is_foreign else values


def _names_a_file(value: Any, context: Context) -> bool:
    """Text such as "weights.pt" counts, or an edit of that file would go unnoticed."""
    is_name = isinstance(value, str) and len(value) < 255 and bool(value.strip("./"))
    is_name = is_name and any(mark in value for mark in "./\\")
    return is_name and context.cached(("exists", value), context.path(value).exists)


def function_model(function: Function) -> tuple[type[Parameters], Callable[[Any], Model]]:
    """The function's parameters, and how to make a model of their values."""
    definition = Definition.of(function)
    try:
        parameters = definition.parameters()
    except (NameError, TypeError, ValueError) as error:
        raise SpecError(f"{definition.name}: {error}. Fix its arguments.") from None
    return parameters, lambda p: FunctionModel(definition=definition, settings=p)

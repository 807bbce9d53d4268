"""A user's Python function as a model."""

import inspect
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, Field, create_model

from sweep.datasets.data_files import Contents, Upload, unpacked, upload
from sweep.datasets.image_sets import ImageBlocks
from sweep.engine.graph.experiment import Context, Labels, Parameters
from sweep.engine.graph.keys import content_key
from sweep.engine.graph.stages import Keyed, Node, Nodes, stage
from sweep.engine.spec.user_code import blaming
from sweep.engine.store import codec
from sweep.errors import DataError, SpecError, suggest
from sweep.modelling.checks import Outputs
from sweep.modelling.interface import (
    Fit,
    Model,
    Table,
    Training,
    WidthParameters,
    matrix,
)
from sweep.vision.arrays import FloatArray

Function = Callable[..., Any]
#: The names of a model's features, or of each layer's features.
Columns = Sequence[str] | Mapping[str, Sequence[str]]

#: The attribute by which `model` marks a function.
MARK = "sweep_model"
#: The description of the parameter `layer`, which is added to a function that has none.
LAYER_HELP = "Which layer, if the function returns a dict of them; null takes the last."
_ROLES = "load", "fit", "function"


def model(
    function: Function | None = None,
    /,
    *,
    colour: bool = False,
    batch: int = 0,
    load: Function | None = None,
    fit: Function | None = None,
    columns: Columns | Callable[..., Columns] | None = None,
    version: int = 0,
    tolerance: float = 0,
) -> Any:
    """Mark a function from an image to its features as a model, for `features` in any experiment.

    The image is a float32 (row, column) array from 0 to 255. The function returns an array of any
    shape, which must be the same for every image. Its keyword arguments, and those of `load` and
    `fit`, become parameters that can be swept. If a parameter names a file or a folder, its content
    becomes part of the key and is sent to the workers. The function can still be called as it is.

    To give several layers from one pass, return a dict with an array for each layer. The parameter
    `layer` then chooses among them, and is by default the last.

    An image's features must depend on that image alone. A model is refused if they depend on chance
    or on the rest of the batch, or if they no longer match the features that were stored earlier.

    Parameters
    ----------
    colour
        Pass (row, column, RGB) arrays to the function.
    batch
        Pass lists of up to this many images to the function. It then returns the features of each
        image, or a dict that holds those features for each layer.
    load
        Called once on each worker, to build a network, say. Its result becomes the function's
        second argument.
        One call at a time uses the result, and must not change what it computes.
    fit
        Called as `fit(images, labels)` with each split's training images, and then with the result
        of `load` if there is one. It returns numbers, arrays, lists or dicts, which are the
        model's last positional argument.
    columns
        The names of the features, or a dict of them for each layer. If they depend on parameters,
        give a function that takes those parameters by name and returns the names.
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
        options = {"colour": colour, "batch": batch, "load": load, "fit": fit, "columns": columns}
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
    columns: Columns | Callable[..., Columns] | None = None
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
        for role in _ROLES:
            for argument in self.keywords(role):
                default = ... if argument.default is argument.empty else argument.default
                kind: Any = tuple[Any, ...] if isinstance(default, tuple) else Any
                kind = kind if argument.annotation is argument.empty else argument.annotation
                if default is None:
                    kind = f"{kind} | None" if isinstance(kind, str) else kind | None
                if default is not ... or argument.name not in fields:
                    fields[argument.name] = kind, default
        fields.setdefault("layer", (str | None, Field(None, min_length=1, description=LAYER_HELP)))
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
    #: Empty if `layer` is an argument of the function, or a parameter of the experiment.
    layer: str | None = None

    def view(self, context: Context, images: ImageBlocks) -> ImageBlocks:
        images = context.once(ImageBlocks.in_colour, images) if self.definition.colour else images
        is_stretched = isinstance(self.settings, WidthParameters)
        return WidthParameters.view(self.settings, context, images) if is_stretched else images

    def fit(self, context: Context, images: ImageBlocks, training: Training | None) -> Fit:
        own: Definition = self.definition
        code = context.once(content_key, own.function)
        notes = [Labels({own.name: {"sha256": code}})]
        for role in _ROLES:
            notes += [file.provenance for file in self._files(context, role).values()]
        if own.fit is None:
            return Fit(provenance=tuple(notes))
        rows = sorted(self.require_training(training, own.name).rows)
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
        call, loaded = self._call(context, "function"), self._loaded(context)
        count = len(self.column_names(fit) or ())

        def run(block: Sequence[int]) -> Node:
            return self._pass(call, images, block, check, loaded, *fit.nodes)

        def chosen(block: Node) -> Node:
            return one_layer(block, self.definition.name, self.layer, count)

        if fit.nodes:
            return Table.in_blocks(rows, lambda block: chosen(run(block)), 1000)
        # Running one image at one setting finds errors early, and estimates every setting's cost.
        first, seconds = context.cached(
            (self.definition.function, images.whole), lambda: self._trial(context, images, fit)
        )
        if self.layer and not (isinstance(first, dict) and self.layer in first):
            first, _ = self._trial(context, images, fit)  # This setting may have other layers.
        columns = one_layer.function(first, self.definition.name, self.layer, 0).shape[1]
        size = 4 * (sum(v.size for v in first.values()) if isinstance(first, dict) else columns)
        passes = context.cached(
            (images, call.key, self.definition.batch, *(n.key for n in (check, loaded) if n)),
            lambda: Nodes(
                run(span).costing(
                    seconds * len(span), disk=len(span) * size, memory=3 * len(span) * size
                )
                for span in images.spans()
            ),
        )
        blocks = context.cached((passes.key, self.layer, count), lambda: Nodes(map(chosen, passes)))
        return Table(Nodes([matrix(images.pick(rows, blocks))]), columns)

    def column_count(self, context: Context, images: ImageBlocks, fit: Fit) -> int:
        found, _ = self._trial(context, images, fit)
        return int(one_layer.function(found, self.definition.name, self.layer, 0).shape[1])

    def column_names(self, fit: Fit) -> list[str] | None:
        names, name = self.definition.columns, self.definition.name
        if callable(names):
            with blaming(name):
                keys = inspect.signature(names).parameters
                names = names(**{key: getattr(self.settings, key) for key in keys})
        if isinstance(names, Mapping):
            if not self.layer:
                raise SpecError(f"{name} names the columns of each layer. Choose a `layer`.")
            names = {str(layer): own for layer, own in names.items()}.get(self.layer)
        if names is not None and len({*map(str, names)}) < len(names):
            raise SpecError(f"{name}: two `columns` have the same name. Give each its own.")
        return None if names is None else [*map(str, names)]

    def layer_names(self, context: Context, images: ImageBlocks) -> Sequence[str]:
        # A function with `fit` cannot run unfitted, so it is fitted to all the images here. Only
        # the names of its layers are kept, so no test image affects a score.
        every = range(len(images))
        found, _ = self._trial(context, images, self.fit(context, images, Training(every, every)))
        return [*found] if isinstance(found, dict) else []

    def every_layer(self, context: Context, images: ImageBlocks, fit: Fit) -> Node:
        call, loaded = self._call(context, "function"), self._loaded(context)
        return self._pass(call, images, range(len(images)), None, loaded, *fit.nodes)

    def _pass(self, call: Node, images: ImageBlocks, rows: Sequence[int], *extras: Any) -> Node:
        """A node for every layer of some images.

        Its key leaves out `layer`, so all the layers share one pass.
        """
        names = Keyed([images.entries[row].name for row in rows], None)
        return model_features(call, images.pick(rows), names, self.definition.batch, *extras)

    def _trial(self, context: Context, images: ImageBlocks, fit: Fit) -> tuple[Outputs, float]:
        """What the function gives for the first image, and about how long it takes."""
        from sweep.engine.runtime.in_process import evaluate

        call, loaded = self._call(context, "function"), self._loaded(context)
        node = self._pass(call, images, [0], None, loaded, *fit.nodes)

        def run() -> tuple[Outputs, float]:
            start = time.perf_counter()
            with blaming(self.definition.name):
                (values,) = evaluate([node], 1)
            # The time is capped, because most of a long wait is loading, which happens only once.
            return values, min(time.perf_counter() - start, 0.2)

        return context.cached(node.key, run)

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
        # A file enters the key by its content. Of its name, the key keeps only whether it was a
        # `Path` or text.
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
        """The function with its parameters filled in, as copies that it may change."""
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
    #: A network's hooks leave their output in one place, so only one thread may use it at a time.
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
) -> Outputs:
    found: list[dict[str | None, NDArray[Any]]] = []
    with call.ready(loaded) as function:
        for start in range(0, len(images), batch or 1):
            given = [image.copy() for image in images[start : start + (batch or 1)]]
            extras = *(loaded or ())[:1], *deepcopy(fitted)
            outputs = function(given, *extras) if batch else [function(given[0], *extras)]
            for rows in outputs.values() if isinstance(outputs, Mapping) else [outputs]:
                if len(rows) != len(given):
                    raise DataError(
                        f"the model gave {len(rows)} rows for {len(given)} images. "
                        "Return one for each, along the first axis."
                    )
            if isinstance(outputs, Mapping):
                outputs = [{k: rows[i] for k, rows in outputs.items()} for i in range(len(given))]
            found += map(_flat_layers, outputs)
    for name, layers in zip(names, found, strict=True):
        if [*layers] != [*found[0]]:
            raise DataError(
                f"the model gives other layers for {name} than for {names[0]}. Return the same "
                "layers, in the same order, for every image."
            )
        for layer, row in layers.items():
            if row.dtype.kind not in "biuf" or not len(row) or not (abs(row * 1.0) < 3e38).all():
                place = f"{name}, in the layer {layer}" if layer else name
                raise DataError(
                    f"the model must give finite real numbers, and does not for {place}."
                )
    tables: dict[Any, FloatArray] = {k: matrix.function([f[k] for f in found]) for k in found[0]}
    return tables.get(None, tables)


@stage(version=1, kind="inline")
def one_layer(block: Outputs, model: str, layer: str | None, named_columns: int) -> FloatArray:
    """A layer of a block of `model_features`, by default the last."""
    layers = block if isinstance(block, dict) else {}
    if layers and layer == "":
        raise SpecError(
            f"the model {model} returns a dict of layers, from which the parameter `layer` should "
            "choose, but the function or the experiment takes `layer` for itself. Remove or "
            "rename that argument or parameter."
        )
    if layer and layer not in layers:
        hint = suggest(layer, layers) if layers else "Return a dict of layers, or remove `layer`."
        raise SpecError(f"the model {model} has no layer {layer!r}. {hint}")
    values = block[layer or [*block][-1]] if isinstance(block, dict) else block
    if named_columns not in (0, values.shape[1]):
        raise SpecError(
            f"the model {model} gives {values.shape[1]:,} features, and its `columns` has "
            f"{named_columns:,} names. Give a name for each feature."
        )
    return values


def _flat_layers(output: Any) -> dict[str | None, NDArray[Any]]:
    """What a function gave for one image, by layer. A plain array is kept under None."""
    if not isinstance(output, Mapping):
        return {None: _flat_copy(output)}
    layers: dict[str | None, NDArray[Any]] = {str(k): _flat_copy(v) for k, v in output.items()}
    # A dict of single numbers is probably meant as named features. Treating it as layers would
    # silently use only the last number.
    if all(row.size == 1 for row in layers.values()):
        raise DataError(
            "the model returns a dict, which means layers, but no layer has more than one number. "
            "Return the numbers as a list, and name them with `@sweep.model(columns=[...])`."
        )
    for name in layers:
        if name == "activation" or not re.fullmatch(r"[\w.-]+", str(name)):
            raise DataError(
                f"a layer cannot be named {name!r}. Use letters, digits, dots, hyphens and "
                "underscores, and not the name `activation`."
            )
    return layers


def _flat_copy(output: Any) -> NDArray[Any]:
    """A flat copy of the output, with NaN for masked values.

    It must be a copy, since a model may reuse the same array for the next image.
    """
    # NumPy cannot convert a PyTorch tensor that is in bfloat16 or on a GPU.
    if hasattr(output, "detach"):
        output = output.detach().cpu()
        output = output.float() if output.is_floating_point() else output
    if np.ma.is_masked(output):
        output = np.where(output.mask, np.nan, output.data)
    values = np.asarray(output).flatten()
    # NumPy cannot compute with the bfloat16 of JAX and TensorFlow, but it can convert it.
    is_foreign = values.dtype.kind == "V" and np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32) if is_foreign else values


def _names_a_file(value: Any, context: Context) -> bool:
    """Whether text such as "weights.pt" names a file, whose content must then enter the key."""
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
    takes_layer = any(a.name == "layer" for role in _ROLES for a in definition.keywords(role))
    return parameters, lambda p: FunctionModel(
        definition=definition, settings=p, layer="" if takes_layer else p.layer
    )

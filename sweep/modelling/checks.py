"""The check that features from two versions of a model are never mixed in one result.

No key sees everything that a model depends on: a file that it opens, an upgraded package, unseeded
weights, or a network in training mode. The model's behaviour shows all of these. So the features of
a few example images are stored, and are computed again before other features join them.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, TypedDict

import numpy as np

from sweep.engine.graph.missing_work import Inventory, all_nodes
from sweep.engine.graph.plan import Plan
from sweep.engine.graph.stages import Keyed, Node, Nodes, stage, walk
from sweep.engine.graph.task import block_path
from sweep.engine.runtime.evaluate import compute
from sweep.engine.runtime.in_process import evaluate
from sweep.engine.spec.user_code import blaming
from sweep.engine.store.chunks import is_sound, load_block
from sweep.engine.store.records import RECORDS
from sweep.errors import DamageError, ModelChangedError, SpecError
from sweep.vision.arrays import FloatArray

EXAMPLE_COUNT = 3

# The relative errors that count as rounding. The second is for half precision, which a GPU also
# uses for the products in float32 convolutions. That moves ResNet-50's features by up to 3%.
_SINGLE_ROUNDING, _HALF_ROUNDING = 2e-3, 5e-2
# A larger error is not rounding in any precision, so no message offers to allow it.
_MOST_ROUNDING = 0.3

_NETWORK_REMEDY = "If it is a network, put it in evaluation mode with `.eval()`."
_ROUNDING_REMEDY = "If that is only rounding, allow it with `@sweep.model(tolerance=...)`."
_NEW_VERSION_REMEDY = (
    "Or, to use the model as it is now, give another --store, or raise `version` in its "
    "`@sweep.model(version=...)` or `@sweep.stage(version=...)` and add --replace."
)


#: (example, feature), or a dict with such an array for each of a model's layers.
Outputs = FloatArray | dict[str, FloatArray]


class Behaviour(TypedDict):
    """What a model gave for the example images."""

    features: Outputs
    #: A relative difference that is known to be rounding for this model.
    tolerance: float


@dataclass(frozen=True, eq=False)
class Examples:
    """How to compute a model's features of the example images without using any stored features."""

    model_name: str
    #: The features of all of the examples, and the features of the first example by itself.
    together: Node
    alone: Node
    #: The stored and prepared values that those nodes read, such as images and weights.
    inputs: Nodes

    @classmethod
    def of(cls, model_name: str, together: Node, alone: Node, images: Nodes) -> "Examples":
        """`images` are the blocks of the example images."""
        sources, derived = {block.key for block in images}, set[str]()
        for node in walk([together, alone]):
            if any(n.key in sources or n.key in derived for n in walk(node.inputs, lambda _: True)):
                derived.add(node.key)
        nodes = walk([together, alone], lambda node: node.is_stored and node.key not in derived)
        kept = (n for n in nodes if n.key not in derived and n.stage.kind != "inline")
        return cls(model_name, together, alone, Nodes(kept))

    @property
    def prepared(self) -> tuple[str, ...]:
        """The keys of the values that each worker makes for itself, such as a loaded network."""
        return tuple(node.key for node in self.inputs if not node.is_stored)

    def compute(self, root: Node, values: Sequence[Any], *, reload: bool = False) -> Outputs:
        """`values` are those of `inputs`. With `reload`, prepared values are made again."""
        places = {n.key: place for place, n in enumerate(self.inputs) if n.is_stored or not reload}
        known: dict[str, Any] = {}

        def fetch(node: Node) -> Any:
            if (key := node.key) not in known:
                known[key] = values[places[key]] if key in places else compute(node, fetch)
            return known[key]

        features: Outputs = deepcopy(fetch(root))
        known.clear()  # `fetch` refers to itself, and would keep a reloaded network in memory.
        return features


class Check(NamedTuple):
    """The nodes that check one setting of a model."""

    #: A stored node, whose value is the model's `Behaviour`.
    behaviour: Node
    #: A node that fails in any process where the model no longer behaves like that.
    unchanged: Node

    @classmethod
    def of(cls, examples: Examples, columns: int, tolerance: float, *, reload: bool) -> "Check":
        """`reload` asks for a second load of the model, which need be tried only once."""
        given = Keyed(examples, examples.together.key), examples.inputs
        behaviour = model_behaviour(*given, tolerance, Keyed(reload, None))
        behaviour.costing(0.1, disk=4 * EXAMPLE_COUNT * columns)
        return cls(behaviour, model_unchanged(*given, behaviour))


@stage(version=1)
def model_behaviour(
    examples: Examples, values: Sequence[Any], tolerance: float, reload: bool
) -> Behaviour:
    """Record a model's features of the examples, if they depend on nothing but each image.

    The store knows this stage's blocks by its name: see `inventory.is_behaviour`.
    """
    name, together = examples.model_name, examples.together
    # The second copy of the model comes first, so that a worker need not hold both copies at once.
    reloaded = examples.compute(together, values, reload=True) if reload else None
    with _refusing_batch_statistics(name):
        features = examples.compute(together, values)
    again, alone = (examples.compute(root, values) for root in (together, examples.alone))
    trials = {
        "when it is given the same image twice. Seed any random numbers that it draws, and let it "
        f"change nothing from call to call. {_NETWORK_REMEDY}": again,
        "for an image alone and in a batch. Treat each image by itself, without padding or "
        f"normalising across the batch. {_NETWORK_REMEDY}": alone,
        "each time that it is loaded, so every worker would have a different model. Seed its "
        "random weights, for example with `torch.manual_seed(seed)` in `load`.": reloaded,
    }
    errors = []
    for circumstance, found in trials.items():
        for expected, own in _layers(features, found) if found is not None else ():
            # Only the first example was computed alone.
            error, allowed = _compare(expected, [*own, *expected[len(own) :]], _HALF_ROUNDING)
            if error > max(allowed, tolerance):
                message = f"the model {name} gives different features {circumstance}"
                if error < _MOST_ROUNDING:
                    message += f" The relative difference is {error:.2g}. {_ROUNDING_REMEDY}"
                raise ModelChangedError(message)
            errors.append(error)
    tolerance = max(tolerance, 4 * max(errors), _HALF_ROUNDING if _uses_gpu() else 0)
    return {"features": features, "tolerance": tolerance}


@stage(version=1, kind="inline")
def model_unchanged(examples: Examples, values: Sequence[Any], behaviour: Behaviour) -> None:
    # It is not a prepared stage, because a file may change, or a model be reloaded, during a run.
    _require_stored_behaviour(examples, behaviour, examples.compute(examples.together, values))


def behaviours(nodes: Iterable[Node]) -> list[Node]:
    """The nodes that record a model's `Behaviour`."""
    return [node for node in nodes if node.stage is model_behaviour]


def require_unchanged(held: Iterable[Node], load: Callable[[Node], Any]) -> None:
    """Compare models, as they are here and now, with some `behaviours` that were stored earlier.

    This check comes before any work. It also covers work that reads none of the stored features,
    such as a new layer of a network, whose results would stand beside the stored results.
    """
    checked = set()
    for node in held:
        examples: Examples = node.args[0].value
        # Workers check every setting of a function before they add to its blocks, so one setting
        # for each loaded network is enough here. Workers do not recheck a subclass of `Model`, so
        # all of its settings are checked here.
        has_own_stages = any(not each.stage.is_built_in for each in walk([examples.together]))
        if (kind := (examples.model_name, examples.prepared)) not in checked or has_own_stages:
            checked.add(kind)
            values = [load(each) if each.is_stored else None for each in examples.inputs]
            with blaming(examples.model_name):
                found = examples.compute(examples.together, values, reload=True)
            _require_stored_behaviour(examples, load(node), found)


def refuse_changed_models(plan: Plan) -> None:
    """`require_unchanged`, for every behaviour that has been recorded in a plan's store."""
    store = plan.store

    def load(node: Node) -> Any:
        with suppress(DamageError):
            return load_block(store, block_path(node))[0]
        # A run deletes its decoded images, and `clean` may have freed a model's fit.
        return next(evaluate([node], 1))

    if not ((nodes := behaviours(all_nodes(plan.sweeps).values())) and store.is_created()):
        return
    sources = {path for _, record in store.load_all(RECORDS) for path in record["sources"]}
    held = Inventory(store)
    recorded = [node for node in nodes if held.holds(node) or block_path(node) in sources]
    for node in recorded:
        if not is_sound(store, block_path(node)):
            raise ModelChangedError(
                f"{store}/{block_path(node)} is damaged or absent, so nothing shows whether the "
                f"model {node.args[0].value.model_name} still gives the features that the store "
                f"holds. Restore that file from a backup. {_NEW_VERSION_REMEDY}"
            )
    require_unchanged(recorded, load)


def has_changed(behaviour: Behaviour, found: Outputs) -> bool:
    """Whether new features of the examples differ from the recorded ones by more than rounding."""
    for expected, own in _layers(behaviour["features"], found):
        # Half precision leaves the last 13 bits of a float32 empty, as small whole numbers also do.
        is_half = not (expected.view(np.uint32) % 2**13).any() and (expected % 1).any()
        rounding = _HALF_ROUNDING if is_half or _uses_gpu() else _SINGLE_ROUNDING
        error, allowed = _compare(expected, own, rounding)
        if error > max(allowed, behaviour["tolerance"]):
            return True
    return False


def _layers(expected: Outputs, found: Outputs) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Each layer in both outputs. Compared together, a large layer would hide a small layer."""
    before, after = (each if isinstance(each, dict) else {"": each} for each in (expected, found))
    for name in before.keys() | after.keys():
        # A layer that one side lacks has no features there, which counts as a difference.
        first, second = (each.get(name, np.empty((1, 0))) for each in (before, after))
        yield np.ascontiguousarray(first, np.float32), second


def _require_stored_behaviour(examples: Examples, behaviour: Behaviour, found: Outputs) -> None:
    if has_changed(behaviour, found):
        raise ModelChangedError(
            f"the model {examples.model_name} no longer gives the features that the store holds. "
            "A file that it opens or a package that it uses has changed, or differs between "
            f"machines. Restore the file or the package. {_NEW_VERSION_REMEDY}"
        )


def _compare(expected: FloatArray, found: Any, rounding: float) -> tuple[float, float]:
    """The relative RMS difference of two (example, feature) arrays, and how much is allowed."""
    if [*map(len, expected)] != [*map(len, found)]:
        return np.inf, rounding
    both = np.nan_to_num(np.array([expected, found], np.float32)).astype(float)
    if not (sizes := abs(both).max(axis=(0, 1))).any():
        return 0, rounding
    # Large features are scaled down, so that they cannot hide a change in the other features.
    # Small features are not scaled up, because they may be nothing but rounding errors.
    both /= np.maximum(sizes, max(np.median(sizes[sizes > 0]), 1e-4 * sizes.max()))
    before, after = both / np.linalg.norm(both, axis=(1, 2)).max()
    # Where all images have much the same features, even a small change matters.
    spread = float(np.linalg.norm(before - before.mean(axis=0))) or 1
    return float(np.linalg.norm(after - before)), min(rounding, max(spread / 4, rounding / 20))


def _uses_gpu() -> bool:
    return bool((torch := sys.modules.get("torch")) and torch.cuda.is_initialized())


@contextmanager
def _refusing_batch_statistics(model_name: str) -> Iterator[None]:
    """Refuse PyTorch's batch normalisation in training mode.

    Given one image at a time, such a layer behaves consistently, so no comparison can find it. But
    it ignores the statistics that it learned, and the features are not the network's.
    """
    if "torch" not in sys.modules:
        yield
        return
    thread = threading.get_ident()

    def refuse(layer: Any, _inputs: Any) -> None:
        is_training = layer.training and getattr(layer, "running_mean", None) is not None
        if is_training and threading.get_ident() == thread:
            raise SpecError(
                f"the model {model_name} runs {type(layer).__name__} in training mode, so its "
                "features depend on the batch. Put the network in evaluation mode with `.eval()`."
            )

    with import_module("torch.nn.modules.module").register_module_forward_pre_hook(refuse):
        yield

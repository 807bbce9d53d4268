"""Call a node's function with the values of its inputs, wherever those are kept."""

import copy
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

import numpy as np
from zict import LRU

from sweep.engine.graph.costs import CACHED_BYTES, PREPARED_BYTES
from sweep.engine.graph.mosaics import the_store
from sweep.engine.graph.stages import Keyed, Node, Nodes
from sweep.engine.graph.task import block_path
from sweep.engine.spec.user_code import describe
from sweep.engine.store.chunks import load_block
from sweep.engine.store.objects import Store
from sweep.errors import DamageError, SpecError

Fetch = Callable[[Node], Any]


class Cache(LRU[str, tuple[Any, float]]):
    """Values and their sizes, by key."""

    def __init__(self, most_bytes: float) -> None:
        super().__init__(most_bytes, {}, weight=lambda _, entry: entry[1])

    def keep(self, node: Node, value: Any, run: str = "") -> None:
        size: float = _bytes_in(value)
        if node.stage.kind == "prepared":
            # It may be any object, of a size that only its stage can estimate.
            size = min(max(size, node.cost.memory if node.cost else 0, PREPARED_BYTES / 8), self.n)
        self[run + node.key] = value, size


_blocks, _prepared = Cache(CACHED_BYTES), Cache(PREPARED_BYTES)
_preparing = threading.RLock()


def compute(node: Node, fetch: Fetch) -> Any:
    """Run a node's function. `fetch` gives the value of each node among its arguments.

    Values are shared between points. Built-in stages leave them alone; users' code gets copies.
    """

    def value(argument: Any) -> Any:
        if isinstance(argument, Nodes):
            return _Lazy(argument.inputs, value)
        if not isinstance(argument, Node):
            shared = argument.value if isinstance(argument, Keyed) else argument
        elif argument.stage.kind == "prepared" and node.stage.is_built_in:
            return fetch(argument)  # Such as a model's weights, which are loaded once.
        else:
            shared = fetch(argument)
        return _copy(shared) if node.has_user_code else shared

    def call() -> Any:
        named = {name: value(argument) for name, argument in node.kwargs.items()}
        try:
            return node.stage.function(*map(value, node.args), **named)
        except SystemExit as error:
            raise SpecError(f"{describe(error)}.") from None

    try:
        return call()
    except (ImportError, AttributeError) as error:
        # Of two threads that import parts of one package at once, one may get it half made.
        if "partially initialized module" not in str(error):
            raise
    time.sleep(1)
    return call()


def compute_all(nodes: Sequence[Node], fetch: Fetch) -> Sequence[Any]:
    """`compute` of each node of one stage: in one call, if the stage shares work among them."""
    if not (together := nodes[0].stage.together):
        return [compute(node, fetch) for node in nodes]
    inputs = {each.key: each for node in nodes for each in node.inputs if isinstance(each, Node)}
    values = {key: fetch(node) for key, node in inputs.items()}
    return together([[values[a.key] if isinstance(a, Node) else a for a in n.args] for n in nodes])


def from_store(store: Store, run: str = "") -> Fetch:
    """Fetch from a store's blocks, and keep what this process will soon need again in this run.

    No value is shared with another run. A key does not cover everything, such as a file that a
    stage opens, so another store, or a later run, may have another value under the same key.
    """
    run = f"{store.url} {run or uuid4().hex} "

    def fetch(node: Node) -> Any:
        if node.is_stored:
            return _load(node, store, run + node.key)
        if node.stage.kind == "inline":
            return store if node.stage is the_store else compute(node, fetch)
        with _preparing:
            if run + node.key not in _prepared:
                _prepared.keep(node, compute(node, fetch), run)
            return _prepared[run + node.key][0]

    return fetch


def _load(node: Node, store: Store, key: str) -> Any:
    if (entry := _blocks.get(key)) is None:
        try:
            _blocks[key] = entry = load_block(store, block_path(node))
        except DamageError:
            store.delete(block_path(node))  # Once it is absent, the driver computes it again.
            raise
    return entry[0]


def _copy(value: Any) -> Any:
    is_ours = type(value).__module__.startswith("sweep.")
    if is_ours and isinstance(value, Sequence) and not isinstance(value, tuple):
        return _Lazy(value, _copy)  # It loads its items on demand.
    # A prepared value may hold a lock or a connection, which has no copy.
    with suppress(TypeError):
        return copy.deepcopy(value)
    return value


def _bytes_in(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(max(value.nbytes, getattr(value.base, "nbytes", 0)))
    items = value.values() if isinstance(value, dict) else value
    inner = sum(map(_bytes_in, items)) if isinstance(value, dict | list | tuple) else 0
    return sys.getsizeof(value) + inner


class _Lazy(Sequence[Any]):
    """`function` of each of `items`, called when the item is indexed."""

    def __init__(self, items: Sequence[Any], function: Callable[[Any], Any]) -> None:
        self._items, self._function = items, function

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return _Lazy(self._items[index], self._function)
        return self._function(self._items[index])

    def __iter__(self) -> Iterator[Any]:
        # The inherited one would take an IndexError inside a stage for the end.
        return map(self._function, self._items)

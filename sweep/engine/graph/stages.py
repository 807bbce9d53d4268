"""Stages are pure functions. Calling one computes nothing: it returns a content-keyed node."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, update_wrapper
from typing import Any, Literal, NamedTuple, NoReturn, get_args

from sweep.engine.graph.keys import Keyed as Keyed
from sweep.engine.graph.keys import (
    UnkeyableError,
    caching_code_keys,
    code_key,
    exact_key,
    package_key,
    plain_key,
)
from sweep.engine.graph.keys import content_key as content_key
from sweep.engine.spec.imports import is_ours
from sweep.errors import SpecError

Kind = Literal["stored", "imported", "decoded", "prepared", "inline"]


class Cost(NamedTuple):
    """What one node is expected to take: time on one reference core, and bytes."""

    seconds: float
    disk: float = 0
    memory: float = 0


class Stage:
    """A function and its version; see `stage`."""

    #: For a built-in stage whose calls share work: from several calls' arguments to their values.
    together: Callable[[Sequence[Sequence[Any]]], Sequence[Any]] | None = None

    def __init__(self, function: Callable[..., Any], version: int, kind: Kind) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.version, self.kind = function, version, kind
        self.is_stored = kind in ("stored", "imported", "decoded")
        #: Whether it reads the user's files. Such stages run before all others.
        self.is_input = kind in ("imported", "decoded")
        self.named_function = named = function.func if isinstance(function, partial) else function
        # The name is that of a folder in the store, so `<lambda>` loses its brackets.
        self.name = re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))

    @cached_property
    def is_built_in(self) -> bool:
        """Whether this package defines it, so that its name and version stand for its code."""
        module = sys.modules.get(self.__module__)
        return is_ours(self.__module__) and getattr(module, self.name, None) is self

    def __call__(self, *args: Any, **kwargs: Any) -> Node:
        given, named, inputs = [], [], []
        for value in args:
            if isinstance(value, _SOURCES):
                inputs.append(value)
                given.append({"node": value.key})
            else:
                given.append(value)
        if kwargs:
            inputs += (value for value in kwargs.values() if isinstance(value, _SOURCES))
            named = [
                (name, {"node": value.key} if isinstance(value, _SOURCES) else value)
                for name, value in sorted(kwargs.items())
            ]
        if self.is_built_in and (key := plain_key((self.name, self.version, None, given, named))):
            return Node(self, args, kwargs, tuple(inputs), key)
        key = self._exact_key(args, kwargs)
        return Node(self, args, kwargs, tuple(inputs), key, has_user_code=True)

    def _exact_key(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        try:
            parts = [code_key(self), len(args), *kwargs]
            for value in (*args, *kwargs.values()):
                parts += (True, value.key) if isinstance(value, _SOURCES) else (False, value)
            return exact_key(parts)
        except UnkeyableError as error:
            raise SpecError(f"in the stage {self.name}, {error}") from None

    def __keyed_by__(self) -> Any:
        if self.is_built_in:
            return self.name, self.version, self.kind, None
        return self.name, self.version, self.kind, self.function, package_key(self.named_function)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Ours are found by name on a worker; a user's travel with their code.
        return self.name if self.is_built_in else super().__reduce_ex__(protocol)


def stage(version: int = 0, kind: Kind = "stored") -> Callable[[Callable[..., Any]], Stage]:
    """Make a pure function a stage: a step of an experiment, which is computed once and reused.

    Calling a stage computes nothing. It returns a node, whose key covers the arguments, the
    function's source, and the helpers and globals that the code reads. A node that is passed to
    another stage arrives as its value.

    Parameters
    ----------
    version
        Raise it when the output changes for a reason that the key does not cover, such as a
        file that the stage opens, or an upgrade of a package that it calls.
    kind
        `stored`: computed once on a worker, and kept in the store. `imported`: the same, but
        computed on the submitting machine, which alone can see the user's files. `decoded`:
        computed on a worker from `imported` values, before any `stored` stage, and deleted when
        the run ends. `prepared`: computed once by each worker that needs it, and kept in its
        memory. `inline`: computed wherever it is needed, and not kept.

    Returns
    -------
    callable
        A decorator. The stage that it gives has the plain function as `.function`.

    Examples
    --------
    >>> @sweep.stage()
    ... def ramp(size):
    ...     return np.arange(size)
    >>> ramp(3).key == ramp(3).key, ramp(3).key == ramp(4).key
    (True, False)
    >>> ramp.function(3)
    array([0, 1, 2])
    """
    if callable(version):
        raise TypeError("`stage` needs its brackets: write @sweep.stage()")
    if kind not in get_args(Kind):
        raise ValueError(f"a stage's kind is one of {', '.join(get_args(Kind))}, not {kind!r}")
    return lambda function: Stage(function, version, kind)


def _refuse_nested(source: Node | Nodes) -> NoReturn:
    raise UnkeyableError(
        "holds a node, which would not arrive as its value. Pass a node as an argument by "
        "itself, and several as `sweep.Nodes([...])`."
    )


@dataclass(eq=False, slots=True)
class Node:
    """One call of a stage, which stands for its value. Nodes with equal keys have equal values.

    Examples
    --------
    >>> square = sweep.stage()(lambda x: x * x)
    >>> square(3).costing(0.5, memory=1e6).key == square(3).key
    True
    """

    stage: Stage
    args: tuple[Any, ...] = field(repr=False)
    kwargs: dict[str, Any] = field(repr=False)
    #: The arguments that are nodes.
    inputs: tuple[Node | Nodes, ...] = field(repr=False)
    key: str
    cost: Cost | None = None
    #: Whether the stage or an argument is the user's, and so may change after it is keyed.
    has_user_code: bool = False

    __keyed_by__ = _refuse_nested

    def costing(self, seconds: float, *, disk: float = 0, memory: float = 0) -> Node:
        """Give the planner an estimate, by which it sizes tasks and predicts the run."""
        self.cost = Cost(seconds, disk, memory)
        return self

    @property
    def is_stored(self) -> bool:
        return self.stage.is_stored


class Nodes:
    """Many nodes as one argument of a stage.

    The stage receives a sequence that loads each node's value when it is indexed, so the values
    need not fit in memory together.

    Parameters
    ----------
    nodes
        Calls of stages, in the order in which their values are wanted.

    Examples
    --------
    >>> square = sweep.stage()(lambda x: x * x)
    >>> total = sweep.stage()(lambda squares: {"total": sum(squares)})
    >>> squares = sweep.Nodes(square(x) for x in range(4))
    >>> len(squares), total(squares).inputs == (squares,)
    (4, True)
    """

    __slots__ = "_taken", "inputs", "key"
    is_stored = False
    __keyed_by__ = _refuse_nested

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.inputs = tuple(nodes)
        self.key = content_key(*[node.key for node in self.inputs])
        self._taken: dict[tuple[int, ...], Nodes] | None = None

    def take(self, places: tuple[int, ...]) -> Nodes:
        """Those at these places. Asking again gives the same object."""
        if self._taken is None:
            self._taken = {}
        if (found := self._taken.get(places)) is None:
            found = self._taken[places] = Nodes(map(self.inputs.__getitem__, places))
        return found

    def __iter__(self) -> Iterator[Node]:
        return iter(self.inputs)

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int) -> Node:
        return self.inputs[index]


_SOURCES = Node, Nodes


@caching_code_keys()
def check_unchanged(nodes: Iterable[Node]) -> None:
    """Refuse nodes whose code or arguments are no longer those that their keys were made from."""
    for node in nodes:
        if node.has_user_code and node.stage(*node.args, **node.kwargs).key != node.key:
            raise SpecError(
                f"an argument of your stage or model ({node.stage.name}), or a global that it "
                "reads, changed after the stage was called. A function must not change its "
                "globals: make a dict that hooks fill, for example, inside the function or in "
                "`load`. If you made the change yourself since planning, plan again."
            )


def walk(
    roots: Iterable[Node | Nodes], is_leaf: Callable[[Node], bool] = lambda node: False
) -> list[Node]:
    """Each node under `roots` once, inputs first. The inputs of a leaf are not visited."""
    seen: dict[str, Node | Nodes] = {}

    def visit(sources: Iterable[Node | Nodes]) -> None:
        for source in sources:
            if source.key not in seen:
                if isinstance(source, Nodes) or not is_leaf(source):
                    visit(source.inputs)
                seen[source.key] = source

    visit(roots)
    return [source for source in seen.values() if isinstance(source, Node)]

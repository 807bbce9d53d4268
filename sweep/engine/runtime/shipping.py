"""Pickle users' code by value with cloudpickle, for workers that cannot see their files.

A worker gets an empty copy of each user's module, which is filled with what the functions read.
No copy enters `sys.modules`, so runs with different versions of a file can share a worker.
"""

import io
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import fields
from functools import partial
from operator import attrgetter
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from sweep.engine.graph.stages import Cost, Node, Nodes
from sweep.engine.spec import references
from sweep.engine.spec.imports import Namespace, is_users_module, new_module
from sweep.engine.spec.sources import SOURCES, source_of

_registering = threading.Lock()
_node_fields = attrgetter(*(each.name for each in fields(Node)))


def dumps(*values: Any) -> bytes:
    """Pickles that need installed packages alone. One `Unpickler` loads them, one after another.

    An object whose class sets `stays_with_submitter`, as only imports read it, becomes None.
    """
    with _registering, io.BytesIO() as file, ExitStack() as registered:
        pickler = _Pickler(file, registered)
        for value in values:
            pickler.dump(_Call(_first, value, _Attributes()))
        return file.getvalue()


class _Call:
    """Is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._parts = function, arguments

    def __reduce__(self) -> Any:
        return self._parts


class _Attributes:
    """Is pickled as the attributes of users' modules that the functions pickled so far name."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, registered: ExitStack) -> None:
        super().__init__(file)
        self._registered = registered
        self._modules: dict[int, _Call] = {}
        self._attributes = references.ModuleAttributes()
        #: cloudpickle leaves out the globals that only a class within a function reads.
        self._globals: list[tuple[_Call, str, Any]] = []

    def reducer_override(self, value: Any) -> Any:
        # A large job is nearly all of these, and their own ways to be pickled are slow.
        if (kind := type(value)) is Node:
            return Node, _node_fields(value)
        if kind is Cost:
            return Cost, tuple(value)
        if kind is Nodes:
            slots = {"inputs": value.inputs, "key": value.key, "_taken": None}
            return object.__new__, (Nodes,), (None, slots)
        if kind is np.ndarray:
            if value.ndim == 1 and value.dtype.kind in "biuf" and value.flags.writeable:
                return np.ndarray, (value.shape, value.dtype, bytearray(value.data))
            return NotImplemented
        if getattr(kind, "stays_with_submitter", False):
            return type(None), ()
        if callable(value) and references.library_name(value):
            return NotImplemented
        if kind is _Attributes:
            found = [(m, name, vars(m)[name]) for m, name in self._attributes.take()]
            bindings, self._globals = [*found, *self._globals], []
            return _bind, (bindings, _Attributes() if bindings else None)
        if kind is CodeType:
            # The driver of a search makes more keys, and may not see the files either.
            make, arguments = self.dispatch_table[kind](value)
            return _with_source, (_Call(make, *arguments), source_of(value))
        if is_users_module(value):
            self._attributes.add(value)
            return _first, (self._module(vars(value)),)
        if parts := references.unwrap(value):
            return parts
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type):
            self._send_by_value(value.__module__)
        elif not isinstance(value, ModuleType) and (place := references.library_constant(value)):
            return getattr, place  # A copy of a sentinel is not that sentinel.
        return super().reducer_override(value)

    def _send_by_value(self, name: str) -> None:
        module = sys.modules.get(name)
        if is_users_module(module) and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._registered.callback(cloudpickle.unregister_pickle_by_value, module)

    def _function(self, function: FunctionType) -> Any:
        """As cloudpickle sends it, but sharing its globals with its module, as it does here."""
        self._attributes.add(function)
        module: ModuleType | _Call
        if library := references.library_of(function):
            module, function = library, _copy(function, {})
        else:
            module = self._module(function.__globals__)
            self._globals += [(module, *item) for item in references.globals_of(function).items()]
            function = _copy(function, function.__globals__)
        make, arguments, *rest, set_state = super().reducer_override(function)
        set_state = partial(_keeping_builtins, set_state)
        return _in_module, (_Call(make, *arguments), module), *rest, set_state

    def _module(self, namespace: Namespace) -> _Call:
        empty = _Call(new_module, namespace.get("__name__") or "", namespace.get("__file__"))
        return self._modules.setdefault(id(namespace), empty)


def _copy(function: FunctionType, namespace: Namespace) -> FunctionType:
    """A copy has no name by which it could be imported, so cloudpickle sends it by value."""
    copy = FunctionType(function.__code__, namespace, closure=function.__closure__)
    # From Python 3.14, an annotation may name something that is imported only for type checkers.
    for name in (
        "name",
        "qualname",
        "module",
        "doc",
        "defaults",
        "kwdefaults",
        "dict",
        "annotations",
    ):
        with suppress(NameError):
            setattr(copy, f"__{name}__", getattr(function, f"__{name}__"))
    return copy


def _first(value: Any, *_: object) -> Any:
    return value


def _keeping_builtins(set_state: Callable[..., None], function: FunctionType, state: Any) -> None:
    """cloudpickle would replace the built-ins through which a user's module imports."""
    own = function.__globals__["__builtins__"]
    set_state(function, state)
    function.__globals__["__builtins__"] = own


def _bind(bindings: list[tuple[ModuleType, str, Any]], _later: object) -> None:
    for module, name, value in bindings:
        vars(module)[name] = value


def _with_source(code: CodeType, source: str) -> CodeType:
    SOURCES[code] = source
    return code


def _in_module(function: FunctionType, module: ModuleType) -> FunctionType:
    return FunctionType(function.__code__, vars(module), closure=function.__closure__)

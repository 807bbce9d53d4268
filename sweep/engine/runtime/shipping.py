"""Pickle users' code whole, for workers that cannot see their files.

A worker gets an empty module for each of the user's, and each function fills in what it reads.
None enters `sys.modules`, so runs with different versions of a file can share a worker.
"""

import io
import sys
import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import fields
from operator import attrgetter
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from sweep.engine.graph.stages import Cost, Node, Nodes
from sweep.engine.spec import references
from sweep.engine.spec.imports import IMPORTS, Import, Namespace, is_users_module, new_module
from sweep.engine.spec.references import Reference

_ATTRIBUTES = "name", "qualname", "module", "doc", "annotations", "defaults", "kwdefaults", "dict"

#: A module, a name in it, and the value to give that name.
_Binding = tuple[Any, str | Import, Any]

_registering = threading.Lock()
_node_fields = attrgetter(*(each.name for each in fields(Node)))


def dumps(*values: Any) -> bytes:
    """Pickles that need installed packages alone. One `Unpickler` loads them, one after another.

    An object whose class sets `stays_with_submitter`, as only imports read it, becomes None.
    """
    with _registering, io.BytesIO() as file, ExitStack() as registered:
        pickler = _Pickler(file, registered)
        for value in values:
            pickler.dump(value)
        return file.getvalue()


class _EmptyModule:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace

    def __reduce__(self) -> Any:
        return new_module, (self._namespace.get("__name__") or "", self._namespace.get("__file__"))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, registered: ExitStack) -> None:
        super().__init__(file)
        self._registered = registered
        self._modules: dict[int, _EmptyModule] = {}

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
        if isinstance(value, FunctionType):
            return references.unwrap(value) or self._function(value)
        if is_users_module(value):
            bindings = self._bindings(references.contents(vars(value)))
            return _same, (self._module(vars(value)),), bindings, None, None, _bind
        if isinstance(value, type):
            self._send_by_value(value.__module__)
        elif not isinstance(value, ModuleType) and (place := references.library_constant(value)):
            return getattr, place  # A copy of a sentinel is not that sentinel.
        return references.unwrap(value) or super().reducer_override(value)

    def _send_by_value(self, name: str) -> None:
        module = sys.modules.get(name)
        if is_users_module(module) and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._registered.callback(cloudpickle.unregister_pickle_by_value, module)

    def _function(self, function: FunctionType) -> Any:
        read, free = [*references.references(function)], references.closure(function)
        # Unpickling a library's submodule imports it.
        submodules = [
            part
            for value in (*(each.value for each in read), *free.values())
            if isinstance(value, ModuleType) and not is_users_module(value)
            for part in references.submodules(function, value)
        ]
        attributes = {f"__{name}__": getattr(function, f"__{name}__") for name in _ATTRIBUTES}
        module = references.library_of(function) or self._module(function.__globals__)
        arguments = function.__code__, module, submodules
        state = attributes, free, self._bindings(read)
        return _new_function, arguments, state, None, None, _fill_function

    def _module(self, namespace: Namespace) -> _EmptyModule:
        return self._modules.setdefault(id(namespace), _EmptyModule(namespace))

    def _bindings(self, found: Iterable[Reference]) -> list[_Binding]:
        return [
            (self._module(namespace), name, value if is_whole else self._module(vars(value)))
            for namespace, name, value, is_whole in found
        ]


def _same(module: ModuleType) -> ModuleType:
    return module


def _bind(_: object, bindings: list[_Binding]) -> None:
    for module, name, value in bindings:
        if isinstance(name, Import):
            vars(module)[IMPORTS][name] = value
        else:
            setattr(module, name, value)


def _new_function(code: CodeType, module: ModuleType, _submodules: object) -> FunctionType:
    return FunctionType(code, vars(module), closure=tuple(CellType() for _ in code.co_freevars))


def _fill_function(
    function: FunctionType, state: tuple[dict[str, Any], dict[str, Any], list[_Binding]]
) -> None:
    attributes, free, bindings = state
    for name, value in attributes.items():
        setattr(function, name, value)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in free:
            cell.cell_contents = free[name]
    _bind(function, bindings)

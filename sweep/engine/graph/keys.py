"""Keys: 128-bit digests of values and of users' code, equal in every process.

`plain_key` is what stores hold for built-in stages, so its bytes must never change. It sees
values and not their types: a list and a tuple are alike. `exact_key` tells every type apart,
and follows a function, by its parsed source, into all that it reads.
"""

import dataclasses
import hashlib
import logging
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import cloudpickle
import msgpack
import numpy as np
from pydantic import BaseModel

from sweep.engine.spec import references
from sweep.engine.spec.imports import is_ours, is_users_module
from sweep.engine.spec.sources import source_of
from sweep.engine.store.codec import plain
from sweep.errors import SpecError

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_CONTAINERS = frozenset({tuple, list, dict})
_CODE = FunctionType, type, ModuleType
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random

#: By `id`: each piece of code, kept so that its `id` is not reused, and its key.
_code_keys: ContextVar[dict[tuple[Any, int], tuple[Any, str]]] = ContextVar("code_keys")


class UnkeyableError(SpecError):
    """A value has no key that would tell it from others. `path` names the way to it."""

    path: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{' > '.join(self.path) or 'an argument'} {self.args[0]}"


@dataclass(frozen=True, slots=True)
class Keyed:
    """An argument of a stage that arrives as `value`, while the node's key covers only `identity`.

    Use it to hash a large argument once for many points. Equal identities must mean equal values.

    Examples
    --------
    >>> weights, total = np.ones(1000), sweep.stage()(lambda weights: weights.sum())
    >>> keyed = sweep.Keyed(weights, sweep.content_key(weights))
    >>> total(keyed).key == total(keyed).key
    True
    """

    value: Any
    identity: Any

    def __keyed_by__(self) -> Any:
        return self.identity


def content_key(*values: Any) -> str:
    """A digest of the content of some values, which is the same in every process.

    Examples
    --------
    >>> sweep.content_key(np.arange(3)) == sweep.content_key(np.arange(3))
    True
    """
    return plain_key(values) or exact_key(values)


def plain_key(values: tuple[Any, ...]) -> str | None:
    """The key of numbers, text, arrays, containers and our own dataclasses; None for others."""
    try:
        return hashlib.sha256(msgpack.packb(values, default=_plain)).hexdigest()[:32]
    except (TypeError, ValueError):
        return None


def exact_key(value: Any) -> str:
    """The key of any value that can be pickled. Raises `UnkeyableError` for others.

    A class may define `__keyed_by__()` to give what stands for its instances.
    """
    return _Walk(is_code=False).key(value)


def code_key(code: Any) -> str:
    """The key of a function, class or module, worked out once within `caching_code_keys`."""
    return _once(_code_key, code)


def package_key(function: Any) -> str | None:
    """The digest of the installed package that defines a function, if a package does."""
    return _once(files_key, package) if (package := package_of(function)) else None


def package_of(function: Any) -> ModuleType | None:
    """The installed package, other than rfsweep, that defines a function."""
    name = str(getattr(function, "__module__", None)).partition(".")[0]
    package = sys.modules.get(name)
    if not package or is_ours(name) or name in sys.stdlib_module_names or is_users_module(package):
        return None
    return package


def _once(key: Callable[[Any], str], code: Any) -> str:
    known = _code_keys.get({})
    if (key, id(code)) not in known:
        known[key, id(code)] = code, key(code)
    return known[key, id(code)][1]


def _code_key(code: Any) -> str:
    return _Walk(is_code=True).key(code)


def files_key(package: ModuleType) -> str:
    """The digest of all of a package's `.py` files."""
    folders = getattr(package, "__path__", ())
    files = [file for folder in folders for file in sorted(Path(folder).rglob("*.py"))]
    if not folders and package.__file__:
        files = [Path(package.__file__)]
    return content_key([hashlib.sha256(file.read_bytes()).digest() for file in files])


@contextmanager
def caching_code_keys() -> Iterator[None]:
    """Take users' code, and the globals that it reads, to be fixed, as while one plan is made."""
    token = _code_keys.set({})
    try:
        yield
    finally:
        _code_keys.reset(token)


def _plain(value: Any) -> Any:
    kind: type = type(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        return plain(value)
    if kind is Keyed:
        return value.identity
    return {name: getattr(value, name) for name in _own_fields(kind)}


@cache
def _own_fields(kind: type) -> list[str]:
    is_own_data = dataclasses.is_dataclass(kind) and is_ours(kind.__module__)
    if not is_own_data or hasattr(kind, "__keyed_by__"):
        raise TypeError
    return [field.name for field in dataclasses.fields(kind)]


def _pack(form: Any) -> bytes:
    packed: bytes = msgpack.packb(
        form, default=lambda big: ["int", hex(big)], unicode_errors="surrogatepass"
    )
    return packed


class _Walk:
    """Turns a value into its form: a scalar, or a list that starts with what kind of thing it is.

    Within code, each function, class and module is written out once, and is a number after that.
    """

    def __init__(self, *, is_code: bool) -> None:
        self._is_code = is_code
        self._numbered: dict[int, tuple[int, Any]] = {}
        #: The depth of each value that the walk is inside, for those that contain themselves.
        self._inside: dict[int, int] = {}

    def key(self, value: Any) -> str:
        # A module that is a stage's argument may be read in any way.
        self._attributes = references.ModuleAttributes(every=isinstance(value, ModuleType))
        try:
            form = ["exact", self._form(value)]
            while found := self._attributes.take():
                form += self._named((name, vars(module)[name]) for module, name in found)
                form += [self._numbered[id(module)][0] for module, _ in found]
            return hashlib.sha256(_pack(form)).hexdigest()[:32]
        except RecursionError:
            raise UnkeyableError("is nested too deeply. Pass plainer values.") from None

    def _form(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind in _CONTAINERS and _SCALARS.issuperset(map(type, value)):
            if kind is not dict or _SCALARS.issuperset(map(type, value.values())):
                return [kind.__name__, value]
        elif isinstance(value, _CODE) and self._is_code:
            return self._code(value)
        elif isinstance(value, _CODE):
            return ["code", code_key(value), *self._package(value)]
        if id(value) in self._inside:
            return ["cycle", self._inside[id(value)]]
        self._inside[id(value)] = len(self._inside)
        form = self._data(value) + self._package(value)
        del self._inside[id(value)]
        return form

    def _package(self, value: Any) -> list[str]:
        """An installed function that is an argument may be a model, so its code counts too."""
        is_function = not self._is_code and callable(value) and not isinstance(value, type)
        return [key] if is_function and (key := package_key(value)) else []

    def _data(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (tuple, list):
            return [kind.__name__, [v if type(v) in _SCALARS else self._form(v) for v in value]]
        if kind is dict:
            return ["dict", self._form([*value]), self._form([*value.values()])]
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            dtype = str(value.dtype) if value.dtype.names else value.dtype.str
            if value.dtype.hasobject:
                return [kind.__name__, dtype, value.shape, self._form(value.tolist())]
            return [kind.__name__, dtype, value.shape, hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, set | frozenset):
            members = sorted(_pack(self._form(member)) for member in value)
            return ["set", self._form(kind), members, self._form(getattr(value, "__dict__", None))]
        if kind is CodeType:
            if source := source_of(value):
                return ["source", source]
            unplaced = value.replace(co_filename="", co_firstlineno=1, co_linetable=b"")
            return ["compiled", self._form(_reduce(unplaced))]
        if isinstance(value, logging.Logger):
            return ["logger"]  # Its name is often the module's, which depends on the file's place.
        if hasattr(kind, "__keyed_by__"):
            return ["keyed", self._form(kind), self._form(value.__keyed_by__())]
        if isinstance(value, Enum):
            return ["member", self._form((kind, value.name, value.value))]
        if name := references.library_name(value):
            return ["library", name]
        if kind is object:
            return self._sentinel(value)
        if place := references.library_constant(value):
            return ["constant", self._form(place)]
        return ["object", self._form(references.unwrap(value) or _content(value))]

    def _code(self, value: FunctionType | type | ModuleType) -> list[Any]:
        if isinstance(value, ModuleType) and not is_users_module(value):
            return ["library", value.__name__]
        if name := references.library_name(value):
            return ["library", name]
        if id(value) in self._numbered:
            return ["again", self._numbered[id(value)][0]]
        self._numbered[id(value)] = len(self._numbered), value
        if isinstance(value, ModuleType):
            self._attributes.add(value)
            return ["module"]
        if parts := references.unwrap(value):
            return ["object", self._form(parts)]
        return self._class(value) if isinstance(value, type) else self._function(value)

    def _sentinel(self, value: object) -> list[Any]:
        if not self._is_code:
            raise UnkeyableError("holds a bare `object()`, which is like any other. Use an Enum.")
        return ["sentinel", self._numbered.setdefault(id(value), (len(self._numbered), value))[0]]

    def _function(self, function: FunctionType) -> list[Any]:
        if problem := references.hidden_read(function):
            raise UnkeyableError(problem)
        self._attributes.add(function)
        own = function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)
        free = self._named(references.closure(function).items())
        read = self._named(references.globals_of(function).items())
        library = self._form(references.library_of(function))
        return ["function", library, function.__name__, self._form(own), free, read]

    def _class(self, kind: type) -> list[Any]:
        # Names such as `__slotnames__` are Python's notes, which come and go as a class is used.
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if not name.startswith(("_abc_", "__annotat"))
            and not isinstance(member, MemberDescriptorType)
            and (name[0] + name[-1] != "__" or callable(member) or isinstance(member, classmethod))
        }
        if issubclass(kind, Enum):
            members = {**kind.__members__, **members}  # In the order in which they are listed.
        elif issubclass(kind, BaseModel):
            members |= kind.__private_attributes__
            for name, field in kind.model_fields.items():
                members[name] = field.annotation, field.default, field.default_factory
        ancestry = self._form((type(kind), *kind.__bases__))
        return ["class", kind.__name__, ancestry, self._named(members.items())]

    def _named(self, items: Iterable[tuple[str, Any]]) -> list[Any]:
        forms = []
        for name, value in items:
            try:
                forms.append((name, self._form(value)))
            except UnkeyableError as error:
                error.path = name, *error.path
                raise
        return forms


def _content(value: Any) -> Any:
    """What stands for an object in its key. Some pickles hold an address or a serial number."""
    kind = type(value)
    if (numba := sys.modules.get("numba")) and isinstance(value, numba.types.Type):
        return kind, str(value)
    if hasattr(kind, "__dlpack__") and not isinstance(value, np.ndarray):
        with suppress(TypeError, RuntimeError):  # A sparse array is pickled as its dense parts.
            own = getattr(value, "__dict__", None), getattr(value, "requires_grad", None)
            return kind, str(value.dtype), tuple(value.shape), _numbers(value), own
    return _reduce(value)


def _numbers(array: Any) -> Any:
    """The values of any library's array, such as a torch tensor, as a NumPy array."""
    with suppress(TypeError, RuntimeError, BufferError):
        return np.from_dlpack(array.detach() if hasattr(array, "detach") else array)
    return np.array(array.tolist())  # It is on a GPU, or NumPy lacks its type.


def _reduce(value: Any) -> Any:
    """What `pickle` would make the value from."""
    kind = type(value)
    if isinstance(value, _GENERATORS):
        raise UnkeyableError(
            "is a random generator, whose draws would depend on the order of the work. "
            "Call `sweep.rng(seed, ...)` inside the stage."
        )
    try:
        if isinstance(value, Iterator):
            raise TypeError("it is used up as it is read")
        reducer = cloudpickle.Pickler.dispatch_table.get(kind)
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(parts, str):
            pickle.dumps(value)  # Fails unless that name finds it.
            return kind, getattr(value, "__module__", None), parts, getattr(value, "__wrapped__", 0)
    except Exception as error:
        raise UnkeyableError(
            f"holds a {kind.__name__}, which cannot be keyed or sent to workers ({error}). "
            "Make that object inside the stage that uses it."
        ) from None
    make, arguments, state, items, pairs = (*parts, None, None, None)[:5]
    if type(state) is dict:
        # A cached property is there or not, by whether it was asked for.
        state = {
            name: each
            for name, each in state.items()
            if not isinstance(getattr(kind, str(name), None), cached_property)
        }
    return make, arguments, state, [*(items or ())], [*(pairs or ())]

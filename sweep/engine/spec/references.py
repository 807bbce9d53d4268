"""What a user's function refers to. A key covers these values, and they travel to the workers."""

import ast
import dis
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, singledispatch
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from sweep.engine.spec.imports import (
    Import,
    imported,
    is_ours,
    is_users_module,
    remember,
    would_import_users,
)
from sweep.engine.spec.sources import globals_in, names_in, nested, source_of

#: Ways to reach a module that is known only once the function runs.
_LOADERS = {"__import__", "import_module", "spec_from_file_location", "SourceFileLoader"}
_LOADERS |= {"run_path", "run_module", "addsitedir", "sys.path", "sys.modules"}
#: Ways to read an attribute without naming it.
_INSPECTORS = {"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "getmembers"}

_CACHED_FUNCTION = type(lru_cache(len))
_DISPATCHER_CODE = singledispatch(len).__code__  # type: ignore[attr-defined]


def globals_of(function: FunctionType) -> dict[str, Any]:
    """The globals that a user's function names, and the user's modules that it imports.

    A library's function gives none.
    """
    if library_of(function):
        return {}
    code, namespace = function.__code__, function.__globals__
    found = {name: namespace[name] for name in globals_in(code) if name in namespace}
    for statement in _imports_and_names(code)[0]:
        try:
            if module := imported(statement, namespace):
                found[statement.global_name] = module
        except ImportError as error:  # The function may catch this error when it runs.
            found[statement.global_name] = str(error)
            remember(statement, namespace, str(error))
    return found


def closure(function: FunctionType) -> dict[str, Any]:
    """The values of the function's free variables."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # Not assigned yet.
            values[name] = cell.cell_contents
    return values


class ModuleAttributes:
    """The attributes of users' modules that some functions name, as `gain` in `helper.gain()`.

    The rest of a module may be large, may change often, or may be impossible to pickle.
    """

    def __init__(self, *, every: bool = False) -> None:
        self._every, self._names = every, {"__getattr__"}
        self._taken: dict[ModuleType, set[str]] = {}

    def add(self, value: FunctionType | ModuleType) -> None:
        if isinstance(value, ModuleType):
            self._taken.setdefault(value, set())
        elif not library_of(value):
            self._names |= names_in(value.__code__)

    def take(self) -> list[tuple[ModuleType, str]]:
        """The attributes that were not taken before. Their values may lead to more."""
        every, found = self._every or self._names & _INSPECTORS, []
        for module, taken in self._taken.items():
            for name in sorted(vars(module).keys() - taken):
                if name in self._names - {"__builtins__"} or (every and name[:2] != "__"):
                    taken.add(name)
                    found.append((module, name))
        return found


def hidden_read(function: FunctionType) -> str | None:
    """How a user's function reaches code or values that no key would cover, and the remedy."""
    if library_of(function):
        return None
    code, namespace = function.__code__, function.__globals__
    if found := {"globals", "eval", "exec"} & {*globals_in(code)} - namespace.keys():
        return f"calls `{min(found)}`, which can read any global. Name the globals, in a dict say."
    imports, names = _imports_and_names(code)
    if found := _LOADERS & names:
        return (
            f"finds a module as it runs, by `{min(found)}`, so an edit to that module would go "
            "unnoticed. Use an `import` statement, or do this at the top of the file."
        )
    found = {each.name for each in imports if would_import_users(each, namespace)}
    if found and not source_of(code):
        return (
            f"imports your module `{min(found)}`, and Python has no source of the function from "
            "which to read that import. Move the import out of the function."
        )
    return None


def _imports_and_names(code: CodeType) -> tuple[list[Import], set[str]]:
    imports, names = [], names_in(code)
    if not (source := source_of(code)):
        steps = (step for part in nested(code) for step in dis.get_instructions(part))
        imports = [Import(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                imports += (Import(alias.name) for alias in node.names)
            case ast.ImportFrom():
                fromlist = tuple(alias.name for alias in node.names)
                imports.append(Import(node.module or "", fromlist, node.level))
            case ast.Attribute(value=ast.Name(id="sys")):
                names.add(f"sys.{node.attr}")
    return imports, names


def library_name(value: Any) -> str | None:
    """The name by which a function or class of an installed package is found, if it is one."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    if is_users_module(found := sys.modules.get(module)):
        return None
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found is value else None


def library_constant(value: Any) -> tuple[ModuleType, str] | None:
    """Where a library keeps an object: beside its class, as `scipy.stats.norm`, or a sentinel."""
    home = type(value).__module__
    if is_ours(home) or (home in ("builtins", "numpy") and type(value) is not object):
        return None
    for module in [*sys.modules.values()] if type(value) is object else [sys.modules.get(home)]:
        if type(module) is ModuleType and not is_users_module(module):
            for name, each in vars(module).copy().items():
                if each is value:
                    return module, name
    return None


def library_of(function: FunctionType) -> ModuleType | None:
    """The installed module whose globals a function has, as a library's decorator's wrapper has."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    is_home = getattr(module, "__dict__", None) is function.__globals__
    return module if is_home and not is_users_module(module) else None


def unwrap(value: Any) -> tuple[Callable[..., Any], tuple[Any, ...]] | None:
    """How to make again a decorated function that `pickle` would look up by name, or refuse."""
    if isinstance(value, _CACHED_FUNCTION):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if isinstance(value, FunctionType) and value.__code__ is _DISPATCHER_CODE:
        return _dispatcher, (dict(vars(value)["registry"]),)
    if isinstance(value, cached_property):
        return _cached_property, (value.func, value.attrname)
    if not type(value).__module__.startswith("numba."):
        return None
    # numba's own pickle holds a random identifier, by which a worker reuses old machine code.
    if builder := getattr(value, "gufunc_builder", None):
        given = [] if value.is_dynamic else [list(builder.nb_func.overloads)]
        options = {"writable_args": builder.writable_args, **builder.targetoptions}
        return _compiled, ("guvectorize", builder.py_func, [*given, builder.signature], options)
    if hasattr(value, "ufunc"):
        loops = value.types if _has_fixed_types(value.add, ()) else []
        options = {"identity": value.identity, **value.targetoptions}
        return _compiled, ("vectorize", value.__wrapped__, [[*map(_loop_types, loops)]], options)
    if hasattr(value, "py_func"):
        types = value.nopython_signatures if _has_fixed_types(value.compile, None) else None
        options = {"locals": value.locals, **value.targetoptions}
        return _compiled, ("jit", value.py_func, [types], options)
    return None


def _loop_types(loop: str) -> str:
    """From NumPy's "ff->d" to numba's "float64(float32, float32)"."""
    *given, result = (np.dtype(code).name for code in loop.replace("->", ""))
    return f"{result}({', '.join(given)})".replace("bool", "boolean")


def _has_fixed_types(compile_for: Callable[[Any], Any], impossible: Any) -> bool:
    """Whether a numba function was given its types, and does not add to them as it is called.

    numba shows this only by the error with which it refuses to compile for more types.
    """
    try:
        compile_for(impossible)
    except (RuntimeError, TypeError) as error:
        return isinstance(error, RuntimeError)
    return False


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)


def _dispatcher(registry: dict[type, Callable[..., Any]]) -> Any:
    made = singledispatch(registry[object])
    for kind, function in registry.items():
        made.register(kind, function)
    return made


def _cached_property(function: Callable[[Any], Any], name: str) -> Any:
    made = cached_property(function)
    made.attrname = name
    return made


def _compiled(decorator: str, function: Any, given: list[Any], options: dict[str, Any]) -> Any:
    return getattr(import_module("numba"), decorator)(*given, **options)(function)

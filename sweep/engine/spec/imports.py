"""Tell users' modules from libraries, and give each user's file its own copies of its helpers.

Users' modules are not kept in `sys.modules`, and a worker may not see their files. So an import
statement in a user's function is answered from that function's globals, by `_import`.
"""

import builtins
import importlib.util
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

Namespace = dict[str, Any]

#: The global of a loaded file, and of each of its helpers, that holds their `Importer`.
IMPORTER = "__importer__"

_STANDARD_LIBRARY = threading.__file__.removesuffix("threading.py")
_swapping = threading.RLock()


class Import(NamedTuple):
    """An import statement, as `__import__` receives it."""

    name: str
    fromlist: tuple[str, ...] = ()
    level: int = 0

    @property
    def global_name(self) -> str:
        """The name under which a module's globals hold the outcome of this statement."""
        return f"__import {'.' * self.level}{self.name}{self.fromlist or ''}"


def is_ours(module_name: object) -> bool:
    """Whether the name is that of a module of this package."""
    return str(module_name).partition(".")[0] == "sweep"


def is_users(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals are of a notebook, a script or a module that is not installed."""
    name = namespace.get("__name__")
    if name == "__main__" or IMPORTER in namespace:
        return True
    if is_ours(name):
        return False
    if isinstance(file := namespace.get("__file__"), str):
        # A library may make up a module with a bare file name, as `torch.ops` does.
        return _is_users_file(file) and ("__builtins__" in namespace or name not in sys.modules)
    if isinstance(spec := namespace.get("__spec__"), ModuleSpec):
        return _is_users_spec(spec)
    return name not in sys.modules


def is_users_module(value: object) -> bool:
    # `vars` would set off a lazy module's import.
    return issubclass(type(value), ModuleType) and is_users(
        object.__getattribute__(value, "__dict__")
    )


def new_module(name: str, file: str | None, importer: "Importer | None" = None) -> ModuleType:
    """An empty module for a user's code, whose import statements go through `_import`."""
    module = ModuleType(name)
    own_builtins = vars(builtins) | {"__import__": _import}
    vars(module).update({"__file__": file, "__builtins__": own_builtins, IMPORTER: importer})
    return module


def imported(statement: Import, namespace: Namespace) -> ModuleType | None:
    """The user's module that a statement imports. A library gives None, and is not imported."""
    found: ModuleType | str | None = namespace.get(statement.global_name)
    if isinstance(found, str):  # The import failed on the machine that sent this code.
        raise ModuleNotFoundError(found)
    if not found and would_import_users(statement, namespace):
        with importing_as(namespace):
            found = __import__(statement.name, namespace, {}, statement.fromlist, statement.level)
        remember(statement, namespace, found)
    return found


def remember(statement: Import, namespace: Namespace, outcome: ModuleType | str) -> None:
    """Keep the module that a statement gave, or its error, unless Python itself runs the code."""
    if IMPORTER in namespace:
        namespace[statement.global_name] = outcome


def _import(
    name: str,
    globals: Namespace | None = None,
    locals: Namespace | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    module = imported(Import(name, tuple(fromlist or ()), level), globals or {})
    return module or __import__(name, globals, locals, fromlist or (), level)


def would_import_users(statement: Import, namespace: Namespace) -> bool:
    """Whether the statement, in a user's code with these globals, would give a user's module."""
    if statement.level or not (top := statement.name.partition(".")[0]):
        return True
    if top in sys.modules:
        return is_users_module(sys.modules[top])
    path = getattr(namespace.get(IMPORTER), "path", None)
    return _is_users_spec(PathFinder.find_spec(top, path) or importlib.util.find_spec(top))


def importing_as(namespace: Namespace) -> AbstractContextManager[None]:
    """Have imports find the modules that a loaded file found at its top."""
    importer = namespace.get(IMPORTER)
    return importer.active() if importer else nullcontext()


class Importer:
    """The search path of one user's file, and the users' modules that it has imported.

    `sys.modules` holds one module of each name for good. But a pipeline may have two folders with
    a `helper.py`, and a helper may be edited between two plans in one process.
    """

    def __init__(self, folder: Path) -> None:
        self.path = [str(folder), *sys.path]
        self._modules: dict[str, ModuleType] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put this path and these modules in the place of the process's own."""
        with _swapping:
            if self in sys.meta_path:  # It is active already.
                yield
                return
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            path, others, no_bytecode = sys.path[:], _take_modules(), sys.dont_write_bytecode
            sys.modules.update(self._modules)
            # Python checks a .pyc file by size and whole seconds, which a quick edit leaves alone.
            sys.path[:], sys.dont_write_bytecode = self.path, True
            importlib.invalidate_caches()
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self.path, self._modules = sys.path[:], _take_modules()
                for module in self._modules.values():
                    setattr(module, IMPORTER, self)
                sys.modules.update(others)
                # A library that was first imported meanwhile may need a folder that it added.
                path += [p for p in self.path if p not in path and _is_installed(str(p))]
                sys.path[:], sys.dont_write_bytecode = path, no_bytecode

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as Python does, and have `new_module` make it if it is a user's."""
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and _is_users_spec(spec):
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return new_module(spec.name, spec.origin)


def _take_modules() -> dict[str, ModuleType]:
    """Remove from `sys.modules` the users' modules that an import statement could name."""
    names = [
        name
        for name, module in sys.modules.copy().items()
        if name.replace(".", "_").isidentifier() and name[:2] != "__" and is_users_module(module)
    ]
    return {name: sys.modules.pop(name) for name in names}


def _is_users_spec(spec: ModuleSpec | None) -> bool:
    if spec is None or is_ours(spec.name):
        return False
    if spec.origin:
        return _is_users_file(spec.origin)
    # A folder with no `__init__.py`. Listing its places needs its parent in `sys.modules`.
    parent = spec.name.rpartition(".")[0]
    if parent and parent not in sys.modules:
        return True
    places = list(spec.submodule_search_locations or ())
    return bool(places) and not any(map(_is_installed, places))


def _is_users_file(file: str) -> bool:
    return file.endswith(".py") and not _is_installed(file)


def _is_installed(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or "site-packages" in path or "dist-packages" in path

"""Load a user's Python file, and name the place in it where an error arose."""

import hashlib
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, FunctionType, ModuleType

from sweep.engine.spec.imports import Importer, is_users, new_module
from sweep.errors import SpecError, SweepError

#: What Python says when a stage starts a pool of processes that cannot work.
_POOL_ERRORS = re.compile("daemonic processes|Can't pickle|Can't get local|BrokenProcessPool")


def load_module(path: Path) -> ModuleType:
    """Run a user's file, with its own fresh copy of each user's module that it imports."""
    if not path.is_file():
        raise SpecError(f"{path}: no such file. The path is relative to the pipeline's folder.")
    with blaming(path):
        source, importer = path.read_bytes(), Importer(path.parent)
        # No import statement can give this name, so it hides no other module.
        name = f"{path.stem.replace('.', '_')}-{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
        module = new_module(name, str(path), importer)
        sys.modules[name] = module  # Dataclasses and pydantic look there.
        with importer.active():
            exec(compile(source, path, "exec"), vars(module))
    # A new process cannot import the file, and a pool that sent it a function by name would wait
    # for ever. With the functions hidden from `pickle`, that is an error at once.
    sys.modules[name] = listed = ModuleType(name)
    vars(listed).update((k, v) for k, v in vars(module).items() if type(v) is not FunctionType)
    return module


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Report an exception from a user's code by its file and line."""
    try:
        yield
    except SweepError:
        raise
    except (Exception, SystemExit) as error:
        raise SpecError(f"{path}: {describe(error)}. Fix the file and run again.") from error


def describe(error: BaseException) -> str:
    """An exception in one line, with the deepest place in a user's code that it passed."""
    if isinstance(error, SweepError):
        return str(error)
    places = [
        f" ({place}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (place := _users_place(frame))
    ]
    text = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}{''.join(places[-1:])}"
    if places and isinstance(error, SystemExit):
        return f"{text}. Remove the call of `sys.exit`, which would end the run with no result"
    if places and _POOL_ERRORS.search(text):
        return (
            f"{text}. A stage or a model cannot use a pool of processes, and a run already uses "
            "every core. Use a plain loop, or set `n_jobs=1` or `num_workers=0`"
        )
    return text


def _users_place(frame: FrameType) -> str | None:
    """The file of a frame in a user's code or, in a notebook, its function."""
    names = frame.f_globals
    if not is_users(names):
        return None
    # On a worker the frame has no real file name, so read the module's `__file__`.
    if file := names.get("__file__"):
        return Path(file).name
    return f"in {frame.f_code.co_name}" if names.get("__name__") == "__main__" else None

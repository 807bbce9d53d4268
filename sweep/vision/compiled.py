"""The one place that decides how kernels are compiled."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

import numba
from llvmlite.binding import get_host_cpu_name
from numba.core.codegen import get_host_cpu_features
from numba.extending import register_jitable

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a serial loop that releases the GIL, so the worker can still send heartbeats.

    numba's cache does not notice edits in other files, so keep a kernel in the same file as the
    functions that it calls.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # numba names the cache files after the function and does not lock them. If two kinds of CPU
    # shared those files, one could load code that was compiled for the other. So the kind of CPU
    # goes into the name.
    name = function.__qualname__
    function.__qualname__ = f"{name}.{_cpu_kind()}"
    # A read-only install with a read-only home has nowhere to cache, and compiles each time.
    with suppress(RuntimeError):
        compiled.enable_caching()
    function.__qualname__ = name
    return cast("Callable[P, R]", compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that only kernels call. It is inlined, so the call costs nothing."""
    return register_jitable(forceinline=True, error_model="numpy")(function)


def uncounted(function: Callable[P, R]) -> Callable[P, R]:
    """Like `inlined`, but without atomic reference counting.

    The function must not create or return an array.
    """
    return register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)


@cache
def _cpu_kind() -> str:
    config: Any = numba.config
    kind = get_host_cpu_name(), get_host_cpu_features(), config.CPU_NAME, config.CPU_FEATURES
    return hashlib.sha256(repr(kind).encode()).hexdigest()[:8]

"""The one place that decides how kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar, cast

import numba
from numba.extending import register_jitable

P = ParamSpec("P")
R = TypeVar("R")


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a serial loop that releases the GIL, so that a worker's heartbeat goes on.

    numba's cache does not notice edits in other files: keep a kernel with its callees.
    """
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    # A read-only install with a read-only home has nowhere to cache, and compiles each time.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return cast("Callable[P, R]", compiled)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a step that only kernels call. It is compiled into them, so the call costs nothing."""
    return register_jitable(forceinline=True, error_model="numpy")(function)

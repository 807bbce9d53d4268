"""Hold numerical libraries to one thread while our stages run, and only for that long.

We already run a stage on every core, and one thread also keeps sums in a fixed order. The process
may be the user's own, or a worker of the user's cluster, so its settings are restored afterwards.
"""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_running_tasks = 0
_process_limit = ExitStack()


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit the libraries that are already loaded."""
    with _thread_pools(len(sys.modules)).limit(limits=1), ExitStack() as stack:
        opencv: Any = sys.modules.get("cv2")
        if hasattr(opencv, "setNumThreads"):
            stack.callback(opencv.setNumThreads, opencv.getNumThreads())
            opencv.setNumThreads(1)
        yield


@contextmanager
def one_thread_per_task() -> Iterator[None]:
    """Like `one_thread`, for a worker whose tasks overlap and may end in any order.

    Some limits apply to the whole process, so they stay until the last task ends. threadpoolctl
    lets only the thread that set such a limit restore it, so a thread of its own does both.
    """
    global _running_tasks
    with _lock:
        if not _running_tasks:
            owner, limit = _process_limit.enter_context(ThreadPoolExecutor(1)), ExitStack()
            owner.submit(limit.enter_context, one_thread()).result()
            _process_limit.callback(owner.submit, limit.close)
        _running_tasks += 1
    try:
        with one_thread():  # OpenMP and MKL have a separate limit for each thread.
            yield
    finally:
        with _lock:
            _running_tasks -= 1
            if not _running_tasks:
                _process_limit.close()


@lru_cache(maxsize=1)
def _thread_pools(_module_count: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so search again only after an import."""
    return ThreadpoolController()

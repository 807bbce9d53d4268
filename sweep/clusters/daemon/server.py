"""What a daemon does: start its cluster, answer the submitter, and free everything."""

import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import psutil

from sweep.clusters import dashboard, processes, servers, tls
from sweep.clusters.connection import Connection, connect
from sweep.clusters.daemon import client
from sweep.clusters.daemon.state import ClusterDir
from sweep.clusters.managers import Manager
from sweep.engine.spec.user_code import describe
from sweep.errors import ClusterError, SweepError

Request = Callable[[Connection], object]


def serve(folder: str, pipes: tuple[BinaryIO, int] | None) -> NoReturn:
    """`pipes` carry requests and replies. A scheduler's batch job has no submitter, and none."""
    directory, is_job = ClusterDir(Path(folder)), not pipes
    submitter = _Submitter(directory)
    manager: Manager[Any] | None = None
    try:
        signal.signal(signal.SIGTERM, _interrupt)
        if pipes:
            submitter.listen(*pipes)
        servers.configure()
        manager = client.manager(directory, is_job=is_job)
        if not is_job:
            tls.write_certificate(directory.certificate)
        manager.start()
        while not directory.is_stop_requested():
            submitter.answer(manager)
            manager.poll()
            if directory.lifetime() == "run" and not manager.is_busy():
                break
    except KeyboardInterrupt:
        pass
    except Exception as error:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        traceback.print_exc()
        is_ours = isinstance(error, SweepError)
        message = str(error) if is_ours else f"the cluster stopped: {describe(error)}. Run again."
        print(message, file=sys.stderr, flush=True)
        submitter.reply(ClusterError(message))
        dashboard.close("failed", message)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            # A submitter that stops in good order has already ended its run.
            dashboard.close("stalled" if directory.lifetime() == "submitter" else "cancelled")
            if manager:
                manager.release()
            # Until a job is on its own, its submitter reads its log and then tidies up.
            if not is_job or directory.lifetime() != "submitter":
                directory.remove()
        finally:
            processes.exit_now()


class _Submitter:
    def __init__(self, directory: ClusterDir) -> None:
        self._directory = directory
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._replies: int | None = None

    def listen(self, requests: BinaryIO, replies: int) -> None:
        self._replies = replies

        def read() -> None:
            with suppress(EOFError, pickle.UnpicklingError):
                while True:
                    self._requests.put(pickle.load(requests))
            if self._directory.lifetime() == "submitter":
                self._directory.request_stop(psutil.Process())

        threading.Thread(target=read, daemon=True).start()

    def answer(self, manager: Manager[Any]) -> None:
        """Carry out a request, if one comes soon."""
        try:
            request = self._requests.get(timeout=0.25)
        except queue.Empty:
            return
        while not (
            endpoint := self._directory.endpoint()
        ):  # Between one scheduler job and the next.
            time.sleep(0.25)
            manager.poll()
        try:
            with connect(endpoint) as cluster:
                self.reply(request(cluster))
        except SweepError as error:
            self.reply(ClusterError(str(error)))

    def reply(self, value: object) -> None:
        if self._replies is not None:
            with suppress(OSError), os.fdopen(os.dup(self._replies), "wb") as pipe:
                pickle.dump(value, pipe)


def _interrupt(*_: object) -> NoReturn:
    # Only once: the submitter both closes the pipe and signals.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt

"""The daemon's work: start the cluster, watch over it, and free everything at the end."""

import os
import signal
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from sweep.clusters import dashboard, processes, servers, tls
from sweep.clusters.daemon import client
from sweep.clusters.daemon.state import ClusterDir
from sweep.clusters.managers import Manager
from sweep.engine.spec.user_code import describe
from sweep.errors import SweepError


def serve(folder: str, input_pipe: int, error_pipe: int, *, is_job: bool) -> NoReturn:
    """A scheduler's batch job has no submitter to watch, and its `error_pipe` is its log."""
    directory = ClusterDir(Path(folder))
    manager: Manager[Any] | None = None
    try:
        signal.signal(signal.SIGTERM, _interrupt)
        if not is_job:
            arguments = input_pipe, directory
            threading.Thread(target=_stop_with_submitter, args=arguments, daemon=True).start()
            tls.write_certificate(directory.certificate)
        servers.configure()
        manager = client.manager(directory, is_job=is_job)
        manager.start()
        while not directory.is_stop_requested():
            time.sleep(0.25)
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
        with suppress(OSError):  # The submitter may have gone.
            os.write(error_pipe, f"{message}\n".encode(errors="replace"))
        with suppress(OSError):
            directory.set_endpoint(None)  # A connecting submitter then reads the error.
        dashboard.close("failed", message)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            # A submitter that stops normally has already recorded the end of its run.
            dashboard.close("stalled" if directory.lifetime() == "submitter" else "cancelled")
            if manager:
                manager.release()
            # While a job still has a submitter, the submitter reads the job's log and then tidies.
            if not is_job or directory.lifetime() != "submitter":
                directory.remove()
        finally:
            processes.exit_now()


def _stop_with_submitter(input_pipe: int, directory: ClusterDir) -> None:
    os.read(input_pipe, 1)  # Nothing is ever sent, so this returns when the pipe closes.
    if directory.lifetime() == "submitter":
        directory.request_stop(psutil.Process())


def _interrupt(*_: object) -> NoReturn:
    # Ignore later signals, because the submitter both closes the pipe and sends a signal.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt

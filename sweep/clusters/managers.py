"""A manager starts, watches and frees one kind of cluster. The local manager is here too."""

from __future__ import annotations

import logging
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import dask
from distributed import Nanny, SpecCluster
from distributed.utils import get_ip_interface

from sweep.clusters import profiles, servers, tls
from sweep.clusters.connection import Endpoint, dashboard_link, has_active_run
from sweep.clusters.daemon.state import ClusterDir
from sweep.clusters.dashboard import DashboardScheduler
from sweep.errors import ClusterError

_QUERY_SECONDS = 5

AnyProfile = TypeVar("AnyProfile", bound=profiles.Profile)


class Manager(ABC, Generic[AnyProfile]):
    """Creating a manager starts nothing, so any process can query or release a cluster."""

    #: Dask's cluster object, for the kinds whose scheduler is in this process.
    _cluster: Any

    def __init__(self, profile: AnyProfile, directory: ClusterDir) -> None:
        self.profile, self.directory = profile, directory
        self._next_query = 0.0

    @abstractmethod
    def start(self) -> None:
        """Return once the scheduler's endpoint is in the cluster's directory."""

    def poll(self) -> None:
        """Called several times a second. Raises if the cluster has failed."""

    def is_busy(self) -> bool:
        """Whether a run is going on."""
        return has_active_run()

    def is_alive(self) -> bool:
        """Whether the daemon runs. A daemon on another machine is assumed to be running."""
        return bool(self.directory.daemon()) or self.directory.machine() != socket.gethostname()

    def release(self) -> None:
        """Free whatever would outlive the daemon, however far `start` got."""

    def _is_query_due(self) -> bool:
        """Limit the rate of queries to services that other users share."""
        if time.monotonic() < self._next_query:
            return False
        self._next_query = time.monotonic() + _QUERY_SECONDS
        return True

    def _secure_scheduler(self, interface: str | None, host: str) -> dict[str, Any]:
        try:
            host = get_ip_interface(interface) if interface else host
        except ValueError as error:
            raise ClusterError(f"{self.profile.source}: interface: {error}.") from None
        return servers.scheduler_options(host, tls.security(str(self.directory.certificate)))

    def _publish_endpoint(self, *, via: str = "") -> None:
        scheduler = self._cluster.scheduler
        link, _ = dashboard_link(dask_scheduler=scheduler, via=via)
        self.directory.set_endpoint(self._endpoint(scheduler.address, link))

    def _endpoint(self, address: str, link: str) -> Endpoint:
        certificate, folder = str(self.directory.certificate), str(self.directory.path)
        return Endpoint(address, certificate, dashboard=link, folder=folder)


class Local(Manager[profiles.Local]):
    def start(self) -> None:
        # Linux drops a connection whose reader is busy for longer than this time-out. A loopback
        # connection cannot break, so the time-out can be very long.
        dask.config.update_defaults({"distributed": {"comm": {"timeouts": {"tcp": "24h"}}}})
        try:
            self._start()
        except RuntimeError:  # Dask replaces a worker that dies, but not one that dies starting.
            self._start()
        self._publish_endpoint()

    def _start(self) -> None:
        count, memory = self.profile.capacity()
        scheduler = self._secure_scheduler(None, "127.0.0.1")
        worker = servers.worker_options(memory, scheduler["security"])
        worker.update(host="127.0.0.1", protocol="tls://")
        # LocalCluster cannot be given our own scheduler class.
        self._cluster = SpecCluster(
            {index: {"cls": Nanny, "options": worker} for index in range(count)},
            {"cls": DashboardScheduler, "options": scheduler},
            security=scheduler["security"],
            silence_logs=logging.WARNING,
        )


def call(*command: str, feed: str = "") -> str:
    """Run one of a cluster's own programs, and return what it printed."""
    try:
        done = subprocess.run(command, input=feed, capture_output=True, text=True, timeout=120)
    except FileNotFoundError:
        raise ClusterError(
            f"{command[0]} is not on this machine's PATH. Run this where it is."
        ) from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} did not answer in 2 minutes. Try again.") from None
    if done.returncode:
        cause = " ".join(done.stderr.split()).rstrip(".")
        raise ClusterError(f"{command[0]} refused: {cause}. Check the profile.")
    return done.stdout

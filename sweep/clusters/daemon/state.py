"""Each cluster that we start has a private folder, for its profile, key, address and logs.

Batch jobs read it too, so it lies under the user's home.
"""

from __future__ import annotations

import getpass
import hashlib
import json
import shutil
import socket
import sys
import tempfile
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import platformdirs
import psutil

from sweep.clusters import profiles
from sweep.clusters.connection import Endpoint
from sweep.clusters.profiles import Profile
from sweep.engine.store.objects import retrying
from sweep.engine.store.process_ids import ProcessId

#: A cluster lasts as long as its submitter, until its run ends, or until it is told to stop.
Lifetime = Literal["submitter", "run", "kept"]


@dataclass(frozen=True)
class ClusterDir:
    path: Path

    @classmethod
    def for_one_run(cls, profile: Profile) -> ClusterDir:
        is_local = isinstance(profile, profiles.Local)
        parent = Path(tempfile.gettempdir()) if is_local else _root()
        return cls(parent / f"sweep-{uuid.uuid4().hex[:8]}")

    @classmethod
    def for_keeping(cls, profile: Profile) -> ClusterDir:
        """The folder of a profile's kept cluster. A scheduler job's is the same on all machines."""
        machine = "" if profile.scheduler_is_job else socket.gethostname()
        identity = repr((profile.source, machine, getpass.getuser())).encode()
        return cls(_root() / f"sweep-{hashlib.sha256(identity).hexdigest()[:8]}")

    @classmethod
    def all(cls) -> list[ClusterDir]:
        return [cls(path.parent) for path in sorted(_root().glob("*/profile.json"))]

    def create(self, profile: Profile) -> None:
        self.path.mkdir(mode=0o700, parents=True)
        self._write("profile", [profile.model_dump(), profile.source])

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    @property
    def name(self) -> str:
        """Also the name of the cluster's jobs and pods. Some PBS servers allow 15 characters."""
        return self.path.name

    @cached_property
    def profile(self) -> Profile:
        return profiles.parse(*self._read("profile") or (None, str(self.path)))

    @property
    def certificate(self) -> Path:
        return self.path / "cluster.pem"

    def log(self, name: str = "daemon") -> Path:
        return self.path / f"{name}.log"

    def last_log_line(self, name: str = "daemon") -> str:
        """The last line of the log `name`. PBS adds its server's name to a job's log."""
        text = ""
        for path in sorted(self.path.glob(f"{name}.*log")):
            text = path.read_text(errors="replace")
        return text.strip().rpartition("\n")[2].removeprefix("Error: ").strip().rstrip(".")

    def endpoint(self) -> Endpoint | None:
        """None until the scheduler is up."""
        values = self._read("endpoint")
        return Endpoint(**values) if values else None

    def set_endpoint(self, endpoint: Endpoint | None) -> None:
        self._write("endpoint", endpoint and asdict(endpoint))

    def lifetime(self) -> Lifetime:
        return self._read("lifetime") or "submitter"

    def set_lifetime(self, lifetime: Lifetime) -> None:
        self._write("lifetime", lifetime)

    def machine(self) -> str:
        """Where the daemon was started."""
        return str((self._read("daemon") or [socket.gethostname()])[0])

    def daemon(self) -> psutil.Process | None:
        """The daemon, if it is alive on this machine."""
        record = self._read("daemon")
        return ProcessId(*record[1]).find() if record else None

    def set_daemon(self, pid: int) -> None:
        self._write("daemon", [socket.gethostname(), ProcessId.of(pid)])

    def request_stop(self, daemon: psutil.Process) -> None:
        """Ask the daemon to tidy up and stop."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            if sys.platform == "win32":  # On Windows, a signal would kill the daemon outright.
                (self.path / "stop").touch()
            else:
                daemon.terminate()

    def is_stop_requested(self) -> bool:
        return not retrying(self.path.exists) or retrying((self.path / "stop").exists)

    def _read(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return json.loads(retrying((self.path / f"{name}.json").read_bytes))
        return None

    def _write(self, name: str, value: Any) -> None:
        partial = self.path / f"{name}.partial"
        partial.write_text(json.dumps(value))
        retrying(partial.replace, partial.with_suffix(".json"))


def _root() -> Path:
    return platformdirs.user_state_path("rfsweep") / "clusters"

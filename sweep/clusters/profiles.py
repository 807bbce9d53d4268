"""Profiles say where to compute. `cluster/` holds a commented example of every kind."""

from __future__ import annotations

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sweep.clusters.machine import default_workers, memory_bytes
from sweep.engine.spec.documents import read_yaml, validate
from sweep.errors import SpecError, suggest


class Capacity(NamedTuple):
    threads: int
    #: Bytes for each worker.
    memory: int


def _matching(pattern: str, wanted: str) -> BeforeValidator:
    def check(value: Any) -> str:
        if type(value) not in (str, int) or not re.fullmatch(pattern, str(value), re.ASCII):
            raise ValueError(f"should be {wanted}, not {repr(value)[:80]}.")
        return str(value)

    return BeforeValidator(check)


def to_bytes(value: Any) -> int:
    from dask.utils import parse_bytes

    try:
        size = int(parse_bytes(value))
    except (ValueError, AttributeError, OverflowError):
        size = 0
    if size < 200_000_000:
        raise ValueError(f"should be 200MB or more, with its unit, not {repr(value)[:80]}.")
    return size


def _without_secret(line: str) -> str:
    if re.search(r"""AWS_(SECRET_ACCESS_KEY|SESSION_TOKEN)=["']?[\w/+]""", line):
        raise ValueError(
            "holds a secret, and others can read job scripts and command lines. "
            "Put it in ~/.aws/credentials, or `source` a file that only you can read."
        )
    return line


def _above_zero(walltime: str) -> str:
    if not seconds_in(walltime):
        raise ValueError("should be above zero.")
    return walltime


def seconds_in(walltime: str) -> int:
    hours, minutes, seconds = map(int, walltime.split(":"))
    return 3600 * hours + 60 * minutes + seconds


def _slurm_cluster(directives: list[str]) -> str:
    names = re.findall(r"""(?<!\S)(?:--clusters?[= ]|-M)\s*["']?([^\s"']+)""", " ".join(directives))
    return str(names[-1]) if names else ""


Count = Annotated[int, Field(strict=True, ge=1, le=10_000)]
Size = Annotated[int, BeforeValidator(to_bytes)]
#: Text that is safe in any script: it cannot be taken for an option, and has no shell syntax.
Word = Annotated[
    str, _matching(r"\w[\w.@:/,+=-]*", "one word of letters, digits and . @ : / , + -")
]
Line = Annotated[str, _matching(r"[^\x00-\x1f]+", "one line of text")]
Walltime = Annotated[
    str, _matching(r"\d{1,4}:[0-5]\d:[0-5]\d", "HOURS:MM:SS"), AfterValidator(_above_zero)
]


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
    _source: str = PrivateAttr("local")

    @property
    def source(self) -> str:
        """The profile's file, by which a cluster that is kept up is found again."""
        return self._source

    @property
    def scheduler_is_job(self) -> bool:
        return False

    def capacity(self) -> Capacity:
        """The cluster's largest size."""
        raise NotImplementedError


class Local(Profile):
    kind: Literal["local"] = "local"
    workers: Count | None = None
    memory: Size | None = None

    def capacity(self) -> Capacity:
        workers = self.workers or default_workers(self.memory)
        return Capacity(workers, self.memory or memory_bytes() // workers)


class Existing(Profile):
    kind: Literal["existing"] = "existing"
    address: Line
    certificate: Line | None = None
    key: Line | None = None
    authority: Line | None = None
    dashboard: Line | None = None

    @model_validator(mode="after")
    def _secure_or_not(self) -> Existing:
        if self.address.startswith("tls://") != bool(self.certificate):
            raise ValueError(
                "a tls:// address and a certificate go together, in a profile. "
                "`sweep init existing` writes one."
            )
        return self


class Remote(Profile):
    """Workers that a shell starts on other machines."""

    workers: Count
    memory: Size
    interface: Word | None = None
    python: Line = sys.executable
    setup: list[Annotated[Line, AfterValidator(_without_secret)]] = []

    @property
    def python_command(self) -> str:
        """Quoted for a shell. Without -P, a `sweep.py` in the working folder would be imported."""
        home, path = ("~/", self.python[2:]) if self.python[:2] == "~/" else ("", self.python)
        return f"{home}{shlex.quote(path)} -P"


class Ssh(Remote):
    kind: Literal["ssh"]
    hosts: list[Word] = Field(min_length=1)
    ssh_options: list[Line] = []

    def capacity(self) -> Capacity:
        return Capacity(len(self.hosts) * self.workers, self.memory)


class Batch(Remote):
    kind: Literal["slurm", "pbs"]
    max_jobs: Count
    min_jobs: Annotated[int, Field(strict=True, ge=0)] = 0
    walltime: Walltime
    queue: Word | None = None
    account: Word | None = None
    directives: list[Line] = []
    skip_directives: list[Line] = []
    scheduler_walltime: Walltime | None = None
    scheduler_directives: list[Line] = []

    @field_validator("min_jobs")
    @classmethod
    def _within_max(cls, value: int, info: ValidationInfo) -> int:
        if value > info.data.get("max_jobs", value):
            raise ValueError("is more than max_jobs. Lower it.")
        return value

    @field_validator("scheduler_walltime")
    @classmethod
    def _on_slurm(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value and info.data.get("kind") != "slurm":
            raise ValueError("only on SLURM can the scheduler be a job. Remove it.")
        return value

    @field_validator("scheduler_directives")
    @classmethod
    def _for_a_scheduler_job(cls, value: list[str], info: ValidationInfo) -> list[str]:
        if value and not info.data.get("scheduler_walltime"):
            raise ValueError("apply only when the scheduler is a job. Set scheduler_walltime too.")
        if _slurm_cluster(value):
            raise ValueError("cannot choose a cluster. Put --clusters in `directives`.")
        return value

    @field_validator("directives")
    @classmethod
    def _on_one_cluster(cls, value: list[str], info: ValidationInfo) -> list[str]:
        name = _slurm_cluster(value) if info.data.get("kind") == "slurm" else ""
        if "," in name or name == "all":
            raise ValueError("--clusters should name one cluster, so that its jobs can be found.")
        return value

    @property
    def cluster_options(self) -> list[str]:
        """What `squeue` and `scancel` need to find jobs that were sent to another cluster."""
        name = _slurm_cluster(self.directives) if self.kind == "slurm" else ""
        return [f"--clusters={name}"] if name else []

    @property
    def scheduler_is_job(self) -> bool:
        return self.scheduler_walltime is not None

    def capacity(self) -> Capacity:
        return Capacity(self.max_jobs * self.workers, self.memory)


class Kubernetes(Profile):
    kind: Literal["kubernetes"]
    image: Word
    workers: Count
    memory: Size
    namespace: Word = "default"
    context: Word | None = None
    secret: Word | None = None
    service_account: Word | None = None

    def capacity(self) -> Capacity:
        return Capacity(self.workers, self.memory)


KINDS: dict[str, type[Profile]] = {
    "local": Local,
    "existing": Existing,
    "ssh": Ssh,
    "slurm": Batch,
    "pbs": Batch,
    "kubernetes": Kubernetes,
}


def find(cluster: str | os.PathLike[str]) -> Profile:
    """The profile in a file (`.yaml` may be left off), or a profile for a scheduler's address."""
    text = os.fspath(cluster)
    if re.fullmatch(r"\w+://.+|[^/]+:\d+", text):
        return validate(Existing, {"address": text}, lambda key: "cluster")
    for path in (Path(text).expanduser(), Path(f"{text}.yaml").expanduser()):
        if path.is_file():
            return parse(read_yaml(path), str(path.resolve()))
    if text == "local":
        return Local()
    remedy = "Give a profile's file, or an address such as tcp://HOST:8786."
    if text in KINDS:
        remedy = f"Write one with `sweep init {text}`, and edit it."
    raise SpecError(f"{text}: no such cluster profile. {remedy}")


def parse(document: Any, source: str) -> Profile:
    kind = document.get("kind") if isinstance(document, dict) else None
    if not isinstance(kind, str) or kind not in KINDS:
        problem = "is required in a cluster profile" if kind is None else f"{kind!r} is unknown"
        raise SpecError(f"{source}: kind: {problem}. {suggest(kind or '', KINDS)}")
    profile = validate(KINDS[kind], document, lambda key: f"{source}: {key}" if key else source)
    profile._source = source
    return profile

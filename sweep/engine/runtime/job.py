"""A run's sweeps travel through the store. Tasks carry only a `JobRef` and keys."""

from __future__ import annotations

import hashlib
import io
import pickle
import platform
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from importlib.metadata import version

from sweep.engine.graph.gc_pause import gc_paused
from sweep.engine.graph.keys import files_key, package_of
from sweep.engine.graph.missing_work import GRAPHS, all_nodes, graph_of
from sweep.engine.graph.stages import Node, check_unchanged
from sweep.engine.graph.sweeps import Sweep
from sweep.engine.runtime import shipping
from sweep.engine.store.inventory import JOBS
from sweep.engine.store.objects import Store
from sweep.errors import ClusterError, DamageError, SpecError

#: What machines must agree on, and a result records.
_PACKAGES = ["rfsweep", "numpy", "numba", "scipy", "scikit-learn", "zarr", "distributed"]
_PACKAGES += ["pillow"]

# It is cached, because a process keeps running the code that it imported, even after an upgrade.
_imported_files_key = cache(files_key)


@dataclass(frozen=True)
class Job:
    sweeps: list[Sweep]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return all_nodes(self.sweeps)


@dataclass(frozen=True)
class JobRef:
    """Where a job lies, and what a process must agree on to take part in it."""

    store: Store
    run: str
    digest: str
    versions: tuple[tuple[str, str], ...]
    #: A run saves its job again each time that `select` plans more points.
    step: int = 0

    @classmethod
    def save(cls, store: Store, run: str, job: Job, step: int = 0) -> JobRef:
        graphs = list(map(graph_of, job.sweeps))
        if not step:
            check_unchanged(node for graph in graphs for node in graph.user_nodes)
        stages = [(stage, stage.version) for stage in set().union(*(g.stages for g in graphs))]
        modules = {package_of(stage.named_function) for stage, _ in stages}
        packages = {module.__name__: files_key(module) for module in modules if module}
        # A search holds all that it takes to plan more points, which only the driver does.
        bare = [replace(s, search=None) if s.search else s for s in job.sweeps]
        searches = [sweep.search if not step else None for sweep in job.sweeps]
        try:
            with gc_paused():
                data = shipping.dumps((bare, graphs, stages, packages), searches)
        except (TypeError, pickle.PicklingError) as error:
            raise SpecError(
                f"the sweep cannot be sent to workers: {error}. Make that object inside the "
                "stage that uses it, and not at the top of the file."
            ) from None
        job_ref = cls(store, run, hashlib.sha256(data).hexdigest(), tuple(versions().items()), step)
        store.write(job_ref.path, data)
        return job_ref

    @property
    def path(self) -> str:
        return f"{JOBS}/{self.run}.{self.step}"

    def admit(self, who: str) -> bytes:
        """Check that this process, called `who`, sees the submitter's store and versions."""
        for package, theirs in self.versions:
            ours = versions()[package]
            parts = 3 if package == "rfsweep" else 2
            if ours.split(".")[:parts] != theirs.split(".")[:parts]:
                raise ClusterError(
                    f"{who} has {package} {ours}, and the submitter has {theirs}. "
                    "Install the same versions on every machine."
                )
        try:
            data = self.store.read(self.path)
        except DamageError:
            raise ClusterError(
                f"{who} does not see what was written to {self.store}. "
                "Give a --store on a file system that all machines share, or on S3."
            ) from None
        # Whoever can write to the store must not thereby run code: the digest came by Dask.
        if hashlib.sha256(data).hexdigest() != self.digest:
            raise ClusterError(f"{self.store}: the run's job was altered. Run the command again.")
        return data

    def load(self, who: str, *, to_drive: bool = False) -> Job:
        remedy = "Install the same rfsweep, and whatever your experiment imports, on every machine."
        pickles = pickle.Unpickler(io.BytesIO(self.admit(who)))
        try:
            with gc_paused():
                sweeps, graphs, stages, packages = pickles.load()
                here = {name: _imported_files_key(import_module(name)) for name in packages}
                if to_drive:
                    pairs = zip(sweeps, pickles.load(), strict=True)
                    sweeps = [replace(s, search=own) if own else s for s, own in pairs]
        except (ImportError, AttributeError) as error:
            raise ClusterError(f"{who} cannot load the sweep: {error}. {remedy}") from None
        for stage, theirs in stages:
            if stage.version != theirs:
                raise ClusterError(f"{who} has another version of the stage {stage.name}. {remedy}")
        # A stage's key covers the submitter's copy of its package, but the stage runs this copy.
        for name, digest in packages.items():
            if here[name] != digest:
                raise ClusterError(
                    f"{who} has another release of the package {name} than the submitter has. "
                    "Install the same release on every machine, and restart the cluster."
                )
        GRAPHS.update(zip(sweeps, graphs, strict=True))
        return Job(sweeps)


@cache
def versions() -> dict[str, str]:
    import cv2  # OpenCV is installed under any of four names, so ask the module itself.

    installed = {name: version(name) for name in _PACKAGES}
    return {"python": platform.python_version(), **installed, "opencv": cv2.__version__}

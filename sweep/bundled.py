"""The files of `pipelines/` and `cluster/`, wherever they were installed."""

from importlib.resources import files
from pathlib import Path

PIPELINES = Path(str(files("sweep.pipelines"))).resolve()
_CLUSTER = Path(str(files("sweep.profiles"))).resolve()


def pipelines() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PIPELINES.glob("*.yaml"))}


def cluster_files() -> dict[str, Path]:
    """Profiles and deployment files. Each opens with a comment that says what it is."""
    return {path.stem: path for path in [*sorted(_CLUSTER.glob("*.yaml")), _CLUSTER / "Dockerfile"]}

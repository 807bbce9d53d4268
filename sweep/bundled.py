"""The files of `pipelines/` and `cluster/`, wherever they were installed."""

from importlib.resources import files
from pathlib import Path

PIPELINES = Path(str(files("sweep.pipelines"))).resolve()


def pipelines() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PIPELINES.glob("*.yaml"))}

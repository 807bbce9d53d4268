"""Send a user's data files to the workers, as stages that are keyed by the files' content."""

import hashlib
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweep.engine.graph.experiment import Context, Labels
from sweep.engine.graph.stages import Keyed, Node, content_key, stage
from sweep.errors import DataError

MAX_BYTES, MAX_FILES = 2 * 10**9, 10_000

#: The bytes of each file, by its path from the folder that holds what the user named.
Contents = Mapping[str, NDArray[np.uint8]]


class Upload(NamedTuple):
    """A file or a folder. The node's value is its `Contents`."""

    node: Node
    provenance: Labels


def data_file(path: str | os.PathLike[str], context: Context) -> Node:
    """Pass a file to a stage. The stage receives the file open for reading in binary mode.

    The file's content is part of the key, so an edit is noticed. The file travels through the
    store, so only the submitting machine needs it.

    Parameters
    ----------
    path
        Relative to the pipeline's folder. At most 2 GB.
    context
        What the experiment's function was given.

    Examples
    --------
    >>> np.save("ratings.npy", [1, 2, 6])
    >>> @sweep.stage()
    ... def mean_rating(file):
    ...     return {"rating": np.load(file).mean()}
    >>> @sweep.experiment(sweep.Parameters)
    ... def ratings(p, context):
    ...     return mean_rating(sweep.data_file("ratings.npy", context))
    >>> sweep.evaluate(ratings).rating.item()
    3.0
    """
    if context.path(path).is_dir():
        raise DataError(f"{path} is a folder. Name one file in it.")
    node, note = upload(path, context)
    context.inputs |= note.provenance
    return opened(node)


def upload(path: str | os.PathLike[str], context: Context) -> Upload:
    return context.once(_upload, os.fspath(path), context.base)


@contextmanager
def unpacked(contents: Contents) -> Iterator[Path]:
    """Write the file or folder to a temporary path, which lasts until the `with` block ends."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, data in contents.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(data.data)
        yield next(Path(folder).iterdir())


@stage(version=1, kind="imported")
def file_contents(files: Mapping[str, tuple[str, str]]) -> dict[str, Any]:
    contents = {name: np.fromfile(path, np.uint8) for name, (path, _) in files.items()}
    for name, (path, digest) in files.items():
        if hashlib.sha256(contents[name].data).hexdigest() != digest:
            raise DataError(f"{path} has changed since the run was planned. Run again.")
    return contents


@stage(version=1, kind="inline")
def opened(contents: Contents) -> io.BytesIO:
    (data,) = contents.values()
    return io.BytesIO(data.data)


def _upload(given: str, base: Path) -> Upload:
    # Links are not resolved, because a cache of weights links names such as model.safetensors to
    # files that are named only by a hash.
    root, size = (base / Path(given).expanduser()).absolute(), 0
    files: dict[str, tuple[str, str]] = {}
    for path in root.rglob("*") if root.is_dir() else [root]:
        name = path.relative_to(root.parent)
        if path.is_file() and not any(part.startswith(".") for part in name.parts[1:]):
            size += path.stat().st_size
            if size > MAX_BYTES or len(files) == MAX_FILES:
                raise DataError(
                    f"{root} is over the limit of {MAX_BYTES / 1e9:g} GB or {MAX_FILES:,} files. "
                    "Name only the part that is needed."
                )
            with path.open("rb") as file:
                files[name.as_posix()] = str(path), hashlib.file_digest(file, "sha256").hexdigest()
    if not files:
        raise DataError(f"{root}: no such file. The path is relative to the pipeline's folder.")
    digest = content_key(sorted((name, digest) for name, (_, digest) in files.items()))
    node = file_contents(Keyed(files, digest)).costing(2e-9 * size, disk=size, memory=3 * size)
    return Upload(node, Labels({given: {"sha256": digest}}))

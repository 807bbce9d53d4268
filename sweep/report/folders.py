"""Write a report's folder, and rewrite it without touching files that others made or edited."""

import hashlib
import json
import uuid
from collections.abc import Mapping
from pathlib import Path

from sweep.errors import SpecError

_LEDGER = ".sweep-report.json"


def fill(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write `files` by name, and remove any other files that an earlier call wrote."""
    if folder.exists() and not folder.is_dir():
        raise SpecError(f"{folder} is a file. Give a folder as --out.")
    folder.mkdir(parents=True, exist_ok=True)
    ledger = _read_ledger(folder / _LEDGER)
    present = {path.name: path for path in folder.iterdir()}
    ours = {
        name: digest
        for name, path in present.items()
        if name in ledger and path.is_file() and not path.is_symlink()
        if (digest := _digest(path.read_bytes())) in ledger[name]
    }
    others = {name.casefold(): name for name in present.keys() - ours.keys()}
    if taken := [others[name.casefold()] for name in files if name.casefold() in others]:
        raise SpecError(
            f"{folder / taken[0]} was not written by a report, or has been edited since. "
            "Move it, or give another --out; nothing was changed."
        )
    # Record both the old and the new digests before writing. After an interruption, every file is
    # then still recognised as ours.
    digests = {name: [_digest(data)] for name, data in files.items()}
    both = digests | {name: [digest, *digests.get(name, [])] for name, digest in ours.items()}
    _write(folder / _LEDGER, json.dumps(both).encode())
    for name in ours.keys() - files.keys():
        present[name].unlink()
    for name, data in files.items():
        _write(folder / name, data)


def _read_ledger(path: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError):
        raise SpecError(f"{path} is damaged. Give another --out; nothing was changed.") from None


def _write(path: Path, data: bytes) -> None:
    partial = path.with_name(f".sweep-{uuid.uuid4().hex}")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()

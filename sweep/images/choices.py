"""Parse the choices written after a file's name, as in `stimuli.mat:faces,axis=last`."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from sweep.errors import DataError, suggest

_WITH_CHOICES = re.compile(r"(.+?\.[a-z][a-z0-9]{1,3}):(.+)", re.I)


def split_choices(path: Path) -> tuple[Path, dict[str, str]]:
    """Split a path into the file and the `key=value` choices that follow its colon.

    A word with no `=` is taken as the value of `variable`.
    """
    match = _WITH_CHOICES.fullmatch(str(path))
    # `Path.exists` raises for a name that the file system does not allow.
    if not match or os.path.exists(path):  # noqa: PTH110
        return path, {}
    choices: dict[str, str] = {}
    for choice in match[2].replace("\\", "/").split(","):
        key, value = choice.split("=", 1) if "=" in choice else ("variable", choice)
        if (key := key.strip()) in choices:
            raise DataError(f"{path} chooses the {key} twice. Write key=value once for each key.")
        choices[key] = value.strip()
    return Path(match[1]), choices


def check_choices(path: Path, choices: Mapping[str, str], known: Collection[str]) -> None:
    for key in choices:
        if key not in known:
            raise DataError(f"{path} offers no choice of {key!r}. {suggest(key, known)}")

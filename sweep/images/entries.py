"""The description of an image set: names, labels and digests, but no pixels."""

import hashlib
import json
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from sweep.errors import DataError
from sweep.images.files import MemoryFile, StoredFile, Unusable
from sweep.images.pixels import Pixels

File = StoredFile | MemoryFile | Pixels
T = TypeVar("T")

_SPLITS = {
    **dict.fromkeys(["train", "training", "trn"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "development"], "val"),
    **dict.fromkeys(["test", "testing", "tst"], "test"),
}
_SKIPPING = "To skip bad images, set `skip_bad_images: true` in a sweep, or give --skip-bad-images."


class BadImages(DataError):
    """Some image files cannot be used.

    `problems` maps the name of each file to the cause and the remedy.
    """

    def __init__(self, problems: Mapping[str, str]) -> None:
        self.problems = dict(problems)
        super().__init__(self.problems)

    @classmethod
    def merged(cls, errors: Sequence[DataError]) -> DataError:
        if not all(isinstance(error, BadImages) for error in errors):
            return super().merged(errors)
        return cls({name: cause for e in errors for name, cause in e.args[0].items()})

    def __str__(self) -> str:
        lines = [f"{name}: {cause}" for name, cause in self.problems.items()]
        if len(lines) == 1:
            return f"{lines[0]} {_SKIPPING}"
        return "\n  ".join([f"{len(lines)} images cannot be used:", *lines]) + f"\n{_SKIPPING}"


class Listed(NamedTuple):
    """What a folder or a table says about a file that has not been read yet."""

    name: str
    file: File
    label: str = ""
    condition: str = ""
    split: str = ""
    group: str = ""


@dataclass(frozen=True)
class Listing:
    """A source's images, before they are read."""

    items: list[Listed]
    states_order: bool = False
    """Whether the source itself defines the order. A table does, and a folder does not."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """The images that were left out of the set, each with the reason."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One image of a set. Text fields are "" where the source does not give them."""

    name: str
    """A relative POSIX path, unique in the set."""
    label: str
    condition: str
    split: str
    """`train`, `val` or `test`."""
    group: str
    digest: str
    """SHA-256 of the file's bytes or the array's content, in hex."""
    size: tuple[int, int] | None
    """(height, width) after EXIF rotation, or None if the header is bad."""
    length: int
    """The number of bytes from which `digest` was computed."""
    file: File = field(compare=False, repr=False)

    def read(self) -> bytes:
        """The file's bytes. Raises `BadImages` if the file has changed since it was listed."""
        return read_each([self], Entry.verified_bytes)[0]

    def verified_bytes(self) -> bytes:
        """Like `read`, but raises `Unusable`, for `read_each` to collect."""
        return verified(self.file.read(), self.digest)


@dataclass(frozen=True, eq=False)
class ImageSet:
    """A set's images, in natural or table order.

    `skipped` maps each file that was left out to the reason.
    """

    name: str
    entries: tuple[Entry, ...]
    skipped: Mapping[str, str] = field(default_factory=dict)
    is_ordered: bool = False
    """Whether the order is beyond doubt, so that another file's rows may be matched by position.

    The order is certain for a table without repeats, for a stack, for `Images`, and for names whose
    natural and alphabetical orders agree. It is never certain if an image was left out.
    """

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The labels, in the order of their first images."""
        return tuple(dict.fromkeys(entry.label for entry in self.entries))

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the entries' order, names, columns and content, but not of their location."""
        rows = [(e.name, e.label, e.condition, e.split, e.group, e.digest) for e in self.entries]
        return digest_of(json.dumps(rows).encode())


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def verified(content: bytes, digest: str) -> bytes:
    if digest_of(content) != digest:
        raise Unusable("has changed since it was listed. Run again.")
    return content


def plain_text(text: str) -> str:
    """Normalise accents, which macOS stores decomposed, and escape undecodable bytes."""
    if text.isascii():
        return text
    valid = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", valid)


def cell_text(value: object) -> str:
    """A label as it would be typed: 3.0 is "3", and None or NaN is blank."""
    if isinstance(value, float):
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    if isinstance(value, bytes):
        value = value.decode(errors="surrogateescape")
    return "" if value is None else plain_text(str(value)).strip()


def split_named(word: str) -> str:
    """Map any usual spelling of a split to `train`, `val` or `test`. Other words give ""."""
    return _SPLITS.get(word.lower(), "")


def read_each(entries: Iterable[Entry], read: Callable[[Entry], T]) -> list[T]:
    """Read each entry, and report all failures together."""
    results, problems = [], {}
    for entry in entries:
        try:
            results.append(read(entry))
        except Unusable as cause:
            problems[entry.name] = str(cause)
    if problems:
        raise BadImages(problems)
    return results

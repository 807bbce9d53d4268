"""Read an image's bytes from disk, from a zip archive or from memory."""

import os
import stat
import threading
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from sweep.images.limits import MAX_FILE_BYTES


class Unusable(Exception):
    """A file cannot be used.

    The message gives the cause and the remedy. The code that catches it adds the file's name.
    """


@dataclass(frozen=True, slots=True)
class DiskFile:
    path: str

    def read(self, limit: int = MAX_FILE_BYTES, first: int | None = None) -> bytes:
        """Read the whole file, or only its `first` bytes. Refuse to read more than `limit`."""
        try:
            # Use os.stat and open, because building a Path costs as much as reading a small image.
            status = os.stat(self.path)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode):
                raise Unusable("is not a regular file. Name an image file instead.")
            check_length(first or status.st_size, limit)
            with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
                return file.read(first or -1)
        except FileNotFoundError:
            raise Unusable("does not exist. Correct its path, or the link to it.") from None
        except OSError as error:
            raise Unusable(f"cannot be read ({error.strerror}). Check its permissions.") from None


@dataclass(frozen=True, slots=True)
class ZipMember:
    archive: Path
    member: str

    def read(self, limit: int = MAX_FILE_BYTES, first: int | None = None) -> bytes:
        try:
            status = self.archive.stat()
            with _ZIP_LOCK:
                archive = _open_zip(self.archive, status.st_mtime_ns, status.st_size, os.getpid())
                length = first or archive.getinfo(self.member).file_size
                check_length(length, limit)
                with archive.open(self.member) as file:
                    return file.read(length)
        except (OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise Unusable(
                f"cannot be read from {self.archive.name} ({error}). Unpack the archive yourself."
            ) from None


@dataclass(frozen=True, slots=True)
class MemoryFile:
    content: bytes = field(repr=False)

    def read(self) -> bytes:
        return self.content


StoredFile = DiskFile | ZipMember

_ZIP_LOCK = threading.Lock()


@lru_cache(maxsize=4)
def _open_zip(path: Path, *_version: int) -> zipfile.ZipFile:
    # Opening parses the whole directory, so doing it once per member would be quadratic.
    return zipfile.ZipFile(path)


def check_length(length: int, limit: int) -> None:
    if length > limit:
        raise Unusable(f"has {length:,} bytes, and the limit is {limit:,}. Make it smaller.")

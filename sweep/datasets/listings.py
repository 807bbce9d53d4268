"""Reuse the listing of an image set from call to call, for as long as its files are untouched."""

import os
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweep.datasets.image_sets import ImageBlocks, list_images
from sweep.engine.graph.experiment import LASTING, Context
from sweep.engine.runtime.evaluate import Cache
from sweep.images import ImageSet
from sweep.images.choices import split_choices
from sweep.images.files import DiskFile, ZipMember

# Some file systems keep times no finer than this, so a newer file could change again unnoticed.
_SETTLED_NS = 2 * 10**9
_ENTRY_BYTES = 1000
# The values derived from a listing pile up, so they are dropped after this many uses.
_MOST_USES = 64

_listings = Cache(128 * 2**20)

Stamp = tuple[int, int, int, int]


@dataclass
class _Listing:
    images: ImageSet
    paths: list[str]
    stamps: list[Stamp]
    #: The return values of `lasting` functions of these images, by function and arguments.
    derived: dict[Hashable, Any] = field(default_factory=dict)
    uses: int = 0


@dataclass(eq=False)
class RememberingContext(Context):
    #: The listing from which each value was derived, by the value's `id`.
    _origins: dict[int, _Listing] = field(default_factory=dict, repr=False)

    def once(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if function is list_images:
            return super().once(self._listed, *args[1:])
        listing = next(filter(None, (self._origins.get(id(each)) for each in args)), None)
        if kwargs or not listing or function not in LASTING:
            return super().once(function, *args, **kwargs)
        call = function, *((type(each), each) for each in args if each is not self)
        if (value := listing.derived.get(call)) is None:
            value = listing.derived[call] = super().once(function, *args)
        if isinstance(value, ImageSet | ImageBlocks):
            self._origins[id(value)] = listing
        return self.cached(call, lambda: value)  # Keeps the value alive, and its `id` unique.

    def _listed(self, source: Any, skip_bad: bool) -> ImageSet:
        if not isinstance(source, str):
            return list_images(self, source, skip_bad)
        key = repr((self.base, self.data, source, skip_bad))
        listing: _Listing | None = _listings.get(key, (None,))[0]
        if not listing or _stamps(listing.paths) != listing.stamps:
            start = time.time_ns()
            found = list_images(self, source, skip_bad)
            paths = _watched(self, source, found)
            listing = _Listing(found, paths, _stamps(paths))
            if all(max(stamp[:2]) < start - _SETTLED_NS for stamp in listing.stamps):
                _listings[key] = listing, _size(listing)
        listing.uses += 1
        if listing.uses % _MOST_USES == 0:
            listing.derived.clear()
        self._origins[id(listing.images)] = listing
        return listing.images


def _size(listing: _Listing) -> int:
    entries = listing.images.entries
    in_memory = (e for e in entries if not isinstance(e.file, DiskFile | ZipMember))
    pixels = sum(12 * e.size[0] * e.size[1] for e in in_memory if e.size)
    return pixels + _ENTRY_BYTES * (len(listing.paths) + len(entries))


def _watched(context: Context, source: str, found: ImageSet) -> list[str]:
    """Every file and folder whose change could change the listing."""
    copy = context.data.get(source) or context.data.get(source.replace("\\", "/").partition("/")[0])
    root, _ = split_choices(copy or context.base / Path(source).expanduser())
    paths = {str(root)}
    for folder, folders, files in os.walk(root):
        paths.update(os.path.join(folder, name) for name in (*folders, *files))  # noqa: PTH118
    # A table or a link may lead to files elsewhere.
    images = {entry.file.path for entry in found.entries if isinstance(entry.file, DiskFile)}
    above = {parent for path in images - paths for parent in Path(path).parents}
    return [*paths | images, *(str(folder) for folder in above if folder.is_relative_to(root))]


def _stamps(paths: Iterable[str]) -> list[Stamp]:
    stamps = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path costs more than this call)
            stamps.append((status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino))
        except (OSError, ValueError):
            stamps.append((0, 0, 0, 0))
    return stamps

"""Turn a user's name or path for a set of images into a list of entries."""

import os
import posixpath
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from sweep.errors import DataError, suggest
from sweep.images.array_files import ARRAY_SUFFIXES
from sweep.images.choices import split_choices
from sweep.images.demo import BUILT_IN
from sweep.images.entries import File, ImageSet, Listed, Listing, plain_text
from sweep.images.files import DiskFile, StoredFile, ZipMember
from sweep.images.folders import (
    TABLE_NAME,
    folder_files,
    image_files,
    label_by_path,
    wrapper,
    zip_files,
)
from sweep.images.hashing import hashed
from sweep.images.in_memory import Images
from sweep.images.named import NAMED_SETS, fetch, named_file
from sweep.images.stacks import list_pages, list_stack
from sweep.images.table_files import TABLE_SUFFIXES
from sweep.images.tables import read_table
from sweep.images.yale import with_lighting


def open_images(
    source: str | Path | Images,
    *,
    base: Path = Path(),
    data: Mapping[str, Path] | None = None,
    skip_bad: bool = False,
) -> ImageSet:
    """List and hash a set of images.

    Parameters
    ----------
    source : str, Path or Images
        Text is tried, in this order, as a name in `data`; as a folder, zip archive, table, stack
        or image; and as one of `NAMED_SETS`. `NAME/part` takes one class or subfolder of a named
        set.
    base : Path
        The folder that relative paths start from.
    data : mapping, optional
        Local copies of named sets.
    skip_bad : bool
        Decode every image now, and move those that fail to `skipped`.

    Returns
    -------
    ImageSet

    Examples
    --------
    >>> images = open_images("demo/china1")
    >>> len(images.entries), images.entries[0].condition
    (10, 'neutral')
    """
    if isinstance(source, Images):
        return hashed(str(source), source.listing, skip_bad)
    return hashed(str(source), _list_source(str(source), base, data or {}), skip_bad)


def _list_source(source: str, base: Path, data: Mapping[str, Path]) -> Listing:
    if not source.strip():
        raise DataError("No images were named. Give a folder, a table or a named set.")
    spelled = source.replace("\\", "/")
    name, _, part = (source, "", "") if source in data else spelled.partition("/")
    # `Path.expanduser` raises for an unknown user.
    path, choices = split_choices(base / os.path.expanduser(source))  # noqa: PTH111
    stack = NAMED_SETS[name].stack if name in NAMED_SETS else ""
    if stack and (name in data or not os.path.exists(path)):  # noqa: PTH110
        listing = _list_path(named_file(name, stack, data), {})
    elif name in data:
        copy, choices = split_choices(Path(data[name]).expanduser())
        if not copy.exists():
            raise DataError(f"{copy} does not exist. Correct the path in --data {name}=PATH.")
        listing = _list_path(copy, choices)
    elif os.path.exists(path):  # noqa: PTH110 (Path's raises for an impossible name)
        return _list_path(path, choices)
    elif name in BUILT_IN:
        listing = Listing(BUILT_IN[name](), states_order=True)
    elif name in NAMED_SETS:
        listing = _list_path(fetch(name), {})
    else:
        raise DataError(
            f"{path} does not exist, and {name!r} is not a named set. Correct the path, "
            f"or name a set. {suggest(name, [*data, *NAMED_SETS])}"
        )
    if name == "yale-b":
        listing = with_lighting(listing)
    return _select(listing, name, plain_text(part.strip("/")))


def _select(listing: Listing, name: str, part: str) -> Listing:
    if not part:
        return listing
    if chosen := [i for i in listing.items if i.label == part or i.name.startswith(f"{part}/")]:
        return replace(listing, items=chosen)
    labels = dict.fromkeys(item.label for item in listing.items if item.label)
    raise DataError(f"{name} has no class or subfolder {part!r}. {suggest(part, labels)}")


def _list_path(path: Path, choices: Mapping[str, str]) -> Listing:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        return list_stack(path, choices)
    if suffix in TABLE_SUFFIXES:
        listing = _list_table(path, choices)
    elif choices:
        raise DataError(f"{path} is no table or array file. Remove what follows its colon.")
    elif path.is_dir():
        table = path / TABLE_NAME
        listing = (
            _list_table(table, {}) if table.exists() else _list_files(folder_files(path), path)
        )
    elif suffix == ".zip":
        listing = _list_files(zip_files(path), path)
    elif suffix in (".xls", ".ods", ".numbers"):
        raise DataError(f'{path} cannot be read. Save it as .xlsx or "CSV UTF-8".')
    elif suffix in (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"):
        raise DataError(f"{path} is not a zip archive. Unpack it and give the folder.")
    else:
        pages = list_pages(path) if suffix in (".tif", ".tiff") else None
        listing = pages or Listing([Listed(plain_text(path.name), DiskFile(str(path.absolute())))])
    if not listing.items:
        raise DataError(
            f"{path} holds no images. Check the path, unpack any archives inside it, "
            "and give a stack or a table by its own name."
        )
    return listing


def _list_files(files: Mapping[str, StoredFile], root: Path) -> Listing:
    images = image_files(files)
    tables = [name for name in files if posixpath.basename(name).lower() == TABLE_NAME]
    prefix = wrapper([*images, *tables])
    name = next((name for name in tables if name.lower() == prefix.lower() + TABLE_NAME), None)
    if name is None:
        return label_by_path(images)
    table = files[name]
    if isinstance(table, DiskFile):
        return _list_table(Path(table.path), {})

    def locate(path: str) -> tuple[str, File]:
        member = posixpath.normpath(prefix + path)
        return path, files.get(member) or ZipMember(root, member)

    return read_table(table, root / name, locate, {})


def _list_table(table: Path, choices: Mapping[str, str]) -> Listing:
    folder = table.absolute().parent

    def locate(path: str) -> tuple[str, File]:
        # Files copied from a Mac keep their decomposed accents, which Linux tells apart.
        decomposed = unicodedata.normalize("NFD", path)
        found = decomposed if decomposed != path and (folder / decomposed).exists() else path
        name = Path(os.path.relpath(path, folder)).as_posix() if Path(path).is_absolute() else path
        return name, DiskFile(str(folder / found))

    return read_table(DiskFile(str(table)), table, locate, choices)

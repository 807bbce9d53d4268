"""From what a user calls a set of images to its entries."""

import os
import posixpath
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from sweep.errors import DataError, suggest
from sweep.images.decoding import grey_pixels
from sweep.images.demo import BUILT_IN
from sweep.images.entries import BadImages, Entry, ImageSet, Listed, digest_of, plain_text
from sweep.images.files import DiskFile, File, Unusable, ZipMember
from sweep.images.folders import TABLE_NAME, folder_files, label_by_path, wrapper, zip_files
from sweep.images.headers import header_size
from sweep.images.named import NAMED_SETS, fetch
from sweep.images.tables import read_table


def open_images(
    source: str | Path, *, base: Path, data: Mapping[str, Path], skip_bad: bool = False
) -> ImageSet:
    """List and hash a set of images.

    `source` is, in this order: a name in `data`, which maps names to local copies; a folder, zip
    archive, table or image, relative to `base`; or one of `NAMED_SETS`. `NAME/part` takes one
    class or subfolder of a named set.

    Nothing is decoded unless `skip_bad` is set. Then everything is, and the files that fail go to
    `skipped`.
    """
    name = str(source)
    entries, problems, unreadable = [], {}, False
    for item in _list_source(name, base, data):
        content = size = None
        try:
            content = item.file.read()
            size = header_size(content)
            if skip_bad:
                grey_pixels(content)
        except Unusable as cause:
            problems[item.name] = str(cause)
            unreadable |= content is None
        if content is not None and not (skip_bad and item.name in problems):
            columns = item.label, item.condition, item.split, item.group
            entries.append(Entry(item.name, *columns, digest_of(content), size, item.file))
    if problems and (not entries or (unreadable and not skip_bad)):
        raise BadImages(problems)
    return ImageSet(name, tuple(entries), problems if skip_bad else {})


def _list_source(source: str, base: Path, data: Mapping[str, Path]) -> list[Listed]:
    if not source.strip():
        raise DataError("No images were named. Give a folder, a table or a named set.")
    spelled = source.replace("\\", "/")
    name, _, part = (source, "", "") if source in data else spelled.partition("/")
    path = base / os.path.expanduser(source)  # noqa: PTH111 (Path's raises for an unknown user)
    if name in data:
        copy = Path(data[name]).expanduser()
        if not copy.exists():
            raise DataError(f"{copy} does not exist. Correct the path in --data {name}=PATH.")
        listing = _list_path(copy)
    elif os.path.exists(path):  # noqa: PTH110 (Path's raises for an impossible name)
        return _list_path(path)
    elif name in BUILT_IN:
        listing = BUILT_IN[name]()
    elif name in NAMED_SETS:
        listing = _list_path(fetch(name))
    else:
        raise DataError(
            f"{path} does not exist, and {name!r} is not a named set. Correct the path, "
            f"or name a set. {suggest(name, [*data, *NAMED_SETS])}"
        )
    return _select(listing, name, plain_text(part.strip("/")))


def _select(listing: list[Listed], name: str, part: str) -> list[Listed]:
    if not part:
        return listing
    if chosen := [i for i in listing if i.label == part or i.name.startswith(f"{part}/")]:
        return chosen
    labels = dict.fromkeys(item.label for item in listing if item.label)
    raise DataError(f"{name} has no class or subfolder {part!r}. {suggest(part, labels)}")


def _list_path(path: Path) -> list[Listed]:
    suffix = path.suffix.lower()
    if path.is_dir():
        table = path / TABLE_NAME
        listing = _list_table(table) if table.exists() else _list_files(folder_files(path), path)
    elif suffix == ".zip":
        listing = _list_files(zip_files(path), path)
    elif suffix in (".csv", ".tsv", ".txt"):
        listing = _list_table(path)
    elif suffix in (".xls", ".xlsx", ".ods", ".numbers"):
        raise DataError(f'{path} is a workbook. Save it as "CSV UTF-8" and give that file.')
    elif suffix in (".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"):
        raise DataError(f"{path} is not a zip archive. Unpack it and give the folder.")
    else:
        listing = [Listed(plain_text(path.name), DiskFile(str(path.absolute())))]
    if not listing:
        raise DataError(
            f"{path} holds no images. Check the path, and unpack any archives inside it."
        )
    return listing


def _list_files(files: Mapping[str, DiskFile | ZipMember], root: Path) -> list[Listed]:
    prefix = wrapper(files)
    name = next((name for name in files if name.lower() == prefix.lower() + TABLE_NAME), None)
    if name is None:
        return label_by_path(files, prefix)
    table = files[name]
    if isinstance(table, DiskFile):
        return _list_table(Path(table.path))

    def locate(path: str) -> tuple[str, File]:
        member = posixpath.normpath(prefix + path)
        return path, files.get(member) or ZipMember(root, member)

    return read_table(table, str(root / name), locate)


def _list_table(table: Path) -> list[Listed]:
    folder = table.absolute().parent

    def locate(path: str) -> tuple[str, File]:
        # Files copied from a Mac keep their decomposed accents, which Linux tells apart.
        decomposed = unicodedata.normalize("NFD", path)
        found = decomposed if decomposed != path and (folder / decomposed).exists() else path
        name = Path(os.path.relpath(path, folder)).as_posix() if Path(path).is_absolute() else path
        return name, DiskFile(str(folder / found))

    return read_table(DiskFile(str(table)), str(table), locate)

"""Folders and zip archives: which files are images, and what their paths say about them."""

import os
import posixpath
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from sweep.errors import DataError
from sweep.images.entries import Listed, Listing, plain_text, split_named
from sweep.images.files import DiskFile, StoredFile, Unusable, ZipMember
from sweep.images.formats import IMAGE_SUFFIX, SIGNATURE, SIGNATURE_BYTES
from sweep.images.limits import MAX_FILES, MAX_ZIP_BYTES

TABLE_NAME = "images.csv"

_CLUTTER_FOLDER = re.compile(
    r"\..*|.*\.zarr|__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|System Volume Information", re.I
)
# Files that are not worth opening to see whether they are images.
_CLUTTER_FILE = re.compile(
    r"""\..* | .*~ | Icon\r | Makefile | .*Zone\.Identifier
    | (read_?me|licen[cs]e|copying|copyright|citation|changelog|(md5|sha\d+)sums)([._ -].*)?
    | .*\.( txt|md|rst|rtf|pdf|docx?|odt|html?|bib|log|info
          | csv|tsv|xlsx?|ods|json|xml|ya?ml|toml|ini|cfg|db|lnk|url|xmp|aae|md5|sha256
          | py|pyc|ipynb|m|r|pl|sh|bat|mat|npz|nc|h5|pkl|zip|tar|gz|tgz|bz2|xz|7z|rar )""",
    re.I | re.X,
)
_FLAT_NAMES = (
    re.compile(r"(.+?)__(.+)"),  # COIL: obj1__5
    re.compile(r"([^.]+)\.([a-zA-Z][\w-]*)"),  # Yale: subject01.happy
)
_DIGITS = re.compile(r"[0-9]+")


def folder_files(root: Path) -> dict[str, DiskFile]:
    """Every file below `root`, keyed by its relative path. Symbolic links are followed."""
    files: list[tuple[str, DiskFile]] = []
    pending, seen = [("", root.resolve(), frozenset(root.resolve().parents))], 0
    while pending:
        prefix, folder, above = pending.pop()
        if folder in above:  # A link that leads back up adds nothing new.
            continue
        for child in _children(folder):
            seen += 1
            _check_count(seen, root)
            if not _is_folder(child):
                files.append((prefix + child.name, DiskFile(child.path)))
            elif not _CLUTTER_FOLDER.fullmatch(child.name):
                pending.append((f"{prefix}{child.name}/", Path(child).resolve(), above | {folder}))
    _check_distinct((name for name, _ in files), root)
    return {plain_text(name): file for name, file in files}


def zip_files(path: Path) -> dict[str, ZipMember]:
    """Every file in an archive, by relative name. Nothing is unpacked to disk."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} is not a whole zip archive ({error}). Copy it again.") from None
    _check_count(len(members), path)
    if (length := sum(member.file_size for member in members)) > MAX_ZIP_BYTES:
        raise DataError(
            f"{path} unpacks to {length:,} bytes, and the limit is {MAX_ZIP_BYTES:,}. "
            "Unpack it yourself and give the folder."
        )
    files, resolved = [], path.resolve()
    for member in members:
        *folders, leaf = _member_name(member).split("/")
        folders = [folder for folder in folders if folder not in ("", ".")]
        if leaf and not any(_CLUTTER_FOLDER.fullmatch(f) for f in folders if f != ".."):
            files.append(("/".join([*folders, leaf]), ZipMember(resolved, member.filename)))
    _check_distinct((name for name, _ in files), path)
    return {plain_text(name): file for name, file in files}


def image_files(files: Mapping[str, StoredFile]) -> dict[str, StoredFile]:
    """The files that are images or are named like images.

    A file that is named like an image is kept even if it is damaged, so that it is reported.

    An unknown suffix, such as Yale's `.happy`, counts as an image suffix if any file with that
    suffix is an image.
    """

    def suffix(name: str) -> str:
        return posixpath.splitext(name)[1].lower()

    def could_be_image(name: str) -> bool:
        try:
            return bool(SIGNATURE.match(files[name].read(first=SIGNATURE_BYTES)))
        except Unusable:
            return True

    candidates = [name for name in files if not _is_clutter(name)]
    unknown = (name for name in candidates if not IMAGE_SUFFIX.search(name))
    suffixes = {suffix(name) for name in unknown if could_be_image(name)}
    return {n: files[n] for n in candidates if IMAGE_SUFFIX.search(n) or suffix(n) in suffixes}


def wrapper(names: Collection[str]) -> str:
    """The path of the deepest folder that holds all these files, with a final slash, or ""."""
    first, last = min(names, default=""), max(names, default="")
    prefix = first[: first.rfind("/") + 1]
    while not last.startswith(prefix):
        prefix = prefix[: prefix.rfind("/", 0, -1) + 1]
    return prefix


def label_by_path(images: Mapping[str, StoredFile]) -> Listing:
    """List images in natural order, taking their splits and labels from their paths.

    The split comes from a folder such as `train`. The label comes from the class's folder, or from
    the file's name if there are no class folders.
    """
    kept = _within_splits(list(images))
    prefix = wrapper(kept or images)
    names = sorted((name.removeprefix(prefix) for name in kept or images), key=natural_key)
    paths = [name.split("/") for name in names]
    splits = [_split_of(path.pop(0)) if kept else "" for path in paths]
    if any(len(path) > 1 for path in paths):
        columns = [(path[0] if len(path) > 1 else "", "") for path in paths]
    else:
        columns = _flat_labels([IMAGE_SUFFIX.sub("", leaf) for (leaf,) in paths])
    items = [
        Listed(name, images[prefix + name], *row, split)
        for name, row, split in zip(names, columns, splits, strict=True)
    ]
    outside = sorted(images.keys() - set(kept)) if kept else []
    reason = "lies outside the folders of the split (train, val, test)."
    return Listing(items, left_out=dict.fromkeys(outside, reason))


def _within_splits(names: list[str]) -> list[str]:
    """The images inside folders such as train and test. Empty if the set has no such division."""
    # A stray image may also lie beside the one folder that holds the rest.
    nested = [name for name in names if "/" in name]
    prefix = wrapper(nested)
    paths = {name: name.removeprefix(prefix).split("/") for name in nested}
    folders = {path[0] for path in paths.values() if len(path) > 1}
    parts = {folder for folder in folders if _split_of(folder)}
    inside = [name for name, path in paths.items() if len(path) > 1 and path[0] in parts]
    # Beside other folders, `train` may be a class of images. It counts as a split there only if it
    # has class folders of its own.
    has_classes = any(len(paths[name]) > 2 for name in inside)
    is_divided = len(set(map(_split_of, parts))) > 1 and (parts == folders or has_classes)
    return inside if is_divided else []


def _split_of(folder: str) -> str:
    """The split that a name such as `Train`, `seg_test` or `val2017` stands for, or ""."""
    words = [word.removesuffix("set") for word in re.findall("[a-z]+", folder.lower())]
    splits = set(filter(None, map(split_named, words)))
    return splits.pop() if len(splits) == 1 else ""


def _flat_labels(stems: list[str]) -> list[tuple[str, str]]:
    for pattern in _FLAT_NAMES:
        parsed = {stem: (m[1], m[2]) for stem in stems if (m := pattern.fullmatch(stem))}
        if 2 * sum(stem in parsed for stem in stems) > len(stems):
            # Yale's set has a `subject01.gif` beside `subject01.happy`.
            bare = {label: (label, "") for label, _ in parsed.values()}
            return [parsed.get(stem) or bare.get(stem, ("", "")) for stem in stems]
    return [("", "")] * len(stems)


def natural_key(name: str) -> tuple[str, str]:
    """A sort key that puts 2 before 10, folder by folder, ignoring case.

    The name itself breaks ties.
    """
    stem = IMAGE_SUFFIX.sub("", name).casefold().replace("/", "\0")
    return _DIGITS.sub(lambda digits: digits[0].zfill(32), stem), name


def _is_clutter(name: str) -> bool:
    leaf = name.rpartition("/")[2]
    return (
        leaf.startswith("._") if IMAGE_SUFFIX.search(leaf) else bool(_CLUTTER_FILE.fullmatch(leaf))
    )


def _children(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as children:
            yield from children
    except OSError as error:
        raise DataError(
            f"{folder} cannot be listed ({error.strerror}). Check its permissions."
        ) from None


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # A link to itself. The error is reported when the file is read.
        return False


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 names without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _check_count(count: int, source: Path) -> None:
    if count > MAX_FILES:
        raise DataError(f"{source} holds more than the limit of {MAX_FILES:,} files. Split it.")


def _check_distinct(names: Iterable[str], source: Path) -> None:
    seen = set()
    for name in map(plain_text, names):
        if name in seen:
            raise DataError(f"{source} holds two files named {name!r}. Rename one.")
        seen.add(name)

"""Read each listed image once, for its digest and its size."""

from sweep.images.decoding import file_levels
from sweep.images.entries import BadImages, Entry, ImageSet, Listing, digest_of
from sweep.images.files import Unusable
from sweep.images.folders import natural_key
from sweep.images.headers import header_size
from sweep.images.pixels import Pixels


def hashed(name: str, listing: Listing, skip_bad: bool = False) -> ImageSet:
    """Read and hash the images of a listing.

    With `skip_bad`, images that cannot be decoded are left out of the set.
    """
    entries, problems, unreadable = [], {}, False
    for item in listing.items:
        file = item.file
        content = size = None
        try:
            content = file.read()
            size = file.size if isinstance(file, Pixels) else header_size(content)
            if skip_bad:
                _ = file.levels() if isinstance(file, Pixels) else file_levels(content)
        except Unusable as cause:
            problems[item.name] = str(cause)
            unreadable |= content is None
        if content is not None and not (skip_bad and item.name in problems):
            columns = item.label, item.condition, item.split, item.group
            entries.append(Entry(item.name, *columns, digest_of(content), size, len(content), file))
    if problems and (not entries or (unreadable and not skip_bad)):
        raise BadImages(problems)

    skipped = {**listing.left_out, **(problems if skip_bad else {})}
    names = [entry.name for entry in entries]
    is_ordered = listing.states_order or names == sorted(names) == sorted(names, key=natural_key)
    return ImageSet(name, tuple(entries), skipped, is_ordered and not skipped)

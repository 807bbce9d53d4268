"""Read labelled images from folders, tables, stacks, arrays and named sets.

`open_images` lists and hashes a set; `decode` turns one of its entries into pixels.
"""

from sweep.images.decoding import decode, decode_all, image_size, sizes
from sweep.images.demo import photographs
from sweep.images.entries import BadImages, Entry, ImageSet
from sweep.images.in_memory import Images
from sweep.images.limits import MAX_ARRAY_BYTES
from sweep.images.named import NAMED_SETS, NamedSet
from sweep.images.patch_files import read_patch_sources, read_patches, write_patches
from sweep.images.resizing import resize, resized_shape
from sweep.images.sources import open_images

__all__ = [
    "MAX_ARRAY_BYTES",
    "NAMED_SETS",
    "BadImages",
    "Entry",
    "ImageSet",
    "Images",
    "NamedSet",
    "decode",
    "decode_all",
    "image_size",
    "open_images",
    "photographs",
    "read_patch_sources",
    "read_patches",
    "resize",
    "resized_shape",
    "sizes",
    "write_patches",
]

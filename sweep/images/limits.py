"""Size limits. Larger input is refused before it is read in full."""

MAX_FILES = 1_000_000
MAX_FILE_BYTES = 1_000_000_000
MAX_PIXELS = 80_000_000
MAX_RESIZED_PIXELS = 16_000_000
MAX_TABLE_BYTES = 100_000_000
MAX_ZIP_BYTES = 20_000_000_000
MAX_ARRAY_BYTES = 8_000_000_000
"""A file that claims to hold arrays larger than this is refused before it is read."""
MAX_DICTIONARY_BYTES = 2_000_000_000

"""Users' text and durations, as the terminal and the report show them."""

import unicodedata


def printable(value: object) -> str:
    """Escape control characters, so that a user's text cannot send commands to the terminal."""
    return "".join(c if _is_harmless(c) else repr(c)[1:-1] for c in str(value))


def _is_harmless(letter: str) -> bool:
    # Python counts no-break spaces, and the joiners that some scripts need, as unprintable.
    return (
        letter.isprintable() or letter in "\n\u200c\u200d" or unicodedata.category(letter) == "Zs"
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

"""Errors that a user can fix. The command prints these without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class SweepError(Exception):
    """The base class of rfsweep's errors. The message gives a cause and a remedy.

    Examples
    --------
    >>> try:
    ...     sweep.open("absent.zarr")
    ... except sweep.SweepError as error:
    ...     print(type(error).__name__)
    StoreError
    """


class SpecError(SweepError, ValueError):
    """A pipeline, a profile or an option asks for something impossible."""


class DataError(SweepError, ValueError):
    """Images, a table or a dictionary cannot be used as they are."""

    @classmethod
    def merged(cls, errors: Sequence["DataError"]) -> "DataError":
        """Combine several errors into one error that holds all their messages."""
        return DataError("\n".join(dict.fromkeys(map(str, errors))))


class MissingDataError(DataError):
    """A named image set is not on this machine and cannot be downloaded."""


class ModelChangedError(DataError):
    """A model gives different features for an image than it gave earlier."""


class StoreError(SweepError):
    """A store cannot be read or written as asked."""


class DamageError(StoreError):
    """An object in a store is absent or fails its checksum."""


class ClusterError(SweepError):
    """A cluster cannot be reached, started or trusted with this sweep."""


class RunError(SweepError):
    """A run ended without all of its results."""


def closest(word: object, known: Iterable[object]) -> str:
    """The known name that `word` most resembles, if any."""
    return "".join(get_close_matches(str(word).lower(), [str(name) for name in known], n=1))


def suggest(word: object, known: Iterable[object]) -> str:
    """A sentence that suggests the closest known name, or else lists the known names."""
    names = [str(name) for name in known]
    if near := closest(word, names):
        return f"Did you mean {near!r}?"
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return f"Choose from: {listed}." if names else "There are none."

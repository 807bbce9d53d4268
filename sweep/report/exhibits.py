"""What a report is made of: figures, tables, and claims put to the test."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, ParamSpec

from sweep.errors import DamageError, SweepError
from sweep.results.summary import Listing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

P = ParamSpec("P")
Verdict = Literal["holds", "does not hold", "not run"]


@dataclass(frozen=True, slots=True)
class CaptionedFigure:
    """A figure for a report, as the `figures` of `sweep.experiment` yield it.

    Parameters
    ----------
    name
        It also names the figure's files.
    caption
        The text under the figure.
    figure
        A matplotlib figure.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> sweep.CaptionedFigure("errors", "Errors by class.", Figure()).caption
    'Errors by class.'
    """

    name: str
    caption: str
    figure: Figure


@dataclass(frozen=True, slots=True)
class Gap:
    """Stands in for an exhibit that could not be made, and says why."""

    name: str
    reason: str


Exhibit = CaptionedFigure | Listing | Gap


@dataclass(frozen=True, slots=True)
class Claim:
    """A statement, its value in the paper, and ours with its uncertainty."""

    claim: str
    #: Empty for a check of our own, which the paper does not make.
    paper: str
    ours: str
    verdict: Verdict
    note: str
    #: The name of the figure or table that shows it.
    exhibit: str


def attempt(name: str, make: Callable[P, Exhibit], /, *args: P.args, **kwargs: P.kwargs) -> Exhibit:
    """The exhibit that `make` returns, or a `Gap` of that name if the results do not suit it."""
    try:
        return make(*args, **kwargs)
    except DamageError:
        raise
    except Exception as error:
        return Gap(name, obstacle(error))


def judge(
    claim: str, paper: str, test: Callable[[], tuple[str, bool]], note: str, exhibit: str
) -> Claim:
    """Put a claim to `test`, which returns our value as text and whether the claim holds.

    If the results do not suit the test, the verdict is "not run" and the note says why.
    """
    try:
        ours, holds = test()
    except DamageError:
        raise
    except Exception as error:
        return Claim(claim, paper, "", "not run", obstacle(error), exhibit)
    return Claim(claim, paper, ours, "holds" if holds else "does not hold", note, exhibit)


def obstacle(error: Exception) -> str:
    """One line on why results could not be used."""
    if isinstance(error, SweepError):
        return str(error)
    cause = str(error).partition("\n")[0]
    return f"The stored sweeps lack the axes or values expected ({type(error).__name__}: {cause})."

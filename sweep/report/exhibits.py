"""The parts of a report: figures, tables and tested claims."""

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
        The figure's name, which is also used for its PNG and SVG files.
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
    """A claim, with the paper's value and our own value and its uncertainty."""

    claim: str
    #: Empty for a check of our own, which the paper does not make.
    paper: str
    ours: str
    verdict: Verdict
    note: str
    #: The name of the figure or table that shows it.
    exhibit: str


def attempt(name: str, make: Callable[P, Exhibit], /, *args: P.args, **kwargs: P.kwargs) -> Exhibit:
    """Return the exhibit that `make` returns, or a `Gap` with the reason if `make` fails."""
    try:
        return make(*args, **kwargs)
    except DamageError:
        raise
    except Exception as error:
        return Gap(name, obstacle(error))


def judge(
    claim: str, paper: str, test: Callable[[], tuple[str, bool]], note: str, exhibit: str
) -> Claim:
    """Run `test`, which returns our value as text and whether the claim holds.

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

"""Format a store, a sweep or the answer to a query for `sweep show`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Group, RenderableType
from rich.text import Text

from sweep.cli.terminal import console, table
from sweep.report.text import printable
from sweep.results import groups as grouped
from sweep.results import tidy
from sweep.results.groups import Groups
from sweep.results.queries import interval_notes
from sweep.results.reader import Results
from sweep.results.summary import (
    Listing,
    absent_sweeps,
    frame_listing,
    labels_of,
    shape,
    summaries,
    variables_of,
)

if TYPE_CHECKING:
    import pandas as pd

_GROUPS_SHOWN = 8


def describe_store(results: Results, rows: int) -> Iterator[RenderableType]:
    yield summary_table(results, results, rows)
    if absent := absent_sweeps(results):
        yield table(["sweep", "why it has no result"], absent.items(), left=2)
    elif not results:
        yield f"{results.store} holds no results."
    if kept := results.set_aside:
        yield note(f"Earlier results that were edited or damaged are kept in: {', '.join(kept)}")


def describe_sweep(results: Results, name: str, rows: int) -> Iterator[RenderableType]:
    groups = grouped.open_groups(results, name)
    yield summary_table(results, [name], rows)
    for dataset in islice(groups.values(), _GROUPS_SHOWN):
        if title := grouped.title(dataset):
            yield note(f"Child group of {title}:")
        for listing in (labels_of(name, dataset), variables_of(name, dataset)):
            if listing.rows:
                yield table(listing.header, listing.rows, left=len(listing.header))
                yield ""
    if len(groups) > _GROUPS_SHOWN:
        yield note(f"And {len(groups) - _GROUPS_SHOWN:,} more child groups.")
    if maps := results.intermediates(name):
        how = f'Open one with xarray.open_zarr("{results.store}", group=GROUP, consolidated=False).'
        yield listed(Listing(name, how, ["group", "intermediate"], list(maps.items())))
    fixed = grouped.fixed(grouped.first(groups))
    yield note("Held fixed: " + ", ".join(f"{k}={grouped.label(v)}" for k, v in fixed.items()))


def describe_answer(name: str, groups: Groups, limit: int) -> Iterator[RenderableType]:
    """A table of the first `limit` rows.

    All these rows are read before any is shown, so that damage is reported before any output.
    """
    datasets = list(groups.values())
    columns = tidy.header(datasets)
    rows = list(islice(tidy.rows(datasets, columns, _spelled, limit), limit))
    yield heading(name, datasets[0].attrs)
    yield table(columns, rows, left=0)
    if notes := interval_notes(groups):
        yield note(notes)
    if more := tidy.count(datasets) - len(rows):
        yield note(f"And {more:,} more rows. Narrow them with --where, or use `sweep export`.")


def _spelled(values: NDArray[Any]) -> NDArray[Any]:
    cells = ["missing" if v != v else grouped.label(v) for v in values.ravel().tolist()]
    return np.array(cells, object).reshape(values.shape)


def summary_table(results: Results, names: Iterable[str], rows: int = 16) -> RenderableType:
    """A table of about `rows` rows of each sweep's measures.

    For a sweep with no measures, the table gives the shapes of its arrays.
    """
    parts: list[RenderableType] = []
    for name in names:
        groups = grouped.open_groups(results, name)
        listings = list(summaries(name, groups, rows))
        shapes = [
            (f"{path}/{own}".lstrip("/"), shape(dict(values.sizes)))
            for path, dataset in groups.items()
            for own, values in dataset.data_vars.items()
        ]
        if shapes and not listings:
            more = f"And {len(shapes) - rows:,} more." if shapes[rows:] else ""
            listings = [Listing(name, more, ["array", "shape"], shapes[:rows])]
        parts += [heading(name, grouped.first(groups).attrs), *map(listed, listings)]
    return Group(*parts)


def print_frame(frame: pd.DataFrame, rows: int) -> None:
    console().print(listed(frame_listing("", frame, rows)))


def listed(listing: Listing) -> RenderableType:
    cells = table(listing.header, listing.rows, left=len(listing.header))
    return Group(cells, note(listing.caption))


def heading(name: str, attrs: dict[str, Any]) -> Text:
    about = printable(f" ({attrs['experiment']})  {attrs['description']}".rstrip())
    text = Text.assemble((printable(name), "bold"), about)
    if caveats := grouped.caveats(attrs):
        text.append(f"\n{caveats}", "bold red")
    return text


def note(text: str) -> Text:
    """A dim line of text to print under a table, followed by a blank line."""
    return Text(printable(f"{text}\n" if text else ""), "dim")

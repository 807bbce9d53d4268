"""A store's report: one HTML page that needs no other file, and each figure as PNG and SVG."""

from __future__ import annotations

import base64
import os
import pkgutil
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import jinja2
import numpy as np

from sweep.engine.graph.experiment import Experiment
from sweep.engine.store.objects import Store
from sweep.errors import DamageError, StoreError
from sweep.report import analyses, figures, generic, papers
from sweep.report.exhibits import CaptionedFigure, Claim, Exhibit, Gap, obstacle
from sweep.report.experiments import declared_figures, trusted_experiment
from sweep.report.folders import fill
from sweep.report.text import duration, printable
from sweep.results import groups as grouped
from sweep.results.estimates import number
from sweep.results.groups import Groups
from sweep.results.reader import NoResultError, Results
from sweep.results.summary import Listing, absent_sweeps, labels_of, summaries, variables_of

_ROWS = 128
_FAILURES_SHOWN = 20


@dataclass(frozen=True)
class _Picture:
    """A figure, once drawn. Holding only its bytes lets the figure go."""

    #: The name of its files.
    stem: str
    caption: str
    svg: str
    inches: float


@dataclass(frozen=True)
class _Entry:
    """An exhibit in its place on the page."""

    item: _Picture | Listing | Gap
    #: Such as `Figure R3`; the R tells it from a paper's own. A gap has none.
    number: str
    sweeps: list[str]


@dataclass
class _Section:
    name: str
    about: str
    warning: str
    entries: list[_Entry]
    claims: list[Claim] = field(default_factory=list)
    details: list[Listing] = field(default_factory=list)


class _PaperResults(dict[str, Any]):
    """Notes which sweeps are read, so that each exhibit can name its sources."""

    def __init__(self, results: Mapping[str, Any]) -> None:
        super().__init__(results)
        self.read: list[str] = []

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise NoResultError(f"Needs the sweep {name}, of which the store has no result.")
        self.read.append(name)
        return super().__getitem__(name)


@dataclass
class _Gallery:
    """Numbers the exhibits, and holds the figures' files."""

    files: dict[str, bytes] = field(default_factory=dict)
    #: By the exhibit's name.
    numbers: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    lacking_fonts: list[str] = field(default_factory=list)

    def add(self, exhibit: Exhibit, sweeps: Iterable[str]) -> _Entry:
        item = self._drawn(exhibit) if isinstance(exhibit, CaptionedFigure) else exhibit
        if isinstance(item, Gap):
            return _Entry(item, "", [])
        kind = "Table" if isinstance(item, Listing) else "Figure"
        self.counts[kind] += 1
        number = f"{kind} R{self.counts[kind]}"
        self.numbers.setdefault(exhibit.name, number)
        return _Entry(item, number, list(dict.fromkeys(sweeps)))

    def _drawn(self, exhibit: CaptionedFigure) -> _Picture | Gap:
        """Keep a figure's files, under a name that is safe and free on any file system."""
        try:
            png, lacks_font = figures.render(exhibit.figure, "png")
            exhibit.figure.set_layout_engine(None)  # The PNG's layout serves the SVG too.
            svg, _ = figures.render(exhibit.figure, "svg")
        except (ValueError, OverflowError) as error:
            return Gap(exhibit.name, obstacle(error))
        base = re.sub(r"[^\w.-]+", "-", exhibit.name, flags=re.ASCII)[:120].strip("-.") or "figure"
        taken, stem, copy = {name.casefold() for name in self.files}, base, 1
        while f"{stem}.png".casefold() in taken:
            copy += 1
            stem = f"{base}-{copy}"
        self.files |= {f"{stem}.png": png, f"{stem}.svg": svg}
        self.lacking_fonts += [f"{stem}.png"] * lacks_font
        inches = exhibit.figure.get_figwidth()
        return _Picture(stem, exhibit.caption, base64.b64encode(svg).decode(), inches)


def write_report(
    store: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    experiments: Sequence[str | os.PathLike[str] | Experiment] = (),
) -> Path:
    """Write a store's report: `index.html`, and each figure as PNG and SVG.

    Parameters
    ----------
    store
        A folder or `s3://` address.
    out
        A folder; by default the store's name with `-report`, here. An earlier report there is
        replaced, and no other file is touched.
    experiments
        Experiments of your own whose figures to draw, each as a sweep would name it. A report runs
        no code that a store names, except for built-in experiments and installed plug-ins.

    Returns
    -------
    pathlib.Path
        The page.

    Examples
    --------
    >>> sweep.write_report("study.zarr").as_posix()
    'study-report/index.html'
    """
    results = Results(Store.existing(store))
    if not results:
        raise StoreError(f"{results.store} has no finished result to report. See `sweep status`.")
    stem = Path(results.store.url).stem
    folder = Path(f"{stem}-report" if out is None else out).expanduser()
    sweeps = {name: grouped.open_groups(results, name) for name in results}
    attrs = {name: grouped.first(groups).attrs for name, groups in sweeps.items()}
    gallery, trusted = _Gallery(), [*map(trusted_experiment, experiments)]
    with figures.house_style():
        reproductions = [
            _paper(module, {n: sweeps[n] for n in sweeps if attrs[n]["paper"] == paper}, gallery)
            for paper in dict.fromkeys(own["paper"] for own in attrs.values())
            if (module := _module(papers, paper))
        ]
        sections = [
            _sweep(results, name, groups, gallery, trusted) for name, groups in sweeps.items()
        ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sweep.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else _text(value),
    )
    page = environment.get_template("page.html").render(
        title="; ".join(dict.fromkeys(filter(None, (a["title"] for a in attrs.values())))) or stem,
        store=Path(results.store.url).name,
        papers=reproductions,
        sweeps=sections,
        absent=absent_sweeps(results),
        numbers=gallery.numbers,
    )
    fill(folder, {**gallery.files, "index.html": page.encode()})
    figures.warn_of_boxes(gallery.lacking_fonts)
    return folder / "index.html"


def _text(value: object) -> str:
    return number(float(value)) if isinstance(value, float | np.floating) else printable(value)


def _module(package: ModuleType, name: str) -> ModuleType | None:
    """The name comes from a store, so only a module that is listed is imported."""
    if name in (module.name for module in pkgutil.iter_modules(package.__path__)):
        return import_module(f"{package.__name__}.{name}")
    return None


def _paper(module: ModuleType, sweeps: Mapping[str, Groups], gallery: _Gallery) -> _Section:
    own = _PaperResults({name: groups.get("", groups) for name, groups in sweeps.items()})
    name = module.__name__.rpartition(".")[2]
    entries = []
    for exhibit in _guarded(name, module.exhibits, own):
        entries.append(gallery.add(exhibit, own.read))
        own.read.clear()
    claims = list(_guarded(f"{name}-claims", module.claims, own))
    entries += [gallery.add(gap, []) for gap in claims if isinstance(gap, Gap)]
    caveats = {sweep: grouped.caveats(grouped.first(sweeps[sweep]).attrs) for sweep in sweeps}
    warning = " ".join(f"{sweep}: {text}" for sweep, text in caveats.items() if text)
    claims = [claim for claim in claims if isinstance(claim, Claim)]
    return _Section(name, module.CITATION, warning, entries, claims)


def _sweep(
    results: Results, name: str, groups: Groups, gallery: _Gallery, trusted: Sequence[Experiment]
) -> _Section:
    attrs = grouped.first(groups).attrs
    particular, is_generic = declared_figures(attrs, trusted)

    def exhibits() -> Iterator[Exhibit]:
        if failures := results.record(name).failures:
            columns = ["point", "stage", "error"]
            rows = [[each[column] for column in columns] for each in failures[:_FAILURES_SHOWN]]
            yield Listing(name, f"Failed points: {len(rows)} of {len(failures):,}", columns, rows)
        if is_generic:
            yield from generic.exhibits(name, groups)
        if isinstance(particular, str):
            yield Gap(f"{name}-figures", particular)
        elif particular:
            for path, dataset in groups.items():
                own = f"{name}-{path}" if path else name
                yield from _guarded(own, particular, own, dataset)
        yield from summaries(name, groups, _ROWS)
        if is_generic:
            yield from _guarded(f"{name}-effects", analyses.exhibits, name, groups, _ROWS)

    return _Section(
        name,
        f"{attrs['description']} ({attrs['experiment']}; points: {attrs['points']:,})",
        grouped.caveats(attrs),
        [gallery.add(exhibit, [name]) for exhibit in exhibits()],
        details=list(_provenance(name, groups)),
    )


def _provenance(name: str, groups: Groups) -> Iterator[Listing]:
    for dataset in groups.values():
        for listing in (labels_of(name, dataset), variables_of(name, dataset)):
            caption = " at ".join(filter(None, [listing.caption, grouped.title(dataset)]))
            yield Listing(name, caption, listing.header, listing.rows)
    attrs = grouped.first(groups).attrs
    tables = {
        "Held fixed": attrs["spec"]["params"],
        "Inputs": attrs["inputs"],
        "Core time of each stage, in the latest run": {
            k: duration(v) for k, v in attrs["stage_seconds"].items()
        },
        "Run": {key: attrs[key] for key in ("created", "seed")} | attrs["versions"],
    }
    for caption, values in tables.items():
        yield Listing(name, caption, [], [(k, grouped.label(v)) for k, v in values.items()])


def _guarded(name: str, make: Callable[..., Iterable[Any]], *args: object) -> Iterator[Any]:
    """All that `make` yields, then a `Gap` if it stops short."""
    try:
        yield from make(*args)
    except DamageError:
        raise
    except Exception as error:
        yield Gap(name, obstacle(error))

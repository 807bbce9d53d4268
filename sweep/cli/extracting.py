"""Commands that give features and dictionaries without a pipeline."""

import sys
from pathlib import Path
from typing import Any, Literal

import click

import sweep
from sweep.cli import options
from sweep.errors import RunError, SpecError


def _layers(_context: Any, _option: Any, items: tuple[str, ...]) -> list[str] | None:
    names = [name.strip() for item in items for name in item.split(",")]
    return [name.lower() if name in ("S1", "C1", "C2") else name for name in names] or None


def _layer_option(name: str, help: str) -> options.Decorator:
    return click.option(name, multiple=True, metavar="LAYERS", callback=_layers, help=help)


_shared = options.together(
    click.option(
        "--patches", type=int, metavar="N", help="How many patches to cut. Default: 10,000."
    ),
    click.option("--skip-bad-images", is_flag=True, help="Leave out unreadable files."),
    options.settings("Any parameter from `sweep list features`, as in patch_sizes=[4,8]."),
    options.data,
    click.option("--workers", type=click.IntRange(1), help="Threads. Default: one for each core."),
    options.force,
)


@click.command()
@click.argument("images")
@click.option(
    "--out",
    type=Path,
    required=True,
    metavar="FILE",
    help="A .mat, .npz, .csv, .nc or .zarr; or a .h5 of dissimilarities, for rsatoolbox.",
)
@click.option("--features", metavar="MODEL", help="A built-in model or a .py file. Default: c2.")
@_layer_option(
    "--layers",
    "Any of the model's layers, such as s1,c1,c2; all; or activation. "
    "Default: c2, or another model's activation.",
)
@click.option(
    "--positions", is_flag=True, help="Add the band and position of each patch's best match."
)
@_layer_option("--summaries", "Add the mean and maximum of each map of s1 or c1.")
@_layer_option(
    "--dissimilarities",
    "Add a matrix of dissimilarities between all images for each of these layers.",
)
@click.option("--metric", help="correlation (the default), cosine or euclidean.")
@click.option(
    "--dictionary",
    metavar="FILE|IMAGES",
    help="A file of patches, or the images to cut patches from.",
)
@click.option(
    "--height",
    "height_px",
    type=int,
    metavar="PX",
    help="Resize the images to this height. Default: 140.",
)
@click.option("--no-resize", is_flag=True, help="Leave the images as they are.")
@click.option("--device", help="cpu (the default), or cuda for HMAX on an NVIDIA GPU.")
@_shared
def features(
    images: str, out: Path, force: bool, dictionary: str | None, no_resize: bool, **given: Any
) -> None:
    """Write features of IMAGES: a folder, a zip archive, a table, a stack or a named set."""
    from sweep.extraction import dictionary_source
    from sweep.report.text import printable
    from sweep.results.export import check_target
    from sweep.results.feature_files import WRITERS
    from sweep.results.rdm_files import RSATOOLBOX_SUFFIXES

    if no_resize and given["height_px"] is not None:
        raise SpecError("give --height or --no-resize, not both.")
    params: dict[str, Any] = dictionary_source(dictionary) | _parameters(**given)
    if no_resize:
        params["height_px"] = None
    if check_target(out, force=force, writers=WRITERS).suffix.lower() in RSATOOLBOX_SUFFIXES:
        if params.get("positions") or params.get("summaries"):
            raise SpecError(f"{out} can hold only dissimilarities. Write a .mat or .npz instead.")
        model = params.get("features", "c2"), params.get("pooling", "global"), params.get("layer")
        is_hmax = model == ("c2", "global", None)
        layers = params.get("layers", "c2" if is_hmax else "activation")
        params["dissimilarities"] = params.get("dissimilarities") or layers
        params["layers"] = ()

    found = sweep.features(images, progress=sys.stderr.isatty(), **params)
    try:
        sweep.write_features(found, out, force=force)
    except MemoryError:
        raise RunError(
            f"memory ran out while writing {out}. Write a .zarr, or keep less."
        ) from None
    for note in found.attrs["inputs"].values():
        for name, cause in note.get("skipped", {}).items():
            click.echo(printable(f"Skipped {name}: {cause}"), err=True)
    arrays = (f"{name} ({' × '.join(f'{n:,}' for n in v.shape)})" for name, v in found.items())
    click.echo(printable(f"Wrote {', '.join(arrays)} to {out}"))
    if {"s1", "c1"} & {*found} and len(
        {*zip(found.height.values, found.width.values, strict=True)}
    ) > 1:
        click.echo("The images differ in size, so units beyond an image's edge are NaN.")


@click.command()
@click.argument("source", required=False)
@click.option("--out", type=Path, required=True, metavar="FILE", help="A .npz or .mat.")
@click.option("--layout", type=click.Choice(["serre", "georgetown"]), default="serre")
@click.option("--mat-version", type=click.Choice(["5", "7.3"]), default="5")
@_shared
def dictionary(
    source: str | None,
    out: Path,
    force: bool,
    layout: Literal["serre", "georgetown"],
    mat_version: Literal["5", "7.3"],
    **given: Any,
) -> None:
    """Save a dictionary of patches.

    SOURCE is a set of images to cut the patches from, or a dictionary file to convert. Without
    SOURCE, the default dictionary is saved.
    """
    from sweep.report.text import printable
    from sweep.results.export import check_target

    target = check_target(out, force=force, writers=(".npz", ".mat"))
    groups = sweep.dictionary(source, **_parameters(**given))
    sweep.images.write_patches(target, groups, layout=layout, version=mat_version)
    click.echo(printable(f"Wrote {sum(map(len, groups)):,} patches to {out}"))


def _parameters(overrides: dict[str, Any], workers: int | None, **given: Any) -> dict[str, Any]:
    """The options that were given, by the names that the Python functions use."""
    if clash := {"images", "source", "data", "models", "threads", "progress"} & {*overrides}:
        raise SpecError(f"--set {min(clash)}: that has an argument of its own. See --help.")
    chosen = {key: value for key, value in given.items() if value is not None}
    return chosen | overrides | {"threads": workers}

"""Commands that save a fitted model, and label new images with it."""

from pathlib import Path
from typing import Any

import click

import sweep
from sweep.cli import options
from sweep.errors import SpecError

_skip = click.option("--skip-bad-images", is_flag=True, help="Leave out unreadable files.")


@click.command()
@click.argument("images")
@click.option("--out", type=Path, required=True, metavar="FILE", help="A .model file.")
@click.option(
    "--from",
    "source",
    nargs=2,
    metavar="STORE SWEEP",
    help="Use this sweep's settings, or the settings that it selected.",
)
@click.option(
    "--where", multiple=True, metavar="NAME=VALUE", help="Pick one of that sweep's settings."
)
@click.option("--trust", is_flag=True, help="Let that sweep run the Python code that it names.")
@options.settings("A parameter of `categorization` or of its model, as in features=gabor.")
@options.data
@_skip
@options.force
def fit(images: str, out: Path, force: bool, overrides: dict[str, Any], **given: Any) -> None:
    """Fit a model and a classifier to labelled IMAGES, and save them for `sweep predict`."""
    from sweep.prediction import SUFFIX
    from sweep.report.text import printable
    from sweep.results.export import check_target

    if clash := {"images", "models", *given} & {*overrides}:
        raise SpecError(f"--set {min(clash)}: that cannot be set here. See --help.")
    if given["where"] and not given["source"]:
        raise SpecError("--where selects from a sweep. Add --from STORE SWEEP.")
    check_target(out, force=force, writers=[SUFFIX])
    model = sweep.fit(images, **given, **overrides)
    model.save(out, force=force)
    counts = f"{len(model.classes):,} classes, from {len(model.labels):,} images"
    click.echo(printable(f"Wrote {out}: {counts}."))


@click.command()
@click.argument("model")
@click.argument("images")
@click.option("--out", type=Path, required=True, metavar="FILE", help="A .csv, .nc, .mat or .npz.")
@click.option(
    "--evidence",
    type=Path,
    metavar="FOLDER",
    help="Draw maps that show which parts of each image drove the decision.",
)
@click.option("--trust", is_flag=True, help="Let MODEL run the Python code that it names.")
@options.data
@_skip
@options.force
def predict(
    model: str, images: str, out: Path, force: bool, evidence: Path | None, **given: Any
) -> None:
    """Label IMAGES with a MODEL from `sweep fit`."""
    from sweep.report.text import printable
    from sweep.results.export import check_target, write_groups

    is_table = check_target(out, force=force).suffix.lower() == ".csv"
    if (
        evidence
        and evidence.exists()
        and not (evidence.is_dir() and (force or not any(evidence.iterdir())))
    ):
        raise SpecError(
            f"{evidence} is already there. Give a new folder, or --force to write into it."
        )
    result = sweep.predict(model, images, evidence=bool(evidence), **given)
    write_groups({"": result[["predicted"]] if is_table else result}, out, force=force)
    for note in result.attrs["inputs"].values():
        for name, cause in note["skipped"].items():
            click.echo(printable(f"Skipped {name}: {cause}"), err=True)
    click.echo(printable(f"Wrote the labels of {result.sizes['image']:,} images to {out}"))
    if evidence:
        from sweep.report.evidence import draw_evidence

        found = sweep.images.open_images(
            images, data=given["data"], skip_bad=given["skip_bad_images"]
        )
        draw_evidence(result, found.entries, evidence)
        click.echo(printable(f"Drew the maps of evidence in {evidence}"))

"""The commands `sweep list` and `sweep init`."""

from itertools import chain
from pathlib import Path
from typing import Any, get_args

import click

from sweep.errors import SpecError, suggest

_CLASH = "Its name is taken. Use its full name."


@click.command("list")
@click.argument("name", required=False)
def list_(name: str | None) -> None:
    """List what is built in or installed, or the parameters of the experiment or model NAME.

    NAME may also be `models`, a model's Python file, or `package.module:name`.
    """
    from sweep import bundled
    from sweep.cli.terminal import console, table
    from sweep.engine.graph.experiment import Context, Experiment
    from sweep.engine.spec import plugins
    from sweep.engine.spec.documents import label, read_yaml
    from sweep.experiments import EXPERIMENTS, find_experiment
    from sweep.images import NAMED_SETS
    from sweep.modelling.choice import MODELS, built_in, choose
    from sweep.modelling.named import NAMED
    from sweep.report.reference import Rows, parameter_rows, summary, variable_rows

    offered = {kind: plugins.installed(kind) for kind in get_args(plugins.Kind)}
    names = {kind: [each.name for each in own] for kind, own in offered.items()}
    is_reference = name and ":" in name and ".py:" not in name
    is_experiment = name in EXPERIMENTS or (name in names["experiments"] and name not in MODELS)
    if name and (
        is_experiment
        or (is_reference and isinstance(plugins.load("experiments", name), Experiment))
    ):
        found = find_experiment(name)
        sections = [
            (["parameter", "default", "meaning"], parameter_rows(found.parameters)),
            (["variable", "dimensions", "meaning"], variable_rows(found)),
        ]
    elif name in NAMED:
        sections = [(["setting", "value"], [(k, label(v)) for k, v in NAMED[name].items()])]
    elif name:
        if name not in (*MODELS, *names["models"], "models") and not (
            is_reference or ".py" in name
        ):
            hint = suggest(name, [*EXPERIMENTS, *MODELS, *NAMED, *chain(*names.values())])
            raise SpecError(f"{name!r} is neither an experiment nor a model. {hint}")
        sections = [
            (
                [f"parameter of {choice.name}", "default", "meaning"],
                parameter_rows(choice.parameters),
            )
            for each in (MODELS if name == "models" else [name])
            for choice in choose(each, Context())
        ]
    else:
        pipelines = bundled.pipelines().items()
        deployments = bundled.cluster_files().items()
        sections = [
            (["pipeline", ""], [(name, read_yaml(path)["title"]) for name, path in pipelines]),
            (["experiment", ""], [(name, find_experiment(name).summary) for name in EXPERIMENTS]),
            (["model", ""], [(name, summary(built_in(name))) for name in MODELS]),
            (["named model", "made of"], [(name, _made_of(own)) for name, own in NAMED.items()]),
            (["image set", ""], [(name, known.description) for name, known in NAMED_SETS.items()]),
            (["cluster file", ""], [(name, _first_comment(path)) for name, path in deployments]),
        ]
        for kind, taken in ("experiments", EXPERIMENTS), ("models", [*MODELS, *NAMED]):
            clashes = {n for n in names[kind] if n in taken or names[kind].count(n) > 1}
            rows: Rows = [(*each, _CLASH if each.name in clashes else "") for each in offered[kind]]
            header = [f"plug-in {kind[:-1]}", "full name", "package", ""]
            sections += [(header, rows)] if rows else []
    for header, rows in sections:
        console().print(table(header, rows, left=len(header)), "")


@click.command()
@click.argument("template", default="starter")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The file to write. Default: the template's name, in this folder.",
)
def init(template: str, out: Path | None) -> None:
    """Write a commented pipeline or cluster file to edit. `sweep list` names each TEMPLATE."""
    from sweep import bundled

    templates = bundled.pipelines() | bundled.cluster_files()
    if template not in templates:
        raise SpecError(f"{template}: no such template. {suggest(template, templates)}")
    out = out or Path(templates[template].name)
    try:
        with out.open("xb") as file:
            file.write(templates[template].read_bytes())
    except FileExistsError:
        raise SpecError(
            f"{out} is already there, and was left alone. Give another --out."
        ) from None
    if template in bundled.pipelines():
        click.echo(f"Wrote {out}. Edit it, then try: sweep plan {out}")
    else:
        click.echo(f"Wrote {out}. Its first lines say how to use it.")


def _made_of(settings: dict[str, Any]) -> str:
    return ", ".join(settings.get("combine") or [settings["features"]])


def _first_comment(path: Path) -> str:
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")

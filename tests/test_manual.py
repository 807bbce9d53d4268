"""The manual keeps in step with the code. `python tests/test_manual.py` rewrites its tables."""

import re
import shlex
from pathlib import Path

import click
import pytest

from sweep.cli import sweep as group
from sweep.experiments import EXPERIMENTS, find_experiment
from sweep.modelling.choice import MODELS, built_in
from sweep.report.reference import parameter_rows, summary, variable_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def tables(**by_header):
    lines = []
    for header, rows in by_header.items():
        lines += ["", f"| {header.replace('_', ' | ')} |", "|---|---|---|"]
        lines += [f"| `{key}` | {middle} | {meaning} |" for key, middle, meaning in rows]
        assert all(meaning for *_, meaning in rows), "give each a docstring"
    return "\n".join(lines) + "\n"


def reference_pages():
    for name in EXPERIMENTS:
        experiment = find_experiment(name)
        text = f"# `{name}`\n\n{experiment.summary} `sweep list {name}` prints these tables.\n"
        if experiment.parameters.choice_field:
            text += "It also takes [the parameters of its model](../model-parameters.md).\n"
        text += tables(
            Parameter_Default_Meaning=parameter_rows(experiment.parameters),
            Variable_Dimensions_Meaning=variable_rows(experiment),
        )
        yield ROOT / f"docs/experiments/{name}.md", text
    text = "# The parameters of each model\n\n`sweep list MODEL` prints one of these tables.\n"
    for name in MODELS:
        rows = [row for row in parameter_rows(built_in(name)) if row[0] != "seed"]
        text += f"\n## `{name}`\n\n{summary(built_in(name))}\n"
        text += tables(Parameter_Default_Meaning=rows) if rows else ""
    yield ROOT / "docs/model-parameters.md", text


def test_the_reference_pages_are_the_parameters():
    for page, text in reference_pages():
        assert page.read_text(encoding="utf-8") == text, "run this file to rewrite it"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_take_their_options(page):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\(([^):#]+)[)#]", text):
        assert (page.parent / link).exists(), link
    code = "".join(text.split("```")[1::2]).replace("\\\n", " ")
    for line in re.findall(r"^sweep (.+)", code, re.MULTILINE):
        words, command = shlex.split(line, comments=True), group
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        assert command.make_context(line, words).command is command


if __name__ == "__main__":
    for path, latest in reference_pages():
        path.write_text(latest, encoding="utf-8")

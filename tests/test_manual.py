"""The manual keeps in step with the code. `python tests/test_manual.py` rewrites its tables."""

import re
import shlex
from pathlib import Path

import click
import pytest

from sweep.cli import sweep as group
from sweep.experiments import EXPERIMENTS, find_experiment
from sweep.report.reference import parameter_rows, variable_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def reference_page(name):
    experiment = find_experiment(name)
    lines = [f"# `{name}`", "", f"{experiment.summary} `sweep list {name}` prints these tables."]
    tables = {
        "Parameter | Default | Meaning": parameter_rows(experiment),
        "Variable | Its own dimensions | Meaning": variable_rows(experiment),
    }
    for header, rows in tables.items():
        lines += ["", f"| {header} |", "|---|---|---|"]
        lines += [f"| `{key}` | {middle} | {meaning} |" for key, middle, meaning in rows]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiments_page_is_its_parameters(name):
    assert all(meaning for _, _, meaning in parameter_rows(find_experiment(name)))
    page = ROOT / f"docs/experiments/{name}.md"
    assert page.read_text(encoding="utf-8") == reference_page(name), "run this file to rewrite it"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_take_their_options(page):
    text = page.read_text(encoding="utf-8")
    for link in re.findall(r"\]\(([^):#]+)[)#]", text):
        assert (page.parent / link).exists(), link
    for line in re.findall(r"^sweep (.+)", text.replace("\\\n", " "), re.MULTILINE):
        words, command = shlex.split(line, comments=True), group
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        assert command.make_context(line, words).command is command


if __name__ == "__main__":
    for experiment_name in EXPERIMENTS:
        path = ROOT / f"docs/experiments/{experiment_name}.md"
        path.write_text(reference_page(experiment_name), encoding="utf-8")

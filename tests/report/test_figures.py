"""`sweep.plot`, and the report as a browser shows it."""

import json
import shutil
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import sweep
from sweep.errors import SpecError
from sweep.report.experiments import categorization
from sweep.report.figures import house_style
from sweep.results.groups import as_groups


def grid(**coords):
    values = np.random.default_rng(0).uniform(1, 2, [len(labels) for labels in coords.values()])
    return xr.Dataset({"score": (list(coords), values)}, coords)


def texts(artists):
    return [each.get_text() for each in artists]


def test_x_hue_and_col_choose_the_layout():
    result = grid(a=[1, 2, 3], b=[4, 5], c=["p", "q"])
    figure = sweep.plot(result, x="b", hue="c", col="a")
    assert [axes.get_title() for axes in figure.axes] == ["a = 1", "a = 2", "a = 3"]
    assert texts(figure.legends[0].texts) == ["p", "q"]
    drawn = figure.axes[2].containers[1].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, result.score.sel(a=3, c="q"))

    left, right = Figure().subplots(1, 2)
    assert sweep.plot(result.sel(c="p"), ax=right) is right.figure
    assert (len(left.containers), len(right.containers)) == (0, 2)
    with pytest.raises(SpecError, match="needs 2 panels"):
        sweep.plot(result, ax=left)
    with pytest.raises(SpecError, match="no such dimension"):
        sweep.plot(result, x="d")


def test_panels_that_do_not_fit_are_left_out_and_not_averaged():
    result = grid(a=range(5), b=range(4), c=range(4), d=range(4))
    figure = sweep.plot(result)
    assert "first 12 of 16 panels" in figure.get_supxlabel().replace("\n", " ")
    assert np.isin(figure.axes[0].containers[0].lines[0].get_ydata(), result.score).all()


def test_accuracy_is_drawn_with_chance(study):
    classes = sweep.open(study)["classes"]
    figure = sweep.plot(classes)
    assert figure.axes[0].lines[-1].get_ydata()[0] == pytest.approx(1 / classes.sizes["true_class"])
    assert texts(figure.legends[0].texts) == ["chance"]


def test_a_sampled_axis_is_a_scatter_plot():
    trials = grid(trial=range(6)).assign_coords(
        aspect=("trial", np.linspace(1, 0.2, 6)), features=("trial", ["c1", "c2"] * 3)
    )
    trials.attrs["spec"] = {"axes": {"trial": ["aspect", "features"]}, "sampled": ["trial"]}
    panels = sweep.plot(trials).axes
    assert [axes.get_xlabel() for axes in panels] == ["aspect", "features"]
    assert panels[0].containers[0].lines[0].get_linestyle() == "None"
    (axes,) = sweep.plot(trials, x="aspect", hue="features").axes
    drawn = np.array(axes.containers[1].lines[0].get_ydata(), float)
    assert sorted(drawn[~np.isnan(drawn)]) == sorted(trials.score.values[1::2])


def test_other_units_get_another_scale():
    result = grid(separation=[0, 3, 6], gain=["grey", "printed"])
    result["score"] *= xr.DataArray([1, 600], dims="gain")
    grey, printed = sweep.plot(result).axes
    assert grey.get_ylim()[1] < 3 < printed.get_ylim()[0]


def test_titles_do_not_overprint_and_legends_are_not_clipped():
    names = [f"a rather long name, number {n}" for n in range(8)]
    figure = sweep.plot(grid(a=range(9), colour=names, dictionary_images=names[:3]), hue="colour")
    figure.draw_without_rendering()
    boxes = [axes.title.get_window_extent() for axes in figure.axes]
    boxes.append(figure.legends[0].get_window_extent())
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)


def test_a_matrix_of_images_has_one_order_and_every_name():
    names = [f"image {n}" for n in range(20)]
    result = grid(image=names, other_image=names)
    axes = sweep.plot(result).axes[0]
    assert texts(axes.get_xticklabels()) == texts(axes.get_yticklabels()) == names
    np.testing.assert_array_equal(axes.images[0].get_array(), result.score)


def test_a_confusion_matrix_names_every_class():
    names = [f"class {n}" for n in range(40)]
    result = grid(true_class=names, predicted_class=names).rename(score="confusion")
    with house_style():
        (made,) = categorization.exhibits("c", as_groups(result.assign(accuracy=0.5))[""])
    assert texts(made.figure.axes[0].get_xticklabels()) == names


def test_a_report_keeps_spaces_and_warns_of_letters_without_a_font(run_here, scored, tmp_path):
    # Cuneiform stands for any script that the machine has no font for.
    sweeps = {"tags": scored | {"grid": {"tag": ["5\N{NO-BREAK SPACE}px", "\U00012000"]}}}
    run_here({"sweeps": sweeps}, tmp_path / "s")
    with pytest.warns(UserWarning, match="No font here has all the letters in tags-score.png"):
        page = sweep.write_report(tmp_path / "s", tmp_path / "report")
    assert "<td>5\N{NO-BREAK SPACE}px</td>" in page.read_text(encoding="utf-8")


BROWSE = """
import json, shutil, sys
from playwright.sync_api import sync_playwright

LOOK = '''() => ({
  width: document.documentElement.scrollWidth,
  verdicts: [...document.querySelectorAll('.verdict')].map(v => v.getBoundingClientRect().right),
  links: [...document.links].map(a => a.getAttribute('href')),
  ids: [...document.querySelectorAll('[id]')].map(e => e.id),
  drawn: [...document.images].every(image => image.naturalWidth > 0),
  text: document.body.innerText,
})'''
seen = {}
with sync_playwright() as driver:
    page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    for width in 1280, 390:
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(sys.argv[1])
        page.click(".claims a")
        page.click("figure:target a[href^='#settings']")
        seen[width] = page.evaluate(LOOK) | {"settings": page.is_visible("text=Held fixed")}
print(json.dumps(seen))
"""


@pytest.mark.system
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_reads_at_both_widths(run_here, tmp_path):
    axes = {"separation": [0, 3, 6, 9], "lobe_norm": ["printed", "unit"], "bank": [0, 1, 2]}
    faces = {"experiment": "filter_banks", "images": "demo", "grid": axes}
    pipeline = {"paper": "balas2006", "sweeps": {"faces": faces}}
    run_here(pipeline, tmp_path / "s")
    page = sweep.write_report(tmp_path / "s", tmp_path / "report")
    output = subprocess.check_output([sys.executable, "-c", BROWSE, page.as_uri()], timeout=200)
    for width, seen in json.loads(output).items():
        assert 0 < max(seen["verdicts"]) <= seen["width"] <= int(width)
        assert seen["drawn"]
        assert seen["settings"]
        for link in seen["links"]:
            assert link[1:] in seen["ids"] or (page.parent / link).is_file()
        for words in "The paper's claims: ", "Our own checks: ", "at each value", "p_holm":
            assert words in seen["text"]

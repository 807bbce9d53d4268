"""A node whose value changes must change its key, or stores would serve stale blocks.

After raising a stage's version or adding a point, run `python tests/test_golden.py` to record it.
"""

import json
import pkgutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin
from unittest.mock import patch

import numpy as np
import pytest

import sweep
from sweep.engine.graph.stages import Stage, content_key, walk
from sweep.engine.runtime.in_process import evaluate
from sweep.experiments import EXPERIMENTS, find_experiment
from sweep.modelling.checks import behaviours
from sweep.modelling.choice import MODELS, built_in
from sweep.modelling.fitted import constant
from sweep.models.hmax.matching import gpu_c2, gpu_matcher

GOLDEN = Path(__file__).with_name("golden.json")

SMALL = {"images": "demo", "height_px": 44}
C2 = {**SMALL, "patches": 8, "patch_sizes": [2, 4]}
PAIR = {"category": "china1", "negatives": "hopper1"}
# Perturbed enough that classifiers make mistakes, and so differ.
HARD = {**SMALL, "features": "grey", "template_px": [4, 4], "shift_px": 6, "noise": 40}
TURNED = {"rotation_deg": 10, "scale": 1.1, "contrast": 0.5, "blur_px": 1}
FAMILY = {**SMALL, "classes": 2, "features": "hmax", "image_sizes_px": [32, 24], "patches": 8}
UNIVERSAL = {"dictionary": "universal", "dictionary_images": "demo-background"}
SIGNED = {"colour": True, "phase": "odd", "signed": True, "inhibition": 0.5, "mirror": 0.3}
SOFT = {"c1_pooling": "mean", "c2_pooling": "soft", "threshold": 0.2, "kmeans_rounds": 1}
SEARCH = {"images": "demo", "identities": 4, "grid_shape": [3, 3]}
BANK = {"images": "demo", "bank_size": 8}
LEARN = {**SMALL, "bank_size": 8, "classes": 6, "learn_identities": 3, "pool_size": 60}
LAYERS = {"layers": ["s1", "c1", "c2"], "summaries": ["s1", "c1"], "dissimilarities": "c2"}
FEW_SCALES = {"sizes_px": [7, 9], "pool_px": [8]}
ONE_BAND = {**SMALL, **FEW_SCALES, "layers": []}
MEASURED = {**SMALL, "features": "grey", "template_px": [4, 4], "baselines": []}
RSA = {**MEASURED, "target": "rdms.npy:pairs=pdist"}
FEW = {**SMALL, "classes": 2}
NOISY = {**FEW, "classifier": "ridge", "shift_px": 6, "noise": 40}
BOTH = {
    "coarse": {"features": "grey", "template_px": [2, 2]},
    "both": {"combine": ["coarse", "width"]},
}

OWN_CODE = """
from typing import Literal
import numpy as np
import sweep

def load(weights="weights.npy"):
    return np.load(weights)

@sweep.model(colour=True, batch=3, load=load)
def loaded(images, weights):
    return [image[0] @ weights for image in images]

@sweep.model(fit=lambda images, labels: np.mean(images, axis=0))
def fitted(image, mean):
    return (image - mean)[0]

@sweep.stage()
def first_rows(images):
    return np.array([image[0] for image in images])

class FirstRow(sweep.Model):
    def transform(self, context, images, rows, fit):
        return sweep.Table(sweep.Nodes([first_rows(images.pick(rows))]), images.shapes[0][1])

class Edges(sweep.Model):
    layer: Literal["top", "bottom"] = "top"

    def transform(self, context, images, rows, fit):
        return FirstRow().transform(context, images, rows, fit)

@sweep.stage()
def read(file):
    return {"first": np.load(file)[0]}

@sweep.experiment(sweep.Parameters)
def reader(p, context):
    return read(sweep.data_file("weights.npy", context))
"""

#: One line for each branch of each stage. A point's name starts with its experiment's.
POINTS = {
    "features": {**C2, **LAYERS, "positions": True, "keep_dictionary": True},
    "features from a file": {**SMALL, "dictionary": "patches.npz", "semisaturation": 0.1},
    "features activation": {**SMALL, "features": "grey", "dissimilarities": "activation"},
    "features cosine": {**ONE_BAND, "dissimilarities": "s1", "metric": "cosine"},
    "features euclidean": {**ONE_BAND, "dissimilarities": "c1", "metric": "euclidean"},
    "detection svm": {**PAIR, **C2, "response": "distance"},
    "detection ridge": {**PAIR, **C2, "classifier": "ridge", "response": "distance_sq"},
    "detection boost": {**PAIR, **C2, "classifier": "boost", "rounds": 5, "picks": 2},
    "detection subset": {**PAIR, **C2, "feature_count": 3},
    "detection nested": {**PAIR, **C2, "patches_per_image": 2, "train_images": 2},
    "detection regional": {**PAIR, **C2, "pooling": "regional"},
    "detection too few": {**PAIR, **C2, "train_images": 10, "too_few": "missing"},
    "detection sift": {**PAIR, **SMALL, "features": "sift", "references": 10},
    "detection fragments": {**PAIR, **SMALL, "features": "fragments", "references": 10},
    "detection width": {**PAIR, **SMALL, "features": "width"},
    "detection bank": {**PAIR, **SMALL, "features": "bank", "bank_size": 8},
    "features c1": {**FEW, **FEW_SCALES, "features": "c1", "power": 0.5, "width_px": 30},
    "features gabor": {**FEW, "features": "gabor", "wavelengths_px": [4, 8], "cells": [2, 3]},
    "features loaded function": {**FEW, "features": "own.py:loaded"},
    "features subclass function": {**FEW, "features": "own.py:FirstRow"},
    "features layered function": {**FEW, "features": "own.py:Edges"},
    "features layer s1": {**FEW, **FEW_SCALES, "features": "c1", "layer": "s1", "width_px": 9},
    "features layer s1 of c2": {**FEW, **FEW_SCALES, "layer": "s1"},
    "features layer c1 of c2": {**FEW, **FEW_SCALES, "layer": "c1"},
    "features precomputed": {
        "images": "set.npz:images,label=labels",
        "features": "rows.npy:keep=all",
    },
    "categorization fitted function": {**NOISY, "features": "own.py:fitted"},
    "categorization combined": {**NOISY, "features": "both"},
    "categorization c2": C2,
    "categorization svm": HARD,
    "categorization ridge": {**HARD, "classifier": "ridge"},
    "categorization nearest": {**HARD, "classifier": "nearest"},
    "categorization gaussian": {**HARD, "classifier": "ridge", "kernel_gamma": 0.2},
    "categorization hmax": FAMILY,
    "categorization hmax sparse": {**FAMILY, "sparse": True, "dictionary": "reserve", "reserve": 2},
    "categorization hmax universal": {**FAMILY, **UNIVERSAL},
    "categorization hmax quadrature": {**FAMILY, "phase": "quadrature", "power": 0.5, "regions": 2},
    "categorization hmax colour": {**FAMILY, **SIGNED, **SOFT, "components": 4, "whitening": 0.5},
    "categorization folds": {
        **NOISY,
        "features": "pixels",
        "folds": 3,
        "split": 0,
        "standardize": False,
    },
    "identification": {**HARD, "standardize": True},
    "identification l1": {**LEARN, "features": "learned_bank", "selection_distance": "l1"},
    "identification l2": {**LEARN, "features": "learned_bank"},
    "filter_banks": {**BANK, **TURNED},
    "filter_banks surround": {**BANK, "separation": 0, "lobe_norm": "unit"},
    "filter_banks shaped": {**BANK, "elongation": 2, "lobe_ratio": 2, "gain": "printed"},
    "filter_banks one lobe": {**BANK, "single_lobe": True, "components": 3},
    "filter_banks pixels": {"images": "demo", "code": "pixels", "block_px": 8},
    "filter_banks turned": {**BANK, "turn_lobes": True, "elongation": 2, "comparison": "sign"},
    "filter_banks derivative": {**BANK, "lobe_order": 1, "comparison": "contrast"},
    "filter_banks random pool": {**LEARN, "pool_orders": [0, 2], "comparison": "difference"},
    "filter_banks top": {**LEARN, "selection": "top"},
    "filter_banks forward": {**LEARN, "selection": "forward"},
    "filter_banks l1": {**LEARN, "selection": "forward", "distance": "l1", "learn_mirrored": True},
    "filter_banks eigenfaces": {**LEARN, "code": "eigenfaces"},
    "stability": {**BANK, "crop_px": 64},
    "operator_search": SEARCH,
    "operator_search leaders": {**SEARCH, "all_scores": False},
    "operator_search best": {**SEARCH, "search": "best", "top": 5},
    "operator_search signed": {**SEARCH, "rectified": False, "ordering": 1, "held_out": 0},
    "operator_search masked": {**SEARCH, "grid_shape": [4, 4], "mask": "oval"},
    "operator_search distinct": {**SEARCH, "max_correlation": 0.8, "top": 5},
    "operator_search shuffled": {**SEARCH, "shuffle": 1},
    "tuning s1": {**FEW_SCALES, "orientations_deg": [0]},
    "tuning c1": {**FEW_SCALES, "orientations_deg": [0], "layer": "c1"},
    "rsa": {**RSA, "control_models": "width", "split": 0, "baselines": "silhouette"},
    "rsa tau": {**RSA, "method": "tau_a", "split": 0, "hold_out": "subjects"},
    "rsa pearson": {**RSA, "method": "pearson"},
    "rsa cosine": {**RSA, "method": "cosine"},
    "encoding folds": {**MEASURED, "target": "trials.npy:trials=last", "folds": 2},
    "encoding": {**MEASURED, "target": "trials.npy:trials=last", "split": 0, "baselines": "width"},
}
#: Sweeps with a `select`, each over `alpha`.
SELECTIONS = {"select folds": {"folds": 2}, "select reserve": {"folds": 2, "reserve": 4}}


def planned(folder):
    (folder / "own.py").write_text(OWN_CODE)
    np.save(folder / "weights.npy", [0.5, 0.3, 0.2])
    pixels = np.arange(4 * 8 * 8, dtype=np.uint8).reshape(4, 8, 8)
    np.savez(folder / "set.npz", images=pixels, labels=[0, 0, 1, 1])
    np.save(folder / "rows.npy", np.arange(12.0).reshape(4, 3))
    sweep.images.write_patches(folder / "patches.npz", [np.linspace(0, 1, 32).reshape(2, 4, 2, 2)])
    np.save(folder / "rdms.npy", np.random.default_rng(0).random((3, 120 * 239)))
    np.save(folder / "trials.npy", np.random.default_rng(0).random((240, 4, 2)).cumsum(axis=0))
    sweeps = {
        name.replace(" ", "_"): {"experiment": name.split()[0], "params": params}
        for name, params in POINTS.items()
    }
    sweeps["own_function"] = {"experiment": "own.py"}
    for name, how in SELECTIONS.items():
        sweeps[name.replace(" ", "_")] = {
            "experiment": "categorization",
            "params": {**HARD, "classes": 4, "classifier": "ridge"},
            "grid": {"alpha": [0.01, 1, 100]},
            "select": {"over": "alpha", **how},
        }
    for name in "rsa", "encoding":
        sweeps[f"select_{name}"] = {
            "experiment": name,
            "params": {k: v for k, v in POINTS[name].items() if k != "template_px"},
            "grid": {"template_px": [[2, 2], [4, 4]]},
            "select": {"over": "template_px", "folds": 2},
        }
    (folder / "all.yaml").write_text(json.dumps({"models": BOTH, "sweeps": sweeps}))
    found = sweep.plan(folder / "all.yaml", folder / "unused.zarr").sweeps
    # Files as large as a camera's are decoded by another stage. Here every file counts as large.
    params = {"features": "grey", "template_px": [4, 4], "height_px": 6}
    large = {"experiment": "features", "images": sweep.Images(pixels), "params": params}
    with patch("sweep.datasets.image_sets._MOST_FILE_BYTES", -1):
        found += sweep.plan({"sweeps": {"large_files": large}}, folder / "unused.zarr").sweeps
    return [*map(chosen, found)]


def chosen(each):
    """The sweep that tests what a `select` chooses; any other as it is."""
    while each.search:
        nodes = each.search.nodes
        keys = (node.key for node in nodes)
        each = each.next_step(dict(zip(keys, evaluate(nodes, threads=1), strict=True)))
    return each


def nodes_of(each):
    """Every node of a sweep, with those by which its `select` chose and its model is checked."""
    nodes = walk([*each.roots(), *each.kept])
    return walk([*nodes, *(node.args[0].value.together for node in behaviours(nodes))])


def numbers(value):
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return np.concatenate([[], *map(numbers, value)])
    array = np.asarray(value)
    return np.nan_to_num(array.ravel().astype(float)) if array.dtype.kind in "biuf" else []


def fingerprint(value):
    """Sums that notice a change of order or of value, but not another machine's rounding."""
    if isinstance(value, Mapping):
        # Each variable by itself, lest a long one hide a change in a single number.
        return [total for key in sorted(value) for total in fingerprint(value[key])]
    values = np.arcsinh(numbers(value))
    weights = 1 + np.sin(np.arange(len(values)))
    return [len(values) + float((2 * abs(values) + values) @ weights), float(values**2 @ weights)]


def well_defined(node, value):
    """Eigenvectors' signs depend on the BLAS kernel. The test kernel that they give does not."""
    if node.stage.name == "fold_factors":
        values, vectors, test = value
        return [values, test @ vectors.T]
    return value


def measured(sweeps):
    """For each point and each stage, a digest of its nodes' keys, and their fingerprints."""
    nodes = walk(node for each in sweeps for node in nodes_of(each))
    values = zip(nodes, evaluate(nodes, threads=1), strict=True)
    sums = {node.key: fingerprint(well_defined(node, value)) for node, value in values}
    keys, totals = defaultdict(list), defaultdict(list)
    for each in sweeps:
        own = nodes_of(each)
        # A user's function is keyed by its bytecode, which differs between versions of Python.
        versions = sorted({(node.stage.name, node.stage.version) for node in own})
        for node in own:
            name = f"{each.name}: {node.stage.name}"
            # A choice is keyed by the validation scores, whose last bits depend on the processor.
            varies = each.name.endswith("_function") or node.stage.name == "selection"
            keys[name].append(versions if varies else node.key)
            totals[name] += [float(f"{total:.6g}") for total in sums[node.key]]
    return {name: [content_key(keys[name])[:8], totals[name]] for name in keys}


def nearly(name, sums):
    # libsvm stops within 0.001 of the optimum, at a place that depends on how BLAS rounded the
    # kernel. So an SVM's decision values are defined only to that precision.
    point, stage = name.split(": ")
    is_svm = stage == "detect" and "classifier" not in POINTS[point.replace("_", " ")]
    return pytest.approx(sums, rel=4e-3 if is_svm else 1e-4)


def choices(annotation):
    parts = get_args(annotation)
    return set(parts) if get_origin(annotation) is Literal else set().union(*map(choices, parts))


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    return planned(tmp_path_factory.mktemp("golden"))


def test_no_value_has_changed_without_its_key(sweeps):
    found, golden = measured(sweeps), json.loads(GOLDEN.read_text())
    stale = [
        name
        for name, (keys, sums) in found.items()
        if name in golden and keys == golden[name][0] and sums != nearly(name, golden[name][1])
    ]
    assert not stale, "raise the version of the first of these stages"
    assert {name: keys for name, (keys, _) in found.items()} == {
        name: keys for name, (keys, _) in golden.items()
    }, "stores will compute these again; if that is meant, run this file to record the new keys"


def test_the_points_reach_every_stage_and_no_two_stages_share_a_name(sweeps):
    names = (module.name for module in pkgutil.walk_packages(sweep.__path__, "sweep."))
    modules = [import_module(name) for name in names if not name.endswith(("__main__", ".gpu"))]
    stages = {v for module in modules for v in vars(module).values() if isinstance(v, Stage)}
    assert len({stage.name for stage in stages}) == len(stages)
    reached = {node.stage for each in sweeps for node in nodes_of(each)}
    # The engine's own stages copy values into the store, and `constant` out of a saved model.
    # The GPU's stages are compared with the CPU's in test_gpu.py.
    stages -= {constant, gpu_c2, gpu_matcher}
    assert not [s.name for s in stages - reached if not s.__module__.startswith("sweep.engine")]


def test_the_points_take_every_choice_of_every_parameter(sweeps):
    # Experiments and models that have the same parameter, with the same choices, share its code.
    untried = defaultdict(set)
    fields = {name: find_experiment(name).parameters.model_fields for name in EXPERIMENTS}
    fields |= {name: built_in(name).model_fields for name in MODELS}
    for own in fields.values():
        for name, field in own.items():
            untried[name, field.annotation] |= choices(field.annotation)
    for each in sweeps:
        params = each.attrs["spec"]["params"]
        own = fields.get(each.attrs["experiment"], {}) | fields.get(params.get("features"), {})
        for name, field in own.items():
            untried[name, field.annotation] -= {*np.ravel(params.get(name)).tolist()}
    assert not [(name, left) for (name, _), left in untried.items() if left - {"cuda"}]


if __name__ == "__main__":
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as scratch:
        latest = measured(planned(Path(scratch)))
    # What is on record for unchanged keys stays, so that recording cannot hide a stale value.
    for name, old in json.loads(GOLDEN.read_text()).items():
        if name in latest and old[0] == latest[name][0]:
            latest[name] = old
    lines = (f"  {json.dumps(name)}: {json.dumps(latest[name])}" for name in sorted(latest))
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")

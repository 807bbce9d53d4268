"""Measure how often default intervals and tests are wrong, on simulated studies.

    python tests/results/null_studies.py [STUDIES] [DESIGN ...]

Every study draws new images, people and subjects, and has three arms. Arms `a` and `b` are equally
good by symmetry, and `c` is better. A design is a sweep with an axis of studies, which runs on a
cluster and is read with `sweep.compare` and `sweep export`, as a user would read it.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from click.testing import CliRunner
from distributed import Client
from PIL import Image
from scipy import stats

import sweep
from sweep.cli import sweep as command

#: The studies in one sweep. More would make its images large.
BATCH = 25
ARMS = ["a", "b", "c"]
SPLITS = {"split": {"range": 10}}
SELECT = {"grid": {"alpha": [0.01, 1, 100], "split": {"range": 5}}, "select": {"over": "alpha"}}


@sweep.model(batch=256)
def pixel_row(images, study: int = 0, arm: str = "a", width: int = 100):
    """Each image has a row of pixels for each arm of each study, and those are its features."""
    return np.array([image[3 * study + "abc".index(arm), :width] for image in images])


def as_pixels(values):
    return np.clip(128 + 15 * values, 0, 255).astype(np.float32)


def with_rows(features, experiment, *, params=None, grid=None, select=None, **labels):
    """A sweep of `pixel_row`, from features of the shape (image, study, arm, feature)."""
    count, studies, _, width = features.shape
    images = sweep.Images(list(as_pixels(features).reshape(count, -1, width)), **labels)
    spec = {
        "experiment": experiment,
        "images": images,
        "params": {"features": pixel_row, "height_px": None} | (params or {}),
        "grid": {"study": {"range": studies}, "arm": ARMS} | (grid or {}),
    }
    return spec | ({"select": select} if select else {})


def classes(
    rng, studies, folder, *, sizes=(50,) * 4, group=1, tested=0, signal=1.6, gain=0.45, **options
):
    """Classes differ along one feature each. Half of an image's noise is the same in all arms."""
    label = np.repeat(range(len(sizes)), sizes)
    shape = len(label), studies, 3, 8

    def noise(members):
        own = rng.normal(size=(shape[0] // members, *shape[1:]))
        return np.repeat(own + rng.normal(size=own[:, :, :1].shape), members, axis=0) / 2**0.5

    means = np.eye(8)[label][:, None, None] * (signal + np.array([0, 0, gain]))[:, None]
    features = means + (noise(group) + noise(1)) / 2**0.5
    labels = {"labels": label}
    if group > 1:
        labels["groups"] = np.arange(len(label)) // group
    if tested:
        place = np.concatenate([np.arange(size) for size in sizes])
        labels["splits"] = np.where(place < tested, "test", "train")
    experiment = options.pop("experiment", "categorization")
    params = {"classifier": "ridge"} | options.pop("params", {})
    return with_rows(features, experiment, params=params, **options, **labels)


def detection(rng, studies, folder, **options):
    given = {"sizes": (80, 80), "signal": 1, "gain": 0.5, "params": {"category": "0"}} | options
    return classes(rng, studies, folder, experiment="detection", **given)


def faces(rng, noise, people=24, each=3):
    """One reference image of each person, and `each` noisy ones in every condition.

    Each person is harder in some conditions than in others, and so is each part of the image.
    """
    face = rng.normal(size=(people, 1, 1, 12, 12))
    spread = np.array([1.3, 1.3, 1.0])[:, None, None, None] * noise
    spread = spread * rng.lognormal(0, 0.3, (people, 3, 1, 1, 1))
    changed = face + spread * rng.normal(size=(people, 3, each, 12, 12))
    images = np.concatenate([face[:, 0], changed.reshape(people, -1, 12, 12)], axis=1)
    return sweep.Images(
        as_pixels(images).reshape(-1, 12, 12),
        labels=np.repeat(range(people), images.shape[1]),
        conditions=["neutral", *np.repeat(ARMS, each)] * people,
    )


def banks(rng, studies, folder, *, params=None, grid=None):
    bank = params or {"sigma": 1, "separation": 3}
    return {
        "experiment": "filter_banks",
        "params": {"train_condition": "neutral", "bank_size": 12} | bank,
        "grid": {"images": [faces(rng, 1) for _ in range(studies)], "test_condition": ARMS}
        | (grid or {}),
    }


def identification(rng, studies, folder):
    return {
        "experiment": "identification",
        "params": {"features": "pixels", "train_condition": "neutral"},
        "grid": {"images": [faces(rng, 2.6) for _ in range(studies)], "test_condition": ARMS},
    }


def stability(rng, studies, folder):
    return {
        "experiment": "stability",
        "params": {"sigma": 1, "separation": 3, "bank_size": 30},
        "grid": {"images": [faces(rng, 1, 16, 1) for _ in range(studies)], "bank": {"range": 5}},
    }


def search(rng, studies, folder, *, draws):
    """Three masks take a third of the image each. The last third varies least within a person."""
    masks = [str(folder / f"{arm}.png") for arm in ARMS]
    for third, mask in enumerate(masks):
        Image.fromarray(np.tile(np.arange(9) // 3 == third, (3, 1))).save(mask)

    def people():
        spread = np.repeat([0.9, 0.9, 0.55], 3)
        images = rng.normal(size=(30, 1, 3, 9)) + spread * rng.normal(size=(30, 3, 3, 9))
        return sweep.Images(list(as_pixels(images).reshape(-1, 3, 9)), labels=np.arange(90) // 3)

    return {
        "experiment": "operator_search",
        "params": {"identities": 14, "images_per_identity": 3, "grid_shape": [3, 9], "top": 5}
        | {"all_scores": False},
        "grid": {"images": [people() for _ in range(studies)], "mask": masks}
        | {"draw": {"range": draws}},
    }


def with_targets(features, experiment, targets, folder, **options):
    spec = with_rows(features, experiment, **options)
    paths = [str(folder / f"{study}.npy") for study in range(len(targets))]
    for path, target in zip(paths, targets, strict=True):
        np.save(path, target)
    del spec["grid"]["study"]
    return spec | {"zip": {"draw_of_study": {"study": list(range(len(paths))), "target": paths}}}


def rsa(rng, studies, folder, *, subjects=8, spread=0.2, **options):
    """Subjects weigh the three arms' features, and features that no arm has, each in their way."""
    features = rng.normal(size=(40, studies, 4, 4))
    weights = np.array([1, 1, 1.45, 1]) * rng.lognormal(0, spread, (studies, subjects, 4))
    patterns = np.einsum("isaf,sua->suiaf", features, weights).reshape(studies, subjects, 40, -1)
    patterns += rng.normal(size=patterns.shape)
    rdms = np.linalg.norm(patterns[:, :, None] - patterns[:, :, :, None], axis=-1)
    params = {"metric": "euclidean"} | options.pop("params", {})
    return with_targets(features[:, :, :3], "rsa", rdms, folder, params=params, **options)


def encoding(rng, studies, folder, *, signal=(0.25, 0.25, 0.42), **options):
    """Forty units share their tuning and their noise, so that two units correlate at about 0.4."""
    features = rng.normal(size=(120, studies, 3, 4))
    tuning = np.random.default_rng(0).normal(0.7, 0.7, (4, 40))
    responses = np.einsum("isaf,a,fu->siu", features, signal, tuning)
    responses += rng.normal(size=responses.shape) + rng.normal(0, 0.8, (studies, 120, 1))
    return with_targets(features, "encoding", responses, folder, **options)


FIXED = {"sizes": (75,) * 4, "tested": 25}
FIVE = {"split": {"range": 5}}
LEARNED = {"learn_identities": 10, "selection": "top", "pool_size": 100, "pool_sigmas": [1]}
LEARNED |= {"pool_separations": [3]}
DESIGNS = {
    "categorization, one random split": classes,
    "categorization, one split, few training images": partial(classes, params={"train_images": 3}),
    "categorization, 2 random splits": partial(classes, grid={"split": {"range": 2}}),
    "categorization, 10 random splits": partial(classes, grid=SPLITS),
    "categorization, 10 splits that train on 3 a class": partial(
        classes, grid=SPLITS, params={"train_images": 3}
    ),
    "categorization, 10 splits that test a fifth": partial(
        classes, grid=SPLITS, params={"train_images": 40}
    ),
    "categorization, 10 splits, no signal": partial(classes, grid=SPLITS, signal=0, gain=1),
    "categorization, 5 folds": partial(classes, grid={"split": "all"}, params={"folds": 5}),
    "categorization, 5 seeds": partial(classes, grid={"seed": {"range": 5}}),
    "categorization, 10 splits by group": partial(classes, grid=SPLITS, group=5),
    "categorization, 5 splits, 180 against 20": partial(classes, grid=FIVE, sizes=(180, 20)),
    "categorization, fixed test set": partial(classes, **FIXED),
    "categorization, fixed test set, 10 training sets": partial(
        classes, grid=SPLITS, params={"train_images": 10}, **FIXED
    ),
    "categorization, 5 splits after select": partial(classes, **SELECT),
    "categorization, 5 splits, across two stores": partial(classes, grid=FIVE),
    "detection, ROC area, one split": detection,
    "detection, ROC area, fixed test set": partial(detection, tested=40),
    "detection, ROC area, 10 splits": partial(detection, grid=SPLITS),
    "detection, equilibrium, one split": detection,
    "detection, equilibrium, 10 splits": partial(detection, grid=SPLITS),
    "identification, pixels": identification,
    "filter_banks, one bank": banks,
    "filter_banks, 5 banks": partial(banks, grid={"bank": {"range": 5}}),
    "filter_banks, learned, 5 splits": partial(banks, params=LEARNED, grid=FIVE),
    "stability, 5 banks": stability,
    "operator_search, held out, one draw": partial(search, draws=1),
    "operator_search, held out, 5 draws": partial(search, draws=5),
    "rsa, 8 subjects": rsa,
    # One subject supports a claim only about that subject, so `a` and `b` are equal for this one.
    "rsa, one subject": partial(rsa, subjects=1, spread=0),
    "rsa, one split": partial(rsa, params={"split": 0}),
    "rsa, 5 splits of the images": partial(rsa, grid=FIVE),
    "rsa, 5 splits of the subjects": partial(rsa, grid=FIVE, params={"hold_out": "subjects"}),
    "rsa, 5 splits after select": partial(
        rsa, grid={"width": [2, 3, 4]} | FIVE, select={"over": "width"}
    ),
    "encoding, 5 folds": encoding,
    "encoding, 5 folds, no signal": partial(encoding, signal=(0, 0, 0.3)),
    "encoding, shuffled folds, 3 seeds": partial(
        encoding, params={"shuffle_images": True}, grid={"seed": {"range": 3}}
    ),
    "encoding, each fold a split": partial(encoding, grid=FIVE),
    "encoding, r over units, no signal": partial(encoding, signal=(0, 0, 0.3)),
    "encoding, after select": partial(
        encoding, grid={"width": [2, 4]} | FIVE, select={"over": "width", "folds": 2}
    ),
}
MEASURES = {"equilibrium": "equilibrium_accuracy", "held out": "held_out_aprime", "r over": "r"}


def run_batch(name, batch, studies, folder, run):
    """What each of some studies concluded. `run` is `sweep.run`, or a function like it."""
    spec = DESIGNS[name](np.random.default_rng([batch, *name.encode()]), studies, folder)
    store, seed = folder / "studies.zarr", {} if "seeds" in name else {"seed": batch}
    result = run(seed | {"sweeps": {"studies": spec}}, store)["studies"]
    measure = next((own for word, own in MEASURES.items() if word in name), None)
    measure = measure or result.attrs["headline"][0]
    axis = next(own for own in ("arm", "test_condition", "mask", "condition") if own in result.dims)
    a, b, c = result[axis].values.tolist()
    over = ["unit"] if measure == "r" else []

    def compared(first):
        if "two stores" not in name:
            return sweep.compare(result, {axis: [first, b]}, variable=measure, over=over)
        alone = spec | {"grid": spec["grid"] | {"arm": [b]}}
        other = run(seed | {"sweeps": {"b": alone}}, folder / "other.zarr")["b"]
        return sweep.compare(result.sel(arm=first, drop=True), against=other.squeeze("arm", True))

    repeats = [dim for dim in result.attrs["replicates"] if dim in result[measure].dims]
    items = "image" if axis == "arm" else "identity"
    options = [f"--mean={dim}" for dim in (*repeats, items)] + [f"--over={dim}" for dim in over]
    table = folder / "means.csv"
    arguments = ["export", str(store), "studies", f"--var={measure}", f"--out={table}", *options]
    CliRunner().invoke(command, arguments, catch_exceptions=False)
    means, better = pd.read_csv(table).loc[lambda rows: rows[axis] == a], compared(c)
    found = {
        "score": means[measure],
        "low": means[f"{measure}_low"],
        "high": means[f"{measure}_high"],
        "null_p": compared(a).p,
        "gain": better.difference,
        "gain_p": better.p,
    }
    if name == "categorization, fixed test set":
        gaps = (result.correct.sel(arm=c) - result.correct.sel(arm=b)).to_numpy()
        found["mcnemar_z"] = gaps.sum(axis=1) / np.sqrt(abs(gaps).sum(axis=1))
    return pd.DataFrame({column: np.asarray(values) for column, values in found.items()})


def rates(studies):
    """The shares of the studies that rejected the null, covered the truth and found the gain."""
    # The true score is known only as the mean of all the studies.
    truth, critical = studies.score.mean(), stats.norm.ppf(0.975)
    found = {
        "rejected": (studies.null_p < 0.05).mean(),
        "covered": ((studies.low <= truth) & (truth <= studies.high)).mean(),
        "power": ((studies.gain_p < 0.05) & (studies.gain > 0)).mean(),
        # The power of a test that is told the true standard error.
        "ideal power": stats.norm.cdf(studies.gain.mean() / studies.gain.std() - critical),
    }
    if "mcnemar_z" in studies:
        found["McNemar's power"] = (studies.mcnemar_z > critical).mean()
    return found


def main(count=1000, *words):
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    client = Client(processes=False, n_workers=1, threads_per_worker=1, **local)
    run = partial(sweep.run, client=client, progress=False)
    for name in (name for name in DESIGNS if any(word in name for word in words or [""])):
        batches = []
        for batch in range(int(count) // BATCH):
            with tempfile.TemporaryDirectory() as scratch:
                batches.append(run_batch(name, batch, BATCH, Path(scratch), run))
        found = rates(pd.concat(batches))
        print(name, ", ".join(f"{key} {rate:.1%}" for key, rate in found.items()), sep=": ")
    client.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

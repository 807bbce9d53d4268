"""One target in many layouts, with shuffled rows and stray columns: the reference or a refusal.

A layout is clean if its rows are named or in order, and any stray column says what it is. Every
clean layout must be read.
"""

import json
from collections import Counter

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image
from scipy.io import savemat

from sweep.datasets.image_sets import images_at
from sweep.datasets.responses import load_responses
from sweep.datasets.rows import read_image_rows
from sweep.engine.graph.experiment import Context
from sweep.engine.runtime.in_process import evaluate
from sweep.errors import DataError

N, WIDTH, DRAWS = 24, 5, 100
CLASSES = np.repeat([0, 1, 2], N // 3)
KINDS = np.array(["bird", "cat", "dog"])[CLASSES]
SETS = {
    "words": [f"{kind}/{kind}{row:02}.png" for row, kind in enumerate(KINDS)],
    "numbers": [f"{kind}/{101 + 3 * row}.png" for row, kind in enumerate(KINDS)],
    "repeated": [f"{kind}/{row % 8:02}.png" for row, kind in enumerate(KINDS)],
    "counted": [f"{row + 1:02}.png" for row in range(N)],
}
NAME_HEADERS = ["image", "filename", "stim_no", "condition", "target", "nsdId", "item", "Bild"]
PLAIN_HEADERS = ["Unnamed: 0", "level_0", "idx", "sample_id", "label", "class_id", "trial"]
ODD_HEADERS = ["X", "y", "animal", "run", "Nr", "exemplar"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def draw_names(rng, kind):
    """What the file calls the images, and whether that identifies them."""
    paths = np.array(SETS[kind])
    files = np.array([path.rpartition("/")[2] for path in paths])
    stems = np.array([name[:-4] for name in files])
    is_distinct = kind != "repeated"
    spellings = [
        (paths, True),
        (np.array(["C:\\study\\" + path.replace("/", "\\").upper() for path in paths]), True),
        (files, is_distinct),
        (stems, is_distinct and kind != "counted"),
        (stems if kind == "words" else stems.astype(int), kind in ("words", "numbers")),
        (np.array([f"item {row}" for row in range(N)]), False),
        (np.sort(rng.choice(np.arange(5000, 9000), N, replace=False)), False),
    ]
    return pick(rng, spellings)


def write_table(rng, values, lists):
    frame = pd.DataFrame(values, columns=[f"u{unit}" for unit in range(WIDTH)])
    for header, cells in lists.items():
        frame.insert(pick(rng, [0, frame.shape[1]]), header, cells)
    index = bool(rng.integers(2))
    form = pick(rng, ["csv", "german", "tsv", "title", "xlsx", "spaces", "bare", "turned"])
    if form == "xlsx":
        frame.to_excel("t.xlsx", index=index)
        return "t.xlsx", True
    if form == "turned":
        (frame.set_index(next(iter(lists))) if lists else frame).T.to_csv("t.csv")
        return "t.csv", len(lists) < 2
    options = {
        "german": {"sep": ";", "decimal": ","},
        "tsv": {"sep": "\t"},
        "spaces": {"sep": " ", "index_label": False},
        "bare": {"header": False},
    }
    text = frame.to_csv(index=index, **options.get(form, {}))
    with open("t.csv", "w") as file:  # noqa: PTH123
        file.write("Recorded in May\n\n" * (form == "title") + text)
    return "t.csv", form != "bare" or not (index or lists)


def write_arrays(rng, values, lists):
    form = pick(rng, ["npz", "bytes", "mat", "nested", "h5", "attribute", "json", "nc", "joined"])
    lists = {key.replace(": ", "_"): cells for key, cells in lists.items()}
    texts = [key for key, cells in lists.items() if cells.dtype.kind == "U"]
    encoded = lists | {key: np.strings.encode(lists[key]) for key in texts}
    turned = values.T if (is_turned := bool(rng.integers(2))) else values
    if form == "joined" and not texts:
        joined = np.column_stack([*lists.values(), values])
        np.save("t.npy", joined.T if is_turned else joined)
        return "t.npy", not lists
    if form in ("npz", "bytes", "joined"):
        np.savez("t.npz", data=turned, **(encoded if form == "bytes" else lists))
        return "t.npz", True
    if form in ("mat", "nested"):
        for key in texts:
            cells = [np.array([cell], object) if form == "nested" else cell for cell in lists[key]]
            lists[key] = np.fromiter(cells, object)
        savemat("t.mat", {"data": turned, **lists}, do_compression=True)
        return "t.mat", True
    if form == "nc":
        coords = {key: ("image", cells) for key, cells in lists.items()}
        array = xr.DataArray(values, coords, ("image", "unit"), name="data")
        (array.T if is_turned else array).to_netcdf("t.nc", engine=pick(rng, ["scipy", "h5netcdf"]))
        return "t.nc", True
    with h5py.File("t.h5", "w") as file:
        file["data"] = turned
        if form == "json":
            file.attrs.update({key: json.dumps(cells.tolist()) for key, cells in lists.items()})
        else:
            (file if form == "h5" else pick(rng, [file, file["data"]]).attrs).update(encoded)
    return "t.h5", form != "json" or not lists


def draw_file(rng, kind, reference):
    """Write the reference in a random layout. Gives the file's name, and whether it is clean."""
    lists, order, is_named, is_clean = {}, np.arange(N), False, True
    if rng.random() < 0.8:
        names, is_clean = draw_names(rng, kind)
        lists[pick(rng, NAME_HEADERS)], is_named = names, True
        order = rng.permutation(N) if rng.random() < 0.8 else order
    for _ in range(rng.integers(3)):
        # The rows are numbered before or after they are shuffled.
        strays = [np.arange(N), np.argsort(order) + 1]
        strays += [CLASSES, KINDS] if kind != "counted" else []
        header = pick(rng, PLAIN_HEADERS + ODD_HEADERS)
        lists[header] = pick(rng, strays if is_named else strays[:3])
        is_clean &= header in PLAIN_HEADERS
    write = pick(rng, [write_table, write_arrays])
    name, is_plain = write(rng, reference[order], {key: own[order] for key, own in lists.items()})
    return name, is_clean and is_plain


def as_target(name, images):
    (shard,) = evaluate(load_responses(name, images, Context()).shards, threads=1)
    return shard


def as_features(name, images):
    return read_image_rows(name, images, Context())


def outcomes(kind, seeds):
    """Read a layout for each seed, in the working folder. Counts (clean, read) by outcome."""
    images, counts = images_at(Context(), kind, None, False), Counter()
    for seed in seeds:
        rng = np.random.default_rng([seed, len(kind), ord(kind[0])])
        reference = pick(rng, [rng.normal(size=(N, WIDTH)), rng.poisson(6, (N, WIDTH))])
        name, is_clean = draw_file(rng, kind, reference)
        for read in as_target, as_features:
            try:
                found = read(name, images)
            except DataError as error:
                counts["clean but refused" if is_clean else "refused", seed, str(error)] += 1
            else:
                is_right = found.shape == reference.shape and np.allclose(found, reference)
                counts["read" if is_right else "wrong", seed, name] += 1
    return counts


def make_set(folder, kind):
    for level, name in enumerate(SETS[kind]):
        (folder / kind / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), level).save(folder / kind / name)


@pytest.mark.parametrize("kind", SETS)
def test_every_layout_gives_the_reference_or_a_refusal(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_set(tmp_path, kind)
    found = outcomes(kind, range(DRAWS))
    assert not [each for each in found if each[0] in ("wrong", "clean but refused")]
    assert {outcome for outcome, *_ in found} == {"read", "refused"}

"""Every way to save one target gives the same numbers, or else a message that names the doubt."""

import re
import struct as binary
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import xarray as xr
from PIL import Image
from scipy.io import savemat
from scipy.spatial.distance import pdist, squareform

import sweep
from sweep.datasets.image_sets import images_at
from sweep.datasets.rdms import load_rdms
from sweep.datasets.responses import load_responses
from sweep.engine.graph.experiment import Context
from sweep.engine.runtime.in_process import evaluate
from sweep.errors import DataError

N = 20
NAMES = np.array([f"s{i:02}.png" for i in range(N)])
STEMS = np.array([name[:-4] for name in NAMES])
RNG = np.random.default_rng(0)
MIX = RNG.permutation(N)
PAIRS = np.array([pdist(points) for points in RNG.normal(size=(3, N, 2))])
SQUARES = np.array([squareform(each) for each in PAIRS])
MIXED = SQUARES[:, MIX][:, :, MIX]
TRIALS = RNG.normal(size=(N, 7, 4)).astype(np.float32)
for row in range(N):
    TRIALS[row, :, 2 + row % 3 :] = np.nan
MEANS = np.nanmean(TRIALS, axis=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "set").mkdir()
    for level, name in enumerate(NAMES):
        Image.new("L", (4, 4), level).save(f"set/{name}")


def load(loader, target, images="set", data=None):
    context = Context(data=data or {})
    return loader(str(target), images_at(context, str(images), None, False), context)


def value(node):
    return next(iter(evaluate([node], threads=1)))


def struct(rdms, names, shape=(1, -1)):
    fields = [("RDM", object), ("name", object), ("color", object)]
    return np.array([(r, n, np.zeros(3)) for r, n in zip(rdms, names)], fields).reshape(shape)  # noqa: B905


def cell(items):
    return np.fromiter(items, object)


def toolbox(path, values, **patterns):
    subjects = {"subj": ["a", "b", "c"]}
    rsatoolbox.rdm.RDMs(values, rdm_descriptors=subjects, pattern_descriptors=patterns).save(path)


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def npy(values):
    return lambda path: np.save(path, values)


def npz(**arrays):
    return lambda path: np.savez(path, **arrays)


def mat(**arrays):
    return lambda path: savemat(path, arrays)


def csv(values, rows=None, columns=None, **options):
    return lambda path: pd.DataFrame(values, rows, columns).to_csv(path, **options)


def netcdf(values, dims, **coords):
    return xr.DataArray(values, coords, dims, name="data").to_netcdf


def with_matlab_string(**arrays):
    """A .mat file that also holds `stimuli`, as MATLAB writes the head of a `string` array."""

    def element(code, content):
        return binary.pack("<II", code, len(content)) + content + bytes(-len(content) % 8)

    def save(path):
        savemat(path, {"reference": np.ones(6, np.uint32)})
        parts = [element(6, binary.pack("<II", 17, 0))]
        parts += [element(1, text) for text in (b"stimuli", b"MCOS", b"string")]
        opaque = element(14, b"".join(parts) + Path(path).read_bytes()[128:])
        savemat(path, arrays)
        Path(path).write_bytes(Path(path).read_bytes() + opaque)

    return save


def saved(target, save):
    save(target.partition(":")[0])
    return target


SESSIONS = [each * scale for each in SQUARES for scale in (0.5, 1.5)]
REGIONS = [f"{region} | {subject}" for region in ("V1", "IT") for subject in "abc"]
TWO_REGIONS = mat(RDMs=struct([*SQUARES**2, *SQUARES], REGIONS, (2, 3)))
TRIL = npy(SQUARES[:, *np.tril_indices(N, -1)])
BELOW = np.tri(N, k=-1, dtype=bool)
SERIES = PAIRS[0] + RNG.normal(size=(12, PAIRS.shape[1])).cumsum(axis=0) / 9
FIRST, SECOND = np.triu_indices(N, 1)
WIDE = pd.DataFrame({"x": NAMES[FIRST], "y": NAMES[SECOND], **dict(zip("abc", PAIRS, strict=True))})
NUMBERED = WIDE.assign(x=FIRST, y=SECOND)
TIDY = WIDE.melt(["x", "y"], var_name="subject", value_name="d")
NOISE = np.random.default_rng(1).random(PAIRS.shape)
WITH_MEAN = np.array([*SQUARES, SQUARES.mean(axis=0)])


def table(frame):
    return lambda path: frame.sample(frac=1, random_state=0).to_csv(path, index=False)


def workbook(path):
    with pd.ExcelWriter(path) as book:
        for turn, title in enumerate(["a", "b", "c", "Mean"]):
            order = np.roll(MIX, turn)
            frame = pd.DataFrame(WITH_MEAN[turn], NAMES, NAMES).iloc[order, order]
            frame.to_excel(book, sheet_name=title)


THREE_RDMS = {
    "wide.csv": table(WIDE),
    "numbered.csv:keep=all": table(NUMBERED),
    "numbered.npy": npy(NUMBERED.to_numpy()[::-1] + np.array([1, 1, 0, 0, 0])),
    "both.csv": table(WIDE.assign(i=FIRST + 100, j=SECOND + 100)),
    "tidy.csv": table(TIDY),
    "similar.npy:values=similarities": npy(np.where(np.eye(N), np.nan, 1 - SQUARES)),
    "similarity.npy": npy(PAIRS),
    "bytes.npz": npz(rdms=MIXED, stimuli=NAMES[MIX].astype("S")),
    "told.npz:subjects=first": npz(rdms=PAIRS, times=[0, 0.1, 0.2]),
    "indexed.csv": csv(PAIRS.T, None, list("abc")),
    "first.npy": npy(SQUARES),
    "last.npy": npy(SQUARES.T),
    "pairs.npy": npy(PAIRS),
    "pairs-first.npy": npy(PAIRS.T),
    "lower.npy": npy(np.tril(SQUARES)),
    "upper.npy": npy(np.where(np.triu(SQUARES) > 0, SQUARES, np.nan)),
    "tril.npy:pairs=tril": TRIL,
    "named.npz": npz(rdms=MIXED, stimuli=NAMES[MIX], subjects=["a", "b", "c"], tr=2.0),
    "two.npz:it": npz(it=SQUARES, v1=SQUARES**2),
    "captions.npz:names=none": npz(rdms=SQUARES, captions=[f"a {n}!" for n in STEMS]),
    "array.mat": mat(rdms=SQUARES.T),
    "named.mat": mat(rdms=MIXED.T, files=cell(NAMES[MIX])),
    "cell.mat": mat(rdms=cell(SQUARES)),
    "struct.mat": mat(RDMs=struct(PAIRS, "abc")),
    "sessions.mat:RDMs": mat(RDMs=struct(SESSIONS, "aabbcc", (1, 3, 2))),
    "row.mat": mat(
        RDMs=struct(SESSIONS, [f"IT | {s} | Session: {n}" for s in "abc" for n in "12"])
    ),
    "regions.mat:name=IT": TWO_REGIONS,
    "toolbox.h5": lambda path: toolbox(path, PAIRS),
    "sorted.hdf5": lambda path: toolbox(path, MIXED, conds=STEMS[MIX].tolist()),
    "tuple.h5": lambda path: toolbox(path, MIXED, conds=tuple(STEMS[MIX].tolist())),
    "plain.h5": lambda path: hdf5(path, rdms=SQUARES),
    "named.nc": netcdf(MIXED, ("subject", "image", "other"), image=NAMES[MIX], other=NAMES[MIX]),
    "pairs.csv": csv(PAIRS.T, None, list("abc"), index=False),
}
ONE_RDM = {
    "square.npy": npy(SQUARES[0]),
    "pairs.npy": npy(PAIRS[0]),
    "row.mat": mat(rdm=PAIRS[0]),
    "struct.mat": mat(one=struct(SQUARES[:1], "a")),
    "bare.csv": csv(SQUARES[0], index=False, header=False),
    "pandas.csv": csv(SQUARES[0]),
    "named.csv": csv(MIXED[0], NAMES[MIX], NAMES[MIX]),
    "header.csv": csv(MIXED[0], None, STEMS[MIX], index=False),
    "two-orders.csv": csv(SQUARES[0][MIX], NAMES[MIX], NAMES),
    "lower.csv": csv(np.where(np.tri(N), SQUARES[0], np.nan), NAMES, NAMES),
    "strict.csv": csv(np.where(np.tri(N, k=-1), MIXED[0], np.nan), NAMES[MIX], NAMES[MIX]),
    "bare-lower.csv": csv(np.where(np.tri(N), SQUARES[0], np.nan), index=False, header=False),
    "bare-strict.csv": csv(np.where(BELOW, SQUARES[0], np.nan), index=False, header=False),
    "bare-upper.csv": csv(np.where(BELOW.T, SQUARES[0], np.nan), index=False, header=False),
    "names-last.csv": csv(np.c_[SQUARES[0], NAMES], None, [*NAMES, ""], index=False),
    "ragged.txt": lambda path: Path(path).write_text(
        "\n".join(" ".join(map(str, row[: at + 1])) for at, row in enumerate(SQUARES[0]))
    ),
    "savetxt.txt": lambda path: np.savetxt(path, SQUARES[0]),
    "pairs.csv": csv(PAIRS[0], index=False, header=False),
    "row.csv": csv(PAIRS[:1], index=False, header=False),
}


@pytest.mark.parametrize("target", THREE_RDMS)
def test_rdms_of_several_subjects(target):
    found = load(load_rdms, saved(target, THREE_RDMS[target]))
    np.testing.assert_allclose(value(found.node), SQUARES)
    assert len(found.subjects) == 3


SPREAD = {"Mean": PAIRS.mean(axis=0).round(2), "SD": PAIRS.std(axis=0)}


@pytest.mark.parametrize(
    ("target", "save", "keys"),
    [
        ("a.csv", csv(WIDE[[*"abc"]].assign(**SPREAD), index=False), "Mean+SD"),
        ("a.csv", table(WIDE.assign(total=PAIRS.sum(axis=0))), "total"),
        ("a.npy", npy(WITH_MEAN), "rdm4"),
        ("a.npy", npy(PAIRS[[0, 1, 0, 2]]), "column3"),
        ("a.mat", mat(RDMs=struct(WITH_MEAN, "abcd")), "d"),
        ("a.xlsx:sheet=all", workbook, "Mean"),
    ],
)
def test_a_summary_is_no_subject_and_the_remedy_works(target, save, keys):
    with pytest.raises(DataError, match=re.escape(f"ignore={keys}`")) as refusal:
        load(load_rdms, saved(target, save))
    remedy = str(refusal.value).split("`")[1]
    np.testing.assert_allclose(value(load(load_rdms, remedy).node), SQUARES)
    assert len(load(load_rdms, remedy.replace("ignore", "keep")).subjects) > 3


def test_a_mean_is_found_when_no_pair_has_every_subject():
    gaps = np.where(np.arange(PAIRS.shape[1]) % 3 == np.c_[:3], np.nan, PAIRS)
    with pytest.raises(DataError, match="ignore=column4`"):
        load(load_rdms, saved("a.npy", npy([*gaps, np.nanmean(gaps, axis=0)])))


def test_a_mean_is_no_unit():
    save = csv(np.c_[MEANS, MEANS.mean(axis=1)], None, [*UNITS, "avg"], index=False)
    with pytest.raises(DataError, match="ignore=avg`"):
        load(load_responses, saved("a.csv", save))
    found = load(load_responses, "a.csv:ignore=avg")
    np.testing.assert_allclose(value(found.shards[0]), MEANS, atol=1e-6)


@pytest.mark.parametrize("target", ONE_RDM)
def test_one_rdm(target):
    found = load(load_rdms, saved(target, ONE_RDM[target]))
    np.testing.assert_allclose(value(found.node), SQUARES[:1])


@pytest.mark.parametrize("target", ["named.npz", "struct.mat", "toolbox.h5", "pairs.csv"])
def test_subjects_keep_their_names(target):
    assert load(load_rdms, saved(target, THREE_RDMS[target])).subjects.tolist() == list("abc")


@pytest.mark.parametrize(
    ("target", "save", "message"),
    [
        ("a.npy", npy(SQUARES[:, 1:, 1:]), r"shape \(3, 19, 19\). For 20 images"),
        ("a.npy", npy(SQUARES[[0] * N]), "either end.*axis=first"),
        ("a.npy", TRIL, "tril_indices.*pairs=tril"),
        ("a.npy", npy(SQUARES[0][MIX]), "not symmetric"),
        ("a.npy", npy(np.exp(-SQUARES)), "holds similarities"),
        ("a.npy", npy(np.where(SQUARES > 3, np.inf, SQUARES)), "infinite"),
        ("a.npy", npy(SQUARES * np.nan), "only NaN"),
        ("a.npz", npz(it=SQUARES, v1=SQUARES), "could mean it or v1"),
        ("a.npz:v2", npz(it=SQUARES, v1=SQUARES), "no variable 'v2'"),
        ("a.npz", npz(rdms=MIXED, order=MIX), "lists order.*names=none"),
        ("a.npz", npz(rdms=MIXED, names=[f"x{n}" for n in MIX]), "lists names"),
        ("a.npz", npz(rdms=SQUARES, names=["other.png", *NAMES[1:]]), "no row for the image s00"),
        ("a.mat", TWO_REGIONS, "2 regions.*name=IT"),
        ("a.mat:name=V2", TWO_REGIONS, "no RDM named 'V2'"),
        ("a.h5", lambda path: toolbox(path, MIXED, conds=MIX), "lists pattern_descriptors/conds"),
        ("a.csv", csv(MIXED[0], None, [f"x{n}" for n in MIX], index=False), "lists columns"),
        ("a.npy", npy(SERIES), "12 RDMs, and each resembles its neighbours.*subjects=first"),
        ("a.npz", npz(rdms=PAIRS.T, times=[0, 0.1, 0.2]), "each value of times.*subjects=last"),
        ("a.nc", netcdf(SQUARES, ("time", "image", "other")), "each value of time"),
        ("a.csv", csv({"pair": NAMES[SECOND] + NAMES[FIRST], "d": PAIRS[0]}), "beside its pairs"),
        ("a.csv", table(TIDY.drop(columns="subject")), "more than once"),
        ("a.csv", table(TIDY.assign(rt=TIDY.d**2)), "for each subject in d and rt"),
        ("a.csv", table(WIDE.replace("s03.png", "x.png")), "no row for the image s03"),
        ("a.xlsx", workbook, "sheet=all"),
        ("a.npy", npy(1 - PAIRS), "holds similarities.*values=similarities"),
        ("a.npy", npy(np.where(np.eye(N), np.nan, 9 - SQUARES)), "holds similarities"),
        ("a.mat", mat(similarity=NOISE), "its name says so"),
        ("a.mat", with_matlab_string(rdms=MIXED), "variable stimuli, which is a MATLAB string"),
        ("a.pkl", lambda path: None, "no such file"),
    ],
)
def test_rdms_in_doubt_are_refused(target, save, message):
    with pytest.raises(DataError, match=message):
        load(load_rdms, saved(target, save))


@pytest.mark.parametrize(("loader", "values"), [(load_rdms, SQUARES), (load_responses, MEANS)])
def test_position_counts_only_if_the_images_have_one_order(loader, values, tmp_path):
    for level, name in enumerate(NAMES):
        (tmp_path / "set" / name).rename(f"set/{level}.png")
    with pytest.raises(DataError, match="order of set is in doubt"):
        load(loader, saved("a.npy", npy(values)))


UNITS = [f"n{unit}" for unit in range(7)]
LONG = [(name, trial) for name, own in zip(NAMES, TRIALS, strict=True) for trial in own.T]
COUNTS = RNG.integers(900, 1100, (N, 2))
THOUSANDS = pd.DataFrame(COUNTS).map("{:,}".format).to_numpy()
GAPS = MEANS.copy()
GAPS[:15, 1] = GAPS[:, 4] = np.nan


def two_sheets(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(-MEANS, NAMES).to_excel(book, sheet_name="V1")
        pd.DataFrame(MEANS, NAMES).to_excel(book, sheet_name="IT")


RESPONSES = {
    "sheets.xlsx:sheet=IT": two_sheets,
    "savetxt.txt": lambda path: np.savetxt(path, MEANS),
    "comment.txt": lambda path: np.savetxt(
        path, MEANS, header="May\nThe rates of the seven units in spikes per second"
    ),
    "header.txt": lambda path: np.savetxt(path, MEANS, header=" ".join(map(str, range(7)))),
    "string.mat:names=none": with_matlab_string(y=MEANS),
    "numbers.npz:names=shown": npz(y=MEANS[MIX], shown=MIX),
    "column.npy:names=column1": npy(np.c_[MIX, MEANS[MIX]]),
    "first.npy": npy(MEANS),
    "last.npy": npy(MEANS.T),
    "named.npz": npz(responses=MEANS[MIX].T, images=NAMES[MIX], unit_names=UNITS),
    "extra.npz": npz(y=np.vstack([MEANS[:2], MEANS]), names=["x.png", "y.png", *NAMES]),
    "array.mat": mat(resp=MEANS.T, depth=np.arange(7.0)),
    "rows.csv": csv(MEANS[MIX], STEMS[MIX], UNITS),
    "columns.csv": csv(MEANS[MIX].T, UNITS, NAMES[MIX]),
    "minus.csv": csv(np.strings.replace(MEANS.astype(str), "-", "−"), NAMES, range(7)),
    "bare.csv": csv(MEANS.T, index=False, header=False),
    "named.nc": netcdf(MEANS[MIX].T, ("neuron", "image"), image=NAMES[MIX], neuron=UNITS),
}
WITH_TRIALS = {
    "padded.npy": npy(TRIALS.transpose(1, 0, 2)),
    "padded-first.npy": npy(TRIALS.transpose(2, 0, 1)),
    "told.npy:trials=last": npy(TRIALS[..., ::-1]),
    "named.nc": netcdf(
        TRIALS[MIX, :, ::-1].T, ("repeat", "voxel", "stimulus"), stimulus=NAMES[MIX]
    ),
    "long.csv": csv([trial for _, trial in LONG], [name for name, _ in LONG], UNITS),
}


@pytest.mark.parametrize(("target", "save"), [*RESPONSES.items(), *WITH_TRIALS.items()])
def test_responses(target, save):
    found = load(load_responses, saved(target, save))
    np.testing.assert_allclose(value(found.shards[0]), MEANS, atol=1e-6)
    if save in WITH_TRIALS.values():
        np.testing.assert_allclose(np.sort(value(found.trials[0])), np.sort(TRIALS), atol=1e-6)
    else:
        assert not found.trials
        is_named = target in ("named.npz", "rows.csv", "columns.csv", "named.nc")
        assert found.labels.values["unit"].tolist() == (UNITS if is_named else [*range(7)])


def unwritten(path):
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {"image": N, "unit": 7}
        filled = np.nan_to_num(GAPS, nan=9.969209968386869e36)
        file.create_variable("y", ("image", "unit"), "f4")[:] = filled


def packed(path):
    packing = {"dtype": "i2", "scale_factor": 2e-4, "add_offset": 1, "_FillValue": -30000}
    xr.DataArray(GAPS, name="y").to_netcdf(path, engine="h5netcdf", encoding={"y": packing})


def hdf5_fill(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("y", data=np.nan_to_num(GAPS, nan=-7), fillvalue=-7)


WITH_GAPS = {
    "r.csv": csv(GAPS, NAMES, UNITS, na_rep="NA"),
    "bids.tsv": csv(GAPS, None, UNITS, na_rep="n/a", sep="\t", index=False),
    "bare.csv": csv(GAPS, index=False, header=False),
    "told.npy:missing=-999": npy(np.nan_to_num(GAPS, nan=-999)),
    "unwritten.nc": unwritten,
    "packed.nc": packed,
    "packed.h5": packed,
    "fill.h5": hdf5_fill,
}


@pytest.mark.parametrize("target", WITH_GAPS)
def test_absent_responses_are_nan_and_every_unit_is_kept(target):
    found = load(load_responses, saved(target, WITH_GAPS[target]))
    np.testing.assert_allclose(value(found.shards[0]), GAPS, atol=2e-4)


@pytest.mark.parametrize(
    ("target", "save", "expected"),
    [
        ("a.csv", csv(MEANS[:, :3], NAMES, ["target", "run", "label"]), MEANS[:, :3]),
        ("a.csv:decimal=point", csv(THOUSANDS, NAMES), COUNTS),
        (
            "a.csv:decimal=comma",
            csv(THOUSANDS[:, :1], NAMES),
            np.where(COUNTS < 1e3, COUNTS, COUNTS / 1e3)[:, :1],
        ),
        ("a.csv", csv({"a": "1.234,5", "b": "2,5"}, NAMES, sep=";"), [[1234.5, 2.5]] * N),
        ("a.csv", csv({"s": "1\xa0234", "number": 7}, NAMES), [[1234, 7]] * N),
        ("a.csv:keep=run", csv({"run": MIX % 4, "b": 0.5}, NAMES), np.c_[MIX % 4, [0.5] * N]),
        ("a.csv:ignore=run+rt", csv({"run": MIX % 4, "rt": 0.3, "b": 0.5}, NAMES), [[0.5]] * N),
        ("a.csv", csv(MEANS[MIX, :1].T, ["n0"], NAMES[MIX]), MEANS[:, :1]),
    ],
)
def test_columns_are_read_as_they_were_meant(target, save, expected):
    found = load(load_responses, saved(target, save))
    np.testing.assert_allclose(value(found.shards[0]), expected, rtol=1e-6)


def test_names_may_be_joined_from_two_columns():
    for row, name in enumerate(NAMES):
        Path("set", "ab"[row // 10]).mkdir(exist_ok=True)
        Path("set", name).rename(f"set/{'ab'[row // 10]}/{row % 10}.png")
    table = pd.DataFrame(MEANS).assign(kind=[*"a" * 10, *"b" * 10], file=[*range(10)] * 2)
    table.iloc[MIX].to_csv("a.csv", index=False)
    with pytest.raises(DataError, match=r"names=kind\+"):
        load(load_responses, "a.csv")
    found = load(load_responses, "a.csv:names=kind+file")
    np.testing.assert_allclose(value(found.shards[0]), MEANS, atol=1e-6)


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**-200, 2.0**80])
def test_scores_do_not_depend_on_the_units_of_a_file(scale):
    def scores(scale):
        np.save("x.npy", MEANS[:, :5].astype(float) * scale)
        np.save("y.npy", (MEANS[:, :3] + MEANS[:, 4:]) * np.array([scale, scale, 1]))
        np.save("rdm.npy", SQUARES * scale)
        given = {"images": "set", "features": "x.npy", "baselines": []}
        encoding = sweep.evaluate("encoding", target="y.npy", folds=2, **given)
        rsa = sweep.evaluate("rsa", target="rdm.npy", method="pearson", **given)
        return [*encoding.r.values, *encoding.alpha.values, *rsa.similarity.values]

    np.testing.assert_allclose(scores(scale), scores(1), rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "save", "message"),
    [
        ("a.npy", npy(MEANS[1:]), "there are 20 images"),
        ("a.npy", npy(np.ones((N, N))), "which axis counts the images.*axis=first"),
        ("a.npy", npy(np.nan_to_num(TRIALS)), "which axis counts the trials.*trials=middle"),
        ("a.npy:trials=first", npy(TRIALS), "does not fit"),
        ("a.npy", npy(MEANS * np.nan), "only NaN"),
        (
            "a.csv",
            csv({"a": "(0.8)", "b": 1}, NAMES),
            r"'\(0.8\)' under 'a', which is not a number",
        ),
        ("a.csv", csv({"a": "1,25", "b": 1.5}, NAMES), "thousands separators"),
        ("a.csv", csv(THOUSANDS, NAMES), "decimals or thousands"),
        ("a.csv", csv({"a": ["lost"] * 19 + [0.5], "b": 0.5}, NAMES), "'lost' under 'a'"),
        ("a.csv", csv({"run": MIX % 4, "b": 0.5}, NAMES), "ignore=run.*keep=run"),
        ("a.csv:ignore=rt", csv(MEANS, NAMES, UNITS), "no column or variable 'rt'"),
        ("a.npy", npy(np.nan_to_num(GAPS, nan=-999)), "missing=-999"),
        ("a.mat", with_matlab_string(y=MEANS[MIX]), "cellstr.*names=none"),
        ("a.mat", with_matlab_string(), "stimuli, which is a MATLAB string, table"),
        ("a.npz", npz(y=MEANS[MIX], names=NAMES[MIX].astype(object)), "names, which holds Python"),
        ("a.npz", npz(y=MEANS[MIX], about=np.c_[NAMES, NAMES][MIX]), "name its images in about"),
        ("a.npz", npz(y=MEANS[MIX], kind=MIX // 4, exemplar=MIX % 4), "kind .* and exemplar"),
        ("a.npz", npz(train=MEANS, test=MEANS), "could mean train or test"),
        ("a.npz", npz(y=MEANS[MIX], stim_ids=MIX + 1), "lists stim_ids"),
        ("a.csv", csv(MEANS[MIX], MIX, UNITS, index_label="id"), "lists id"),
        (
            "a.csv",
            csv({"neuron": [1] * N + [2] * N, "rate": 0.5}, [*NAMES] * 2),
            "differ in neuron",
        ),
        ("a.csv", csv(MEANS[MIX], MIX, UNITS), "lists column1"),
        ("a.csv", csv(MEANS[MIX], MIX, UNITS, index_label="stimulus_number"), "lists stimulus_n"),
    ],
)
def test_responses_in_doubt_are_refused(target, save, message):
    with pytest.raises(DataError, match=message):
        load(load_responses, saved(target, save))


@pytest.mark.parametrize(
    ("original", "plain"),
    [
        ("92_brainRDMs.mat", "human_it"),
        ("92_behavRDMs.mat", "behaviour"),
        ("Kriegeskorte_Neuron2008_supplementalData.mat:name=mIT_674neurons", "monkey_it"),
    ],
)
def test_the_rsa_toolbox_s_own_files(shared, original, plain):
    folder = shared / "data" / "brain-92"
    found = load(load_rdms, f"brain-92/{original}", "brain-92", {"brain-92": folder})
    expected = np.load(folder / f"{plain}.npy").reshape(-1, 92, 92)
    np.testing.assert_allclose(value(found.node), expected, atol=1e-6)

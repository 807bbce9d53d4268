from zipfile import ZipFile

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.io import savemat

from sweep.errors import DataError
from sweep.images import Images, decode_all, open_images
from sweep.images.array_files import read_arrays

STACK = np.random.default_rng(0).integers(0, 256, (5, 16, 24), np.uint8)
LABELS = ["é", "é", "dog", "dog", "7"]


def save_73(path, variables):
    """As MATLAB does: transposed, with text as UTF-16 and cells as references."""

    def store(name, value):
        if isinstance(value, dict):
            return [store(f"{name}/{field}", item) for field, item in value.items()]
        if isinstance(value, list):
            cell = [[store(f"#refs#/{name}{i}", item).ref] for i, item in enumerate(value)]
            return file.create_dataset(name, data=cell, dtype=h5py.ref_dtype)
        is_text = isinstance(value, str)
        file[name] = np.array([[ord(c)] for c in value], "u2") if is_text else value.T
        file[name].attrs["MATLAB_class"] = np.bytes_("char" if is_text else value.dtype.name)
        return file[name]

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            store(name, value)


def save_hdf5(path, variables):
    with h5py.File(path, "w") as file:
        file.update(variables)


def save_npz(path, variables):
    np.savez(path, **variables)


STRUCTS = np.array(list(zip(STACK, LABELS, strict=True)), [("image", "O"), ("category", "O")])
LAST = STACK.transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("name", "save", "variables"),
    [
        ("a.npz", save_npz, {"x": STACK.astype(int), "labels": LABELS, "rt": np.ones((5, 9))}),
        ("a.h5", save_hdf5, {"set/x": STACK, "set/class": [text.encode() for text in LABELS]}),
        ("a.mat", savemat, {"x": LAST.astype(float), "labels": LABELS}),
        ("a.mat", savemat, {"x": STACK, "labels": np.array(LABELS, object)}),
        ("a.mat", savemat, {"s": {"x": np.fromiter(STACK, object), "labels": LABELS}}),
        ("a.mat", savemat, {"s": STRUCTS}),
        ("a.mat", save_73, {"x": LAST, "labels": LABELS}),
        ("a.mat", save_73, {"s": {"image": list(STACK), "category": LABELS}}),
    ],
)
def test_every_container_gives_the_same_set(name, save, variables, tmp_path, listed):
    save(tmp_path / name, variables)
    found = listed(name)
    assert_array_equal(decode_all(found.entries), STACK)
    assert found.digest == open_images(Images(STACK, labels=LABELS)).digest
    assert found.is_ordered


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (1, 2, 3, 0)])
def test_colour_is_found_wherever_its_axis_lies(order, tmp_path, listed):
    colour = np.stack([STACK, ~STACK, STACK // 2], axis=3)
    np.save(tmp_path / "a.npy", colour.transpose(order))
    assert_array_equal(decode_all(listed("a.npy").entries, colour=True), colour)


@pytest.mark.parametrize("shape", [(20, 16, 24), (20, 20, 24), (16, 24, 3), (20, 24, 3, 3)])
def test_an_unclear_axis_is_asked_for(shape, tmp_path, listed):
    np.save(tmp_path / "a.npy", np.zeros(shape, np.uint8))
    with pytest.raises(DataError, match=r"a\.npy:a,axis=first or a\.npy:a,axis=last"):
        listed("a.npy")
    assert len(listed("a.npy:a,axis=first").entries) == shape[0]
    assert len(listed("x", data={"x": tmp_path / "a.npy:axis=last"}).entries) == shape[-1]


def test_variables_and_the_scale_can_be_chosen(tmp_path, listed):
    savemat(tmp_path / "a.mat", {"faces": LAST * 16.0, "masks": LAST > 99, "who": np.arange(5.0)})
    for source, message in {
        "a.mat": "faces or masks",
        "a.mat:face": "Did you mean 'faces'",
        "a.mat:who": r"only who \(1, 5\)",
        "a.mat:faces": "to 4080",
        "a.mat:masks,label=whom": "Did you mean 'who'",
        "a.mat:masks,axis=2": "axis=first or axis=last",
        "a.mat:masks,white=much": "Give a number",
    }.items():
        with pytest.raises(DataError, match=message):
            listed(source)
    assert_array_equal(decode_all(listed("a.mat:masks").entries), (STACK > 99) * 255)
    entries = listed("a.mat:faces,label=who,white=4080").entries
    assert_allclose(decode_all(entries), STACK)
    assert [entry.label for entry in entries] == list("01234")


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float32(1 / 255)])
def test_the_pages_of_a_tiff_are_a_stack(scale, tmp_path, listed):
    first, *rest = (Image.fromarray(page * scale) for page in STACK)
    first.save(path := tmp_path / "a.tif", save_all=True, append_images=rest)
    assert_allclose(decode_all(listed("a.tif").entries), STACK, rtol=1e-6)
    whole = path.read_bytes()
    for length in range(len(whole) // 4, len(whole) - 40, 37):
        path.write_bytes(whole[:length])
        with pytest.raises(DataError):
            decode_all(listed("a.tif").entries)


@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_an_imagej_stack_that_lists_one_page_is_read_whole(scale, tmp_path, listed):
    (tmp_path / "set").mkdir()
    path = tmp_path / "set/a.tif"
    options = {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}, "byteorder": ">"}
    tifffile.imwrite(path, STACK * scale, **options)
    assert_allclose(decode_all(listed("set/a.tif").entries), STACK, rtol=1e-6)
    with pytest.raises(DataError, match="more than one frame"):
        decode_all(listed("set").entries)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DataError, match="truncated"):
        listed("set/a.tif")


def test_flattened_images_are_read_once_their_shape_is_given(tmp_path, listed):
    np.save(tmp_path / "a.npy", STACK.reshape(5, -1))
    savemat(tmp_path / "a.mat", {"fea": LAST.reshape(-1, 5, order="F"), "gnd": np.arange(5)})
    for name in "a.npy", "a.mat":
        with pytest.raises(DataError, match=f"flattened.*{name}:shape="):
            listed(name)
        assert_array_equal(decode_all(listed(f"{name}:shape=16x24").entries), STACK)
    with pytest.raises(DataError, match="shape=16x16"):
        listed("a.npy:shape=16x16")


def test_a_column_that_cannot_be_read_is_not_passed_over(tmp_path, listed):
    np.savez(tmp_path / "a.npz", x=STACK, groups=np.array(LABELS, object), notes={"a": 1})
    with pytest.raises(DataError, match="groups holds Python objects"):
        listed("a.npz")
    assert len(listed("a.npz:group=").entries) == 5


def test_sizes_are_checked_before_reading(tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (500_000, 500_000)}
    with ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file.create_dataset("x", header["shape"], "f8", chunks=(9, 9))
    for name in "a.npz", "a.nc":
        with pytest.raises(DataError, match="has 2,000,000,000,000 bytes"):
            read_arrays(tmp_path / name)
    for value in np.zeros((500, 500)), {"inner": np.zeros((500, 500))}:
        savemat(tmp_path / "a.mat", {"x": value}, do_compression=True)
        with pytest.raises(DataError, match=r"has 2,000,\d+ bytes"):
            read_arrays(tmp_path / "a.mat", limit=100_000)


def test_damage_pickles_and_excess_are_refused(tmp_path, put):
    for name in "a.npy", "a.npz", "a.mat", "a.h5", "a.nc":
        put(name, content=b"text")
        with pytest.raises(DataError, match=f"{name}: is damaged"):
            read_arrays(tmp_path / name)
    np.savez(tmp_path / "a.npz", x=STACK, notes={"a": 1})
    with pytest.raises(DataError, match="notes holds Python objects"):
        read_arrays(tmp_path / "a.npz")
    assert list(read_arrays(tmp_path / "a.npz", ["x"])) == ["x"]
    with pytest.raises(DataError, match="the limit is 100"):
        read_arrays(tmp_path / "a.npz", ["x"], limit=100)


def test_the_92_objects_come_out_of_their_struct(shared, listed):
    folder = shared / "data/brain-92"
    found = listed(folder / "original/Kriegeskorte_Neuron2008_supplementalData.mat")
    assert (len(found.entries), found.entries[0].label) == (92, "human bodypart")
    assert_array_equal(decode_all(found.entries), decode_all(listed(folder / "images").entries))

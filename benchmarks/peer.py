"""Against wmvanvliet/pytorch_hmax, on square images, which are all that it takes."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import loadmat, savemat
from threadpoolctl import threadpool_limits

from benchmarks.hmax import read, untuned_dictionary, untuned_files
from benchmarks.timing import SWEEP, Bench, Row, command, seconds_of
from sweep.images import write_patches
from sweep.vision import c2_distances
from sweep.vision.arrays import FloatArray


def measure(bench: Bench) -> Iterator[Row]:
    if bench.peer is None:
        print("Skipped the peer: give --peer.", file=sys.stderr)
        return
    (folder := bench.fresh()).mkdir()
    images = [read(file, 140, 140) for file in untuned_files(bench, 4 if bench.quick else 20)]
    for number, image in enumerate(images):
        Image.fromarray(image.astype(np.uint8)).save(folder / f"{number:02}.png")

    dictionary = untuned_dictionary(bench)
    c2_distances(images[:1], dictionary[0])  # Loads the compiled kernels.
    for size, target in (10_000, 60), (1000, 25):
        patches, out = [group[: size // 4] for group in dictionary], bench.fresh(".npz")
        file = peer_patches(bench, patches)
        script = Path(__file__).with_name("peer_process.py")
        whole = command(bench.peer_python, "-P", script, bench.peer, file, folder, out).seconds
        theirs = np.load(out)
        with threadpool_limits(1):
            ours = seconds_of(lambda patches=patches: c2_distances(images, patches))
        agreement = np.corrcoef(
            theirs["c2"].ravel(), np.sqrt(c2_distances(images, patches)).ravel()
        )
        print(f"The peer's C2 and ours correlate at {agreement[0, 1]:.5f}.", file=sys.stderr)
        each = 1e3 * np.array([ours, theirs["seconds"]]) / len(images)
        yield Row(f"Image to C2, {size:,} patches", "pytorch_hmax", *each, target, "ms")

        words = *SWEEP, "features", folder, "--dictionary", file, "--workers", 1, "--force"
        ours = min(command(*words, "--out", out).seconds for _ in range(2))
        job = f"`sweep features`, {len(images)} images, {size:,} patches, whole process"
        yield Row(job, "pytorch_hmax", ours, whole, 4)


def peer_patches(bench: Bench, patches: list[FloatArray]) -> Path:
    write_patches(file := bench.fresh(".mat"), patches, layout="georgetown")
    saved = loadmat(file)  # The peer needs whole numbers, as MATLAB's own `save` would leave.
    savemat(file, {"patches": saved["patches"], "patchSizes": saved["patchSizes"].astype(int)})
    return file

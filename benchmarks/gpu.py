"""Against wmvanvliet/pytorch_hmax on one GPU, from images in host memory to C2 there."""

import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from benchmarks.hmax import read, untuned_dictionary, untuned_files
from benchmarks.peer import peer_patches
from benchmarks.timing import Bench, Row, seconds_of
from sweep.vision import Filters, c2_distances

_BLOCK = 96  # The most images in one of a sweep's tasks.


def measure(bench: Bench) -> Iterator[Row]:
    if not (bench.peer and find_spec("torch") and __import__("torch").cuda.is_available()):
        print("Skipped the GPU: it needs one, and --peer.", file=sys.stderr)
        return
    import torch

    from sweep.vision.hmax import gpu

    def ours(matcher: gpu.Matcher) -> Any:
        blocks = (images[start : start + _BLOCK] for start in range(0, len(images), _BLOCK))
        return np.vstack([matcher.least(gpu.c1(block, Filters())) for block in blocks])

    @torch.inference_mode()
    def theirs(model: Any, batch_size: int) -> Any:
        batches = torch.from_numpy(np.array(images))[:, None].cuda().split(batch_size)
        return torch.cat([model(batch) for batch in batches]).cpu().numpy()

    torch.backends.cudnn.benchmark = True  # The peer's convolutions may choose their fastest way.
    peer = runpy.run_path(str(bench.peer / "hmax.py"))["HMAX"]
    images = [read(file, 140, 140) for file in untuned_files(bench, 96 if bench.quick else 384)]
    dictionary = untuned_dictionary(bench)
    for size in 10_000, 1000:
        patches = [group[: size // 4] for group in dictionary]
        file = peer_patches(bench, patches)
        matcher, model, times = gpu.Matcher(patches), peer(file).cuda(), {}
        found = ours(matcher)
        np.testing.assert_allclose(found[:24], c2_distances(images[:24], patches), atol=2e-5)
        agreement = np.corrcoef(theirs(model, 8).ravel(), np.sqrt(found).ravel())[0, 1]
        with suppress(RuntimeError):  # Too large a batch for the memory, or for 32-bit indices.
            for batch_size in 4, 8, 16, 32, 64, 128, 384:
                times[batch_size] = _seconds(partial(theirs, model, batch_size), 2)
        best = min(times, key=times.__getitem__)
        print(
            f"The peer is fastest on {best} images, and correlates at {agreement:.5f}.",
            file=sys.stderr,
        )
        each = 1e3 * np.array([_seconds(partial(ours, matcher), 5), times[best]]) / len(images)
        job = f"Image to C2, {size:,} patches, {torch.cuda.get_device_name()}"
        yield Row(job, "pytorch_hmax", *each, 10, "ms")


def _seconds(work: Callable[[], object], rounds: int) -> float:
    return min(seconds_of(work) for _ in range(rounds))

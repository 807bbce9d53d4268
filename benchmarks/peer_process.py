"""The peer's whole process, on one thread: CHECKOUT PATCHES IMAGES OUT. It needs only torch,
SciPy and Pillow."""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

checkout, patches, folder, out = sys.argv[1:]
sys.path.insert(0, checkout)
torch.set_num_threads(1)
model = __import__("hmax").HMAX(patches)
images = [np.array(Image.open(file), np.float32) for file in sorted(Path(folder).iterdir())]
start = time.perf_counter()
with torch.inference_mode():
    # Given one image at a time, torch's convolutions can be ten times slower.
    c2 = [model(batch).numpy() for batch in torch.from_numpy(np.array(images))[:, None].split(5)]
np.savez(out, c2=np.concatenate(c2), seconds=time.perf_counter() - start)

"""Speed and memory, as ratios taken in one run. See `python -m benchmarks --help`."""

import os

# Held to a narrower kernel than the processor has, BLAS would flatter our ratios.
for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(name, None)

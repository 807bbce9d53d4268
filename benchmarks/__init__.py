"""Speed and memory, as ratios taken in one run. See `python -m benchmarks --help`."""

"""Docstring examples run in an empty folder, with `sweep` and `np` imported.

Those that read `study.zarr` find the sample store there.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sweep

collect_ignore = ["sweep/vision/hmax/gpu.py"]  # It imports torch, which is optional.


@pytest.fixture(autouse=True)
def _doctest_context(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(sweep=sweep, np=np)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        if "study.zarr" in request.node.dtest.docstring:
            shutil.unpack_archive(Path(__file__).parent / "tests/stores/format-2.zip")
            Path("format-2.zarr").rename("study.zarr")

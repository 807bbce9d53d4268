"""The headline measures of a store's results, in one table."""

from collections.abc import Iterable

import numpy as np
from rich.table import Table

from sweep.engine.results import Results
from sweep.report.text import table


def summary_table(results: Results, names: Iterable[str]) -> Table:
    rows = []
    for name in names:
        for leaf in results.tree(name).leaves:
            for measure in leaf.attrs["headline"]:
                values = leaf[measure].to_numpy()
                finite = values[np.isfinite(values)]
                rows.append((name, measure, f"{finite.mean():.4g}", f"{finite.size}/{values.size}"))
    return table(["sweep", "measure", "mean", "cells"], rows, left=2)

"""A store's results, as xarray objects."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sweep.engine.store.objects import KEPT, Store
from sweep.engine.store.records import RECORDS, WANTED, Record, has_result
from sweep.errors import StoreError, suggest

if TYPE_CHECKING:
    import xarray as xr


class NoResultError(StoreError, KeyError):
    """The store holds no finished result of that name."""

    __str__ = StoreError.__str__


class IncompleteWarning(UserWarning):
    """Some points of a result failed, and their cells are NaN."""


class SupersededWarning(UserWarning):
    """A later run started to replace or extend a result, but has not finished."""


class SetAsideWarning(UserWarning):
    """A run will set aside a result that has been edited, added to or damaged."""


class Results(Mapping[str, Any]):
    """The published results of a store, by name.

    Each is a lazy `xarray.Dataset`, or a `DataTree` with one child for each value of an axis
    that changes a variable's shape. Every read is checked against a checksum.

    Examples
    --------
    >>> results = sweep.open("study.zarr")
    >>> list(results), results["banks"].accuracy.shape
    (['banks', 'maps'], (2, 2))
    """

    def __init__(self, store: Store, chunks: Any = None) -> None:
        self.store, self._chunks = store, chunks

    def __getitem__(self, name: str) -> xr.Dataset | xr.DataTree:
        tree = self.tree(name)
        if self.is_superseded(self.record(name)):
            for node in tree.subtree:
                node.attrs["status"] = "superseded"
            warnings.warn(
                f"{name} is from an earlier run. A later run, which asked for a different result, "
                "failed or has not finished; see `sweep status`.",
                SupersededWarning,
                stacklevel=2,
            )
        if missing := tree.attrs["missing_points"]:
            warnings.warn(
                f"{name} lacks {missing} of its {tree.attrs['points']} points, which failed; see "
                "its `missing` coordinate and `sweep status`.",
                IncompleteWarning,
                stacklevel=2,
            )
        return tree if tree.children else tree.to_dataset()

    def tree(self, name: str) -> xr.DataTree:
        """A result as a tree, whose leaves are its datasets, even if there is only one."""
        from sweep.engine.store.arrays import open_tree

        tree = open_tree(self.store, self.record(name), self._chunks)
        for node in tree.subtree:
            # zarr gives NumPy's variable-width text, which scikit-learn and others do not take.
            own = node.to_dataset(inherit=False)
            texts = {name: c.variable for name, c in own.coords.items() if c.dtype.kind in "TO"}
            fixed = {
                k: (v.dims, np.array(v.to_numpy().tolist(), str), v.attrs) for k, v in texts.items()
            }
            if fixed:
                node.dataset = own.assign_coords(fixed)
        return tree

    def intermediates(self, name: str) -> dict[str, str]:
        """A description of each zarr group of maps that a result was made from, by its path."""
        return self.record(name).maps

    @property
    def set_aside(self) -> list[str]:
        """The groups of earlier results that were kept because they had been changed."""
        return [f"{KEPT}/{name}" for name in self.store.names(KEPT)]

    def record(self, name: str) -> Record:
        if name in self:
            return Record.load(self.store, name)
        if name in self.deleted:
            raise NoResultError(
                f"{self.store}: the folder of {name} has been deleted. Run the pipeline again to "
                "rebuild it, or forget it with `sweep remove`."
            )
        if name in self.unfinished:
            raise NoResultError(
                f"{self.store}: {name} is unfinished. See `sweep status`, or run it again."
            )
        raise NoResultError(f"{self.store} has no result {name!r}. {suggest(name, self)}")

    @property
    def unfinished(self) -> list[str]:
        """Sweeps that have been started and have no result yet."""
        return sorted(set(self.store.names(WANTED)) - set(self.store.names(RECORDS)))

    @property
    def deleted(self) -> list[str]:
        """Sweeps that had a result, whose folder someone has deleted."""
        return [name for name in self.store.names(RECORDS) if not has_result(self.store, name)]

    def is_superseded(self, record: Record) -> bool:
        """Whether a later run has started to make a different result with this name."""
        return record.is_superseded(self.store)

    def __contains__(self, name: object) -> bool:
        return name in self.store.names(RECORDS) and has_result(self.store, str(name))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.store.names(RECORDS) if has_result(self.store, name))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        names = [name + " (superseded)" * self.is_superseded(self.record(name)) for name in self]
        names += [f"{name} (unfinished)" for name in self.unfinished]
        names += [f"{name} (deleted)" for name in self.deleted]
        return f"<Results in {self.store}: {', '.join(names) or 'none'}>"

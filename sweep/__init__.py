"""Sweep receptive-field models of recognition on Dask, into zarr and xarray."""

import lazy_loader

# Names load on first use, so that the command and its workers start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

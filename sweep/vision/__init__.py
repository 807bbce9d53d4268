"""The algorithms, as functions from arrays to arrays.

Images are grey (row, column) arrays on a 0-255 scale.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

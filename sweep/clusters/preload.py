"""The process that workers are forked from imports this module, which saves every worker time."""

import gc

gc.disable()  # Imports make many objects and no garbage.
try:
    import numba
    import scipy.linalg  # noqa: F401

    import sweep.clusters.servers
    import sweep.engine.runtime.worker  # noqa: F401

    # numba loads most of its several hundred modules only when it first compiles a function.
    numba.njit(lambda number: number)(0)
finally:
    # Otherwise a worker's first garbage collection would copy all the memory that workers share.
    gc.freeze()
    gc.enable()

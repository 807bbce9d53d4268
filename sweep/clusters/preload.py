"""What the process that workers are forked from imports, so that they need not each do so."""

import gc

gc.disable()  # Imports make many objects and no garbage.
try:
    import distributed  # noqa: F401
    import scipy.linalg  # noqa: F401
    from numba.core.registry import cpu_target

    import sweep.engine.runtime.worker  # noqa: F401

    # numba otherwise loads its several hundred modules when the first kernel is called.
    cpu_target.target_context.refresh()
finally:
    # A collection in a worker would also copy every page that it shares with the others.
    gc.freeze()
    gc.enable()

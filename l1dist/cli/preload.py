"""The module that the fork server imports, to load the libraries that embedded workers need.

Nothing here may start a thread, since the process will fork. See `runtime.fork_server`.
pynndescent is left out: small inputs do not need it, and its first import compiles for a minute.
"""

import contextlib
import gc
import importlib

gc.disable()
# Whatever fails here fails again in the driver or in a task, where it is explained.
with contextlib.suppress(Exception):
    for module in ("l1dist.jobs.runner", "pandas", "sklearn.preprocessing"):
        importlib.import_module(module)

    import numpy as np

    from l1dist.neighbors.rows import fingerprint

    fingerprint(np.zeros((1, 2), np.float32), 0)  # the first kernel also starts numba
gc.freeze()  # so that the forks go on sharing these pages
gc.enable()

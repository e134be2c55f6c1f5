"""The module that the fork server imports, to load the libraries that embedded workers need.

Nothing here may start a thread, since the process will fork. See `runtime.fork_server`.
pynndescent is left out: small inputs do not need it, and its first import compiles for a minute.
"""

import contextlib
import gc
import importlib

# The runner loads a job's code only on demand, so the jobs that most tasks come from are named too.
MODULES = (
    "l1dist.jobs.runner",
    "l1dist.jobs.cluster",
    "l1dist.jobs.label",
    "pandas",
    "sklearn.preprocessing",
)

gc.disable()
# Whatever fails here fails again in the driver or in a task, where it is explained.
with contextlib.suppress(Exception):
    for module in MODULES:
        importlib.import_module(module)

    import numpy as np

    from l1dist.neighbors.rows import fingerprint

    fingerprint(np.zeros((1, 2), np.float32), 0)  # the first kernel also starts numba
gc.freeze()  # so that the forks go on sharing these pages
gc.enable()

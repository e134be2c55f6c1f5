"""Nearest-neighbour search, and the graph's edge weights.

The modules here work on arrays in memory. The package `index` runs them as tasks over a whole
input, and stores the result. Start reading at `index/builder.py`.
"""

from l1dist.linalg import kernels  # noqa: F401  # before any kernel is defined

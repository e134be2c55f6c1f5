"""The index: neighbour search and edge weights on arrays, and in `index` its tasks."""

from l1dist.linalg import kernels  # noqa: F401  # before any kernel is defined

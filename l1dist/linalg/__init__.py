"""Sparse linear algebra on shards, in the paper's letters."""

from l1dist.linalg import kernels  # noqa: F401  # before any kernel is defined

"""Sparse linear algebra on shards, in the paper's letters, and the verbs between ranks."""

from l1dist.linalg import kernels  # noqa: F401  # before any kernel is defined

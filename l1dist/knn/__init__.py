"""Neighbour search and edge weights, as plain functions on arrays."""

from l1dist.linalg import kernels  # noqa: F401  # before any kernel is defined

"""Sparse linear algebra on a graph that is split into shards, and communication between them.

Each rank, which is a thread or a worker, owns one shard: a range of the graph's rows. A block is a
dense matrix with a row for each node. Arrays hold this shard's rows unless a docstring says that
they are global. A function that "communicates" must be called by all ranks, in the same order.

The letters are the paper's: W has the edge weights, D the degrees, and L = D − W is the Laplacian.
"""

from l1dist.linalg import kernels  # noqa: F401  # before any kernel is defined

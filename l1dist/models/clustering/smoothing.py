"""Averaging features over the graph, which removes much of the noise inside a cluster."""

import numpy as np

from l1dist.linalg.lanes import WIDTH
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray

STEPS = 4
# Clusters of fewer nodes are averaged less in proportion, or they would blur into each other.
BLURRED_BELOW = 40


def step_size(nodes: float, k: int) -> float:
    """Return how far a step moves toward the neighbours' mean, if `nodes` form k clusters."""
    return min(1.0, nodes / k / BLURRED_BELOW)


def own_share(nodes: float, k: int) -> float:
    """Return about how much of a node's own features is left in its smoothed ones."""
    left_by_a_step = 1 - step_size(nodes, k)
    return float(np.mean(left_by_a_step ** np.arange(STEPS + 1)))


def smooth(graph: ShardGraph, rate: Array, Z: Array) -> None:
    """Replace Z, in place, by its mean over a few steps of Z ← Z − diag(rate) L Z. Communicates."""
    no_shift = np.zeros(graph.n, np.float32)
    rate = rate.astype(np.float32)[:, None]
    for start in range(0, Z.shape[1], WIDTH):
        columns = slice(start, start + WIDTH)
        X = Z[:, columns].astype(np.float32)
        total = X.copy()
        buffer = np.empty_like(X)
        for _ in range(STEPS):
            step = graph.product(X, no_shift, out=buffer)
            step *= rate
            X -= step
            total += X
        total /= STEPS + 1
        if Z.dtype == np.int8:
            np.rint(total, out=total)
        Z[:, columns] = total

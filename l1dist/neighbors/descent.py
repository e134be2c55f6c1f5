"""Neighbours among the points of one cell, by pynndescent from a good first guess.

The guess compares each point with the few leaves nearest to it. That is dense work, and costs far
less than the rounds of descent that it saves.
"""

import threading
import warnings

import numpy as np

from l1dist.neighbors.clouds import Side, meet_leaves
from l1dist.neighbors.search import merge_lists

Array = np.ndarray

# The guess takes those of a point's nearest so many leaves that are in its cell.
GUESSED_LEAVES = 4
# pynndescent's candidates a round. From a good guess, more cost far more than they find.
CANDIDATES = 10

# pynndescent runs under numba's workqueue layer, which aborts the process if two threads enter.
_one_search_at_a_time = threading.Lock()


def search_cell(side: Side, starts: Array, near: Array, seed: int) -> None:
    """Improve lists that have met their own leaves. `near` has each point's nearest, own first."""
    others = near[:, 1:GUESSED_LEAVES]
    who, slot = np.nonzero((others >= 0) & (others < len(starts) - 1))
    mutual = bool(side.cloud.scale) or side.cloud.siftable  # where it costs no second comparison
    meet_leaves(side, side, starts, who, others[who, slot], mutual=mutual)
    if len(starts) > 2 and len(side.cloud) > 2 * side.index.shape[1]:
        descend(side, seed)


def descend(side: Side, seed: int) -> None:
    """Offer each list its neighbours' neighbours. The points' names are their positions."""
    rows = np.arange(len(side.cloud), dtype=np.int32)
    with _one_search_at_a_time, warnings.catch_warnings():
        import pynndescent

        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        # One thread, because the answer depends on the thread count. One array type, because
        # each other one compiles for a minute. One round, since it starts near the end.
        found, lengths = pynndescent.NNDescent(
            np.require(side.cloud.points, np.float32, ["C", "W"]),
            n_neighbors=side.index.shape[1] + 1,  # it lists each point as its own first neighbour
            init_graph=np.column_stack([rows, side.index]),
            init_dist=np.pad(side.distance, ((0, 0), (1, 0))),
            max_candidates=CANDIDATES,
            n_iters=1,
            n_jobs=1,
            random_state=seed,
        ).neighbor_graph
    found[found == rows[:, None]] = -1
    merge_lists(side.index, side.distance, rows, found, np.square(lengths))

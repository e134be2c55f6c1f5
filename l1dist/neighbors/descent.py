"""Neighbours among the points of one cell, by pynndescent from a good first guess.

The guess compares each point with the few leaves nearest to it. That is dense work, and costs far
less than the rounds of descent that it saves.
"""

import threading
import warnings

import numpy as np

from l1dist.neighbors.point_sets import NeighborLists, compare_leaves
from l1dist.neighbors.search import merge_lists

Array = np.ndarray

# The guess looks at this many of a point's nearest leaves, and uses those that are in its cell.
GUESSED_LEAVES = 4
# pynndescent's candidates a round. From a good guess, more cost far more than they find.
CANDIDATES = 10

# pynndescent runs under numba's workqueue layer, which aborts the process if two threads enter.
_one_search_at_a_time = threading.Lock()


def search_cell(lists: NeighborLists, leaf_starts: Array, nearest_leaves: Array, seed: int) -> None:
    """Improve, in place, the lists of a cell's points, which were compared with their own leaves.

    `nearest_leaves` has each point's own leaf first. Leaves are numbered from the cell's first, so
    those of other cells are out of range.
    """
    leaf_count = len(leaf_starts) - 1
    others = nearest_leaves[:, 1:GUESSED_LEAVES]
    query, slot = np.nonzero((others >= 0) & (others < leaf_count))
    # The rough kernel fills the lists of both ends for the price of one comparison.
    mutual = lists.point_set.compares_roughly(prefilter=True)
    compare_leaves(lists, lists, leaf_starts, query, others[query, slot], mutual=mutual)
    k = lists.index.shape[1]
    if leaf_count > 1 and len(lists.point_set) > 2 * k:
        descend(lists, seed)


def descend(lists: NeighborLists, seed: int) -> None:
    """Improve the lists in place by one round of NN-descent. Ids must be positions."""
    rows = np.arange(len(lists.point_set), dtype=np.int32)
    with _one_search_at_a_time, warnings.catch_warnings():
        import pynndescent

        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        # One thread, because the answer depends on the thread count. One array type, because
        # each other one compiles for a minute. One round, since it starts near the end.
        found, lengths = pynndescent.NNDescent(
            np.require(lists.point_set.points, np.float32, ["C", "W"]),
            n_neighbors=lists.index.shape[1] + 1,  # it lists each point as its own first neighbour
            init_graph=np.column_stack([rows, lists.index]),
            init_dist=np.pad(lists.distance, ((0, 0), (1, 0))),
            max_candidates=CANDIDATES,
            n_iters=1,
            n_jobs=1,
            random_state=seed,
        ).neighbor_graph
    found[found == rows[:, None]] = -1
    merge_lists(lists.index, lists.distance, rows, found, np.square(lengths))

"""Approximate neighbours among the points of one cell, by pynndescent from a good first guess.

The guess cuts the cell into patches, and compares each point with the few patches nearest to it.
That is dense matrix work, and costs far less than the rounds of descent that it saves.
"""

import threading
import warnings

import numpy as np

from l1dist.knn.cells import group_means
from l1dist.knn.search import compare, empty_lists, exact_search, merge_lists, recall
from l1dist.shard.partition import group_by

Array = np.ndarray

# Each cell checks its lists against exact search on a few rows, and goes on with more effort while
# they hold less than this share, as they do for data of high intrinsic dimension.
WANTED_RECALL = 0.96
CHECKED_ROWS = 96
# The length of pynndescent's lists, and its candidates a round, as multiples of k.
EFFORTS = ((1, 1), (1, 2), (1.5, 2.5), (2, 3), (4, 6))
MOST_CANDIDATES = 60
# Below this many points brute force is faster.
SMALLEST_APPROXIMATE = 2_000
PATCH_ROWS = 200
# A point visits as many patches, within these bounds, as hold this share of the checked rows'
# true neighbours. Descent finds the rest more cheaply.
VISITS, GUESSED_RECALL = (4, 8), 0.95

# pynndescent runs under numba's workqueue layer, which aborts the process if two threads enter.
_one_search_at_a_time = threading.Lock()


def approximate_search(points: Array, k: int, seed: int) -> tuple[Array, Array]:
    """The k nearest other points to each point. Points must be distinct, and in locality order."""
    n = len(points)
    if n < max(SMALLEST_APPROXIMATE, 16 * k):
        return exact_search(points, points, k, np.arange(n))
    checked = np.arange(0, n, n // CHECKED_ROWS)
    nearest, truth = exact_search(points[checked], points, k, checked)
    unit = max(k, 10)  # shorter lists would leave descent too little to go by
    index, distance = empty_lists(n, unit + 1)
    compare(points, points, _visits(points, checked, nearest), np.arange(n), index, distance)
    for length, candidates in EFFORTS:
        effort = int(length * unit), min(int(candidates * unit), MOST_CANDIDATES)
        index, distance = _nn_descent(points, index, distance, *effort, seed)
        if recall(distance[checked, :k], truth) >= WANTED_RECALL:
            break
    return index[:, :k], distance[:, :k]


def _visits(points: Array, checked: Array, nearest: Array) -> list[tuple[Array, Array]]:
    """Pairs of some points and a patch to compare them with. Each point meets its own first."""
    n = len(points)
    centres = group_means(points, np.arange(n) // PATCH_ROWS)
    for start in range(2):  # steps of k-means, each on a quarter of the points
        some = points[start::4]
        centres = group_means(some, exact_search(some, centres, 1)[0][:, 0])
    patches = exact_search(points, centres, min(VISITS[1], len(centres)))[0]
    held = (patches[nearest, :1] == patches[checked, None]).mean(axis=(0, 1))
    others = patches[:, 1 : max(VISITS[0], int((held.cumsum() < GUESSED_RECALL).sum()) + 1)]
    members, width = group_by(patches[:, 0], len(centres)), max(others.shape[1], 1)
    guests = [places // width for places in group_by(others.ravel(), len(centres))]
    return [*zip(members, members, strict=True), *zip(guests, members, strict=True)]


def _nn_descent(
    points: Array, index: Array, distance: Array, length: int, candidates: int, seed: int
) -> tuple[Array, Array]:
    """Better lists of the given length."""
    with _one_search_at_a_time, warnings.catch_warnings():
        import pynndescent

        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        # One thread, because the answer depends on the thread count. One array type, because
        # each other one compiles for a minute. It stops early, since it starts near the end.
        found, lengths = pynndescent.NNDescent(
            np.require(points, np.float32, ["C", "W"]),
            n_neighbors=length + 1,  # it lists each point as its own first neighbour
            init_graph=index,
            init_dist=distance,
            max_candidates=candidates,
            delta=0.1,
            n_jobs=1,
            random_state=seed,
        ).neighbor_graph
    rows = np.arange(len(points))
    found[found == rows[:, None]] = -1
    index, distance = empty_lists(len(points), length)
    merge_lists(index, distance, rows, found, np.square(lengths))  # it can repeat a neighbour
    return index, distance

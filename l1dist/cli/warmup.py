"""`l1dist warmup`, which fills numba's cache by running every kind of job on made-up rows."""

import logging
import warnings
from dataclasses import replace

import numpy as np
import pyarrow as pa

from l1dist.estimators import L1LabelPropagation, L1SpectralClustering
from l1dist.models.methods import METHODS
from l1dist.neighbors import descent, eight_bit, leaves, terms
from l1dist.neighbors.point_sets import NeighborLists, PointSet, roughly_nearest
from l1dist.neighbors.space import Space

log = logging.getLogger("l1dist")


def warm_up() -> None:
    """Compile every kernel that a job can need."""
    random = np.random.default_rng(0)
    log.info("compiling the solvers")
    logging.disable(logging.WARNING)  # the warnings would be about the made-up rows
    try:
        with warnings.catch_warnings(action="ignore"):
            _run_solvers(random)
    finally:
        logging.disable(logging.NOTSET)
    texts = pa.array(["a text"], pa.large_string())
    terms.hashed_terms(texts)
    terms.text_hashes(texts)
    log.info("compiling pynndescent, which takes a few minutes the first time")
    _run_searches(random)


def _run_solvers(random: np.random.Generator) -> None:
    # These shapes reach the code for tiny components, and for rows that are far from every label.
    long_strip = random.random((1500, 2)) * [500, 1]
    far_group = random.normal(-99, 1, (11, 2))
    X = np.vstack([long_strip, far_group])
    labels_at_ends = np.full(len(X), -1)
    labels_at_ends[long_strip[:, 0].argmin()] = 0
    labels_at_ends[long_strip[:, 0].argmax()] = 1
    many_classes = np.arange(len(X)) // 10 % 100

    for method in METHODS["cluster"]:
        L1SpectralClustering(2, method=method.name, max_iter=2).fit(X).predict(X[:2])
    for method in METHODS["label"]:
        L1LabelPropagation(method=method.name, max_iter=2).fit(X, labels_at_ends)
    for clusters in (40, "auto"):
        L1SpectralClustering(clusters, max_iter=2).fit(X)
    L1LabelPropagation(max_iter=2).fit(X, many_classes).predict(X[:2])


def _run_searches(random: np.random.Generator) -> None:
    """Search one cell of 8-bit points, and one of 32-bit points."""
    X = random.normal(size=(20_000, 96))
    space = Space.fit(X, np.zeros(96), np.ones(96), np.zeros((0, 0)), cosine=True)
    rounding_space = replace(space, step=np.array(0.02), rough=np.array(0.5))
    _search_cell(rounding_space(X))
    _search_cell(PointSet(X[:2000, :8].astype(np.float32), 0))


def _search_cell(point_set: PointSet) -> None:
    centres = point_set.like(leaves.first_centres(point_set))
    # All centres form one group, and every point searches that group.
    group_starts = np.array([0, len(centres)])
    groups_to_search = np.zeros((len(point_set), 1), np.int32)
    nearest = roughly_nearest(point_set, centres, group_starts, groups_to_search, 4)
    eight_bit.squares(point_set.points, centres.points, nearest)
    order = np.argsort(nearest[:, 0])
    leaf_starts = np.searchsorted(nearest[order, 0], np.arange(len(centres) + 1))
    descent.search_cell(
        NeighborLists.numbered(point_set.take(order), 10), leaf_starts, nearest[order], 0
    )

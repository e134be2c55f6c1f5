"""Filling numba's cache, by running every kind of job once on made-up rows."""

import logging
import warnings
from dataclasses import replace

import numpy as np

from l1dist.estimators import L1LabelPropagation, L1SpectralClustering
from l1dist.models.methods import METHODS
from l1dist.neighbors import descent, eight_bit, leaves
from l1dist.neighbors.clouds import Cloud, Side, roughly_nearest
from l1dist.neighbors.space import Space

log = logging.getLogger("l1dist")


def warm_up() -> None:
    random = np.random.default_rng(0)
    log.info("compiling the solvers")
    # Far groups and a long thin one, so that crumbs are set aside and far rows filled.
    X = np.vstack([random.random((1500, 2)) * [500, 1], random.normal(-99, 1, (11, 2))])
    y = np.full(len(X), -1)
    y[[X[:1500, 0].argmin(), X[:, 0].argmax()]] = 0, 1
    logging.disable(logging.WARNING)  # about this made-up data
    try:
        with warnings.catch_warnings(action="ignore"):
            for method in (method.name for method in METHODS["cluster"]):
                L1SpectralClustering(2, method=method, max_iter=2).fit(X).predict(X[:2])
            for method in (method.name for method in METHODS["label"]):
                L1LabelPropagation(method=method, max_iter=2).fit(X, y)
            for count in (40, "auto"):
                L1SpectralClustering(count, max_iter=2).fit(X)
            L1LabelPropagation(max_iter=2).fit(X, np.arange(len(X)) // 10 % 100).predict(X[:2])
    finally:
        logging.disable(logging.NOTSET)
    log.info("compiling pynndescent, which takes a few minutes the first time")
    X = random.normal(size=(20_000, 96))
    space = Space.fit(X, np.zeros(96), np.ones(96), np.zeros((0, 0)), cosine=True)
    rounded = replace(space, step=np.array(0.02), rough=np.array(0.5))(X)
    for cloud in (rounded, Cloud(X[:2000, :8].astype(np.float32), 0)):
        centres = cloud.like(leaves.first_centres(cloud))
        everywhere = np.array([0, len(centres)]), np.zeros((len(cloud), 1), np.int32)
        near = roughly_nearest(cloud, centres, *everywhere, 4)
        eight_bit.squares(cloud.points, centres.points, near)
        order = np.argsort(near[:, 0])
        starts = np.searchsorted(near[order, 0], np.arange(len(centres) + 1))
        descent.search_cell(Side.numbered(cloud.take(order), 10), starts, near[order], 0)

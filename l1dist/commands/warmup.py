"""Filling numba's cache, by running every kind of job once on made-up rows."""

import logging
import warnings

import numpy as np

from l1dist.estimators import L1LabelPropagation, L1SpectralClustering
from l1dist.knn.descent import approximate_search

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
            for method in ("multilevel", "paper"):
                L1SpectralClustering(2, method=method, max_iter=2).fit(X).predict(X[:2])
            for method in ("spread", "paper"):
                L1LabelPropagation(method=method, max_iter=2).fit(X, y)
    finally:
        logging.disable(logging.NOTSET)
    log.info("compiling pynndescent, which takes a few minutes the first time")
    approximate_search(random.random((20_000, 4), np.float32), 10, 0)

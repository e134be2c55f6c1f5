"""The cluster job as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from l1dist.estimators.base import GraphEstimator
from l1dist.estimators.validation import checked_input

Array = np.ndarray


class L1SpectralClustering(ClusterMixin, GraphEstimator):
    """Clustering that minimises the ℓ1 variation of Q over a graph, subject to QᵀDQ = I.

    A NumPy array is handled in this process, and a Dask array on the current client.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
    min_cluster_size : int or None, default=None
        With "auto", the fewest rows of a cluster; None follows the number of rows.
    n_neighbors : int, default=10
    metric : {"euclidean", "cosine"}, default="euclidean"
    affinity : {"nearest_neighbors", "precomputed"}, default="nearest_neighbors"
        With "precomputed", `fit` takes a sparse (n, n) matrix of weights, and `predict` the
        (m, n) weights from new rows to those.
    method : {"auto", "multilevel", "paper"}, default="auto"
        "auto" uses the features as well as the graph, and is "multilevel" on a precomputed one.
    scale : bool, default=False
    pca : int or None, default=None
        Standardise the features, and reduce them to this many dimensions, before the search.
    recall : float or None, default=None
        The share of true neighbours that the search aims for.
    max_iter : int or None, default=None
        The most IRLS steps; None is the method's own, and 0 switches the ℓ1 steps off.
    tol : float or None, default=None
        Stop when a step changes the labels, or the objective ("paper"), by less.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    labels_ : (n,) int32
        −1 only for nodes of a precomputed graph in components too small to be clusters.
    embedding_ : (n, n_clusters)
        Q. Duplicate rows count once in D, and rows that were set aside are 0. None past both
        1,000 clusters and 2²⁷ values.
    confidence_ : (n,)
    levels_ : (n, levels) int32
        Nested clusterings, coarsest first, of which one is `labels_`. Only "auto" finds several.
    objective_history_ : (n_iter_,)
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        min_cluster_size: int | None = None,
        n_neighbors: int = 10,
        metric: str = "euclidean",
        affinity: str = "nearest_neighbors",
        method: str = "auto",
        scale: bool = False,
        pca: int | None = None,
        recall: float | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.min_cluster_size = min_cluster_size
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.affinity = affinity
        self.method = method
        self.scale = scale
        self.pca = pca
        self.recall = recall
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X, and return the estimator. `y` is ignored."""
        X = checked_input(self, X, fitting=True)
        arrays = self._run_job("cluster", X, None).arrays
        self.labels_ = arrays["labels"]
        self.embedding_ = arrays.get("scores")
        self.levels_ = arrays.get("levels", self.labels_[:, None].copy())
        return self

    def predict(self, X: Any) -> Array:
        """Return the cluster of each new row, by a vote of its nearest fitted rows."""
        return self._predict_arrays(X)["labels"]

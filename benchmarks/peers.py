"""The libraries that l1dist is compared with, and the graph that the graph methods share.

A clustering peer takes (X, W, clusters, seed). A labelling peer takes (X, W, given, shares),
where −1 in `given` is unlabelled. Both return one integer a row. Each imports its own library,
so that l1dist can be measured without them.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

NEIGHBORS = 10
WEIGHT_FLOOR = 0.001


def reference_graph(X: np.ndarray) -> sparse.csr_array:
    """Join each row to its 10 exact neighbours by max(exp(−d²/(σᵢσⱼ)), 0.001), then (W + Wᵀ)/2.

    σ is the distance to the tenth neighbour.
    """
    distances, neighbors = NearestNeighbors(n_neighbors=NEIGHBORS).fit(X).kneighbors()
    return weights_of(neighbors, distances)


def weights_of(neighbors: np.ndarray, distances: np.ndarray) -> sparse.csr_array:
    sigma = np.maximum(distances[:, -1].astype(np.float64), 1e-12)
    weights = np.exp(-(distances**2) / (sigma[:, None] * sigma[neighbors]))
    starts = np.arange(0, neighbors.size + 1, NEIGHBORS, dtype=np.int32)
    W = sparse.csr_array(
        (np.maximum(weights, WEIGHT_FLOOR).ravel(), neighbors.ravel().astype(np.int32), starts),
        shape=(len(neighbors),) * 2,
    )
    return (W + W.T) / 2


def sklearn_spectral(X, W, clusters, seed):
    from sklearn.cluster import SpectralClustering

    np.random.seed(seed)  # pyamg draws from the global state
    model = SpectralClustering(
        clusters, affinity="precomputed", eigen_solver="amg", random_state=seed
    )
    return model.fit_predict(sparse.csr_matrix(W))


def dask_ml_spectral(X, W, clusters, seed):
    """Nyström spectral clustering, with the kernel's width fitted to the data.

    The default gamma of 1 makes the kernel vanish on unscaled rows, so this uses
    scikit-learn's "scale" rule.
    """
    from dask_ml.cluster import SpectralClustering

    gamma = 1 / float(X.var(axis=0).sum())
    model = SpectralClustering(clusters, gamma=gamma, random_state=seed, persist_embedding=True)
    return np.asarray(model.fit(_chunked(X)).labels_)


def dask_ml_kmeans(X, W, clusters, seed):
    from dask_ml.cluster import KMeans

    return np.asarray(KMeans(clusters, random_state=seed).fit(_chunked(X)).labels_)


def leiden(X, W, clusters, seed):
    """Modularity at the default resolution; Leiden chooses the number of clusters itself."""
    import igraph
    import leidenalg

    upper = sparse.triu(W, 1).tocoo()
    graph = igraph.Graph(W.shape[0], np.column_stack([upper.row, upper.col]))
    partition = leidenalg.find_partition(
        graph, leidenalg.ModularityVertexPartition, weights=upper.data.tolist(), seed=seed
    )
    return np.array(partition.membership)


def laplace(X, W, given, shares):
    import graphlearning

    return _graphlearning(graphlearning.ssl.laplace, W, given)


def poisson(X, W, given, shares):
    import graphlearning

    return _graphlearning(graphlearning.ssl.poisson, W, given, solver=_poisson_solver(W))


def poisson_mbo(X, W, given, shares):
    import graphlearning

    model = graphlearning.ssl.poisson_mbo
    return _graphlearning(model, W, given, class_priors=shares, solver=_poisson_solver(W))


def label_spreading(X, W, given, shares):
    from sklearn.semi_supervised import LabelSpreading

    # The default alpha of 0.2 hardly leaves the labelled rows; 0.99 is the method's own paper's.
    model = LabelSpreading(kernel=lambda *_: sparse.csr_matrix(W), alpha=0.99, max_iter=1000)
    return model.fit(np.zeros((len(given), 1)), given).transduction_


def logistic_regression(X, W, given, shares):
    from sklearn.linear_model import LogisticRegression

    # One scale for all columns: standardising each would amplify the minor principal components.
    X = (X - X.mean(axis=0)) / np.sqrt(X.var(axis=0).mean())
    return LogisticRegression(max_iter=1000).fit(X[given >= 0], given[given >= 0]).predict(X)


def _chunked(X):
    import dask.array

    return dask.array.from_array(np.asarray(X, dtype=np.float64), chunks=(20_000, -1))


def _poisson_solver(W):
    """The default solver, except on a graph in pieces, where its system has no solution."""
    return "conjugate_gradient" if connected_components(W)[0] == 1 else "gradient_descent"


def _graphlearning(model, W, given, **options):
    """Fit without the isolated nodes, whose zero degree GraphLearning would divide by."""
    joined = np.flatnonzero(W.sum(axis=1) > W.diagonal())
    rows = np.flatnonzero(given[joined] >= 0)
    fitted = model(sparse.csr_matrix(W[joined][:, joined]), **options)
    labels = given.copy()
    labels[joined] = fitted.fit_predict(rows, given[joined][rows])
    return labels


CLUSTERING = {
    "sklearn-spectral": sklearn_spectral,
    "dask-ml-spectral": dask_ml_spectral,
    "dask-ml-kmeans": dask_ml_kmeans,
    "leiden": leiden,
}
LABELLING = {
    "laplace": laplace,
    "poisson": poisson,
    "poisson-mbo": poisson_mbo,
    "label-spreading": label_spreading,
    "logistic": logistic_regression,
}

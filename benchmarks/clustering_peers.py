"""The peers of `benchmarks.clustering`.

Each takes the rows, their exact neighbours and the true number of classes, and returns a label a
row, where −1 is none. Each imports its own library.
"""

import numpy as np
from scipy import sparse
from sklearn import cluster

NEIGHBOURS = 15


def neighbours(X):
    """Each row's distances to its nearest other rows, and those rows."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=NEIGHBOURS).fit(X).kneighbors()


def _distances(found):
    """The symmetric sparse matrix of them."""
    distances, rows = found
    starts = np.arange(len(rows) + 1) * NEIGHBOURS
    D = sparse.csr_matrix(
        (distances.ravel().astype(float) + 1e-9, rows.ravel(), starts), (len(rows),) * 2
    )
    return D.maximum(D.T)


def k_means(X, found, classes):
    return cluster.KMeans(classes, n_init=3, random_state=0).fit_predict(X)


def leiden(X, found, classes):
    """Modularity, on the unweighted graph."""
    import igraph
    import leidenalg

    graph = igraph.Graph(len(X), np.column_stack(sparse.triu(_distances(found)).nonzero()))
    partition = leidenalg.find_partition(graph, leidenalg.ModularityVertexPartition, seed=0)
    return np.array(partition.membership)


def evoc(X, found, classes):
    from evoc import EVoC

    return EVoC(random_state=0).fit_predict(X)


def hdbscan(X, found, classes):
    """On the neighbour graph, since all pairs take minutes. Very long edges connect its parts."""
    D = _distances(found)
    D = D.maximum(_chain(D) * 10 * D.max())
    model = cluster.HDBSCAN(NEIGHBOURS, min_samples=5, metric="precomputed", copy=False)
    return model.fit_predict(D)


def _chain(D):
    """Edges that join the components of D."""
    firsts = np.unique(sparse.csgraph.connected_components(D)[1], return_index=True)[1]
    links = sparse.csr_matrix((np.ones(len(firsts) - 1), (firsts[:-1], firsts[1:])), D.shape)
    return links + links.T


def _agglomerative(linkage):
    def peer(X, found, classes):
        D = _distances(found)
        model = cluster.AgglomerativeClustering(
            classes, connectivity=D + _chain(D), linkage=linkage
        )
        return model.fit_predict(X)

    return peer


def faiss_k_means(X, found, classes):
    import faiss

    model = faiss.Kmeans(X.shape[1], classes, niter=10, seed=0, min_points_per_centroid=1)
    model.train(X)
    return model.assign(X)[1]


PEERS = {
    "k-means": k_means,
    "Leiden": leiden,
    "EVoC": evoc,
    "HDBSCAN": hdbscan,
    "Ward": _agglomerative("ward"),
    "average": _agglomerative("average"),
    "faiss k-means": faiss_k_means,
}

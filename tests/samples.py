"""Small made-up inputs, and ways to look at results, shared by the tests."""

import numpy as np
import zarr
from scipy import sparse
from sklearn.neighbors import kneighbors_graph


def blobs(rows=600, centres=3, features=5, spread=1.0, seed=0):
    """Shuffled Gaussian blobs 12 apart, and each row's blob. With `spread` near 3 they touch."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(rows) % centres)
    means = np.eye(centres, features) * 12 / np.sqrt(2)
    return means[y] + spread * random.standard_normal((rows, features)), y


def few_labels(y, each=5):
    """y with all but the first `each` rows of every class unlabelled."""
    given = np.full(len(y), -1)
    for name in np.unique(y):
        given[np.flatnonzero(y == name)[:each]] = name
    return given


def knn_weights(X, k=6):
    """A plain symmetric kNN graph with Gaussian weights."""
    W = sparse.csr_array(kneighbors_graph(X, k, mode="distance"))
    W.data = np.exp(-((W.data / W.data.mean()) ** 2))
    return sparse.csr_array((W + W.T) / 2)


def save(path, values, **options):
    """Store an array as Zarr, and return its path as text."""
    zarr.create_array(str(path), data=np.asarray(values), overwrite=True, **options)
    return str(path)


def read(result, name="labels"):
    return zarr.open_group(str(result), mode="r")[name][:]


def embeddings(rows, topics=6, seed=0):
    """Unit rows of 128 features that vary in 20 directions around their topics; their topics."""
    fixed, random = np.random.default_rng(99), np.random.default_rng(seed)
    turn, means = fixed.standard_normal((20, 128)), 1.4 * fixed.standard_normal((50, 20))
    y = random.permutation(np.arange(rows) % topics)
    X = (means[y] + random.standard_normal((rows, 20))) @ turn
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


def recall_of(W, X, k=10):
    """The share of the rows' true neighbours that are edges of W."""
    true = kneighbors_graph(X, k)
    return (W.multiply(true) > 0).sum() / true.nnz

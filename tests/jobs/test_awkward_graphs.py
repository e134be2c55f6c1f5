"""Graphs that the user supplies."""

import numpy as np
import pytest
from scipy import sparse

import l1dist
from tests.doors import same_groups, table
from tests.samples import blobs, few_labels, knn_weights, read

X, y = blobs(300)
W = knn_weights(X)


def npz(jobs, matrix):
    sparse.save_npz(path := jobs.path(".npz"), matrix)
    return path


@pytest.mark.parametrize("method", ["spread", "paper"])
def test_what_no_label_reaches_is_unknown(jobs, method):
    graph = sparse.block_diag([W, sparse.csr_array((1, 1))])
    given = np.append(np.where(y == 2, -1, few_labels(y)), -1)
    labels = jobs.label(npz(jobs, graph), given, method=method)
    assert (labels == np.append(np.where(y == 2, -1, y), -1)).all()
    assert ((read(jobs.output, "confidence") == 0) == (labels == -1)).all()
    assert jobs.summary["unknown"] == 101
    assert "101 rows" in jobs.warnings


def test_a_blob_of_features_with_no_label_is_novel_and_on_the_graph_alone_unknown(jobs):
    given = np.where(y == 2, -1, few_labels(y))
    labels = jobs.label(X, given)
    assert (labels == y)[y < 2].all()
    assert jobs.summary["unknown"] == 0
    novelty, confidence = read(jobs.output, "novelty"), read(jobs.output, "confidence")
    assert np.median(novelty[y == 2]) > np.quantile(novelty[y < 2], 0.99)
    assert confidence[y == 2].mean() < confidence[y < 2].mean() - 0.15
    labels = jobs.label(X, given, method="spread")
    assert (labels == np.where(y == 2, -1, y)).all()
    assert not read(jobs.output, "confidence")[y == 2].any()
    assert jobs.summary["unknown"] == 100


def test_an_isolated_node_is_in_no_cluster(jobs):
    labels = jobs.cluster(npz(jobs, sparse.block_diag([W, sparse.csr_array((1, 1))])))
    assert same_groups(labels[:-1], y)
    assert labels[-1] == -1
    assert jobs.summary["unknown"] == 1


@pytest.mark.parametrize("method", ["spread", "paper"])
def test_a_long_path_splits_in_the_middle(jobs, method):
    path = sparse.diags_array([np.ones(999)] * 2, offsets=[-1, 1])
    labels = jobs.label(npz(jobs, path), table([0, 999], "ab"), method=method)
    assert labels.min() == 0
    assert (np.diff(labels) >= 0).all()
    assert abs((labels == 0).sum() - 500) <= 10


def test_an_asymmetric_graph_is_symmetrised_with_a_warning(jobs):
    stored = jobs.graph(npz(jobs, sparse.triu(W)))
    assert "asymmetric" in jobs.warnings
    np.testing.assert_allclose(stored.toarray(), W.toarray() / 2, rtol=1e-6, atol=1e-12)


def test_self_loops_are_dropped_with_a_warning(jobs):
    assert same_groups(jobs.cluster(npz(jobs, W + sparse.eye_array(300))), y)
    assert "300 self-loops" in jobs.warnings
    assert not l1dist.read_graph(jobs.output).diagonal().any()


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr"])
def test_every_sparse_format_is_read_as_it_is(jobs, form):
    counts = sparse.csr_matrix(W > 0).astype(np.uint8) * 200
    assert not (jobs.graph(npz(jobs, counts.asformat(form))) != counts).nnz
    assert not jobs.warnings


@pytest.mark.parametrize(("value", "cause"), [(-1, "1 negative"), (np.nan, "1 NaN or infinite")])
def test_a_bad_weight_is_refused(jobs, value, cause):
    graph = W.copy()
    graph.data[graph.indptr[42]] = value
    with jobs.refused(cause, "42"):
        jobs.cluster(npz(jobs, graph))


@pytest.mark.parametrize(
    ("matrix", "cause"),
    [(sparse.csr_array(X), "square"), (sparse.csr_array((9, 9)), "no edges"), (W * 1j, "real")],
    ids=["features", "empty", "complex"],
)
def test_a_matrix_that_is_no_graph_is_refused(jobs, matrix, cause):
    with jobs.refused(cause):
        jobs.cluster(npz(jobs, matrix))


def test_search_options_that_a_graph_cannot_honour_are_refused(jobs):
    with jobs.refused("pca", "graph already", exit_code=2):
        jobs.cluster(npz(jobs, W), pca=2)
    jobs.graph(X, metric="cosine")
    store = jobs.output
    with jobs.refused("metric", "graph already", exit_code=2):
        jobs.cluster(store, metric="euclidean")
    assert (jobs.cluster(store, metric="cosine") == jobs.cluster(X, metric="cosine")).all()


def test_a_given_graph_cannot_predict(jobs):
    jobs.cluster(npz(jobs, W))
    with jobs.refused("given graph"):
        jobs.predict(jobs.output, X)

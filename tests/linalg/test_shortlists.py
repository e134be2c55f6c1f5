"""Shortlists, against dense blocks."""

import numpy as np
import pytest

from l1dist.linalg import shortlists
from l1dist.linalg.shortlists import Shortlist
from tests.samples import blobs, knn_weights
from tests.shards import laplacian, on_shards, sharded, variation

N, C = 120, 9
W = knn_weights(blobs(N, spread=3)[0])
RANDOM = np.random.default_rng(0)
LISTED = Shortlist(C, RANDOM.random((N, C)).argsort(axis=1)[:, :4].astype(np.int32))
Z = RANDOM.random((N, 4), np.float32)
DENSE = LISTED.dense(Z)


@on_shards
def test_products_and_variation_are_the_dense_ones_on_the_listed_slots(shards):
    def program(graph, rows):
        listed = LISTED[rows].on(graph)
        product = listed.product(Z[rows], np.ones(graph.n, np.float32))
        return product, listed.reweight(Z[rows], 0.1, np.empty_like(graph.weights))

    products, variations = zip(*sharded(W, shards, program, np.float32), strict=True)
    expected = np.take_along_axis(laplacian(W) @ DENSE + DENSE, LISTED.ids, axis=1)
    assert np.allclose(np.vstack(products), expected, atol=1e-5)
    assert sum(variations) == pytest.approx(variation(W, DENSE, 0.1), rel=1e-5)


@on_shards
def test_cg_solves_each_class_on_the_nodes_that_list_it(shards):
    def program(graph, rows):
        Q = np.zeros_like(Z[rows])
        shortlists.solve(LISTED[rows].on(graph), np.ones(graph.n, np.float32), Z[rows], Q, 50)
        return Q

    Q = LISTED.dense(np.vstack(sharded(W, shards, program, np.float32)))
    A = laplacian(W).toarray() + np.eye(N)
    for k in range(C):
        nodes = np.flatnonzero((LISTED.ids == k).any(axis=1))
        exact = np.linalg.solve(A[np.ix_(nodes, nodes)], DENSE[nodes, k])
        assert np.allclose(Q[nodes, k], exact, atol=5e-3)


@on_shards
def test_a_sweep_keeps_the_largest_classes(shards):
    def program(graph, rows):
        kept, values = shortlists.swept(graph, LISTED[rows], Z[rows], 3)
        return kept.dense(values)

    full = W @ DENSE
    expected = np.where(full >= np.sort(full, axis=1)[:, -3:-2], full, 0)
    assert np.allclose(np.vstack(sharded(W, shards, program, np.float32)), expected, atol=1e-5)


def test_a_short_row_is_filled_up_with_distinct_classes():
    kept, values = shortlists.merged([(LISTED, Z), (LISTED, Z)], 7)
    assert np.allclose(kept.dense(values), 2 * DENSE)
    assert (np.diff(np.sort(kept.ids, axis=1), axis=1) > 0).all()

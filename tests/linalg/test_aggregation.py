import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from l1dist.linalg.aggregation import GROUP_SIZE, aggregate, contract


def random_graph(n, seed, density=0.1):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((n, n)) * (rng.random((n, n)) < density), 1)
    return sparse.csr_array(upper + upper.T, dtype=np.float32)


def groups_of(W, volume, start, stop, seed=0):
    return aggregate(W.indptr, W.indices, W.data, volume, start, stop, seed)


def total_variation(W, Q):
    edges = W.tocoo()
    return edges.data @ np.linalg.norm(Q[edges.row] - Q[edges.col], axis=1) / 2


@settings(derandomize=True, deadline=None, max_examples=50)
@given(n=st.integers(1, 40), count=st.integers(1, 12), seed=st.integers(0, 1000))
def test_contraction_preserves_total_variation(n, count, seed):
    W = random_graph(n, seed, density=0.3)
    rng = np.random.default_rng(seed)
    group = rng.integers(count, size=n, dtype=np.int32)
    Q = rng.normal(size=(count, 3))
    indptr, indices, weights = contract(W.indptr, W.indices, W.data, group, count)
    coarse = sparse.csr_array((weights, indices, indptr), shape=(count, count))
    assert total_variation(coarse, Q) == pytest.approx(total_variation(W, Q[group]), rel=1e-5)
    assert not coarse.diagonal().any()


def test_contraction_keeps_edges_to_halo_columns():
    W = sparse.csr_array(np.array([[0, 1, 2, 4], [1, 0, 8, 0]], np.float32))
    group = np.array([0, 0, 7, 3], np.int32)
    indptr, indices, weights = contract(W.indptr, W.indices, W.data, group, 1)
    assert (indptr.tolist(), indices.tolist(), weights.tolist()) == ([0, 2], [7, 3], [10, 4])


def test_groups_are_capped_and_numbered_from_zero():
    W = random_graph(300, 0)
    sizes = np.bincount(groups_of(W, W.sum(axis=1), 0, 300))
    assert 1 <= sizes.min() <= sizes.max() <= GROUP_SIZE
    assert len(sizes) < 100


def test_groups_depend_only_on_the_block():
    W = random_graph(300, 1)
    volume = W.sum(axis=1)
    alone = groups_of(W[100:220, 100:220], volume[100:220], 0, 120)
    np.testing.assert_array_equal(groups_of(W, volume, 100, 220), alone)


def test_a_faint_edge_does_not_join_heavy_nodes():
    W = sparse.csr_array(np.array([[0, 1], [1, 0]], np.float32))
    assert groups_of(W, np.array([1e3, 1e3]), 0, 2).tolist() == [0, 1]


def test_an_empty_shard_has_no_groups_and_no_edges():
    W = sparse.csr_array((0, 0), dtype=np.float32)
    group = groups_of(W, np.empty(0), 0, 0)
    assert len(group) == 0
    assert contract(W.indptr, W.indices, W.data, group, 0)[0].tolist() == [0]

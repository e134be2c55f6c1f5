import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import eigh, subspace_angles
from scipy.sparse.linalg import spsolve

from l1dist.linalg.aggregation import aggregate
from l1dist.linalg.cg import cg
from l1dist.linalg.hierarchy import coarsen, lift, multigrid
from l1dist.linalg.lobpcg import gram, lobpcg, noise
from tests.samples import blobs, knn_weights
from tests.shards import laplacian, on_shards, sharded, variation

W = knn_weights(blobs(240, spread=3)[0])
RANDOM = np.random.default_rng(0)


@on_shards
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 10, 16, 35])
def test_product_and_reweighting_match_their_formulas(shards, dtype, columns):
    X, shift = RANDOM.random((240, columns)).astype(dtype), RANDOM.random(240).astype(dtype)

    def program(graph, rows):
        weights = np.empty_like(graph.weights)
        return graph.product(X[rows], shift[rows]), graph.reweight(X[rows], 0.1, weights), weights

    products, values, weights = zip(*sharded(W, shards, program, dtype), strict=True)
    tol, edges = 100 * float(np.finfo(dtype).eps), W.tocoo()
    lengths = np.sqrt(np.square(X[edges.row] - X[edges.col]).sum(axis=1) + 0.01)
    assert np.allclose(np.vstack(products), laplacian(W) @ X + shift[:, None] * X, tol, tol)
    assert sum(values) == pytest.approx(variation(W, X, 0.1), rel=tol)
    assert np.allclose(np.concatenate(weights), edges.data / (2 * lengths), tol, 0)


@pytest.mark.parametrize("columns", [1, 5, 16, 19, 35])
def test_gram_matrices_match_their_formula(columns):
    X, Y = RANDOM.standard_normal((2, 240, columns)).astype(np.float32)

    def program(graph, rows):
        return gram(graph, X[rows], graph.degree, Y[rows])

    expected = X.T @ (W.sum(axis=1)[:, None] * Y)
    assert np.allclose(sharded(W, 2, program, np.float32)[0], expected, atol=1e-3)


@on_shards
def test_a_subgraph_has_the_edges_between_the_kept_nodes(shards):
    keep = RANDOM.random(240) < 0.5
    for part in sharded(W, shards, lambda graph, rows: graph.restrict(keep[rows]).gather()):
        assert np.array_equal(part.toarray(), W.toarray()[keep][:, keep])


@on_shards
def test_cg_agrees_with_scipy_and_leaves_a_zero_column_alone(shards):
    shift, B = RANDOM.random(240) / 10, RANDOM.standard_normal((240, 4)) * [1, 1e-6, 1e6, 0]

    def program(graph, rows):
        X = np.zeros_like(B[rows])
        assert cg(graph, shift[rows], B[rows].copy(), X, tol=1e-11, max_iter=500).residual <= 1e-11
        return X

    expected = spsolve(sparse.csc_array(laplacian(W) + sparse.diags_array(shift)), B)
    error = np.abs(np.vstack(sharded(W, shards, program)) - expected).max(axis=0)
    assert (error <= 1e-8 * np.abs(expected).max(axis=0)).all()


@on_shards
def test_multigrid_solves_what_the_diagonal_cannot(shards):
    rough = knn_weights(
        np.sort(RANDOM.random((6000, 2)) * [30, 1], axis=0) + RANDOM.random((6000, 2))
    )
    shift = np.full(6000, 1e-7)
    B = RANDOM.standard_normal((6000, 2))

    def program(graph, rows):
        X, U = np.zeros_like(B[rows]), shift[rows]
        plain = cg(graph, U, B[rows].copy(), X.copy(), tol=1e-9, max_iter=150)
        cg(graph, U, B[rows].copy(), X, tol=1e-9, max_iter=150, precondition=multigrid(graph, U))
        return X, plain.residual

    X, plain = zip(*sharded(rough, shards, program), strict=True)
    expected = spsolve(sparse.csc_array(laplacian(rough) + sparse.diags_array(shift)), B)
    assert np.abs(np.vstack(X) - expected).max() < 1e-5 * np.abs(expected).max()
    assert plain[0] > 1e-3


def lowest(W, shards, start, dtype=np.float64):
    def program(graph, rows):
        X = start(graph, rows).astype(dtype)
        return X, lobpcg(graph, graph.degree, X, tol=1e-7, max_iter=400)[0]

    X, values = zip(*sharded(W, shards, program, dtype), strict=True)
    X, D = np.vstack(X).astype(float), np.diag(W.sum(axis=1))
    assert np.abs(X.T @ D @ X - np.eye(X.shape[1])).max() < 1e-4
    return X, values[0], eigh(laplacian(W).toarray(), D)


@on_shards
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lobpcg_agrees_with_scipy(shards, dtype):
    X, values, (expected, vectors) = lowest(W, shards, lambda g, _: noise(g, 3, 0), dtype)
    assert np.allclose(values, expected[:3], atol=1e-5)
    assert subspace_angles(X, vectors[:, :3]).max() < 1e-2


@on_shards
def test_lobpcg_finds_repeated_eigenvalues(shards):
    ring = sparse.csr_array(np.roll(np.eye(20), 1, 0) + np.roll(np.eye(20), -1, 0))
    _, values, (expected, _) = lowest(
        sparse.block_diag([ring] * 3).tocsr(), shards, lambda g, _: noise(g, 7, 0)
    )
    assert np.allclose(values, expected[:7], atol=1e-9)


@on_shards
def test_lobpcg_recovers_from_a_start_of_rank_one(shards):
    _, values, (expected, _) = lowest(
        W, shards, lambda graph, _: np.ones((graph.n, 4)) * [1, 1, 0, 2]
    )
    assert np.allclose(values, expected[:4], atol=1e-9)


@on_shards
def test_lobpcg_copes_with_a_basis_wider_than_the_graph(shards):
    _, values, (expected, _) = lowest(
        knn_weights(RANDOM.random((8, 2)), 3), shards, lambda g, _: noise(g, 5, 0)
    )
    assert np.allclose(values, expected[:5], atol=1e-9)


def levels_of(W, shards):
    def program(graph, rows):
        levels = coarsen(graph, graph.degree.astype(float), 40, seed=3)
        top = levels[-1].graph
        return lift(levels, top.start + np.arange(top.n)), top.gather()

    group, tops = zip(*sharded(W, shards, program, np.float32), strict=True)
    return np.concatenate(group), tops[0]


@on_shards
def test_contraction_keeps_the_objective_and_is_the_same_on_any_shards(shards):
    group, top = levels_of(W, shards)
    Q = RANDOM.random((top.shape[0], 3))
    assert top.shape[0] <= 40
    assert variation(top, Q) == pytest.approx(variation(W, Q[group]), rel=1e-5)
    alone, same = levels_of(W, 1)
    assert np.array_equal(group, alone)
    assert np.array_equal(top.toarray(), same.toarray())


def test_a_star_still_contracts():
    star = sparse.csr_array((np.ones(599), (np.zeros(599, int), np.arange(1, 600))), (600, 600))
    assert levels_of(star + star.T, 2)[1].shape[0] <= 40


def test_multigrid_only_smooths_a_last_level_too_large_to_factorise(monkeypatch):
    monkeypatch.setattr("l1dist.linalg.hierarchy.MOST_DIRECT_NODES", 0)
    monkeypatch.setattr("l1dist.linalg.hierarchy.DIRECT_NODES", 40)
    monkeypatch.delattr("l1dist.linalg.hierarchy.splu")
    shift, B = np.full(240, 0.01), RANDOM.standard_normal((240, 2))

    def program(graph, rows):
        X, U = np.zeros_like(B[rows]), shift[rows]
        cg(graph, U, B[rows].copy(), X, tol=1e-9, max_iter=200, precondition=multigrid(graph, U))
        return X

    X = np.vstack(sharded(W, 2, program))
    assert np.allclose(laplacian(W) @ X + 0.01 * X, B, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="needs files with holes")
def test_kernels_reach_entries_past_two_to_the_31(tmp_path):
    """The rows start where those of a shard with billions of entries would; the rest is a hole."""
    skipped, X = 2**31 + 5, RANDOM.random((240, 3), np.float32)

    def far(name, values):
        array = np.memmap(tmp_path / name, values.dtype, "w+", shape=skipped + len(values))
        (tmp_path / name).unlink()
        array[skipped:] = values
        return np.asarray(array)

    (near,) = sharded(W, 1, lambda graph, _: graph, np.float32)
    indices, weights = far("indices", near.indices), far("weights", near.weights)
    graph = replace(near, indptr=near.indptr + skipped, indices=indices, weights=weights)
    assert np.array_equal(graph.product(X, graph.degree), near.product(X, near.degree))
    keep, volume = X[:, 0] < 0.5, near.degree.astype(float)
    assert (graph.restrict(keep).gather() != near.restrict(keep).gather()).nnz == 0
    groups = [aggregate(g.indptr, g.indices, g.weights, volume, 0, 240, 0) for g in (graph, near)]
    assert np.array_equal(*groups)

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

import l1dist
from l1dist.inputs import features
from l1dist.knn import cells
from tests.samples import blobs, few_labels, read, save


def graph_of(X, folder, **options):
    summary = l1dist.build_graph(
        save(folder / "x.zarr", X, chunks=(500, X.shape[1])),
        folder / "g.zarr",
        workers=0,
        overwrite=True,
        **options,
    )
    return l1dist.read_graph(folder / "g.zarr"), summary


@pytest.fixture
def approximate(monkeypatch):
    """Small data takes the path of large data: several blocks, and overlapping cells."""
    monkeypatch.setattr(cells, "is_small", lambda rows, dimensions: False)
    monkeypatch.setattr(cells, "SMALLEST_CELL", 2500)
    monkeypatch.setattr(features, "BLOCK_ROWS", 3000)


def test_weights_follow_the_documented_formula(tmp_path):
    X = blobs(1500, spread=2)[0]
    distance, index = NearestNeighbors(n_neighbors=7).fit(X).kneighbors()
    sigma = distance[:, -1]
    weights = np.maximum(np.exp(-2 * distance**2 / (sigma[:, None] * sigma[index])), 1e-3)
    A = sparse.csr_array((weights.ravel(), index.ravel(), np.arange(1501) * 7)).toarray()
    W, summary = graph_of(X, tmp_path, neighbors=7)
    assert summary["graph"]["cells"] > 1
    assert (W != W.T).nnz == 0
    assert np.allclose(W.toarray(), np.where(A * A.T > 0, A, (A + A.T) / 6), rtol=1e-4, atol=0)


def test_overlapping_cells_find_the_neighbours_and_estimate_their_recall(tmp_path, approximate):
    X = blobs(10_000, features=8, spread=3)[0]
    W, summary = graph_of(X, tmp_path)
    index = NearestNeighbors(n_neighbors=10).fit(X).kneighbors()[1]
    recall = (W[np.repeat(np.arange(10_000), 10), index.ravel()] > 0).mean()
    assert summary["graph"]["search"] == "pynndescent"
    assert summary["graph"]["cells"] >= 4
    assert (W != W.T).nnz == 0
    assert 0.95 <= summary["recall"] < 1
    assert recall == pytest.approx(summary["recall"], abs=0.02)


def test_a_graph_that_misses_neighbours_warns(tmp_path, approximate):
    summary = graph_of(np.random.default_rng(0).random((600, 60)), tmp_path)[1]
    assert summary["warnings"] == []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "SPILL", 1.0)
        patch.setattr(cells, "SMALLEST_CELL", 100)
        summary = graph_of(np.random.default_rng(1).random((600, 60)), tmp_path)[1]
    assert summary["recall"] < 0.9
    assert "of the true nearest neighbours" in summary["warnings"][0]


def test_copies_in_other_blocks_join_their_first_and_components_are_counted(tmp_path, approximate):
    X = blobs(4000, spread=0.5)[0]
    source = np.random.default_rng(0).integers(0, 4000, 5000)
    W, summary = graph_of(np.vstack([X, X[source]]), tmp_path)
    assert summary["graph"]["nodes"] == 4000
    assert summary["graph"]["components"] == connected_components(W)[0] == 3
    assert W[4000:].indices.tolist() == source.tolist()


@pytest.mark.parametrize("work", [2e10, 1e4])
def test_crumbs_join_the_nearest_cluster_even_if_only_a_sample_is_asked(
    tmp_path, monkeypatch, work
):
    monkeypatch.setattr("l1dist.index.bridging.BRIDGE_WORK", work)
    monkeypatch.setattr(features, "BLOCK_ROWS", 200)
    random, places = np.random.default_rng(0), np.float32([0, 100, 200, 180, 20, 80])
    group = np.repeat(np.arange(6), [1200, 1100, 1000, 12, 12, 12])
    X = random.normal(places[group, None], 1, (len(group), 2))
    l1dist.cluster(save(tmp_path / "x.zarr", X, chunks=(100, 2)), tmp_path / "o.zarr", 3, workers=0)
    assert np.array_equal(read(tmp_path / "o.zarr"), np.array([0, 1, 2, 2, 0, 1])[group])


@pytest.mark.parametrize("job", ["cluster", "label"])
def test_any_number_of_shards_gives_the_same_ids(tmp_path, job):
    X, y = blobs(3000, 4, spread=3)
    X = np.vstack([X, blobs(12, 1)[0] / 100 + 80])  # a crumb, which no label reaches
    given = np.append(few_labels(y, 6), [-1] * 12)
    options = {"clusters": 4} if job == "cluster" else {"labels": save(tmp_path / "y.zarr", given)}
    graph_of(X, tmp_path)
    found = []
    for shards in (1, 2, 2, 5):
        output = tmp_path / f"{len(found)}.zarr"
        summary = getattr(l1dist, job)(
            tmp_path / "g.zarr", output, workers=0, threads=shards, **options
        )
        assert len(summary["shards"]) == shards
        assert (np.diff(summary["objective"]) <= 0).all()
        found.append(read(output))
    assert np.array_equal(found[1], found[2])
    assert min((labels == found[0]).mean() for labels in found) >= 0.995

import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

import l1dist
from l1dist.io import features
from l1dist.neighbors import leaves
from l1dist.neighbors.index import leaf_search
from l1dist.store import files
from l1dist.store.results import Result
from tests.samples import blobs, embeddings, few_labels, read, recall_of, save


def graph_of(X, folder, **options):
    summary = l1dist.build_graph(
        save(folder / "x.zarr", X, chunks=(500, X.shape[1])),
        folder / "g.zarr",
        workers=0,
        overwrite=True,
        **options,
    )
    return l1dist.read_graph(folder / "g.zarr"), summary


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


def test_cells_find_the_neighbours_and_estimate_their_recall(tmp_path, monkeypatch):
    monkeypatch.setattr("l1dist.neighbors.cells.is_small", lambda rows, dimensions: False)
    monkeypatch.setattr("l1dist.neighbors.cells.SMALLEST_CELL", 2500)
    X = blobs(10_000, features=8, spread=3)[0]
    W, summary = graph_of(X, tmp_path)
    index = NearestNeighbors(n_neighbors=10).fit(X).kneighbors()[1]
    recall = (W[np.repeat(np.arange(10_000), 10), index.ravel()] > 0).mean()
    assert summary["graph"]["search"] == "pynndescent"
    assert summary["graph"]["cells"] >= 4
    assert (W != W.T).nnz == 0
    assert 0.95 <= summary["recall"] < 1
    assert recall == pytest.approx(summary["recall"], abs=0.02)


def test_wide_rows_get_the_recall_that_is_asked_for_in_eight_bits(tmp_path, approximate):
    X, found = embeddings(5000, topics=1)[0], []
    for wanted in (0.8, 0.97):
        W, summary = graph_of(X, tmp_path, metric="cosine", recall=wanted)
        assert (
            zarr.open_array(tmp_path / "g.zarr/model/graph/points/00000/points", mode="r").dtype
            == "i1"
        )
        assert summary["recall"] == pytest.approx(wanted, abs=0.025)
        found.append(recall_of(W, X))
        assert found[-1] == pytest.approx(wanted, abs=0.04)
    assert found[0] < found[1]


def test_the_graph_is_the_same_on_any_number_of_threads_and_through_relays(
    tmp_path, approximate, monkeypatch
):
    X = embeddings(4000)[0]
    W = graph_of(X, tmp_path)[0]
    shutil.rmtree(tmp_path / "g.zarr")
    monkeypatch.setattr("l1dist.runtime.tasks.FAN_OUT", 2)
    monkeypatch.setattr("l1dist.neighbors.index.search_rounds.MOST_FETCHING", 0)
    assert (graph_of(X, tmp_path, threads=3)[0] != W).nnz == 0


def test_guests_in_waves_give_the_same_graph_from_less_scratch_and_resume(
    tmp_path, approximate, monkeypatch
):
    X = embeddings(4000)[0]
    W = graph_of(X, tmp_path)[0]
    shutil.rmtree(tmp_path / "g.zarr")
    monkeypatch.setattr("l1dist.neighbors.index.search_rounds.MOST_FETCHING", 0)
    monkeypatch.setattr("l1dist.neighbors.index.search_rounds.WAVE_BYTES", 1)
    monkeypatch.setattr("l1dist.neighbors.index.search_rounds.MOST_WAVES", 3)
    monkeypatch.setattr("l1dist.runtime.run.Run.discard", lambda run, folder: files.remove(folder))
    send, waves = leaf_search.send_wave, []

    def watched(build, cell, targets):
        assert len(list(tmp_path.rglob("probe-mail-*"))) <= 1
        if cell == 0:
            waves.append(targets.start)
            if len(waves) == 2:
                raise KeyboardInterrupt
        return send(build, cell, targets)

    monkeypatch.setattr(leaf_search, "send_wave", watched)
    with pytest.raises(KeyboardInterrupt):
        graph_of(X, tmp_path)
    assert (graph_of(X, tmp_path)[0] != W).nnz == 0
    assert waves[0] == 0 < waves[1] == waves[2]


def test_a_sample_too_large_for_one_task_is_laid_out_in_two_levels(
    tmp_path, approximate, monkeypatch
):
    monkeypatch.setattr("l1dist.neighbors.index.scanner.LARGEST_SAMPLE_BYTES", 0)
    monkeypatch.setattr("l1dist.neighbors.index.scanner.SMALLEST_SAMPLE", 300)
    monkeypatch.setattr("l1dist.neighbors.cells.CELL_ROWS", 200)
    X = embeddings(5000)[0]
    W, summary = graph_of(X, tmp_path)
    assert 20 <= summary["graph"]["cells"] <= 40
    assert recall_of(W, X) > 0.88


@pytest.mark.parametrize("features", [12, 128])
def test_routing_through_twigs_keeps_the_recall_and_reads_the_leaves_once(
    tmp_path, approximate, monkeypatch, features
):
    monkeypatch.setattr("l1dist.neighbors.leaves.LEAF_ROWS", 15)
    monkeypatch.setattr("l1dist.neighbors.leaves.BRANCH_LEAVES", 3)
    monkeypatch.setattr("l1dist.neighbors.leaves.BRANCHES_TRIED", 12)
    monkeypatch.setattr("l1dist.neighbors.leaves.BATCH", 4000)
    X, compared, route = embeddings(4000)[0][:, :features], [], leaves.roughly_nearest
    tables, of = [], leaves.Quantizer.of

    def counted(queries, points, starts, groups, k):
        compared.append(np.diff(starts)[groups].sum(axis=1).mean() if len(queries) else 0)
        return route(queries, points, starts, groups, k)

    monkeypatch.setattr(leaves.Quantizer, "of", lambda geometry: tables.append(0) or of(geometry))
    W, summary = graph_of(X, tmp_path)
    assert recall_of(W, X) > 0.88
    assert len(tables) == 4 <= summary["graph"]["cells"]  # once for each step of the layout
    quantizer = of(Result.open(str(tmp_path / "g.zarr")).graph.geometry().arrays)
    flat = replace(quantizer, branches=None).nearest(quantizer.space(X), 1)
    monkeypatch.setattr(leaves, "roughly_nearest", counted)
    assert (quantizer.nearest(quantizer.space(X), 1) == flat).mean() > 0.9
    assert len(compared) == 3
    assert compared[-1] < len(quantizer.leaves) / 3


def test_probing_by_remoteness_keeps_the_recall_with_fewer_probes(
    tmp_path, approximate, monkeypatch
):
    X, choose, made = embeddings(5000, topics=1)[0], leaf_search._probe_leaves, []

    def counted(*arguments):
        chosen = choose(*arguments)
        made.append(len(chosen.query))
        return chosen

    monkeypatch.setattr(leaf_search, "_probe_leaves", counted)
    monkeypatch.setattr("l1dist.neighbors.index.tuning.CHEAP_PROBES", 1)
    probes = []
    for power in (leaves.DISTANCE_POWER, 0):  # at 0, every node probes as many
        monkeypatch.setattr(leaves, "DISTANCE_POWER", power)
        shutil.rmtree(tmp_path / "g.zarr", ignore_errors=True)
        W, summary = graph_of(X, tmp_path, recall=0.8)
        assert recall_of(W, X) > 0.79
        assert summary["recall"] == pytest.approx(0.81, abs=0.03)
        probes.append(sum(made) - sum(probes))
    assert probes[0] < probes[1]


def test_a_graph_that_misses_neighbours_warns(tmp_path, approximate, monkeypatch):
    X = np.random.default_rng(0).random((3000, 60))
    assert graph_of(X, tmp_path)[1]["warnings"] == []
    monkeypatch.setattr("l1dist.neighbors.index.tuning.DEFAULT_MOST_PROBES", 2)
    summary = graph_of(X[1:], tmp_path)[1]
    assert summary["recall"] < 0.85
    assert "of the true nearest neighbours" in summary["warnings"][0]


@pytest.mark.parametrize("features", [40, 1100])
def test_pca_keeps_the_cosine_neighbours_of_rows_of_unequal_length(tmp_path, features):
    random = np.random.default_rng(0)
    unit = (random.normal(size=(1200, 8)) + 1) @ random.normal(size=(8, features))
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    W = graph_of(unit * random.lognormal(0, 1, (1200, 1)), tmp_path, metric="cosine", pca=8)[0]
    assert recall_of(W, unit) > 0.999


@pytest.mark.parametrize("noise", [1e-8, 1e-3])
def test_near_duplicates_are_one_node_as_copies_are(tmp_path, noise):
    X = embeddings(1600)[0]
    source = np.repeat(np.arange(100), 12)
    near = X[source] + noise * np.random.default_rng(0).normal(size=(1200, 128))
    summary = graph_of(np.vstack([X, near]), tmp_path)[1]
    assert 1600 <= summary["graph"]["nodes"] <= 1605  # a clump on a border is two


def test_a_dense_cluster_is_not_taken_for_duplicates(tmp_path):
    X, y = blobs(1500)
    X[y == 0] /= 200
    assert graph_of(X, tmp_path)[1]["graph"]["nodes"] == 1500


def test_one_vector_in_many_rows_is_warned_of(tmp_path):
    X = blobs(1000)[0]
    X[7::25] = X[7]
    (warning,) = graph_of(X, tmp_path)[1]["warnings"]
    assert "40 of the 1,000 rows are identical (first rows 7, 32, 57" in warning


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
    monkeypatch.setattr("l1dist.neighbors.index.bridges.BRIDGE_WORK", work)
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
        for steps in np.split(summary["objective"], np.cumsum(summary["rounds"])[:-1]):
            assert (np.diff(steps) <= 0).all()
        found.append(read(output))
    assert np.array_equal(found[1], found[2])
    assert min((labels == found[0]).mean() for labels in found) >= 0.995

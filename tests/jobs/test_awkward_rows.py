"""Rows that break other tools: copies, tiny inputs, extreme scales, odd types, bad values."""

import numpy as np
import pytest
import zarr
from scipy.sparse.csgraph import connected_components
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize

import l1dist
from tests.doors import same_groups
from tests.samples import blobs, few_labels, read, save

X, y = blobs(300)


@pytest.mark.parametrize("copies", [30, 100_000])
def test_identical_rows_get_one_label_stay_joined_and_cost_one_node(jobs, copies):
    rows = np.vstack([X, np.tile(X[7], (copies, 1))])
    truth = np.append(y, np.full(copies, y[7]))
    assert same_groups(jobs.cluster(rows), truth)
    assert jobs.summary["graph"]["nodes"] == len(X)
    assert sum(jobs.summary["sizes"]) == len(rows)
    assert same_groups(connected_components(l1dist.read_graph(jobs.output))[1], truth)
    assert (jobs.label(rows, few_labels(truth)) == truth).all()


def test_a_label_on_one_copy_counts_for_all(jobs):
    given = np.append(np.where(y == y[7], -1, few_labels(y)), [-1, y[7]])
    assert (jobs.label(np.vstack([X, X[7], X[7]]), given)[: len(X)] == y).all()


@pytest.mark.parametrize("distinct", [1, 4])
def test_fewer_distinct_rows_than_clusters_is_refused_with_both_numbers(jobs, distinct):
    with jobs.refused(f"{distinct} distinct row", "7 clusters"):
        jobs.cluster(np.tile(X[:distinct], (50, 1)), 7)


def test_identical_rows_cannot_be_labelled(jobs):
    with jobs.refused("1 distinct row", "at least 2"):
        jobs.label(np.ones((300, 4)), few_labels(y), scale=True, pca=2)


def test_fewer_rows_than_clusters_is_refused_with_both_numbers(jobs):
    with jobs.refused("4 rows", "7 clusters"):
        jobs.cluster(X[:4], 7)


@pytest.mark.parametrize("default", [True, False], ids=["default", "paper"])
@pytest.mark.parametrize(
    ("points", "truth"),
    [
        ([[0, 0], [0, 1], [1, 0], [50, 50], [50, 51], [51, 50]], [0, 0, 0, 1, 1, 1]),
        ([[0, 0], [0, 1], [50, 50]], [0, 0, 1]),
        ([[v] for v in (*range(30), *range(100, 130))], [0] * 30 + [1] * 30),
    ],
    ids=["fewer rows than neighbours", "3 rows", "1 feature"],
)
def test_tiny_inputs_work(jobs, points, truth, default):
    points, truth = np.array(points, float), np.array(truth)
    options = {} if default else {"method": "paper"}
    assert same_groups(jobs.cluster(points, 2, **options), truth)
    assert (jobs.predict(jobs.output, points + 0.01) >= 0).all()
    assert (jobs.label(points, few_labels(truth, 1), **options) == truth).all()


@pytest.mark.parametrize("method", ["multilevel", "paper"])
def test_one_cluster_and_one_cluster_a_row_work(jobs, method):
    assert (jobs.cluster(X, 1, method=method) == 0).all()
    assert sorted(jobs.cluster(X[:3], 3, method=method)) == [0, 1, 2]


@pytest.mark.parametrize("options", [{}, {"scale": True, "pca": 3}], ids=["plain", "reduced"])
def test_scale_and_offset_do_not_change_the_clusters(jobs, options):
    touching = blobs(300, spread=2.5)[0]
    expected = jobs.cluster(touching, **options)
    for moved in (touching * 1e6, touching * 1e-25, touching + 1e8, touching * 1e200):
        assert (jobs.cluster(moved, **options) == expected).all()
    assert (jobs.cluster((touching * 1e-25).astype(np.float32), **options) == expected).all()


def test_the_type_of_the_numbers_does_not_change_the_result(jobs):
    values = np.round(blobs(300, spread=2.5)[0] * 4 + 50).clip(0, 127)
    labels = jobs.cluster(values)
    graph = l1dist.read_graph(jobs.output)
    assert (jobs.cluster(values.astype("i1")) == labels).all()
    for dtype in ("u8", "f2", ">f4", ">i2"):
        path = jobs.path(".npy")
        np.save(path, values.astype(dtype))
        assert not (jobs.graph(path) != graph).nnz, dtype


def test_a_job_on_a_path_that_is_no_matrix_leaves_nothing_behind(jobs):
    rows = jobs.stored(y)
    before = sorted(jobs.folder.rglob("*"))
    with jobs.refused("1-D"):
        jobs.cluster(rows, output=jobs.folder / "new/result.zarr")
    assert sorted(jobs.folder.rglob("*")) == before


def test_a_chunk_that_a_task_cannot_decode_is_bad_input(jobs):
    path = jobs.path()
    save(path, X, chunks=(100, 5))
    (path / "c/1/0").write_bytes(b"")
    with jobs.refused("chunk c/1/0 is cut short"):
        jobs.cluster(path)


def test_boolean_features_work(jobs):
    bits = np.repeat(np.eye(3, dtype=bool)[y], 20, axis=1)
    bits ^= np.random.default_rng(0).random(bits.shape) < 0.1
    assert same_groups(jobs.cluster(bits, scale=True), y)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_counted_and_located(jobs, value):
    broken = X.copy()
    broken[[11, 17, 205, 206, 207, 208, 299], 2] = value
    with jobs.refused("7 rows", "NaN or infinity", "11, 17, 205"):
        jobs.cluster(broken)


def test_more_components_than_clusters_gives_clusters_of_real_size(jobs):
    points, blob = blobs(480, centres=8, features=8, spread=0.5)
    labels = jobs.cluster(points, 3)
    assert len(np.bincount(labels)) == 3
    assert np.bincount(labels).min() >= 60
    assert all(len(set(labels[blob == b])) == 1 for b in range(8))
    assert jobs.summary["graph"]["components"] == 8


@pytest.mark.parametrize("together", [1, 3, 12])
def test_far_outliers_take_no_cluster(jobs, together):
    touching, truth = blobs(1500, spread=2)
    far = np.repeat([[1e4] * 5, [-1e5] * 5], together, axis=0)
    far += np.random.default_rng(0).random(far.shape)
    labels = jobs.cluster(np.vstack([touching, far]))
    assert len(np.bincount(labels)) == 3
    assert np.bincount(labels).min() > 450
    assert sum(np.bincount(truth[labels[:1500] == k]).max() for k in range(3)) > 1440
    assert jobs.summary["warnings"]


def test_a_far_point_is_predicted_with_low_confidence(jobs):
    jobs.label(X, few_labels(y))
    jobs.predict(jobs.output, np.vstack([X[0] + 0.01, np.full(5, 1e6), np.full(5, 1e300)]))
    near, *far = read(jobs.output, "confidence")
    assert near > 0.5
    assert all(0 <= value < 0.01 for value in far)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("scale", "pca"), [(False, None), (True, None), (False, 3), (True, 3)])
def test_neighbours_agree_with_scikit_learn(jobs, metric, scale, pca):
    random = np.random.default_rng(0)
    points = random.normal(size=(300, 8)) @ random.normal(size=(8, 8)) * np.arange(1, 9) + 5
    points[:, 4] = 2  # a constant feature has no spread to divide by
    W = jobs.graph(points, metric=metric, scale=scale, pca=pca, neighbors=6)
    points = StandardScaler().fit_transform(points) if scale else points
    points = normalize(points) if metric == "cosine" else points  # before PCA centres them
    points = PCA(pca).fit_transform(points) if pca else points
    expected = NearestNeighbors(n_neighbors=6).fit(points).kneighbors_graph()
    assert ((W.toarray() > 0) == ((expected + expected.T).toarray() > 0)).all()
    assert not (W != W.T).nnz


def test_more_dimensions_than_features_is_refused(jobs):
    with jobs.refused("--pca 6", "at most 5"):
        jobs.cluster(X, pca=6)


@pytest.mark.parametrize(
    ("shape", "phrases"),
    [
        ((2**31, 2), ["2,147,483,648", "2,147,483,647"]),
        ((10, 70_000), ["70,000", "65,536"]),
        ((2_000_000_000, 64), ["needs about", " GB", "can use 2.00 GB"]),
    ],
    ids=["rows", "features", "memory"],
)
def test_an_input_past_a_limit_is_refused_from_its_metadata(jobs, shape, phrases):
    zarr.create_array(path := jobs.path(), shape=shape, chunks=(1, 2), dtype="f4")
    with jobs.refused(*phrases):
        jobs.cluster(path, memory_limit="2GB")


def test_one_giant_chunk_gets_the_advice_to_rechunk(jobs):
    zarr.create_array(
        path := jobs.path(), shape=(2_000_000, 384), chunks=(2_000_000, 384), dtype="f4"
    )
    with jobs.refused("chunks of 2,000,000 rows", "rechunk it to about 10,922 rows"):
        jobs.cluster(path, memory_limit="4GB")


def test_a_small_memory_limit_is_refused_before_a_cluster_starts(jobs, monkeypatch):
    monkeypatch.setattr("l1dist.runtime.embedded.LocalCluster", None)
    with jobs.refused("needs about", "can use", " MB", "--memory-limit"):
        jobs.cluster(X, workers=2, memory_limit="100MB")


def test_too_many_clusters_or_neighbours_are_refused(jobs):
    with jobs.refused("100,001", "100,000"):
        jobs.cluster(blobs(100_001)[0], 100_001)
    with jobs.refused("neighbors", "201", "200", exit_code=2):
        jobs.cluster(X, neighbors=201)

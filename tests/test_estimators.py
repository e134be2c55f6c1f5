import pickle

import anndata
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from l1dist import L1DistError, L1LabelPropagation, L1SpectralClustering
from tests.doors import same_groups
from tests.samples import blobs, few_labels, knn_weights, read

X, y = blobs(300)
GIVEN = few_labels(y)
NEW, NEW_Y = blobs(30, seed=1)
TOUCHING = blobs(300, spread=3)[0]
NAMES = np.array(["ant", "bee", "cat"])

EXPECTED_FAILURES = {
    L1SpectralClustering: {},
    L1LabelPropagation: {
        "check_classifiers_classes": "it uses −1 as a class; here −1 is unlabelled"
    },
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [L1SpectralClustering(3), L1LabelPropagation()],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES[type(estimator)],
)
def test_scikit_learns_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("method", ["multilevel", "paper"])
def test_clustering_has_its_attributes_and_a_d_orthonormal_embedding(method):
    W = knn_weights(TOUCHING)
    model = L1SpectralClustering(3, affinity="precomputed", method=method)
    assert model.fit_predict(W) is model.labels_
    Q = model.embedding_
    np.testing.assert_allclose(Q.T @ (W.sum(axis=1)[:, None] * Q), np.eye(3), atol=1e-4)
    assert set(model.labels_) == {0, 1, 2}
    assert model.n_iter_ == len(model.objective_history_) > 0
    assert isinstance(model.converged_, bool)


@pytest.mark.parametrize("method", ["spread", "paper"])
def test_labelling_has_its_attributes(method):
    model = L1LabelPropagation(method=method).fit(X, np.where(GIVEN < 0, -1, GIVEN * 10 + 5))
    assert model.classes_.tolist() == [5, 15, 25]
    assert (model.transduction_ == y * 10 + 5).all()
    assert model.scores_.shape == model.label_distributions_.shape == (300, 3)
    assert (model.scores_.argmax(axis=1) == y).all()
    assert (model.label_distributions_.argmax(axis=1) == y).all()
    np.testing.assert_allclose(model.label_distributions_.sum(axis=1), 1, atol=1e-5)
    assert model.n_iter_ == len(model.objective_history_) > 0
    assert isinstance(model.converged_, bool)
    assert (model.predict(NEW) == NEW_Y * 10 + 5).all()


def test_the_estimators_agree_with_the_jobs(jobs):
    assert (L1SpectralClustering(3).fit_predict(TOUCHING) == jobs.cluster(TOUCHING)).all()
    model = L1LabelPropagation().fit(TOUCHING, GIVEN)
    assert (model.transduction_ == jobs.label(TOUCHING, GIVEN)).all()


@pytest.mark.parametrize(
    ("blank", "container"),
    [
        (-1, list),
        (np.nan, list),
        (-1, lambda cells: np.array(cells, object)),
        ("", np.array),
        ("", lambda cells: np.array(cells, np.dtypes.StringDType())),
        (None, pd.Series),
        (None, lambda cells: pd.Series(cells, dtype="string")),
        (None, pd.Categorical),
    ],
)
def test_classes_can_be_strings(blank, container):
    names = [*NAMES.tolist(), blank]
    model = L1LabelPropagation().fit(X, container([names[code] for code in GIVEN]))
    assert model.classes_.tolist() == NAMES.tolist()
    assert model.transduction_.tolist() == NAMES[y].tolist()
    assert model.predict(NEW).tolist() == NAMES[NEW_Y].tolist()


@pytest.mark.parametrize("classes", [np.array([0, 1, -1]), np.array(["a", "b", -1], object)])
def test_rows_that_no_label_reaches_are_minus_one_with_a_warning(classes):
    with pytest.warns(UserWarning, match="100 rows"):
        model = L1LabelPropagation(method="spread").fit(X, classes[GIVEN])
    assert (model.transduction_ == classes[y]).all()
    assert (model.predict(NEW) == classes[NEW_Y]).all()
    np.testing.assert_allclose(model.label_distributions_[y == 2], 0.5)
    np.testing.assert_allclose(model.predict_proba(NEW)[NEW_Y == 2], 0.5)


@pytest.mark.parametrize("kind", ["Int64", float, "category"])
def test_missing_numbers_are_unlabelled_and_are_not_scored(kind):
    given = pd.Series(GIVEN, range(300, 0, -1)).astype("Int64").mask(GIVEN < 0).astype(kind)
    model = L1LabelPropagation().fit(pd.Series(list(X)), given)
    assert model.classes_.tolist() == [0, 1, 2]
    assert (model.transduction_ == y).all()
    assert model.score(X, given) == model.score(X, GIVEN) == 1
    assert model.score(X[:3], [y[0], -1, y[2] + 1], sample_weight=[3, 9, 1]) == 0.75


def test_labelling_offers_what_the_command_does(jobs):
    given = np.array([*NAMES, "Unknown"], "T")[few_labels(y, 20)]
    options = {"reject": 0.1, "unlabelled": "Unknown", "pca": 4}
    model = L1LabelPropagation(**options).fit(TOUCHING, given)
    assert (
        model.transduction_.tolist()
        == np.array([*NAMES, -1], object)[jobs.label(TOUCHING, given, **options)].tolist()
    )
    assert model.agreement_ == jobs.summary["agreement"] > 0.8
    assert (model.confidence_ == read(jobs.output, "confidence")).all()
    assert (model.novelty_ == read(jobs.output, "novelty")).all()
    assert model.predict(np.full((1, 5), 99.0)).tolist() == [-1]


def test_the_number_of_clusters_can_be_chosen():
    model = L1SpectralClustering("auto", min_cluster_size=30).fit(X)
    assert same_groups(model.labels_, y)
    assert (model.labels_ == model.levels_.T).all(axis=1).any()
    assert model.confidence_.shape == (300,)


def test_class_shares_are_keyed_by_class():
    line = np.arange(200.0)[:, None]
    ends = np.array([7, *[-1] * 198, 9])
    model = L1LabelPropagation(class_shares={7: 0.7, 9: 0.3}).fit(line, ends)
    assert abs((model.transduction_ == 7).sum() - 140) <= 10


def test_data_frames_work_in_a_pipeline_and_their_columns_are_checked():
    frame, new = (pd.DataFrame(rows, columns=list("abcde")) for rows in (X, NEW))
    scaler = StandardScaler(with_std=False).set_output(transform="pandas")
    pipeline = make_pipeline(scaler, L1LabelPropagation()).fit(frame, pd.Series(GIVEN))
    assert pipeline.score(new, NEW_Y) == 1
    assert pipeline[-1].feature_names_in_.tolist() == list("abcde")
    with pytest.raises(L1DistError, match="feature names"):
        pipeline[-1].predict(new[list("edcba")])


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, sparse.csr_array.toarray])
def test_a_precomputed_graph_is_fitted_and_predicts_from_weights(form):
    W = knn_weights(np.vstack([X, NEW]))
    inner, outer = form(W[:300, :300]), form(W[300:, :300])
    model = L1LabelPropagation(affinity="precomputed").fit(inner, GIVEN)
    assert (model.transduction_ == y).all()
    assert (model.predict(outer) == NEW_Y).all()
    assert model.predict(sparse.csr_array((1, 300))).tolist() == [-1]
    model = L1SpectralClustering(3, affinity="precomputed").fit(inner)
    assert same_groups(np.append(model.labels_, model.predict(outer)), np.append(y, NEW_Y))
    assert not (sparse.csr_array(inner) != W[:300, :300]).nnz


def test_a_model_survives_pickling_and_changes_to_its_input():
    rows = X.copy()
    model = L1LabelPropagation(metric="cosine").fit(rows, GIVEN)
    expected = model.predict_proba(NEW)
    rows[:] = 0
    assert (pickle.loads(pickle.dumps(model)).predict_proba(NEW) == expected).all()


def test_fitted_rows_keep_their_answers():
    model = L1SpectralClustering(3).fit(TOUCHING)
    assert (model.predict(TOUCHING) == model.labels_).all()


def test_a_far_point_has_nearly_equal_probabilities():
    model = L1LabelPropagation().fit(X, GIVEN)
    points = np.vstack([X[0] + 0.01, np.full(5, 1e6)])
    near, far = probabilities = model.predict_proba(points)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (probabilities.argmax(axis=1) == model.predict(points)).all()
    assert near.max() > 0.9
    np.testing.assert_allclose(far, 1 / 3, atol=0.01)


def awkward_dask_arrays():
    padded = da.from_array(np.vstack([np.full((70, 5), np.nan), TOUCHING]), chunks=(50, 5))
    return {
        "column chunks": da.from_array(TOUCHING, chunks=(64, 2)),
        "empty chunks": da.from_array(TOUCHING, chunks=((0, 100, 0, 200, 0), 5)),
        "unknown sizes": padded[da.isfinite(padded[:, 0])],
    }


def assert_dask_arrays_match_numpy():
    clusters = L1SpectralClustering(3).fit_predict(TOUCHING)
    labelled = L1LabelPropagation().fit(TOUCHING, GIVEN)
    for name, rows in awkward_dask_arrays().items():
        assert (L1SpectralClustering(3).fit_predict(rows) == clusters).all(), name
    model = L1LabelPropagation().fit(rows, da.from_array(GIVEN, chunks=77))
    assert (model.transduction_ == labelled.transduction_).all()
    assert (model.predict(NEW) == labelled.predict(NEW)).all()
    assert (labelled.predict(rows) == labelled.transduction_).all()
    with pytest.raises(L1DistError, match="300 rows of X hold NaN"):
        L1SpectralClustering(3).fit(rows * np.nan)


def test_dask_arrays_work_without_a_client_and_leave_no_files(tmp_path):
    with dask.config.set({"l1dist.scratch": tmp_path}):
        assert_dask_arrays_match_numpy()
    assert not list(tmp_path.iterdir())


def test_dask_arrays_run_on_the_current_client_and_numpy_does_not(tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"l1dist.scratch": tmp_path}),
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        with get_task_stream(client) as stream:
            L1SpectralClustering(3).fit(X)
        assert not stream.data
        with get_task_stream(client) as stream:
            L1SpectralClustering(3).fit(da.from_array(blobs(1500, spread=3)[0], chunks=(500, 5)))
        assert len({task["worker"] for task in stream.data if "irls" in str(task["key"])}) == 2
        assert_dask_arrays_match_numpy()
    assert not list(tmp_path.iterdir())


BAD_CALLS = {
    "NaN": lambda: L1SpectralClustering().fit(X * np.nan),
    "masked": lambda: L1SpectralClustering().fit(np.ma.masked_less(X, 0)),
    "obsm": lambda: L1SpectralClustering().fit(anndata.AnnData(X, obsm={"X_pca": X})),
    "length 4": lambda: L1SpectralClustering().fit([*X, X[0, :4]]),
    "2D array": lambda: L1SpectralClustering().fit(y),
    "1-D": lambda: L1SpectralClustering().fit(da.ones(9)),
    "Sparse": lambda: L1SpectralClustering().fit(sparse.csr_array(X)),
    "strings": lambda: L1SpectralClustering().fit([["a", "b"], ["c", "d"]]),
    "complex": lambda: L1SpectralClustering().fit(da.from_array(X + 1j)),
    "5 rows": lambda: L1SpectralClustering().fit(X[:5]),
    "1 distinct": lambda: L1SpectralClustering().fit(np.ones((50, 2))),
    "n_clusters = 0": lambda: L1SpectralClustering(0).fit(X),
    "n_neighbors = 2.5": lambda: L1SpectralClustering(n_neighbors=2.5).fit(X),
    "random_state = -1": lambda: L1SpectralClustering(random_state=-1).fit(X),
    "metric": lambda: L1SpectralClustering(metric="manhattan").fit(X),
    "affinity": lambda: L1SpectralClustering(affinity="rbf").fit(X),
    "method": lambda: L1SpectralClustering(method="spread").fit(X),
    "square": lambda: L1SpectralClustering(affinity="precomputed").fit(sparse.csr_array(X)),
    "negative": lambda: L1SpectralClustering(affinity="precomputed").fit(-knn_weights(X)),
    "no labels": lambda: L1LabelPropagation().fit(X, np.full(300, -1)),
    "one class": lambda: L1LabelPropagation().fit(X, GIVEN.clip(max=0)),
    "299 entries": lambda: L1LabelPropagation().fit(X, GIVEN[1:]),
    "continuous": lambda: L1LabelPropagation().fit(X, X[:, 0]),
    "shares": lambda: L1LabelPropagation(class_shares={0: 0.5, 7: 0.5}).fit(X, GIVEN),
    "4 features": lambda: L1LabelPropagation().fit(X, GIVEN).predict(X[:, :4]),
    "not fitted": lambda: L1LabelPropagation().predict(X),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_errors_are_l1dists_and_value_errors(cause):
    with pytest.raises(L1DistError, match=cause) as caught:
        BAD_CALLS[cause]()
    assert isinstance(caught.value, NotFittedError if cause == "not fitted" else ValueError)


@pytest.mark.parametrize("row", [[1, -1, 0], [2, 0, 0], [0.5, 0.5, 0]])
def test_a_2d_y_must_hold_whole_rows_of_indicators(row):
    Y = np.where(GIVEN[:, None] < 0, -1, np.eye(3)[y])
    Y[7] = row
    with pytest.raises(L1DistError, match="rows 7 are not indicators"):
        L1LabelPropagation().fit(X, Y)

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from sklearn.metrics import pairwise_distances

import l1dist
from l1dist.store import graphs
from tests.samples import blobs, embeddings, few_labels, read, save

X, y = blobs(1500, spread=2)
NEW, NEW_Y = blobs(400, spread=2, seed=1)
GIVEN = few_labels(y)


@pytest.mark.parametrize("options", [{}, {"metric": "cosine", "pca": 3}], ids=["plain", "reduced"])
def test_new_rows_are_labelled_about_as_well_as_the_old(jobs, options):
    labels = jobs.label(X, GIVEN, **options)
    result = jobs.output
    predicted = jobs.predict(result, NEW)
    assert (predicted == NEW_Y).mean() > (labels == y).mean() - 0.015
    assert jobs.summary["sizes"] == np.bincount(predicted).tolist()
    assert jobs.classes == ["0", "1", "2"]
    jobs.predict(result, NEW, output=jobs.output)
    assert jobs.summary["status"] == "up-to-date"


def test_a_lean_result_needs_its_rows_though_more_may_be_appended(jobs):
    rows = save(jobs.path(), X, chunks=(400, 5))
    labels = jobs.cluster(rows, lean=True)
    result = jobs.output
    assert not list(result.rglob("points")) + list(result.rglob("lists"))
    expected = jobs.predict(result, NEW)
    array = zarr.open_array(rows, mode="r+")
    array.append(NEW)
    assert (jobs.predict(result, rows) == np.append(labels, expected)).all()
    for change in (X[777, 2] + 1e-6, np.nan):
        array[777, 2] = change
        with jobs.refused("has changed"):
            jobs.predict(result, NEW)
    array.resize((1499, 5))
    with jobs.refused("has changed"):
        jobs.predict(result, NEW)
    shutil.rmtree(rows)
    with jobs.refused("needs the rows", "does not exist"):
        jobs.predict(result, NEW)


def test_a_result_made_through_a_graph_store_predicts_without_that_store(jobs):
    jobs.label(X, GIVEN, scale=True)
    expected = jobs.predict(jobs.output, NEW)
    jobs.graph(X, scale=True)
    store = jobs.output
    with jobs.refused("graph job"):
        jobs.predict(store, NEW)
    jobs.label(store, GIVEN)
    shutil.rmtree(store)
    assert (jobs.predict(jobs.output, NEW) == expected).all()


def test_several_batches_give_the_answer_of_one(jobs, monkeypatch):
    jobs.label(X, GIVEN)
    result, ids = jobs.output, np.arange(400)[::-1]
    expected = jobs.predict(result, NEW)
    confidence = read(jobs.output, "confidence")
    monkeypatch.setattr("l1dist.io.features.BLOCK_ROWS", 150)
    monkeypatch.setattr("l1dist.jobs.memory.BATCH_BYTES", 1)
    monkeypatch.setattr("l1dist.solve.driver.CHUNK_ROWS", 160)
    assert (jobs.predict(result, save(jobs.path(), NEW, chunks=(50, 5)), ids=ids) == expected).all()
    assert zarr.open_array(jobs.output / "labels", mode="r").nchunks == 3
    np.testing.assert_allclose(read(jobs.output, "confidence"), confidence, atol=1e-5)
    assert (read(jobs.output, "ids") == ids).all()


def test_unusable_new_rows_are_refused(jobs):
    jobs.cluster(X[:300], metric="cosine")
    result = jobs.output
    for rows, cause in [(NEW[:, :4], "4 features"), (NEW * np.nan, "NaN")]:
        with jobs.refused(cause):
            jobs.predict(result, rows)
        with pytest.raises(l1dist.L1DistError, match=cause):
            l1dist.load(result).predict(rows)


@pytest.mark.parametrize("lean", [False, True])
def test_an_approximate_index_of_several_cells_predicts(jobs, approximate, lean):
    rows, topic = embeddings(4400)
    labels = jobs.label(rows[:4000], few_labels(topic[:4000]), metric="cosine", lean=lean)
    result = jobs.output
    assert jobs.summary["graph"]["search"] == "pynndescent"
    assert jobs.summary["graph"]["cells"] > 2
    found = jobs.predict(result, rows[3600:])
    exact = pairwise_distances(rows[3600:], rows[:4000], metric="cosine")
    assert (read(jobs.output, "nearest") == exact.argmin(axis=1)).mean() > 0.95
    assert np.median(abs(read(jobs.output, "distance") - exact.min(axis=1))) < 0.003
    assert (found[:400] == labels[3600:]).all()
    assert (found[400:] == topic[4000:]).mean() > (labels == topic[:4000]).mean() - 0.02
    assert l1dist.load(result).predict(rows[3600:])["label"].astype(int).tolist() == found.tolist()


def test_a_moved_result_predicts_without_its_rows_or_a_cluster(jobs, monkeypatch, command):
    rows = save(jobs.path(), X)
    jobs.label(rows, np.array(["ant", "bee", "cat", ""], "T")[GIVEN])
    shutil.rmtree(rows)
    moved = jobs.output.rename(jobs.path())
    monkeypatch.setattr("l1dist.runtime.embedded.running_cluster", None)
    result = l1dist.load(moved)
    found = result.predict(NEW)
    assert result.summary == jobs.summary
    assert list(found)[:3] == ["label", "confidence", "novelty"]
    assert (found["label"] == np.array(["ant", "bee", "cat"])[NEW_Y]).mean() > 0.98
    assert result.predict(NEW[7:8])["label"].tolist() == [found["label"][7]]
    assert list(result.predict(NEW[:0])) == list(found)
    command("predict", moved, jobs.stored(NEW), output := jobs.path())
    assert l1dist.load(output).table()["label"].tolist() == found["label"].tolist()


def test_one_row_reads_only_the_cells_near_it_and_only_once(jobs, approximate, monkeypatch):
    rows = blobs(8000, centres=8, features=8, spread=0.5)[0]
    labels, read_part, seen = jobs.cluster(rows, 8), graphs.read_part, []
    monkeypatch.setattr(
        graphs, "read_part", lambda *where: seen.append(where[1]) or read_part(*where)
    )
    result = l1dist.load(jobs.output)
    for _ in range(2):
        assert result.predict(rows[:1] + 0.01)["label"].tolist() == [labels[0]]
    assert 1 <= seen.count("points") <= jobs.summary["graph"]["cells"] // 2


@pytest.mark.parametrize("options", [{"metric": "cosine"}, {"pca": 12}])
def test_rows_of_another_model_are_unknown_and_another_batch_is_labelled(jobs, options):
    rows, topic = embeddings(900)
    jobs.label(rows[:600], few_labels(topic[:600]), **options)
    result, random = jobs.output, np.random.default_rng(0)
    turned = rows[600:700] @ np.linalg.qr(random.normal(size=(128, 128)))[0]
    new = np.vstack([turned, rows[700:800] + 0.08 * random.normal(size=128), rows[800:]])
    labels, novelty = jobs.predict(result, new), read(jobs.output, "novelty")
    assert (labels[:100] == -1).mean() > 0.95
    assert (labels[100:] >= 0).all()
    assert (labels[100:] == topic[700:]).mean() > 0.9
    assert "another embedding model" in jobs.warnings
    assert novelty[:100].mean() > novelty[100:200].mean() > novelty[200:].mean()
    assert (jobs.predict(result, new, allow=["foreign-rows"]) >= 0).all()


def test_rows_of_another_scale_are_unknown(jobs):
    jobs.cluster(X)
    with pytest.warns(UserWarning, match="the scaling"):
        assert (l1dist.load(jobs.output).predict(NEW * 100)["label"] == -1).all()


def test_features_are_matched_by_name(jobs):
    known, new = (pd.DataFrame(rows).add_prefix("f") for rows in (X, NEW))
    jobs.graph(known)
    jobs.label(jobs.output, GIVEN)
    result = jobs.output
    expected = jobs.predict(result, new)
    assert (jobs.predict(result, new.assign(more=1.0).iloc[:, ::-1]) == expected).all()
    with jobs.refused("lacks 1 of the 5", "f0", "--allow missing-features"):
        jobs.predict(result, new.drop(columns="f0"))


def test_another_recorded_embedding_model_is_refused(jobs):
    def embedded(model):
        table = pa.table({"embedding": list(NEW)}, metadata={"l1dist.model": model})
        pq.write_table(table, path := jobs.path(".parquet"))
        return path

    jobs.cluster(embedded("small"))
    result = jobs.output
    assert (jobs.predict(result, embedded("small")) >= 0).all()
    with jobs.refused("'large'", "'small'"):
        jobs.predict(result, embedded("large"))
    with jobs.refused("'large'", "'small'"):
        jobs.cluster(embedded("large"), previous=result)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("lean", [False, True])
def test_a_prediction_names_the_nearest_row_and_its_distance(jobs, metric, lean):
    ids = np.array([f"row-{row}" for row in range(300)], "T")
    jobs.cluster(X[:300], metric=metric, lean=lean, ids=ids)
    jobs.predict(jobs.output, new := np.vstack([NEW[:50], X[7]]))
    exact = pairwise_distances(new, X[:300], metric=metric)
    assert (read(jobs.output, "nearest") == ids[exact.argmin(axis=1)]).all()
    np.testing.assert_allclose(read(jobs.output, "distance"), exact.min(axis=1), 1e-4, 1e-6)

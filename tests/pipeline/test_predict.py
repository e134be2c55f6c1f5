import shutil

import numpy as np
import pytest
import zarr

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
    monkeypatch.setattr("l1dist.pipeline.memory.BATCH_BYTES", 1)
    monkeypatch.setattr("l1dist.pipeline.solve.driver.CHUNK_ROWS", 160)
    assert (jobs.predict(result, save(jobs.path(), NEW, chunks=(50, 5)), ids=ids) == expected).all()
    assert zarr.open_array(jobs.output / "labels", mode="r").nchunks == 3
    np.testing.assert_allclose(read(jobs.output, "confidence"), confidence, atol=1e-5)
    assert (read(jobs.output, "ids") == ids).all()


def test_unusable_new_rows_are_refused(jobs):
    jobs.cluster(X[:300], metric="cosine")
    result = jobs.output
    for rows, cause in [(NEW[:, :4], "4 features"), (NEW * np.nan, "NaN"), (NEW * 0, "zeros")]:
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
    assert (found[:400] == labels[3600:]).all()
    assert (found[400:] == topic[4000:]).mean() > (labels == topic[:4000]).mean() - 0.02
    assert l1dist.load(result).predict(rows[3600:])["label"].astype(int).tolist() == found.tolist()


def test_a_moved_result_predicts_without_its_rows_or_a_cluster(jobs, monkeypatch, command):
    rows = save(jobs.path(), X)
    jobs.label(rows, np.array(["ant", "bee", "cat", ""], "T")[GIVEN])
    shutil.rmtree(rows)
    moved = jobs.output.rename(jobs.path())
    monkeypatch.setattr("l1dist.runtime.clusters.LocalCluster", None)
    result = l1dist.load(moved)
    found = result.predict(NEW)
    assert result.summary == jobs.summary
    assert list(found) == ["label", "confidence", "novelty"]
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


def test_rows_of_another_kind_are_warned_of(jobs):
    jobs.cluster(X)
    result = jobs.output
    jobs.predict(result, NEW)
    assert jobs.warnings == ""
    jobs.predict(result, NEW * 10)
    assert "far from every row" in jobs.warnings
    with pytest.warns(UserWarning, match="the embedding may have changed"):
        l1dist.load(result).predict(NEW * 10)

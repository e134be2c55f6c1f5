import shutil

import numpy as np
import pytest
import zarr

from tests.samples import blobs, few_labels, read, save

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


def test_appended_rows_are_fine_and_changed_ones_are_refused(jobs):
    rows = save(jobs.path(), X, chunks=(400, 5))
    labels = jobs.cluster(rows)
    result = jobs.output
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


def test_several_waves_give_the_answer_of_one(jobs, monkeypatch):
    jobs.label(X, GIVEN)
    result, ids = jobs.output, np.arange(400)[::-1]
    expected = jobs.predict(result, NEW)
    confidence = read(jobs.output, "confidence")
    monkeypatch.setattr("l1dist.inputs.features.BLOCK_ROWS", 150)
    monkeypatch.setattr("l1dist.jobs.predicting.WAVE_BYTES_PER_CELL", 1)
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

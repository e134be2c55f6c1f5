"""An input whose stored bytes are those of the previous result is not decoded again."""

import numpy as np
import pytest
import zarr

import l1dist
from l1dist.io.formats.zarr_arrays import ZarrFeatures
from tests.samples import blobs

X = blobs(300, 3, 8)[0]


@pytest.fixture
def rows(jobs):
    """The path of some rows in several chunks, which the last job has clustered."""
    path = jobs.path()
    zarr.create_array(path, data=X, chunks=(100, 4))
    jobs.cluster(path)
    return path


def test_unchanged_files_are_not_decoded_and_give_a_result_that_a_scan_agrees_with(
    jobs, rows, monkeypatch
):
    first = jobs.output
    with monkeypatch.context() as patch:
        patch.delattr(ZarrFeatures, "read_with_digest")
        patch.delattr(ZarrFeatures, "read")
        jobs.cluster(rows, previous=first)
        assert jobs.summary["graph"]["reused"]
        second = jobs.output
        jobs.cluster(rows, previous=second)
        assert jobs.summary["graph"]["reused"]
    rechunked = jobs.stored(X)
    jobs.cluster(rechunked, previous=first, output=second)
    assert jobs.summary["status"] == "up-to-date"


def test_one_changed_value_gives_a_new_graph(jobs, rows):
    zarr.open_array(rows)[250, 7] += 1
    jobs.cluster(rows, previous=jobs.output)
    assert not jobs.summary["graph"]["reused"]


def test_a_chunk_that_was_lost_since_the_previous_result_stops_the_job(jobs, rows):
    (rows / "c/1/1").unlink()
    with jobs.refused("only its fill value"):
        jobs.cluster(rows, previous=jobs.output)


def test_other_options_give_a_new_graph_of_unchanged_files(jobs, rows):
    jobs.cluster(rows, previous=jobs.output, neighbors=7)
    assert not jobs.summary["graph"]["reused"]


def test_unchanged_files_are_decoded_after_all_if_the_previous_graph_is_damaged(jobs, rows):
    W = l1dist.read_graph(jobs.output)
    (jobs.output / "model/graph/edges/00000/weights/c.0").write_bytes(b"short")
    jobs.cluster(rows, previous=jobs.output)
    assert "could not be read" in jobs.warnings
    assert (l1dist.read_graph(jobs.output) != W).nnz == 0


def test_a_check_that_was_allowed_last_night_is_made_again(jobs):
    path = jobs.stored(np.column_stack([X, np.arange(len(X))]))
    jobs.cluster(path, allow=["id-feature"])
    with jobs.refused("numbers the rows"):
        jobs.cluster(path, previous=jobs.output)

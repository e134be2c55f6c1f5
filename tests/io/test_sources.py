"""Rows in memory, files that say less than they hold, and sources that change under a job."""

import io

import anndata
import dask.array
import numpy as np
import pandas as pd
import pyarrow
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import kneighbors_graph

from l1dist.errors import InputError, TemporaryError
from l1dist.io import formats, text
from l1dist.io.in_memory import HeldColumn, held_features
from l1dist.jobs.runner import open_job
from l1dist.neighbors.given import clean
from l1dist.settings import make_settings
from l1dist.store import files
from tests.io.readers import refused, whole
from tests.samples import blobs, few_labels, knn_weights

X, y = blobs(120)


def test_rows_in_memory_may_come_in_any_wrapping():
    column, unknown = pd.Series(list(X)), dask.array.from_array(X, 50)
    unknown = unknown[unknown[:, 0] < 1e9]
    frames = [column.to_frame(), pd.DataFrame(X, dtype="Float64"), pd.DataFrame(X, dtype=object)]
    for rows in (X.tolist(), column, np.ma.array(X), pyarrow.array(list(X)), unknown, *frames):
        features = held_features(rows)
        assert features.shape == X.shape
        assert (np.asarray(features.array) == X).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ma.array(X, mask=X[4, 1] == X), "1 rows of X hold masked.*first 4"),
        (pd.Series([None, X[0], X[1], X[2, :3]]), "length null, 3, first in rows 0, 3"),
        (anndata.AnnData(obs={"y": y}, obsm={"X_pca": X}), r"X.obsm\['X_pca'\]"),
        (pd.DataFrame({"a": [1.0], "b": ["word"]}), "not all numbers"),
        (X[0], "1-D"),
        (sparse.csr_array(X), "toarray"),
    ],
)
def test_rows_in_memory_that_numpy_would_misread_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        held_features(rows)


def test_a_npy_file_that_is_not_what_its_header_says_is_refused(tmp_path):
    with open(path := tmp_path / "rows.npy", "wb") as file:
        np.save(file, X[:100])
        np.save(file, X[100:])
    with refused(path.name, "928 bytes left over"):
        whole(path)
    np.save(path, X.astype("f2").view("V2"))
    with refused("bfloat16", "float32"):
        whole(path)
    np.save(path, pd.Series(list(X)))
    with refused("numpy.stack"):
        whole(path)


@given(st.integers(0, 127), st.binary(min_size=1, max_size=3) | st.sampled_from([b"(", b"-", b"9"]))
def test_a_damaged_npy_header_is_read_or_refused_as_input(place, damage):
    np.save(file := io.BytesIO(), X[:4])
    file.seek(place)
    file.write(damage)
    files.write(path := "memory://damaged.npy", [file.getvalue()])
    try:
        rows = formats.open_features(path)
    except InputError:
        return
    assert rows.read(0, rows.shape[0]).nbytes == X[:4].nbytes


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("stored", [{"dtype": "i2", "scale_factor": 0.01, "add_offset": 5}, {}])
def test_xarray_s_arrays_are_read_as_xarray_reads_them(tmp_path, zarr_format, stored):
    rows, given = X.copy(), np.where(y == 2, np.nan, y)
    rows[100, 2] = np.nan
    xarray.Dataset({"e": (("row", "dim"), rows), "kind": ("row", given)}).to_zarr(
        tmp_path / "d.zarr",
        zarr_format=zarr_format,
        encoding={"e": stored | {"_FillValue": -9999}, "kind": {"dtype": "u1", "_FillValue": 255}},
    )
    features = formats.open_features(f"{tmp_path}/d.zarr/e")
    np.testing.assert_allclose(features.read(0, 100), X[:100], atol=0.01)
    with pytest.raises(InputError, match=r"_FillValue.*rows 100;"):
        features.read(50, 120)
    assert formats.open_column(f"{tmp_path}/d.zarr/kind", "labels").plain().null_count == 40


def test_distances_given_as_weights_are_told_from_similarities():
    points = blobs(300, features=16)[0]
    D, near = pairwise_distances(points), kneighbors_graph(points, 10, mode="distance")
    for distances in (D, near):
        assert clean(sparse.csr_array(distances), "W")[2]
    ones = (near + near.T > 0).toarray()
    normalised = ones / np.sqrt(np.outer(ones.sum(0), ones.sum(0)))
    for weights in (np.exp(-D / 5), 1 / (1 + D), ones, normalised, knn_weights(points)):
        assert not clean(sparse.csr_array(weights), "W")[2]


@pytest.mark.parametrize("role", ["ids", "labels", "text"])
def test_what_is_saved_again_after_opening_is_noticed(tmp_path, role):
    names = np.arange(120).astype(str)
    values = {"input": X, "ids": names, "labels": few_labels(y), "text": names}
    for name, array in values.items():
        np.save(tmp_path / name, array)
    paths = {name: tmp_path / f"{name}.npy" for name in values}
    job = open_job(make_settings({"job": "label", "output": tmp_path / "out", **paths}))
    np.save(paths[role], values[role])
    job.check_unchanged()
    for other in (values[role][::-1], values[role][1:]):
        np.save(paths[role], other)
        with pytest.raises(TemporaryError, match=f"{role}.npy changed"):
            job.check_unchanged()


def test_text_is_read_in_any_runs_and_only_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr(text.Text, "RUN_ROWS", 7)
    words = [f"é {row}" if row % 5 else "" for row in range(30)]
    np.save(path := tmp_path / "text.npy", words)
    stored = text.Text.of(formats.open_column(str(path), "text"), 30)
    held = text.Text.of(HeldColumn.of([word or None for word in words], "text"), 30)
    assert held.fingerprint == stored.fingerprint
    for start, stop in [(0, 30), (6, 8), (7, 14), (29, 30)]:
        assert stored.read(start, stop).tolist() == words[start:stop]
    np.save(path, words[::-1])
    with pytest.raises(TemporaryError):
        stored.read(0, 3)


def test_a_class_that_has_lost_its_labels_is_named(jobs):
    names = np.array(["ant", "bee", "cat", ""], "T")
    jobs.label(X, names[few_labels(y)])
    with jobs.refused("'bee'", "--allow lost-class"):
        jobs.label(X, names[np.where(y == 1, -1, few_labels(y))], previous=jobs.output)

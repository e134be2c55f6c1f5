"""Chunks that were never written do not pass for data, and chunks of real zeros do."""

import anndata
import h5py
import numpy as np
import pytest
import zarr
from scipy import sparse

from l1dist.errors import InputError
from l1dist.io import formats
from l1dist.jobs.runner import open_job
from l1dist.settings import make_settings

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = np.random.default_rng(0).poisson(1.0, (400, 16)).astype("f4")


def read(path, **options):
    values = {"job": "graph", "input": path, "output": "out", "pca": 2, **options}
    return open_job(make_settings(values)).rows.source.features.read(0, 400)


@pytest.mark.parametrize(
    ("layout", "written"),
    [
        ({"chunks": (100, 16)}, [np.s_[:300]]),
        ({"chunks": (20, 16), "shards": (400, 16)}, [np.s_[:100], np.s_[120:]]),
        ({"chunks": (100, 8), "zarr_format": 2}, [np.s_[:300], np.s_[:, :8]]),
        ({"chunks": (400, 16), "fill_value": -1}, [np.s_[:395]]),
        ({"chunks": (100, 16), "fill_value": np.nan}, [np.s_[100:]]),
    ],
)
def test_lost_chunks_stop_the_job(tmp_path, layout, written):
    array = zarr.create_array(path := tmp_path / "x.zarr", shape=X.shape, dtype="f4", **layout)
    for part in written:
        array[part] = X[part]
    with pytest.raises(InputError, match=r"never written.*--allow lost-chunks"):
        read(path)
    np.testing.assert_array_equal(read(path, allow=["lost-chunks"]), array[:])


def test_chunks_that_rightly_hold_only_zeros_are_read(tmp_path):
    padded, rare, failed = X.copy(), X.copy(), X.copy()
    padded[:, 8:], rare[:, 0], failed[40:44] = 0, np.arange(400) % 150 == 0, 0
    flags = np.c_[X[:, :12], np.eye(4)[np.arange(400) // 100]]
    for rows, chunks in [(flags, (50, 2)), (padded, (100, 4)), (rare, (50, 1)), (failed, (2, 16))]:
        zarr.create_array(path := tmp_path / "x.zarr", data=rows, chunks=chunks, overwrite=True)
        assert (read(path) == rows).all()


def test_lost_chunks_of_hdf5_stop_the_job(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as root:
        root.create_dataset("X", X.shape, "f4", chunks=(100, 8))[:300] = X[:300]
    with pytest.raises(InputError, match="rows 300 to 399, columns 0 to 7"):
        read(tmp_path / "a.h5ad/X")


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_a_sparse_matrix_that_lost_any_chunk_is_refused(tmp_path, kind, part):
    root = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    size = 1000 if part != "indptr" else 150 if kind is sparse.csr_matrix else 6
    anndata.io.write_elem(root, "X", kind(X))
    root["X"].create_array(part, data=root["X"][part][:], chunks=(size,), overwrite=True)
    path = tmp_path / "a.zarr/X"
    assert (read(path) == X).all()
    for chunk in (path / part).glob("[0-9]"):
        chunk.rename(aside := tmp_path / "aside")
        with pytest.raises(InputError, match=f"{part}.*written"):
            read(path)
        aside.rename(chunk)


def test_lost_labels_do_not_become_class_zero(tmp_path):
    labels = zarr.create_array(path := tmp_path / "y.zarr", shape=400, chunks=(100,), dtype="i4")
    labels[100:] = 1
    assert formats.open_column(str(path), "labels").findings() == []
    labels[110:] = -1
    (finding,) = formats.open_column(str(path), "labels").findings()
    assert finding.check == "lost-chunks"
    assert "rows 0 to 99" in finding.message

"""Zarr arrays and NumPy's files are read however they are stored, or refused by name."""

import numpy as np
import pytest
import zarr
from scipy import sparse

from l1dist.io.formats import open_features
from tests.io.readers import refused, whole
from tests.samples import blobs, knn_weights, save

X, y = blobs(300)


def npy(path, values):
    np.save(path.with_suffix(".npy"), values)
    return path.with_suffix(".npy")


STORAGE = {
    "int8": lambda path, V: save(path, V.astype(np.int8)),
    "uint64": lambda path, V: save(path, V.astype(np.uint64)),
    "float16": lambda path, V: save(path, V.astype(np.float16)),
    "big-endian": lambda path, V: save(path, V.astype(">f4"), zarr_format=2),
    "Fortran Zarr": lambda path, V: save(path, V, zarr_format=2, order="F", chunks=(64, 5)),
    "column chunks": lambda path, V: save(path, V, chunks=(300, 1)),
    "shards": lambda path, V: save(path, V, chunks=(16, 2), shards=(128, 4)),
    "file URL": lambda path, V: f"file://{save(path, V)}",
    "npy": npy,
    "Fortran npy": lambda path, V: npy(path, np.asfortranarray(V)),
    "big-endian npy": lambda path, V: npy(path, V.astype(">i2")),
}


@pytest.mark.parametrize("storage", STORAGE)
def test_storage_does_not_change_the_rows(tmp_path, storage):
    values = np.round(X * 4 + 50).clip(0, 127)
    path = STORAGE[storage](tmp_path / "rows.zarr", values)
    assert (whole(path) == values).all()
    assert (open_features(str(path)).read(70, 201) == values[70:201]).all()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("member", "cause"),
    [("flat", "1-D"), ("cube", "3-D"), ("", "group"), ("deep", "group"), ("typo", "not exist")],
)
def test_a_path_that_is_no_matrix_lists_the_arrays_found(tmp_path, member, cause, zarr_format):
    group = zarr.create_group(store := tmp_path / "rows.zarr", zarr_format=zarr_format)
    for name, values in {"flat": y, "cube": X[:, :, None], "c": y, "deep/vectors": X}.items():
        group.create_array(name, data=values)
    with refused(cause, "vectors (300, 5)"):
        whole(store / member)


@pytest.mark.parametrize(
    ("values", "cause"),
    [(y, "1-D"), (X[:, :, None], "3-D"), (X[:0], "(0, 5)"), (X + 1j, "complex")],
)
def test_a_npy_file_that_is_no_real_matrix_is_refused(tmp_path, values, cause):
    with refused(cause):
        whole(npy(tmp_path / "rows.zarr", values))


@pytest.mark.parametrize("kept", [0, 20, 5000])
def test_a_npy_file_cut_short_is_named(tmp_path, kept):
    path = npy(tmp_path / "rows.zarr", X)
    path.write_bytes(path.read_bytes()[:kept])
    with refused(path.name):
        whole(path)


CODECS = {
    "zstd": ({}, "c/1/0"),
    "raw": ({"compressors": None}, "c/1/0"),
    "gzip": ({"compressors": zarr.codecs.GzipCodec()}, "c/1/0"),
    "blosc": ({"compressors": zarr.codecs.BloscCodec(cname="lz4")}, "c/1/0"),
    "blosc stored": ({"compressors": zarr.codecs.BloscCodec(clevel=0)}, "c/1/0"),
    "blosc 2": ({"zarr_format": 2, "compressors": {"id": "blosc", "clevel": 0}}, "1.0"),
    "bz2": ({"zarr_format": 2, "compressors": {"id": "bz2"}}, "1.0"),
    "shard": ({"shards": (100, 5), "chunks": (20, 5)}, "c/1/0"),
}


@pytest.mark.parametrize("codec", CODECS)
def test_a_chunk_cut_short_is_named(tmp_path, codec):
    options, key = CODECS[codec]
    save(path := tmp_path / "rows.zarr", X, **{"chunks": (100, 5)} | options)
    assert (whole(path) == X).all()
    chunk = (path / key).read_bytes()
    for kept in (len(chunk) - 8, len(chunk) // 2, 1, 0):
        (path / key).write_bytes(chunk[:kept])
        with refused(f"chunk {key} is cut short"):
            whole(path)


def test_a_chunk_of_other_bytes_is_bad_input_not_an_outage(tmp_path):
    save(path := tmp_path / "rows.zarr", X, chunks=(100, 5), compressors=zarr.codecs.GzipCodec())
    (path / "c/2/0").write_bytes(b"<html>not found</html>")
    with refused("chunk c/2/0"):
        whole(path)


def test_an_archive_that_is_no_graph_is_refused(tmp_path):
    path = tmp_path / "graph.npz"
    np.savez(path, vectors=X)
    with refused("vectors", "save_npz"):
        open_features(str(path))
    sparse.save_npz(path, knn_weights(X))
    path.write_bytes(path.read_bytes()[:500])
    with refused("not a SciPy sparse matrix"):
        open_features(str(path))

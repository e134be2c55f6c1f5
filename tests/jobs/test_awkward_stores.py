"""What a job may replace, what it never loads, and what other readers make of its results."""

import json
import pickle
import warnings

import numpy as np
import pytest
import xarray
import zarr

import l1dist
from tests.doors import Jobs, contents
from tests.samples import blobs, few_labels, save

X, y = blobs(300)
IDS = np.array([f"row-{row}" for row in range(300)], np.dtypes.StringDType())


@pytest.mark.parametrize(
    "output", ["data.zarr/vectors", "data.zarr", ".", "link", "notes", "notes/a.txt", "other.zarr"]
)
def test_an_output_that_is_no_result_is_never_replaced(tmp_path, command, output):
    zarr.create_group(tmp_path / "data.zarr").create_array("vectors", data=X)
    save(tmp_path / "other.zarr", y)
    (tmp_path / "link").symlink_to(tmp_path / "data.zarr")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    before = contents(tmp_path)
    paths = tmp_path / "data.zarr/vectors", tmp_path / output
    shown = command("cluster", *paths, "--clusters=3", "--workers=0", "--overwrite", exits=3)
    assert "choose another OUTPUT" in shown.err
    assert contents(tmp_path) == before


def test_a_result_that_the_job_reads_is_never_replaced(jobs):
    jobs.graph(X)
    graph = jobs.output
    jobs.cluster(graph, scores=True)
    result, before = jobs.output, contents(jobs.folder)
    for job in (
        lambda: jobs.cluster(graph, output=graph, overwrite=True),
        lambda: jobs.cluster(result / "scores", output=result, overwrite=True),
        lambda: jobs.label(graph, result / "labels", output=result, overwrite=True),
        lambda: jobs.predict(result, result / "scores", output=result, overwrite=True),
    ):
        with pytest.raises(l1dist.L1DistError, match="choose another OUTPUT"):
            job()
    assert contents(jobs.folder) == before


class Trap:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def pickled_zarr(path, trap, shape, dtype):
    path.mkdir(exist_ok=True)
    (path / "zarr.json").unlink(missing_ok=True)
    layout = {"zarr_format": 2, "shape": shape, "chunks": shape, "order": "C", "fill_value": None}
    codecs = {"dtype": dtype, "compressor": None, "filters": [{"id": "pickle"}]}
    (path / ".zarray").write_text(json.dumps(layout | codecs))
    (path / ".".join("0" * len(shape))).write_bytes(pickle.dumps(trap))
    return path


def test_no_pickle_is_loaded(jobs):
    trap = Trap(sprung := jobs.path(".txt"))
    objects = np.full(300, trap)
    np.save(matrix := jobs.path(".npy"), objects[:, None])
    np.save(vector := jobs.path(".npy"), objects)
    np.savez(shape := jobs.path(".npz"), format="coo", shape=objects, data=y)
    np.savez(data := jobs.path(".npz"), format="coo", shape=[300, 300], data=objects, row=y, col=y)
    (plain := jobs.path(".pkl")).write_bytes(pickle.dumps(trap))
    stores = [pickled_zarr(jobs.path(), trap, [300, 5], dtype) for dtype in ("|O", "<f8")]
    for path in (matrix, shape, data, plain, *stores):
        with jobs.refused(path.name):
            jobs.cluster(path)
    stores = [pickled_zarr(jobs.path(), trap, [300], dtype) for dtype in ("|O", "<i8")]
    for path in (vector, plain, *stores):
        with jobs.refused(path.name):
            jobs.label(X, path)
        with jobs.refused(path.name):
            jobs.cluster(X, ids=path)
    jobs.cluster(X)
    pickled_zarr(jobs.output / "labels", trap, [300], "<i4")
    with jobs.refused("labels"):
        jobs.cluster(X, previous=jobs.output)
    assert not sprung.exists()


def test_a_newer_format_is_refused_by_name_everywhere(jobs, command):
    jobs.cluster(rows := jobs.stored(X))
    result = jobs.output
    root = json.loads((result / "zarr.json").read_text())
    root["attributes"]["l1dist"] = {"format": 5}
    (result / "zarr.json").write_text(json.dumps(root))
    before, cluster = contents(jobs.folder), ["cluster", "--clusters=3", "--workers=0"]
    for words in (
        ["status", result],
        ["export", result, jobs.path(".csv")],
        ["report", result, jobs.path(".html")],
        ["predict", result, rows, jobs.path(), "--workers=0"],
        [*cluster, result, jobs.path()],
        [*cluster, rows, jobs.path(), "--previous", result],
        [*cluster, rows, result, "--overwrite"],
    ):
        assert "format 5" in command(*words, exits=3).err
    with pytest.raises(l1dist.L1DistError, match="format 5"):
        l1dist.read_graph(result)
    assert contents(jobs.folder) == before


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Every kind of result, with the members that it should have."""
    jobs, found = Jobs(tmp_path_factory.mktemp("results")), {}
    answer = {"labels", "confidence"}
    jobs.cluster(X, ids=np.arange(300), scores=True)
    found[jobs.output] = answer | {"ids", "scores", "runner_up"}
    jobs.predict(jobs.output, X[:9])
    found[jobs.output] = answer | {"novelty", "nearest", "distance", "runner_up"}
    jobs.label(X, np.where(y == 2, -1, few_labels(y)), ids=IDS, scores=True)
    found[jobs.output] = answer | {"ids", "scores", "classes", "novelty", "runner_up"}
    jobs.predict(jobs.output, X[:9], ids=IDS[:9])
    found[jobs.output] = answer | {"ids", "classes", "novelty", "nearest", "distance", "runner_up"}
    jobs.graph(X, ids=IDS)
    found[jobs.output] = {"ids"}
    jobs.graph(X)
    return found | {jobs.output: set()}


def test_zarr_and_xarray_open_every_result_without_warnings(results):
    types = {"labels": np.int32, "confidence": np.float32, "scores": np.float32}
    for path, members in results.items():
        with warnings.catch_warnings(action="error"):
            group, dataset = zarr.open_group(path, mode="r"), xarray.open_zarr(path).load()
            assert set(group.array_keys()) == set(dataset.variables) == members
            assert all(group.members(max_depth=None))
        assert group.metadata.zarr_format == 3
        assert group.attrs["l1dist"]["format"] == 4
        assert {"settings", "fingerprint", "versions", "summary"} <= set(group.attrs["l1dist"])
        for name in members:
            assert dataset[name].values.tolist() == group[name][:].tolist()
        for name in members & set(types):
            assert dataset[name].dtype == group[name].dtype == types[name]
        assert "labels" not in members or group["labels"].fill_value == -1


def test_a_flipped_bit_in_any_stored_array_is_noticed(results):
    for path, members in results.items():
        for name in members:
            chunk = next(file for file in (path / name / "c").rglob("*") if file.is_file())
            whole = chunk.read_bytes()
            chunk.write_bytes(whole[:-6] + bytes([whole[-6] ^ 1]) + whole[-5:])
            with pytest.raises(ValueError, match="checksum"):
                zarr.open_array(path / name, mode="r")[:]
            chunk.write_bytes(whole)

"""A folder is read whole and in its writer's order, or refused."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from l1dist.errors import InputError
from l1dist.io import parquet
from l1dist.io.formats import open_features


def folder(top, *names):
    """The rows of each file hold its place among `names`."""
    for at, name in enumerate(names):
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(path, np.full((2, 3), at))
        else:
            pq.write_table(pa.table({"e": [[at] * 3] * 2}), path)
    return top


def places(path):
    rows = open_features(str(path))
    assert (rows.read(1, 2) == rows.read(0, 1)).all()
    return rows.read(0, rows.shape[0])[::2, 0].tolist()


@pytest.mark.parametrize(
    "names",
    [
        [f"part.{n}.parquet" for n in range(12)],
        [f"batch_{n}.npy" for n in range(12)],
        ["part-2-f3.snappy.parquet", "part-10-0a.snappy.parquet"],
        ["day=9/part-2.parquet", "day=9/part-10.parquet", "day=10/part-0.parquet"],
        ["10ffee00aa11bb22-0.parquet", "9affee00aa11bb22-0.parquet"],
        ["train-00001-of-00002.parquet", "train-00002-of-00002.parquet"],
        ["split=test/0.parquet", "split=train/0.parquet"],
        ["data/0.parquet.gzip", "data/1.parquet.gzip"],
        ["000000_0", "000001_0"],
    ],
)
def test_files_are_read_in_the_writer_s_order(tmp_path, names):
    assert places(folder(tmp_path / "p", *names)) == list(range(len(names)))


@pytest.mark.parametrize(
    ("names", "inside", "message"),
    [
        (["0.parquet", "_temporary/0/1.parquet"], "", "_temporary"),
        (["_temporary/0/1.parquet"], "", "_temporary"),
        (["k=1/0.parquet", "_temporary/0/k=1/1.parquet"], "k=1", "_temporary"),
        (["0.parquet", "1.parquet.crdownload"], "", "still being written"),
        (["0.parquet", "1.snappy"], "", "1.snappy, of the same format"),
        (["0.parquet", "_started_7"], "", "still being written"),
        (["a-00000-of-00003.parquet", "a-00002-of-00003.parquet"], "", "number 1 is missing"),
        (["a-0-of-2.npy"], "", "number 1 is missing"),
        (["a-0-of-1.parquet", "a-0-of-2.parquet", "a-1-of-2.parquet"], "", "two versions"),
        (["0.parquet", "_delta_log/0.json"], "", "Delta"),
        (["k=1/m=2/0.parquet", "_delta_log/0.json"], "k=1/m=2", "Delta"),
        (["2026/01/0.parquet", ".hoodie/hoodie.properties"], "2026/01", "Hudi"),
        (["data/0.parquet", "metadata/v1.metadata.json"], "", "Iceberg"),
        (["data/k=1/0.parquet", "metadata/00001-ab.metadata.json"], "data/k=1", "Iceberg"),
        (["train-0-of-1.parquet", "test-0-of-1.parquet"], "", r"several splits.*/train-\*"),
        (["train/0.parquet", "validation/0.parquet"], "", "several splits"),
        (["e0.npy", "e1.npy", "ids0.npy"], "", r"to join, as in .*e\*\.npy"),
    ],
)
def test_a_folder_that_is_not_the_table_is_refused(tmp_path, names, inside, message):
    with pytest.raises(InputError, match=message):
        open_features(str(folder(tmp_path / "p", *names) / inside))


def test_a_pattern_chooses_among_files(tmp_path):
    top = folder(tmp_path / "p", "test-0.parquet", "train-0.parquet", "train-1.parquet", "e0.npy")
    assert places(top / "train-*") == [1, 2]
    assert places(top / "**/*.parquet") == [0, 1, 2]
    assert places(top / "e*.npy") == [3]


def test_a_gap_in_dask_s_numbers_stops_the_job(jobs):
    top = folder(jobs.path(""), "part.0.parquet", "part.1.parquet", "part.3.parquet")
    with jobs.refused("numbered 2 are missing", "--allow missing-parts"):
        jobs.cluster(top)


def test_the_keys_of_partitions_are_columns(tmp_path):
    frame = pd.DataFrame(
        {"id": range(4), "label": ["a/b", "é", None, "007"], "day": [2, 10, 10, 2]}
    )
    frame.to_parquet(tmp_path / "l", partition_cols=["day", "label"])
    dataset = parquet.find(str(tmp_path / "l"))
    read = pd.DataFrame({name: dataset.column(name).plain().to_pylist() for name in dataset.names})
    assert read.sort_values("id")[list(frame)].values.tolist() == frame.values.tolist()


def test_hugging_face_s_classes_are_read_as_names(tmp_path):
    kind = {"names": ["bee", "cat"], "_type": "ClassLabel"}
    about = {"info": {"features": {"one": kind, "many": {"feature": kind, "_type": "List"}}}}
    columns = {"one": [1, -1, 0], "many": [[0, 1], None, []], "plain": [1, -1, 0]}
    pq.write_table(
        pa.table(columns, metadata={"huggingface": json.dumps(about)}), tmp_path / "a.pq"
    )
    dataset = parquet.find(str(tmp_path / "a.pq"))
    found = [dataset.column(name).read(0, 3).to_pylist() for name in columns]
    assert found == [["cat", None, "bee"], [["bee", "cat"], None, []], [1, -1, 0]]


def test_files_of_two_models_are_refused(tmp_path):
    for model in "ab":
        table = pa.table({"e": [[1.0, 2.0]]}, metadata={"l1dist.model": model})
        pq.write_table(table, tmp_path / f"{model}.parquet")
    with pytest.raises(InputError, match="one model"):
        open_features(str(tmp_path))

"""Parquet files and folders, as real libraries write them."""

import pickle

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l1dist.errors import InputError, TemporaryError
from l1dist.io import parquet
from l1dist.io.formats import open_features
from l1dist.store import files
from tests.doors import table
from tests.io.readers import refused, whole
from tests.samples import blobs, few_labels, read

X, y = blobs(300, spread=2.5)
X = np.round(X * 4 + 50).clip(0, 127).astype(np.float32)  # exact in every type
IDS = [f"m-{row}" for row in range(300)]
FRAME = pd.DataFrame({"key": IDS, "words": [f"=say {i}" for i in range(300)], "vector": list(X)})


def write(path, vectors, kind=None, **options):
    pq.write_table(pa.table({"vector": pa.array(list(vectors), kind)}), path, **options)
    return path


def folder(path, parts=(0, 70, 70, 200, 300)):
    path.mkdir()
    for number, run in enumerate(map(slice, parts, parts[1:])):
        FRAME[run].to_parquet(path / f"part-{number}.parquet", row_group_size=32)
    (path / "_SUCCESS").touch()
    (path / ".part-0.parquet.crc").write_text("1")
    return path


WRITERS = {
    "pandas": FRAME.to_parquet,
    "Polars list": lambda path: polars.DataFrame({"v": X.tolist()}).write_parquet(path),
    "Polars array": lambda path: polars.DataFrame({"v": X, "t": [["a"]] * 300}).write_parquet(path),
    "fixed size": lambda path: write(path, X, pa.list_(pa.float32(), 5), row_group_size=64),
    "float16": lambda path: write(path, X.astype("f2"), pa.large_list(pa.float16())),
    "int8": lambda path: write(path, X.astype("i1"), pa.list_(pa.int8())),
    "uint64": lambda path: write(path, X.astype("u8"), data_page_version="2.0"),
    "tensor": lambda path: pq.write_table(
        pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X)}), path
    ),
    "folder": folder,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_every_form_gives_the_same_rows(tmp_path, writer):
    path = tmp_path / "rows.parquet"
    WRITERS[writer](path)
    assert (whole(path) == X).all()


def test_a_folder_or_a_link_needs_no_suffix_and_other_files_are_named(tmp_path):
    (folder(tmp_path / "rows") / "notes.md").touch()
    assert "notes.md" in open_features(str(tmp_path / "rows")).warnings()[0]
    assert (whole(write(tmp_path / "0a1b2c", X)) == X).all()


def test_ids_and_labels_can_be_columns_of_the_input(jobs):
    topics = np.array(["a", "b", "c", None])[few_labels(y)]
    FRAME.assign(topic=topics, other=list(X[:, :2])).to_parquet(path := jobs.path(".parquet"))
    with refused("2 list columns", "'vector', 'other'", "--vector-column"):
        whole(path)
    with jobs.refused("--ids kee", "key, words"):
        jobs.cluster(path, vector_column="vector", ids="kee")
    with refused('no column "vectors"', '"vector" (list'):
        whole(path, "vectors")
    labels = jobs.label(path, path, vector_column="vector", ids="key", label_column="topic")
    assert read(jobs.output, "ids").tolist() == IDS
    assert (labels == jobs.label(X, few_labels(y))).all()


def test_labels_in_the_input_stay_with_their_rows_whatever_its_id_column_says(jobs):
    columns = {"id": np.arange(300)[::-1], "label": few_labels(y), "v": X}
    polars.DataFrame(columns).write_parquet(path := jobs.path(".parquet"))
    assert (jobs.label(path, path) == y).mean() > 0.8


def test_a_job_file_names_columns_as_a_flag_does(tmp_path, command):
    FRAME.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "a.csv").write_bytes(table(IDS[:9], y[:9]))
    (tmp_path / "b.csv").write_bytes(table(["gone", *IDS[9:11]], [0, "skip", y[10]]))
    (tmp_path / "job.toml").write_text(
        'job = "label"\ninput = "rows.parquet"\noutput = "out.zarr"\nids = "key"\ntext = "words"\n'
        'labels = ["a.csv", "b.csv"]\nunlabelled = "skip"\nmissing_labels = "warn"\n'
    )
    shown = command("run", tmp_path / "job.toml", "--set", "dask.workers=0")
    assert "b.csv: 1 of 2 labels were skipped" in shown.err
    assert read(tmp_path / "out.zarr", "ids").tolist() == IDS


def spoilt(**rows):
    return [rows.get(f"at{row}", vector) for row, vector in enumerate(X.tolist())]


@pytest.mark.parametrize(
    ("vectors", "phrases"),
    [
        (spoilt(at0=[1.0], at50=[1.0] * 7), ["length 1, 7", "rows 0, 50", "length 5"]),
        (spoilt(at7=[1.0] * 4, at9=[1.0] * 6), ["length 4, 6", "rows 7, 9"]),  # the count is right
        (spoilt(at130=None, at131=[]), ["length null, 0", "rows 130, 131"]),
        (spoilt(at12=[1.0, None, 1, 1, 1]), ["null or NaN inside", "rows 12"]),
        (["one, two"] * 9, ["no column that holds a list", "(string)"]),
    ],
)
def test_ragged_or_null_vectors_are_refused(tmp_path, vectors, phrases):
    path = write(tmp_path / "rows.parquet", vectors, row_group_size=100)
    with refused(path.name, *phrases):
        whole(path)


def test_a_file_of_another_width_or_cut_off_is_named(tmp_path):
    last = folder(path := tmp_path / "rows") / "part-3.parquet"
    write(last, X[:, :4])
    with refused("part-3.parquet", "vectors of length 4", "have length 5"):
        whole(path)
    last.write_bytes(last.read_bytes()[:900])
    with refused("part-3.parquet", "cut short", "copy it again"):
        whole(path)


def test_a_file_replaced_after_opening_is_temporary(tmp_path):
    rows = open_features(str(write(tmp_path / "a.parquet", X)))
    write(tmp_path / "a.parquet", X[:200])
    with pytest.raises(TemporaryError, match="changed while"):
        rows.read(0, 300)


def test_a_huge_row_group_is_decoded_once_and_in_small_pieces(tmp_path, monkeypatch):
    values = np.random.default_rng(0).random((20_000, 100), np.float32)
    path = write(tmp_path / "a.parquet", values, use_dictionary=False, data_page_size=1 << 15)
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1 << 16)
    monkeypatch.setattr("l1dist.io.features.BLOCK_BYTES", 1 << 18)
    rows, opened, real = open_features(str(path)), [], parquet.open_file
    monkeypatch.setattr(parquet, "open_file", lambda name: opened.append(name) or real(name))
    before = pa.total_allocated_bytes()
    for start, stop in rows.blocks:
        assert (pickle.loads(pickle.dumps(rows)).read(start, stop) == values[start:stop]).all()
        assert pa.total_allocated_bytes() - before < values.nbytes / 8
    assert len(rows.blocks) > 20
    assert len(opened) == 1


@given(
    sizes=st.lists(st.integers(0, 60), min_size=1, max_size=4).filter(sum),
    group=st.integers(1, 70),
    data=st.data(),
)
def test_any_runs_of_any_layout_read_in_any_order(sizes, group, data):
    files.remove(top := "memory://layout")
    ends = np.cumsum([0, *sizes])
    for number, run in enumerate(map(slice, ends, ends[1:])):
        content = FRAME[run].to_parquet(row_group_size=group)
        files.write(f"{top}/{number}.parquet", [content])
    rows, places = open_features(top), st.integers(0, int(ends[-1]))
    for run in data.draw(st.lists(st.tuples(places, places).map(sorted), max_size=6)):
        assert (rows.read(*run) == X[slice(*run)]).all()
        assert rows.table.column("key").plain(*run).to_pylist() == IDS[slice(*run)]


@given(st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255)), max_size=4))
def test_a_damaged_file_is_read_or_refused_as_input(damage):
    content = bytearray(FRAME[:8].to_parquet())
    for place, value in damage:
        content[int(place * len(content))] = value
    files.write(path := "memory://damaged.parquet", [content])
    try:
        assert whole(path).shape == (8, 5)
    except InputError as error:
        assert damage, error  # noqa: PT017

import csv
import errno

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from l1dist.errors import InputError, SettingsError
from l1dist.io.label_tables import Reading
from l1dist.io.labels import open_source
from l1dist.io.table_writer import write_table
from l1dist.store import files


def batch(ids, labels):
    return {"id": np.array(ids, np.int64), "label": np.array(labels, object)}


def test_csv_guards_formulas_and_leaves_numbers(tmp_path):
    labels = ["=1+1", "+a", "-a", "@a", "\tb", "-2+3", "-5", "'tis", "猫", None]
    columns = batch(range(-1, 9), labels) | {"=score": np.full(10, -0.1, np.float32)}
    assert write_table(str(tmp_path / "t.csv"), [columns]) == 10
    text = (tmp_path / "t.csv").read_text("utf-8")
    assert text.startswith("id,label,'=score\n")
    rows = list(csv.reader(text.splitlines()))[1:]
    assert rows[0] == ["-1", "'=1+1", "-0.1"]
    guarded = ["'+a", "'-a", "'@a", "'\tb", "'-2+3"]
    assert [row[1] for row in rows[1:]] == [*guarded, "-5", "'tis", "猫", ""]


def test_parquet_is_exact_even_when_the_first_batches_hold_no_text(tmp_path):
    batches = [batch([], []), batch([1], [None]), batch([2**60 + 1], ["=1+1"])]
    assert write_table(str(tmp_path / "t.parquet"), iter(batches)) == 2
    written = pq.read_table(tmp_path / "t.parquet").to_pydict()
    assert written == {"id": [1, 2**60 + 1], "label": [None, "=1+1"]}


@pytest.mark.parametrize("name", ["t.csv", "t[1].PARQUET"])
def test_an_empty_table_replaces_the_old_file_and_keeps_its_columns(tmp_path, name):
    (tmp_path / name).write_text("old")
    assert write_table(str(tmp_path / name), [batch([], [])]) == 0
    assert open_source(str(tmp_path / name), None, 0, None, Reading()).ids == []
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_failure_leaves_the_old_file_whole(tmp_path, name):
    def batches():
        yield batch([1], ["a"])
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / name).write_text("old")
    with pytest.raises(InputError, match=r"No space left.*has room"):
        write_table(str(tmp_path / name), batches())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_destinations_are_refused(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    for name, error, message in [
        ("t.xlsx", SettingsError, r"\.csv or \.parquet"),
        ("missing/t.csv", InputError, "folder exists"),
        ("folder.csv", InputError, "is a folder"),
    ]:
        with pytest.raises(error, match=message):
            write_table(str(tmp_path / name), [batch([1], ["a"])])
    assert [path.name for path in tmp_path.rglob("*")] == ["folder.csv"]


texts = st.text("'=-+@ \t\r\n\u00a0\0\",;1a", min_size=1, max_size=5) | st.text(min_size=1)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(strings=st.lists(texts, max_size=8))
def test_every_string_survives_export_and_reading(suffix, strings):
    strings = [*strings, "cat"]  # so that the labels are not all numbers, which have their rules
    url = f"memory://export/t.{suffix}"
    ids = np.array(strings, np.dtypes.StringDType())
    write_table(url, [{"id": ids, "label": np.array(strings, object)}])
    table = open_source(url, None, 0, None, Reading())
    assert table.ids == table.labels == strings


def test_two_colons_in_a_name_mean_that_very_file(tmp_path):
    (tmp_path / "notes").write_text("mine")
    write_table(str(tmp_path / "notes::v2.csv"), [batch([1], ["a"])])
    assert {path.name: path.read_text()[:4] for path in tmp_path.iterdir()} == {
        "notes": "mine",
        "notes::v2.csv": "id,l",
    }


def test_a_table_is_on_the_disk_before_and_after_it_gets_its_name(tmp_path, monkeypatch):
    target, flushed = tmp_path / "t.csv", []
    monkeypatch.setattr(files, "flush", lambda path: flushed.append((path, target.exists())))
    write_table(str(target), [batch([1], ["a"])])
    assert [named for _, named in flushed] == [False, True]
    assert flushed[1][0] == str(tmp_path)

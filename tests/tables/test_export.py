import csv
import errno
import os
from itertools import chain
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import l1dist
from l1dist.errors import InputError, SettingsError, TemporaryError
from l1dist.io.table_writer import table_format, write_table
from l1dist.store import files
from l1dist.store.results import Result
from l1dist.tables import catalogue
from l1dist.tables.export import replacing
from tests.labels.labelled import entries
from tests.samples import blobs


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


@pytest.mark.parametrize("separator", [";", "\t"])
def test_no_cell_is_a_formula_where_excel_splits_at_another_separator(tmp_path, separator):
    labels = ["a;=1+1", 'a;"=1+1"', "a; @b", "a\t+b", "é"]
    note = {"text": np.full(5, "a\n-b", object)}
    write_table(str(tmp_path / "t.csv"), [batch(range(5), labels) | note], form=True)
    assert (tmp_path / "t.csv").read_bytes().startswith(b"\xef\xbb\xbfid,label")
    lines = (tmp_path / "t.csv").read_text("utf-8-sig").splitlines()
    cells = [cell.lstrip(' "') for line in lines for cell in line.split(separator)]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
    assert [label for *_, label in entries(str(tmp_path / "t.csv"))] == labels


def test_a_workbook_keeps_text_as_text_and_offers_the_classes(tmp_path):
    columns = batch([2**60 + 1, 7], [None, None]) | {
        "text": np.array(["=1+1", "#N/A\x01"], object),
        "confidence": np.array([0.1, np.nan], np.float32),
    }
    write_table(path := str(tmp_path / "t.xlsx"), [columns], form=True, classes=["007", "=a,b"])
    sheet, listing = (book := openpyxl.load_workbook(path)).worksheets
    assert list(sheet.values)[1:] == [
        (str(2**60 + 1), None, "=1+1", 0.1),
        ("7", None, "#N/A\ufffd", None),
    ]
    assert {cell.data_type for cell in (*sheet["C"], *listing["A"])} == {"s"}
    (rule,) = sheet.data_validations.dataValidation
    assert (rule.type, rule.formula1, str(rule.sqref)) == ("list", "classes!$A$1:$A$2", "B2:B3")
    assert (list(listing.values), sheet["B2"].number_format) == ([("007",), ("=a,b",)], "@")
    sheet["B2"] = "007"
    book.save(path)
    assert entries(path) == [(2, str(2**60 + 1), "007")]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "PARQUET"])
def test_lists_come_back(tmp_path, suffix):
    def lists(*cells):
        return {"id": np.arange(len(cells)), "label": np.fromiter(cells, object)}

    write_table(path := str(tmp_path / f"t.{suffix}"), [lists([]), lists(["a", "b"], ["c|d"])])
    assert [label for *_, label in entries(path, multi_label=True)] == ["", "a|b", "c|d"]
    if suffix == "csv":
        assert pd.read_csv(path)["label"].tolist() == ["[]", "a|b", '["c|d"]']


def export(target, *batches, overwrite=False):
    result = SimpleNamespace(path="/no/result", settings={})
    with files.explained(), replacing(result, str(target), overwrite=overwrite) as new:
        write_table(new, chain(*batches), kind=table_format(str(target)), form=True)


ROW = [batch([1], [None])]


@pytest.mark.parametrize("attributes", [True, False])
@pytest.mark.parametrize("name", ["t.csv", "t[1]::2.parquet", "t.xlsx"])
def test_only_an_untouched_export_is_replaced_unasked(tmp_path, monkeypatch, name, attributes):
    if not attributes:
        monkeypatch.delattr(os, "setxattr", raising=False)
    target = tmp_path / name
    target.write_text("mine")
    for _ in range(2):  # somebody's file, then an export that somebody changed
        before = target.read_bytes()
        with pytest.raises(InputError, match="--overwrite"):
            export(target, ROW)
        assert target.read_bytes() == before
        export(target, ROW, overwrite=True)
        export(target, [batch([], [])])
        export(target, [batch([2], ["a"])])
        assert [entry[1:] for entry in entries(str(target))] == [("2", "a")]
        target.write_bytes(target.read_bytes() + b"3,b\n")


def test_a_form_that_is_saved_during_the_export_is_kept(tmp_path):
    def saving():
        (tmp_path / "t.csv").write_text("id,label\n1,a\n")
        yield from ROW

    export(tmp_path / "t.csv", ROW)
    with pytest.raises(InputError, match="--overwrite"):
        export(tmp_path / "t.csv", saving())
    assert (tmp_path / "t.csv").read_text() == "id,label\n1,a\n"


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_a_full_disk_is_temporary_and_leaves_the_old_file_whole(tmp_path, name):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")
        yield

    (tmp_path / name).write_text("old")
    with pytest.raises(TemporaryError, match="No space left"):
        export(tmp_path / name, ROW, full(), overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_destinations_are_refused(tmp_path):
    (tmp_path / "folder.csv").mkdir()
    for name, error, message in [
        ("t.json", SettingsError, r"\.csv, \.xlsx or \.parquet"),
        ("folder.csv", InputError, "is a folder"),
    ]:
        with pytest.raises(error, match=message):
            export(tmp_path / name, ROW)
    assert [path.name for path in tmp_path.rglob("*")] == ["folder.csv"]


texts = st.text("'=-+@ \t\r\n\u00a0\0\",;1a", min_size=1, max_size=5) | st.text(min_size=1)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(strings=st.lists(texts, max_size=8))
def test_every_id_survives_export_and_reading(suffix, strings):
    url = f"memory://export/t.{suffix}"
    ids = np.array(strings, np.dtypes.StringDType())
    write_table(url, [{"id": ids, "label": np.full(len(ids), "cat", object)}])
    assert [key for _, key, _ in entries(url)] == strings


def test_long_texts_are_stored_and_exported_a_few_rows_at_a_time(jobs, monkeypatch):
    monkeypatch.setattr("l1dist.jobs.drafts.TEXT_CHUNK_BYTES", 70_000)
    X, _ = blobs(300)
    texts = [f"{row:01000d}" for row in range(len(X))]
    labels = jobs.cluster(X, text=texts, words=0)
    parts = catalogue.batches(Result.open(str(jobs.output)), "labels")
    assert [len(part["text"]) for part in parts] == [64, 64, 64, 64, 44]
    table = l1dist.load(jobs.output).table()
    assert table["text"].tolist() == texts
    assert table["label"].tolist() == labels.tolist()

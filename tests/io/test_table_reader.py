"""A table's columns are all found, and each has one type in all of its rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from l1dist.errors import InputError
from l1dist.io import table_reader
from l1dist.io.formats import open_features
from l1dist.io.table_reader import open_table

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 3)), columns=list("abc"))


def columns_of(path):
    table = open_table(str(path))
    cells = table.read(range(len(table.header)))
    return pa.table(cells.columns, table.header).to_pydict()


def test_json_lines_keep_keys_and_types_that_appear_late(tmp_path, monkeypatch):
    monkeypatch.setattr(table_reader, "BATCH_CHARACTERS", 1)
    (tmp_path / "t.jsonl").write_text(
        '{"id": 1, "day": "2026-01-02", "tags": "a", "n": NaN}\n'
        '{"id": "x", "tags": ["a", "b"], "n": 9007199254740993, "meta": {"k": 1}}\n'
    )
    assert columns_of(tmp_path / "t.jsonl") == {
        "id": ["1", "x"],
        "day": ["2026-01-02", None],
        "tags": [["a"], ["a", "b"]],
        "n": [None, 2**53 + 1],
        "meta": [None, '{"k": 1}'],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"id": 1}, {"id": 2}]', "line 1 is not one whole JSON object"),
        ('{"id": 1}\n\n{"id": ', "line 3 is not one whole JSON object"),
        ('{"id": {"0": 1, "1": 2}}', "is one JSON document"),
    ],
)
def test_other_json_is_refused_as_such(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match=f"{message}; save it as JSON Lines"):
        open_table(str(tmp_path / "t.json"))


def test_a_column_without_a_name_is_kept_only_if_it_has_a_value(tmp_path):
    (tmp_path / "t.csv").write_text("id,,,\n" + "1,,,\n" * 200 + "2,,x,\n")
    assert columns_of(tmp_path / "t.csv") == {"id": ["1"] * 200 + ["2"], "": [""] * 200 + ["x"]}


def test_one_column_from_r_keeps_its_row_names(tmp_path):
    (tmp_path / "t.txt").write_text('"label"\n"cell 1" "B cell"\n"cell 2" "T cell"\n')
    expected = {"": ["cell 1", "cell 2"], "label": ["B cell", "T cell"]}
    assert columns_of(tmp_path / "t.txt") == expected


@pytest.mark.parametrize("values", [[1, 2, None, None], [None, None, [1], [2]]])
def test_a_parquet_column_keeps_its_type_where_it_is_empty(tmp_path, monkeypatch, values):
    monkeypatch.setattr(table_reader, "PARQUET_BATCH_ROWS", 2)
    pq.write_table(pa.table({"label": values}), tmp_path / "t.parquet")
    first, second = open_table(str(tmp_path / "t.parquet")).batches([0])
    assert first.columns[0].type == second.columns[0].type
    assert first.columns[0].to_pylist() + second.columns[0].to_pylist() == values


@pytest.mark.parametrize("name", ["part-1.csv", "part-1.feather", "late.csv"])
@pytest.mark.parametrize("reader", [open_features, open_table])
def test_a_part_in_another_format_is_refused(tmp_path, name, reader):
    ROWS.to_parquet(tmp_path / "part-0.parquet")
    ROWS.to_csv(tmp_path / name)
    with pytest.raises(InputError, match=f"also holds {name}, which may be more of its rows"):
        reader(str(tmp_path))
    assert open_features(f"{tmp_path}/*.parquet").shape == ROWS.shape


def test_labels_and_copies_may_lie_beside_the_parts(tmp_path):
    ROWS.to_parquet(tmp_path / "part-0.parquet")
    ROWS.to_csv(tmp_path / "part-0.csv")
    (tmp_path / "labels.csv").write_text("id,label\n0,cat\n")
    assert open_features(str(tmp_path)).shape == ROWS.shape

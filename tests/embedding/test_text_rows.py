"""The copy that embed makes of a table keeps every row, column and index."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from l1dist.embedding.text_rows import TextRows
from l1dist.embedding.text_table import TextTable


@pytest.fixture
def copied(tmp_path):
    def copy(source):
        held = source if isinstance(source, pd.DataFrame) else None
        table = TextTable.open("input" if held is not None else str(source), "text", held)
        rows = TextRows.copy(table, str(tmp_path / "copy"))
        return pa.Table.from_batches(batch for batch, _ in rows.batches()).to_pandas()

    return copy


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\na\n""\nb\n""\n', ["a", "", "b", ""]),  # as pandas writes empty texts
        ("text\r\na\r\n\r\nb\r\n\r\n", ["a", "", "b"]),  # as spreadsheets do
        ("text,label\na,x\n,\nb,\n\nc,x\n", ["a", "", "b", "c"]),
        ("text,label\na,x\n,\nb,x\n", ["a", "", "b"]),
        ("ticket,text\n7,a\n,\n8,\n9,b\n,\n", ["a", "", "b"]),  # a row without an id is a spacer
    ],
)
def test_a_row_without_text_keeps_its_place(copied, tmp_path, content, texts):
    (tmp_path / "t.csv").write_bytes(content.encode())
    assert copied(tmp_path / "t.csv")["text"].tolist() == texts


def test_an_empty_row_of_a_workbook_keeps_its_place(copied, tmp_path):
    pd.DataFrame({"text": ["a", None, "b"]}).to_excel(tmp_path / "t.xlsx", index=False)
    assert copied(tmp_path / "t.xlsx")["text"].tolist() == ["a", "", "b"]


@pytest.mark.parametrize("is_stored", [False, True], ids=["frame", "parquet"])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(10, 16, 2),
        pd.Index([7, 3, 9]),
        pd.Index(["x", "y", "z"], name="ticket"),
        pd.Index([4, 5, 1], name="big"),
        pd.MultiIndex.from_arrays([[1, 1, 2], ["a", "b", "a"]], names=["day", None]),
    ],
    ids=["range", "filtered", "named", "named as a column", "two levels"],
)
def test_the_index_and_the_columns_of_a_frame_are_kept(copied, tmp_path, index, is_stored):
    columns = {
        "text": ["a", "b", "c"],
        "big": pd.array([2**60 + 1, None, 1], "Int64"),
        "thumbnail": [b"\xff\xd8", b"", b"\x89"],
        "about": [{"k": 1}, {"k": 2}, {"k": 3}],
        "day": pd.date_range("2026-01-01", periods=3, tz="UTC"),
    }
    frame = pd.DataFrame(columns, index)
    frame.to_parquet(tmp_path / "t.parquet")
    found = copied(tmp_path / "t.parquet" if is_stored else frame)
    pd.testing.assert_frame_equal(found, frame, check_index_type=False, check_column_type=False)


def test_categories_are_kept_as_their_values(copied):
    columns = {"text": pd.Categorical(["a", "b"]), "size": pd.Categorical([3, 4])}
    found = copied(pd.DataFrame(columns | {"band": pd.cut([1, 9], [0, 5, 10])}))
    assert found.iloc[1].tolist() == ["b", 4, "(5, 10]"]


def test_long_integers_of_an_arrow_table_stay_exact(tmp_path):
    table = pa.table({"text": ["a", "b"], "id": [2**60 + 1, None]})
    rows = TextRows.copy(TextTable.open("input", "text", table), str(tmp_path / "copy"))
    assert next(rows.batches())[0]["id"].to_pylist() == [2**60 + 1, None]


def test_the_unnamed_first_column_of_a_csv_file_is_the_index(copied, tmp_path):
    pd.DataFrame({"text": ["a", "b"]}, [7, 3]).to_csv(tmp_path / "t.csv")
    assert copied(tmp_path / "t.csv").index.tolist() == ["7", "3"]


def test_each_distinct_text_is_handed_out_once(tmp_path):
    frame = pd.DataFrame({"text": ["b", " a", None, "a ", "b", "c"]})
    rows = TextRows.copy(TextTable.open("input", "text", frame), str(tmp_path / "copy"))
    assert list(rows.texts(np.ones(3, bool))) == ["b", "a", "c"]
    assert (len(rows), rows.empty, len(rows.sample(2))) == (6, 1, 2)

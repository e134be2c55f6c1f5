"""A workbook is read whole, in any of its formats, or refused."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xlwt

from l1dist.errors import InputError
from l1dist.io.formats import open_features
from l1dist.io.table_reader import open_table
from l1dist.io.table_writer import write_table

ROWS = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 3)).round(3), columns=list("abc"))


def read(path, *names):
    table = open_table(str(path), names)
    cells = table.read([table.position(name) for name in names])
    return [column.to_pylist() for column in cells.columns]


@pytest.mark.parametrize("suffix", ["xlsx", "xlsm", "ods"])
def test_a_merged_cell_counts_in_each_of_its_rows(tmp_path, suffix):
    table = pd.DataFrame({"label": list("aabbb"), "id": range(5), "by": "ann"})
    table.set_index(["label", "id"]).to_excel(tmp_path / f"t.{suffix}")
    assert read(tmp_path / f"t.{suffix}", "id", "label") == [list("01234"), list("aabbb")]


def test_a_workbook_of_excel_97_is_read(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("labels")
    for row, value in enumerate(["id", 7, "008"], 2):
        sheet.write(row, 1, value)
    sheet.write(2, 2, "label")
    sheet.write_merge(3, 4, 2, 2, "cat")
    book.save(tmp_path / "t.xls")
    assert read(tmp_path / "t.xls", "id", "label") == [["7", "008"], ["cat", "cat"]]


def test_an_error_stops_only_the_column_that_it_is_in(tmp_path):
    pd.DataFrame({"id": [1, 2], "note": ["a", "#REF!"]}).to_excel(tmp_path / "t.xlsx")
    copied = next(open_table(str(tmp_path / "t.xlsx"), ["id"]).batches([1, 2]))
    assert copied.columns[1].to_pylist() == ["a", "#REF!"]
    with pytest.raises(InputError, match='row 3 has the spreadsheet error #REF! in column "note"'):
        read(tmp_path / "t.xlsx", "note")


@pytest.mark.parametrize("ids", [[1234567890123450, 1234567890123460], [1, 2**53 + 1]])
def test_ids_that_lost_digits_are_refused(tmp_path, ids):
    ROWS[:2].assign(id=ids).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match=r'row 3 .* "id", whose digits are not exact'):
        read(tmp_path / "t.xlsx", "id")
    with pytest.raises(InputError, match="digits are not exact"):
        open_features(str(tmp_path / "t.xlsx")).table.column("id")


def test_cells_come_back_as_they_were_meant(tmp_path):
    cells = ["a_x000D_\nb", 1234567890123450, 1234567890123451, datetime.date(2026, 1, 2), True]
    pd.DataFrame({"text": cells}).to_excel(tmp_path / "t.xlsx")
    meant = ["a\r\nb", "1234567890123450", "1234567890123451", "2026-01-02 00:00:00", "True"]
    assert read(tmp_path / "t.xlsx", "text") == [meant]


def test_an_id_that_looks_like_an_escape_survives_a_form(tmp_path):
    ids = ["tile_x0041_y0002", "a_x005F_b"]
    write_table(str(tmp_path / "t.xlsx"), [{"id": np.array(ids, np.dtypes.StringDType())}])
    assert read(tmp_path / "t.xlsx", "id") == [ids]


@pytest.mark.parametrize(
    ("more", "header"), [(ROWS, True), (ROWS, False), (ROWS.assign(note="new"), True)]
)
def test_rows_that_go_on_in_another_sheet_are_refused(tmp_path, more, header):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        ROWS.to_excel(book, sheet_name="2025", index=False)
        more.to_excel(book, sheet_name="2026", index=False, header=header)
    with pytest.raises(InputError, match=r"in 2 sheets \(2025, 2026\)"):
        open_features(str(tmp_path / "t.xlsx"))


def test_sheets_of_notes_are_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["Measured in May"]}).to_excel(book, sheet_name="a", index=False)
        ROWS.to_excel(book, sheet_name="b", index=False)
        pd.DataFrame({"column": list("abc"), "unit": "cm"}).to_excel(book, sheet_name="c")
    assert (open_features(str(tmp_path / "t.xlsx")).read(0, 6) == ROWS.to_numpy()).all()

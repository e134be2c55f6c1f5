import numpy as np
import pytest

from l1dist.errors import InputError
from l1dist.io.joins import match_rows
from l1dist.io.label_tables import parse_label_table


def match(entries, ids=None):
    text = "id;label\n" + entries.replace(" ", "\n")
    table = parse_label_table(text.encode(), "labels.csv")
    found = match_rows(table, 20 if ids is None else len(ids), ids)
    assert found.rows.dtype == np.int64
    return [(row, found.names[code]) for row, code in zip(found.rows, found.codes, strict=True)]


def test_row_numbers_are_sorted_and_a_repeat_counts_once():
    assert match("12.0;b 0;a 12;b 19,0;c") == [(0, "a"), (12, "b"), (19, "c")]


def test_a_table_without_labels_matches_nothing():
    assert match("1;") == []


@pytest.mark.parametrize(
    ("dtype", "big"), [("int64", 2**53), (">i8", -(2**63)), ("uint64", 2**64 - 2), ("int8", 126)]
)
def test_integer_ids_are_exact(dtype, big):
    ids = np.array([big, 12, big + 1], dtype)
    assert match(f"{big + 1};a 12.0;b", ids) == [(1, "b"), (2, "a")]


@pytest.mark.parametrize("dtype", [object, np.dtypes.StringDType(), "U4", "S4"])
def test_exact_text_wins_over_the_whole_number(dtype):
    ids = np.array(["12", "12.0", "7", "007", "5"], dtype)
    assert match("12.0;a 007;b 5.0;c", ids) == [(1, "a"), (3, "b"), (4, "c")]


def test_one_id_with_two_classes_names_both_lines():
    with pytest.raises(InputError, match='id "3" is "cat" on line 2 and "dog" on line 5'):
        match("3;cat 4;dog 3;cat 3.0;dog")


@pytest.mark.parametrize("ids", [None, np.arange(20, dtype="uint8"), np.arange(20).astype(str)])
@pytest.mark.parametrize("unknown", ["20", "-1", "1.5", "1.000", "1e1", "a-991", "9" * 25])
def test_an_unknown_id_is_named_with_its_line(ids, unknown):
    with pytest.raises(InputError, match=rf'id "{unknown}" \(line 3\) is not .*--ids'):
        match(f"1;a {unknown};b", ids)


def test_many_unknown_ids_are_counted():
    with pytest.raises(InputError, match=r'"x4" \(line 6\) and 95 more are not'):
        match(" ".join(f"x{i};a" for i in range(100)), np.array(["y"]))

import numpy as np
import pandas as pd
import pytest

from l1dist.errors import InputError
from tests.labels.labelled import read, target
from tests.samples import blobs

X, y = blobs(120)
SHUFFLED = np.random.default_rng(0).permutation(120)
SOME = SHUFFLED[:30]


def match(entries, ids=None):
    rows = np.zeros((20 if ids is None else len(ids), 1))
    found = read("id;label\n" + entries.replace(" ", "\n"), on=target(ids, rows))
    return [(row, found.classes[code]) for row, code in zip(found.rows, found.codes, strict=True)]


def is_right(labels, ids=None, rows=X, own=None, **reading):
    given = read(labels, on=target(ids, rows, own), **reading)
    return len(given.rows) > 0 and (given.codes == y[given.rows]).all()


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


def test_padding_and_unicode_form_of_an_id_count_only_where_they_tell_two_apart():
    ids = np.array(["e\u0301 ", "x", "x\t", "y\t", "y "], object)
    assert match("é;a x;b", ids) == [(0, "a"), (1, "b")]
    with pytest.raises(InputError, match='id "y"'):
        match("y;a", ids)


INDEXED = {
    "a sorted Series": (pd.Series(y).sort_values(), {}),
    "a shuffled frame's column": (pd.Series(y, SHUFFLED), {}),
    "a filtered frame's column": (pd.Series(y, SHUFFLED * 3), {}),
    "a column of joined frames": (pd.Series(y, np.arange(120) % 60), {}),
    "some rows": (pd.Series(y)[SOME], {}),
    "by the input's index": (pd.Series(y, SHUFFLED).iloc[SOME], {"own": {"": SHUFFLED}}),
    "by ids, whole": (pd.Series(y, SHUFFLED).sort_index(), {"ids": SHUFFLED}),
    "beside ids": (pd.Series(y), {"ids": SHUFFLED}),
    "the first rows": (pd.DataFrame({"label": y[:30]}).to_csv(), {}),
    "R's row names": (pd.DataFrame({"label": y}, range(1, 121)).to_csv(), {}),
    "a sorted frame": (pd.DataFrame({"label": y}).sort_values("label").to_parquet(), {}),
}


@pytest.mark.parametrize("form", INDEXED)
def test_an_index_is_joined_as_it_was_meant(form):
    labels, options = INDEXED[form]
    assert is_right(labels, **options)


@pytest.mark.parametrize(
    ("labels", "rows", "message"),
    [
        (pd.DataFrame({"label": y[SOME]}).to_csv(), X, "merely counts its 30 lines.*--id-column"),
        (pd.DataFrame({"label": y[SOME]}), X, "merely counts its 30 rows"),
        (pd.Series(y, SHUFFLED), np.zeros((120, 2)), "old order.*--allow index"),
    ],
)
def test_an_index_that_the_rows_do_not_bear_out_is_refused(labels, rows, message):
    with pytest.raises(InputError, match=message):
        is_right(labels, rows=rows)


@pytest.mark.parametrize("own", [SHUFFLED, SHUFFLED + 1, np.char.add("k", SHUFFLED.astype(str))])
def test_forgotten_ids_are_named_and_true_row_numbers_pass(own):
    with pytest.raises(InputError, match="pass that as --ids key"):
        is_right(pd.DataFrame({"id": own[SOME], "label": y[SOME]}), own={"key": own})
    assert is_right(pd.DataFrame({"id": SOME, "label": y[SOME]}), own={"key": own})


def test_a_tools_own_id_never_wins_over_the_real_one():
    frame = pd.DataFrame({"id": range(1, 31), "doc_id": SHUFFLED[SOME], "label": y[SOME]})
    assert is_right(frame, SHUFFLED, input_ids="doc_id")
    with pytest.raises(InputError, match="--id-column doc_id"):
        is_right(frame, SHUFFLED)
    assert is_right(frame.rename(columns={"id": "task_id", "doc_id": "id"}), SHUFFLED)

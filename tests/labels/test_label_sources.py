"""Several sources of labels, and every way of saying that a row has none."""

import tracemalloc

import numpy as np
import pandas as pd
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l1dist.errors import InputError
from l1dist.labels.given import ClassTable
from tests.labels.labelled import read, said, target
from tests.samples import blobs

FORM = "id,label,suggested,verified,text\n{}"


def test_the_later_source_wins_and_an_empty_label_changes_nothing():
    form = FORM.format('a,,x,true,"one,\ntwo"\nb,y,y,TRUE,\nc,y,x,,\ne,z,x,1.0,' + "long" * 50_000)
    labels = read("key,topic\na,x\nb,w\nc,x\n", form, id_column="key", label_column="topic")
    assert (said(labels), labels.classes, labels.overridden) == ("xYy.Z.", ["x", "y", "z"], 2)
    assert labels.rows[labels.reviewed].tolist() == [4]  # b and c were among the first labels
    assert said(read(form, "id,label\nb,x\n")) == ".xy.Z."
    assert read(["x", "y", *[None] * 4], FORM.format("a,,y,true,")).verified is None


@given(st.lists(st.dictionaries(st.sampled_from("cdef"), st.sampled_from(["x", "y", ""]))))
def test_sources_merge_as_dictionaries_do(tables):
    tables, expected = [{"a": "x", "b": "y"}, *tables], {}
    for table in tables:
        expected |= {key: label for key, label in table.items() if label}
    files = ["id,label\n" + "".join(map("{},{}\n".format, t, t.values())) for t in tables]
    assert said(read(*files)) == "".join(expected.get(key, ".") for key in "abcdef")


NO_LABEL = {
    "NaN in a list": ["x", np.nan, "y", None, "", -1],
    "NA": pd.Series(["x", pd.NA, "y", None, None, None], dtype="string"),
    "categorical": pd.Categorical(["x", None, "y", None, None, None]),
    "masked": np.ma.masked_equal(np.array(list("xqyqqq")), "q"),
    "Polars": polars.Series(["x", None, "y", None, None, None]),
    "by id": pd.Series({"c": "y", "a": "x", "d": None}),
    "by id, whole": pd.Series([None, None, None, "y", None, "x"], list("fedcba")),
    "shuffled frame's column": pd.Series(["x", None, "y", None, None, None], range(5, -1, -1)),
    "dictionary": {"a": "x", "c": "y"},
    "frame": pd.DataFrame({"id": list("abc"), "label": ["x", np.nan, "y"]}),
    "unnamed index": (frame := pd.DataFrame({"label": ["y", "x"]}, ["c", "a"])).to_csv(),
    "unnamed index, saved twice": frame.to_csv().replace(",label", "Unnamed: 0,label"),
    "unnamed index in Parquet": frame.to_parquet(),
    "named index in Parquet": frame.rename_axis("barcode").to_parquet(),
    "index beside ids": frame.rename_axis("id").reset_index().to_csv(),
}


@pytest.mark.parametrize("form", NO_LABEL)
def test_every_form_says_the_same(form):
    assert said(read(NO_LABEL[form])) == "x.y..."


@pytest.mark.parametrize("kind", ["Int64", "Float32", object])
def test_missing_numbers_are_no_labels(kind):
    assert said(read(pd.Series([1, None, 2, -1, None, None], dtype=kind))) == "1.2..."


@pytest.mark.parametrize("word", ["nan", "None", "<NA>", "-1"])
def test_text_like_a_missing_value_is_a_class_until_told_otherwise(word):
    text = f"id,label\na,x\nb,{word}\nc,y\n"
    assert word in read(text).classes
    for source in (text, np.array(["x", word, "y", "", "", ""])):
        assert said(read(source, unlabelled=(word,))) == "x.y..."


def test_unlabelled_leaves_numbers_as_numbers():
    labels = read("id,label\na,1.0\nb,nan\nc,2.0\nd,0.0\n", unlabelled=("nan", "0"))
    assert labels.classes == ["1", "2"]


def test_padding_and_unicode_form_never_make_another_class():
    labels = read({"a": " café", "b": "cafe\u0301\u00a0"}, "id,label\nc,\uff43afé\nd,Café\n")
    assert (labels.classes, labels.codes.tolist()) == (["Café", "café"], [1, 1, 1, 0])


X, y = blobs(120)
ROWS, MIXED = np.arange(120), np.random.default_rng(0).random(120) < 0.4


def numbered(labels):
    return pd.DataFrame({"id": range(len(labels)), "label": labels})


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (numbered(y[:15] - 1), "-1 0 1"),
        (numbered(y - 1), "-1 0 1"),
        (np.where(ROWS < 30, y - 1, np.nan), "-1 0 1"),
        (np.where(y, 1, -1), "-1 1"),
        (y - 2, "-2 -1 0"),
        (np.where(y == 2, -1, y), "0 1"),
        (numbered(np.where(MIXED, -1, y)), "0 1 2"),
        (numbered(np.where(MIXED, -1, y.clip(max=1))), "0 1"),
        (numbered(np.where(ROWS < 6, y % 2, -1)), "0 1"),
    ],
)
def test_minus_one_is_a_class_only_where_it_is_one(labels, classes):
    assert read(labels, on=target(None, X)).classes == classes.split()


def test_minus_one_on_a_group_of_its_own_among_many_classes_is_asked_about():
    with pytest.raises(InputError, match=r"--unlabelled=-1.*--allow minus-one"):
        read(numbered(np.array([-1, 0, 7])[y]), on=target(None, X))


def test_lines_with_a_source_are_votes_and_a_verified_label_beats_them():
    labels = read(
        "id,label,verified\na,x,1\nb,x,\n",
        "id,label,source\na,y,p\nb,y,p\nc,x,p\nc,y,q\nc,x,r\nd,x,p\nd,x,q\ne,x,p\n",
        "id,label,source,verified\nc,w,q,\nd,y,boss,yes\nd,x,r,\n",
        "id,label\ne,x\n",
        "id,label,source\n",
    )
    assert (said(labels), labels.overridden) == ("XyxYx.", 1)
    votes = labels.votes
    cast = zip(votes.rows, votes.source, votes.codes, strict=True)
    assert sorted(f"{row}{votes.sources[by]}{labels.classes[code]}" for row, by, code in cast) == [
        "1py",
        "2px",
        "2qw",
        "2rx",
    ]


TAGS = [["x", "y"], [], None, ["y"], None, None]
TAGGED = {
    "text": "id,label\na,y | x\nb,[]\nc,\nd,y\n",
    "a line for each": "id,label\na,y\nd,y\nb,[]\na,x\n",
    "as Python, NumPy and JSON print": """id\tlabel\na\t['x' 'y']\nb\t[]\nd\t["y"]\n""",
    "lists": TAGS,
    "sets in a Series": pd.Series([None if tags is None else set(tags) for tags in TAGS]),
    "Polars": polars.Series(TAGS),
    "dictionary": {"a": ("x", "y"), "b": [], "d": "y"},
    "Parquet": pd.DataFrame({"id": list("abcdef"), "label": TAGS}).to_parquet(),
}


@pytest.mark.parametrize("form", TAGGED)
def test_every_form_of_several_labels_says_the_same_and_needs_the_option(form):
    labels = read(TAGGED[form], multi_label=True)
    assert (labels.rows.tolist(), labels.codes.tolist()) == ([0, 0, 1, 3], [0, 1, -1, 1])
    assert labels.classes == ["x", "y"]
    with pytest.raises(InputError, match="--multi-label"):
        read(TAGGED[form])


def test_a_list_needs_no_quotes():
    assert read({"a": "[x, y]", "b": "[y]", "c": "{x,z}"}, multi_label=True).classes == list("xyz")


@pytest.mark.parametrize(
    "cells",
    [
        ["[1.0, 0.0, 1.0]"],
        ["[1. 0. 1.]"],
        ["(True, False, True)"],
        ["1|0|1"],
        ["[0.9, 0.05, 0.7]"],
        ["[1, 0]", "[0, 1]"],
        [[1.0, 0.0], [1.0, 1.0]],
    ],
    ids=str,
)
def test_rows_of_indicators_are_refused(cells):
    with pytest.raises(InputError, match="indicators"):
        read(dict(zip("ab", cells, strict=False)), multi_label=True)


def test_the_tags_0_and_1_are_no_indicators():
    assert read({"a": "[0, 1]", "b": "[1]"}, multi_label=True).classes == ["0", "1"]


def elected_tags(lines):
    labels = read("id,label,source\n" + "\n".join(lines), multi_label=True)
    return [labels.classes[code] for code in labels.codes[labels.rows == 0]]


def test_each_tag_goes_to_its_own_majority():
    assert elected_tags(["a,x|y|z,p", "a,x,q", "a,y,r"]) == ["x", "y"]


def test_a_rule_for_one_tag_has_no_vote_on_the_others():
    assert elected_tags(["a,x|y,team", *(f"{row},y,rule" for row in "abcde")]) == ["x", "y"]


def test_a_source_in_a_form_leaves_its_verified_lines_labels():
    votes = "id,label,source\na,x,p\na,x,q\n"
    labels = read(votes, "id,label,suggested,verified,source\na,y,x,true,ann\n", votes)
    assert said(labels) == "Y....."
    assert labels.votes is None


def test_without_the_option_a_bar_is_part_of_a_name():
    assert read("id,label\na,x|y\n").classes == ["x|y"]


def test_missing_ids_are_skipped_unless_they_are_most_of_a_table_or_of_the_newest_form():
    on, gone = target(skip=True), "id,label,suggested\nb,y,\n"
    assert said(read("id,label\na,x\n", gone + "p,x,\nq,x,\n", on=target(skip=True))) == "xy...."
    gone += "".join(f"p{line},x,\n" for line in range(10))
    assert said(read("id,label\na,x\nq,x\nc,y\n", on=on)) == "x.y..."
    assert "1 of 3 labels were skipped" in on.notes[0]
    assert said(read(gone, "id,label,suggested\na,x,\n", on=on)) == "xy...."
    with pytest.raises(InputError, match=r"10 of 11 labels match no row.*--allow missing-ids"):
        read("id,label\na,x\n", gone, on=on)


PETS = ClassTable(["cat", "dog"])
BIG = {"on": target(2**53 + np.arange(6), skip=True)}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("id,label\na,x\nq,y\n", {}, "line 3.*--missing-labels warn"),
        ("id,label\na,x\n,y\n", {}, 'line 3: the label "y" has no id'),
        ("id,label,source\na,x,p\na,y,p\n", {}, '"x" on line 2 and "y" on line 3'),
        ("id,label\na,dog\nb,dgo\n", {"classes": PETS}, 'line 3.*"dgo".*"dog" meant'),
        ("id,label\n9007199254740992.0,x\n", BIG, "line 2.*not exact"),
        ("id,label\n9.0072E+15,x\n", BIG, "line 2.*not exact"),
        ("id,label\na,\"['x', 'y']\"\nb,y\n", {}, "line 2.*is a list"),
        ("id,label\na,[1 2]\nb,[3]\n", {}, "line 2.*is a list"),
        (pd.Series([["x", "y"]] * 6), {}, "holds lists"),
        ([[0, 1, 1]] * 6, {"multi_label": True}, "row 0.*indicators"),
        (pd.Series(["x", "y"]), {}, "2 entries"),
        ("id,label,verified\na,x,true\nb,y,maybe\n", {}, 'line 3: verified is "maybe"'),
    ],
)
def test_unusable_labels_are_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        read(source, **options)


def test_a_named_column_must_be_in_some_source():
    with pytest.raises(InputError, match='has a column "topc"'):
        read("id,topic,label\na,x,p\n", "id,label\nb,y\n", label_column="topc")


def test_intervals_are_classes():
    assert read(pd.cut(pd.Series(range(6)), [-1, 2, 9])).classes == ["(-1, 2]", "(2, 9]"]


@given(st.lists(st.text("ab,;\"\n 1.-e+'[]", max_size=9), max_size=5))
def test_any_lines_are_read_or_refused_as_input(lines):
    try:
        labels = read(
            "\n".join([",label,verified", "e,x,1", "f,y,0", *lines]), on=target(skip=True)
        )
    except InputError:
        return
    assert said(labels).endswith("Xy")


def test_an_array_of_mostly_minus_ones_takes_under_24_bytes_a_row():
    """With the 16 bytes of a short text id, that keeps the driver within 40."""
    count = 200_000
    labels = np.full(count, -1)
    labels[:6] = [0, 1, 2, 0, 1, 2]
    read(labels[:6])  # so that no import is counted
    on = target(np.arange(count))
    tracemalloc.start()
    found = read(labels, on=on)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert found.rows.tolist() == list(range(6))
    assert peak < 24 * count

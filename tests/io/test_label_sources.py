"""Several sources of labels, and every way of saying that a row has none."""

import numpy as np
import pandas as pd
import polars
import pytest
from hypothesis import given
from hypothesis import strategies as st

from l1dist.errors import InputError
from l1dist.io.label_tables import Reading
from l1dist.io.labels import read_labels
from l1dist.store import files

IDS = np.array(list("abcdef"), np.dtypes.StringDType())


def read(*sources, ids=IDS, skip=False, **reading):
    """Text and bytes become files. Anything else is held in memory."""
    named = []
    for number, source in enumerate(sources):
        name, held = f"memory://labels/{number}", not isinstance(source, str | bytes)
        if not held:
            files.write(name, [source.encode() if isinstance(source, str) else source])
        named.append((name, source if held else None))
    return read_labels(named, 6, ids, Reading(several=len(named) > 1, **reading), skip_missing=skip)


def said(labels):
    """One letter a row: its class's first, in upper case if it is verified."""
    letters = ["."] * 6
    for at, (row, code) in enumerate(zip(labels.rows, labels.codes, strict=True)):
        verified = labels.verified is not None and labels.verified[at]
        letters[row] = labels.classes[code][0].upper() if verified else labels.classes[code][0]
    return "".join(letters)


FORM = "id,label,suggested,verified,text\n{}"


def test_the_later_source_wins_and_an_empty_label_changes_nothing():
    form = FORM.format('a,,x,true,"one,\ntwo"\nb,y,y,TRUE,\nc,y,x,,\ne,z,x,1.0,' + "long" * 50_000)
    labels = read("key,topic\na,x\nb,w\nc,x\n", form, id_column="key", label_column="topic")
    assert (said(labels), labels.classes, labels.warnings) == ("xYy.Z.", ["x", "y", "z"], [])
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
    labels = read(NO_LABEL[form])
    assert (said(labels), labels.warnings) == ("x.y...", [])


@pytest.mark.parametrize("kind", ["Int64", "Float32", object])
def test_missing_numbers_are_no_labels(kind):
    assert said(read(pd.Series([1, None, 2, -1, None, None], dtype=kind))) == "1.2..."


@pytest.mark.parametrize("word", ["nan", "None", "<NA>", "-1"])
def test_text_like_a_missing_value_is_a_class_until_told_otherwise(word):
    text = f"id,label\na,x\nb,{word}\nc,y\n"
    assert word in read(text).classes
    assert "--unlabelled" in read(text).warnings[0]
    for source in (text, np.array(["x", word, "y", "", "", ""])):
        labels = read(source, unlabelled=(word,))
        assert (said(labels), labels.warnings) == ("x.y...", [])


def test_unlabelled_leaves_numbers_as_numbers():
    labels = read("id,label\na,1.0\nb,nan\nc,2.0\nd,0.0\n", unlabelled=("nan", "0"))
    assert labels.classes == ["1", "2"]


@pytest.mark.parametrize(
    ("source", "options", "warning"),
    [
        ("id,label\na,x\nq,x\nc,y\n", {"skip": True}, "1 of 3 labels were skipped"),
        (",name,label\n0,p,x\n1,q,y\n", {"ids": None}, "merely counts from 0 to 1"),
        (pd.DataFrame({"label": ["x", "y"]}).to_parquet(), {"ids": None}, "merely counts"),
        ("id,label\na,x\nb,y\nc,x;y\n", {}, "join other classes"),
        ("id,label\na,007\nb,7\n", {}, "'007' and '7'"),
    ],
)
def test_doubtful_labels_get_a_warning(source, options, warning):
    assert warning in read(source, **options).warnings[0]


BIG = {"ids": 2**53 + np.arange(6), "skip": True}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("id,label\na,x\nq,y\n", {}, "line 3.*--missing-labels warn"),
        ("id,label\np,x\nq,y\n", {"skip": True}, "no labels.*2 of 2 labels were skipped"),
        ("id,label\n9007199254740992.0,x\n", BIG, "line 2.*not exact"),
        ("id,label\n9.0072E+15,x\n", BIG, "line 2.*not exact"),
        ("id,label\na,\"['x', 'y']\"\nb,y\n", {}, "lists for labels"),
        ("id,label\na,[1 2]\nb,[3]\n", {}, "lists for labels"),
        (pd.Series([["x", "y"]] * 6), {}, "holds lists"),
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
        labels = read("\n".join([",label,verified", "e,x,1", "f,y,0", *lines]), skip=True)
    except InputError:
        return
    assert said(labels).endswith("Xy")

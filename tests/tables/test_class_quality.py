"""What the tables `classes` and `confusion` and the summary say of a label job's quality."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

import l1dist
from l1dist.jobs import gates
from l1dist.settings import Settings
from l1dist.summary_text import describe
from tests.doors import Jobs, table

RANDOM = np.random.default_rng(0)
NAMES = np.array(["ant", "bee", "cat", "dog"])
y = RANDOM.choice(4, 1500, p=[0.55, 0.05, 0.37, 0.03])
# Ants and bees overlap, and no label names the dogs.
X = RANDOM.normal(size=(1500, 4)) + np.array([[0], [1], [9], [10]])[y] * np.eye(1, 4)
LABELLED = np.concatenate([np.flatnonzero(y == code)[:30] for code in range(3)])
LABELS = table(LABELLED, NAMES[y[LABELLED]])
AUDITED = np.sort(RANDOM.choice(np.setdiff1d(np.arange(1500), LABELLED), 300, replace=False))

Y = RANDOM.random((900, 3)) < 0.4
TAGGED = Y @ np.eye(3, 6) + 0.45 * RANDOM.standard_normal((900, 6))
CELLS = np.array(["|".join(NAMES[:3][row]) or "[]" for row in Y])
TAG_LABELS = table(range(300), CELLS[:300])


def labelled(folder, *arguments, **options):
    jobs = Jobs(folder)
    jobs.label(*arguments, **options)
    return l1dist.load(jobs.output)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return labelled(tmp_path_factory.mktemp("plain"), X, LABELS)


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    audit = table(AUDITED, NAMES[y[AUDITED]])
    folder = tmp_path_factory.mktemp("audited")
    return labelled(folder, X, LABELS, audit=audit, allow=["spelling"])


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return labelled(tmp_path_factory.mktemp("tagged"), TAGGED, TAG_LABELS, multi_label=True)


def test_without_an_audit_the_held_out_labels_show_the_confusions(plain):
    classes = plain.table("classes")
    assert classes["labels"].tolist() == [30, 30, 30]
    assert classes["confused_with"].fillna("").tolist() == ["bee", "ant", ""]
    assert "estimate" not in classes

    confusion = plain.table("confusion")
    assert set(confusion["from"]) == {"held-out"}
    assert confusion.groupby("true")["rows"].sum().tolist() == [30, 30, 30]
    right = confusion[confusion["true"] == confusion["label"]]
    assert (right["rows"] / 30).tolist() == pytest.approx(classes["agreement"].tolist())


def test_an_audit_gives_true_sizes_where_the_size_is_far_off(plain, audited):
    classes = audited.table("classes")
    true = np.bincount(y)[:3]
    assert ((classes["low"] <= true) & (true <= classes["high"])).all()
    assert classes["size"][1] > classes["high"][1]

    answers = plain.table()["label"].to_numpy()[AUDITED]
    precision, recall, _, _ = precision_recall_fscore_support(
        NAMES[y[AUDITED]], answers, labels=NAMES[:3]
    )
    assert classes["precision"].tolist() == pytest.approx(precision)
    assert classes["recall"].tolist() == pytest.approx(recall)
    assert audited.summary["audit"]["by"] == "forms"


def test_the_confusions_of_an_audit_keep_a_name_that_only_it_has(plain, audited):
    confusion = audited.table("confusion")
    answers = plain.table()["label"].to_numpy()[AUDITED]
    expected = pd.DataFrame({"true": NAMES[y[AUDITED]], "label": answers}).value_counts()
    assert confusion.set_index(["true", "label"])["rows"].to_dict() == expected.to_dict()
    assert ("dog", "cat") in expected
    assert set(confusion["from"]) == {"audit"}


def test_too_few_labels_give_no_table_of_confusions(tmp_path):
    result = labelled(tmp_path, X[:200], table([0, 1], ["ant", "bee"]))
    with pytest.raises(l1dist.L1DistError, match="more --labels, or with an --audit"):
        result.table("confusion")
    assert result.table("classes")["confused_with"].isna().all()


def test_a_class_that_has_lost_its_labels_and_rows_leaves_the_table(plain, tmp_path):
    fewer = table(LABELLED[30:], NAMES[y[LABELLED[30:]]])
    result = labelled(tmp_path, X, fewer, previous=plain.summary["output"], allow=["lost-class"])
    assert result.summary["sizes"][0] == 0
    assert result.table("classes")["label"].tolist() == ["bee", "cat"]


def test_after_a_split_the_sizes_allow_for_the_audited_rows_of_the_old_class(plain, tmp_path):
    names = np.where(y == 2, np.where(X[:, 1] > 0, "lion", "lynx"), NAMES[y])
    labels = table(LABELLED, names[LABELLED])
    rows = AUDITED[y[AUDITED] < 3]
    options = {"previous": plain.summary["output"], "unlabelled": ["cat"], "allow": ["lost-class"]}
    result = labelled(tmp_path, X, labels, audit=table(rows, NAMES[y[rows]]), **options)
    classes = result.table("classes").set_index("label")
    true = pd.Series(names).value_counts()[classes.index]
    assert true.between(classes["low"], classes["high"]).all()
    assert classes["estimate"].tolist() == pytest.approx(true.tolist(), abs=70)
    assert classes.loc[["lion", "lynx"], "precision"].isna().all()


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_result_of_an_earlier_format_gives_what_it_has_stored(number):
    result = l1dist.load(Path(__file__).parents[1] / f"fixtures/format-{number}/label.zarr")
    classes = result.table("classes")
    assert classes["size"].tolist() == result.summary["sizes"]
    assert classes["confused_with"].isna().all()  # its one wrong label shows nothing
    if number == 3:
        assert classes["labels"].tolist() == [19, 21, 20]
        assert result.table("confusion")["rows"].tolist() == [19, 20, 1, 20]
    else:
        with pytest.raises(l1dist.L1DistError, match="run its job again"):
            result.table("confusion")


def indicators(lists):
    return np.array([[name in tags for name in NAMES[:3]] for tags in lists])


def test_held_out_tags_give_f1_and_few_right_labels_are_suspect(tagged):
    found = indicators(tagged.table()["label"])[300:]
    _, _, f1, _ = precision_recall_fscore_support(Y[300:], found, average="micro")
    summary = tagged.summary
    assert summary["f1"] == pytest.approx(f1, abs=0.05)
    assert summary["f1"] > summary["agreement"] + 0.1
    assert f"held-out F1 {summary['f1']:.2f}" in describe(summary)
    assert summary["suspects"] < 0.5 * 300 * (1 - summary["agreement"])

    classes = tagged.table("classes")
    precision, recall, each, _ = precision_recall_fscore_support(Y[300:], found)
    assert classes["labels"].tolist() == Y[:300].sum(axis=0).tolist()
    assert classes["precision"].tolist() == pytest.approx(precision, abs=0.1)
    assert classes["recall"].tolist() == pytest.approx(recall, abs=0.1)
    assert classes["f1"].tolist() == pytest.approx(each, abs=0.1)


def test_an_audit_of_tags_gives_their_f1_and_true_sizes(tagged, tmp_path, command):
    rows = np.arange(300, 900, 3)
    audit = table(rows, CELLS[rows])
    result = labelled(tmp_path, TAGGED, TAG_LABELS, multi_label=True, audit=audit)
    found = indicators(tagged.table()["label"])[rows]
    _, _, f1, _ = precision_recall_fscore_support(Y[rows], found, average="micro")
    assert result.summary["audit"]["f1"] == pytest.approx(f1)
    classes = result.table("classes")
    assert classes["f1"].tolist() == pytest.approx(
        precision_recall_fscore_support(Y[rows], found)[2]
    )
    assert classes["low"].le(Y.sum(axis=0)).all()
    assert classes["high"].ge(Y.sum(axis=0)).all()

    command("report", result.summary["output"], tmp_path / "report.html")
    assert f"<b>F1 {f1:.2f}</b> by an audit" in (tmp_path / "report.html").read_text()


def test_an_audited_row_that_has_tags_is_judged_without_them(tagged, tmp_path):
    result = labelled(tmp_path, TAGGED, TAG_LABELS, multi_label=True, audit=TAG_LABELS)
    assert result.summary["audit"]["f1"] == pytest.approx(tagged.summary["f1"])


def test_the_figures_of_an_annotators_audit_are_called_agreement(audited):
    summary = copy.deepcopy(audited.summary)
    assert "accuracy" in describe(summary)
    summary["audit"]["by"] = "annotator"
    words = describe(summary).split("\n", 1)[1]
    assert f"agreement with the annotator {summary['audit']['accuracy']:.1%}" in words
    assert "accuracy" not in words
    assert "precision" not in words
    with pytest.raises(l1dist.L1DistError, match="agreement with the annotator is"):
        gates.check(Settings.model_construct(min_agreement=0.99), summary)

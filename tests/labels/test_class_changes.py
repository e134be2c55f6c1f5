"""Classes that are renamed, merged, split and retired."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import l1dist
from l1dist.errors import InputError
from l1dist.jobs.runner import open_job
from l1dist.labels.class_tables import read_class_table
from l1dist.labels.cluster_names import ClusterNames
from l1dist.labels.from_clusters import classes_of_clusters
from l1dist.labels.given import ClassTable
from l1dist.labels.renames import Renaming
from l1dist.settings import make_settings
from tests.labels.labelled import read, said, source
from tests.samples import blobs, save

MERGED = ClassTable(["x", "y"], also={"p": "x", "q": "x"})
FORM = "id,label,suggested\n"


def frame(also):
    return pd.DataFrame({"name": ["x", "y"], "also": also})


CLASS_TABLES = {
    "CSV": "name,also\nx, p | q \ny,\n",
    "its own name, and a repeat": "name,Also\nx,x|p|q|p|\ny,y\n",
    "frame": frame(["p|q", np.nan]),
    "frame of lists": frame([["p", "q"], None]),
    "frame of a list and a name": frame([["p", "q"], "y"]),
    "lists in a CSV": frame([["p", "q"], []]).to_csv(),
    "lists in Parquet": frame([["p", "q"], []]).to_parquet(),
    "dictionary of columns": {"name": ["x", "y"], "also": ["p|q", None]},
}


@pytest.mark.parametrize("form", CLASS_TABLES)
def test_every_form_of_the_column_also_says_the_same(form):
    assert read_class_table(*source(CLASS_TABLES[form])) == MERGED


def test_other_names_may_be_numbers_or_absent():
    numbers = frame([7, np.nan])
    for table in (numbers, numbers.to_csv()):
        assert read_class_table(*source(table)).also == {"7": "x"}
    assert read_class_table(*source(frame([None, None]))).also == {}


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("x,p\ny,p\n", 'line 3: "p" is another name of "y", and also of "x" on line 2.*To split'),
        ("x,y\ny,\n", 'line 2: "y" is another name of "x", but also a class of its own on line 3'),
        ("x,y\ny,x\n", "a class of its own"),
    ],
)
def test_a_name_that_could_mean_two_classes_is_refused(lines, message):
    with pytest.raises(InputError, match=message):
        read_class_table(*source("name,also\n" + lines))


def test_labels_of_merged_classes_neither_clash_nor_override():
    labels = read("id,label\na,p\na,q\nb,y\nc,q\n", "id,label\nc,x\n", classes=MERGED)
    assert (said(labels), labels.classes, labels.overridden) == ("xyx...", ["x", "y"], 0)


def test_votes_for_merged_classes_count_together():
    assert said(read("id,label,source\na,p,1\na,q,2\na,y,3\n", classes=MERGED)) == "x....."


def test_merged_tags_become_one():
    labels = read("id,label\na,p|q|y\nb,[]\n", classes=MERGED, multi_label=True)
    assert (labels.rows.tolist(), labels.codes.tolist()) == ([0, 0, 1], [0, 1, -1])


def test_a_label_that_was_corrected_to_a_retired_class_does_not_come_back():
    first = "id,label\na,x\nb,x\nc,x\nd,x\n"
    form = FORM + "a,pet,pet\nb,unsure,pet\nc,pet,x\n"
    assert said(read(first, form, "id,label\nc,y\n", unlabelled=("pet", "unsure"))) == ".xyx.."


def test_named_clusters_follow_the_changes():
    form = ClusterNames({0: "p", 1: "y", 2: "gone"}, {}, {}, None)
    job = {"job": "label", "input": "x", "output": "y", "labels": "z", "unlabelled": "gone"}
    assert classes_of_clusters(form, MERGED, make_settings(job)) == {0: "x", 1: "y"}


@pytest.mark.parametrize(
    ("old_names", "names", "codes"),
    [("pyz", "xyz", [0, 1, 2]), ("pyq", "pyx", [2, 1, 2]), ("xpq", "xpq", [0, 0, 0])],
    ids=["a rename", "into the larger part", "into a class that exists"],
)
def test_a_previous_class_keeps_its_place(old_names, names, codes):
    renaming = Renaming.of(list(old_names), [1, 2, 3], MERGED)
    assert (renaming.names, renaming.codes.tolist()) == (list(names), codes)


def test_previous_tags_that_were_merged_count_once():
    renaming = Renaming.of(["p", "y", "q"], [3, 2, 1], MERGED)
    tags = np.array([[0, 1, 2], [2, -1, -1], [-1, -1, -1]])
    assert renaming.recoded(tags).tolist() == [[1, 0, -1], [0, -1, -1], [-1, -1, -1]]


@pytest.fixture
def labels_of(tmp_path, monkeypatch):
    """Writes an audit and a table of classes, and returns what a job reads."""
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "x.zarr", blobs(30)[0])
    Path("labels.csv").write_text("id,label\n0,ant\n1,bee\n")

    def open_labels(*audits, classes=None, **options):
        for number, text in enumerate(audits):
            Path(f"audit-{number}.csv").write_text(text)
        if classes:
            Path("classes.csv").write_text("name,also\n" + classes)
            options["classes"] = "classes.csv"
        job = {"job": "label", "input": "x.zarr", "output": "out.zarr", "labels": "labels.csv"}
        return open_job(make_settings(job | {"audit": "audit-*.csv"} | options)).labels

    return open_labels


def truth(labels):
    return dict(zip(labels.audit.rows.tolist(), labels.audit.truth, strict=True))


def test_an_audit_and_its_suggestions_take_the_new_names(labels_of):
    labels = labels_of(FORM + "5,ant,ant\n6,bee,ant\n", classes="emmet,ant\nbee,\n")
    assert truth(labels) == {5: ("emmet",), 6: ("bee",)}
    assert labels.audit.confirmed == {"emmet"}
    assert [line.suggested for line in labels.forms[0].lines] == ["emmet", "emmet"]


def test_another_merge_is_another_job_though_no_label_has_the_name(labels_of):
    first = labels_of(classes="ant,cat\nbee,\n").fingerprint()
    assert labels_of(classes="ant,\nbee,cat\n").fingerprint() != first


def test_a_retired_class_leaves_the_audit_and_a_skipped_line_stays_blank(labels_of):
    audit = "id,label\n5,ant\n6,cat\n7,unsure\n8,\n"
    unlabelled = ["cat", "unsure"]
    expected = {5: ("ant",), 7: None, 8: None}

    after_previous = labels_of(audit, unlabelled=unlabelled).after(["ant", "bee", "cat"])
    assert truth(after_previous) == expected
    assert after_previous.audit.retired == {6: 0}
    assert '1 lines of retired classes ("cat")' in after_previous.warnings[-1]

    listed = labels_of(audit, classes="ant,\nbee,\npuss,cat\n", unlabelled=["puss", "unsure"])
    assert truth(listed) == expected
    assert listed.classes == ["ant", "bee"]

    form = FORM + "5,ant,cat\n6,cat,ant\n7,unsure,ant\n8,,ant\n"
    assert truth(labels_of(form, unlabelled=unlabelled)) == expected
    answered_again = labels_of(form, FORM + "6,bee,\n", unlabelled=unlabelled)
    assert truth(answered_again) == expected | {6: ("bee",)}


def test_a_name_cannot_be_both_merged_and_retired(labels_of):
    with pytest.raises(InputError, match=r'"cat" is another name of "ant", and --unlabelled'):
        labels_of(classes="ant,cat\nbee,\n", unlabelled="cat")


def test_merged_tags_of_a_previous_result_are_no_change(jobs):
    X, group = blobs(200, centres=4)
    tags = np.array(["p|q", "p", "q|y", "y"])
    labels = pd.DataFrame({"id": range(80), "label": tags[group[:80]], "verified": True})
    jobs.label(X, labels, multi_label=True)
    options = {"multi_label": True, "classes": frame(["p|q", None]), "previous": jobs.output}
    jobs.label(X, labels, **options)
    assert jobs.summary["changed"] == 0
    sizes = dict(zip(jobs.classes, jobs.summary["sizes"], strict=True))
    assert (sizes["x"], sizes["y"]) == ((group < 3).sum(), (group > 1).sum())
    jobs.label(X, labels, output=jobs.output, **options)
    assert jobs.summary["status"] == "up-to-date"


JOB_FILE = """
job = "label"
input = "rows.zarr"
classes = "classes.csv"
labels = ["labels.csv", "reviews/*.csv"]
audit = "audits/*.csv"
output = "results/{date}.zarr"
previous = "results/*.zarr"

[dask]
workers = 0
"""


def test_five_nights_of_changing_classes_need_no_edit_to_an_old_form(
    command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    X, group = blobs(600, centres=6)
    save(tmp_path / "rows.zarr", X)
    Path("nightly.toml").write_text(JOB_FILE)
    forms = {}

    def night(number, classes, *options):
        Path("classes.csv").write_text("name,also\n" + "\n".join(classes))
        output = f"results/{number}.zarr"
        command("run", "nightly.toml", "--set", f"output={output}", *options)
        return l1dist.load(output)

    def fill_in(path, table, names, answered):
        """Export a form of 60 rows from the newest result, and answer its first lines."""
        command("export", "results/*.zarr", path, "--table", table, "--rows", "60", "--for-review")
        form = pd.read_csv(path)
        form["label"] = pd.Series(names[group[form["id"]]][:answered])
        form.to_csv(path, index=False)
        forms[path] = Path(path).read_bytes()
        return form

    def is_right(result, names, rows=slice(None)):
        return (result.table()["label"].to_numpy() == names[group])[rows].all()

    def stored_classes(number):
        return zarr.open_array(f"results/{number}.zarr/classes", mode="r")[:].tolist()

    def shown(result):
        return sorted(result.table("classes")["label"])

    names = np.array(["ant", "bee", "wasp", "pet", "pet", "eel"])
    pd.DataFrame({"id": range(90), "label": names[group[:90]]}).to_csv("labels.csv", index=False)
    first = night(1, ["ant,", "bee,", "wasp,", "pet,", "eel,"])
    assert is_right(first, names)
    audited = group[fill_in("audits/1.csv", "audit", names, 60)["id"]]
    fill_in("reviews/1.csv", "sample", names, 40)

    names = np.array(["emmet", "bee", "wasp", "pet", "pet", "eel"])
    renamed = night(2, ["emmet,ant", "bee,", "wasp,", "pet,", "eel,"])
    assert is_right(renamed, names)
    assert stored_classes(2) == ["emmet", "bee", "eel", "pet", "wasp"]
    assert (renamed.summary["changed"], renamed.summary["audit"]["accuracy"]) == (0, 1)
    fill_in("reviews/2.csv", "sample", names, 20)

    names = np.array(["emmet", "stinger", "stinger", "pet", "pet", "eel"])
    kept = ["emmet,ant", "stinger,bee|wasp"]
    merged = night(3, [*kept, "pet,", "eel,"])
    assert is_right(merged, names)
    assert (merged.summary["changed"], merged.summary["audit"]["accuracy"]) == (0, 1)
    assert len(stored_classes(3)) == 5
    assert shown(merged) == ["eel", "emmet", "pet", "stinger"]

    names = np.array(["emmet", "stinger", "stinger", "cat", "dog", "eel"])
    fill_in("reviews/3.csv", "sample", names, 60)
    kept += ["cat,", "dog,"]
    split = night(4, [*kept, "eel,"], "--set", "unlabelled=pet", "--set", "allow=lost-class")
    assert is_right(split, names)
    assert split.summary["changed"] == pytest.approx(np.isin(group, [3, 4]).mean())
    assert split.summary["audit"]["accuracy"] == 1
    assert shown(split) == ["cat", "dog", "eel", "emmet", "stinger"]

    unlabelled = 'unlabelled=["pet", "eel"]'
    retired = night(5, kept, "--set", unlabelled, "--set", "allow=lost-class")
    assert is_right(retired, names, group != 5)
    assert retired.summary["changed"] == pytest.approx((group == 5).mean())
    assert 0 < retired.summary["audit"]["rows"] <= (audited < 3).sum()
    assert not any("blank" in warning for warning in retired.summary["warnings"])
    assert shown(retired) == ["cat", "dog", "emmet", "stinger"]
    assert stored_classes(5) == [*stored_classes(3), "cat", "dog"]
    assert {path: Path(path).read_bytes() for path in forms} == forms

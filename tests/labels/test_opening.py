"""Patterns of forms, audits and tables of classes, as a job opens them."""

import pandas as pd
import pytest

from l1dist.errors import InputError
from l1dist.io import seals
from l1dist.jobs.runner import open_job
from l1dist.labels.class_tables import read_class_table
from l1dist.settings import make_settings
from tests.samples import blobs, save

FORM = "id,label,suggested\n"


@pytest.fixture
def opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "x.zarr", blobs(30)[0])
    (tmp_path / "forms").mkdir()
    (tmp_path / "l.csv").write_text("id,label\n0,ant\n1,bee\n")

    def open_(files=(), **options):
        for name, text in dict(files).items():
            (tmp_path / name).write_text(text)
        job = {"job": "label", "input": "x.zarr", "output": "out.zarr", "labels": "l.csv"}
        return open_job(make_settings(job | options))

    return open_


def taught(job):
    given = job.labels.given
    return {row: given.classes[code] for row, code in zip(given.rows, given.codes, strict=True)}


def test_a_pattern_means_its_matches_in_order_and_may_have_none(opened):
    labels = ["l.csv", "forms/*"]
    first = opened(labels=labels)
    assert taught(first) == {0: "ant", 1: "bee"}
    unfilled = opened({"forms/n11.csv": FORM + "5,,ant\n"}, labels=labels)
    assert (unfilled.settings, unfilled.fingerprint()) == (first.settings, first.fingerprint())
    forms = {"forms/n9.csv": FORM + "2,ant,\n3,ant,\n", "forms/n10.csv": FORM + "2,bee,\n"}
    job = opened(forms | {"forms/~$n9.xlsx": "lock", "forms/.~lock.n9.csv#": "x"}, labels=labels)
    assert (taught(job), job.labels.given.overridden) == (
        {0: "ant", 1: "bee", 2: "bee", 3: "ant"},
        1,
    )
    with pytest.raises(InputError, match="no file matches"):
        opened(labels="none/*.csv")


def test_a_form_that_was_saved_in_a_format_which_its_pattern_misses_is_not_lost(opened):
    labels, filled = ["l.csv", "forms/*.csv"], FORM + "5,ant,\n"
    pd.DataFrame({"id": [5], "label": "ant", "suggested": "bee"}).to_excel("forms/n.xlsx")
    with pytest.raises(InputError, match=r"n\.xlsx is a form.*--allow unread-form"):
        opened({"forms/n.csv": FORM + "5,,\n"}, labels=labels)
    assert 5 in taught(opened({"forms/n.csv": filled, "forms/notes.txt": "x"}, labels=labels))


def test_an_audit_keeps_its_blanks_and_never_teaches(opened):
    forms = {
        "forms/audit-1.csv": FORM + "5,cat,\n6,,\n7,bee,\n99,ant,\n",
        "forms/audit-2.csv": FORM + "7,,\n8,ant,\n",
        "forms/audit-3.csv": FORM + "9,,\n",
        "forms/audit-4.csv": "",
        "forms/next.csv": FORM + "8,ant,\n2,ant,\n",
    }
    job = opened(forms, labels=["l.csv", "forms/*.csv"], audit="forms/audit-*.csv")
    assert job.labels.audit.rows.tolist() == [5, 6, 7, 8]
    assert job.labels.audit.truth == [("cat",), None, ("bee",), ("ant",)]
    assert taught(job) == {0: "ant", 1: "bee", 2: "ant", 8: "ant"}  # a review has row 8 too
    assert job.labels.classes == ["ant", "bee"]
    assert opened(audit=["forms/audit-3.csv", "none/*.csv"]).labels.audit is None


def test_fingerprints_cover_audits_votes_and_classes(opened):
    votes = "id,label,source\n0,ant,{}\n1,bee,q\n".format
    variants = [
        opened(),
        opened({"a.csv": FORM + "5,ant,\n"}, audit="a.csv"),
        opened({"a.csv": FORM + "5,ant,\n6,,\n"}, audit="a.csv"),
        opened({"c.csv": "name\nant\nbee\n"}, classes="c.csv"),
        opened({"c.csv": "name\nant\nbee\ncat\n"}, classes="c.csv"),
        opened({"l.csv": votes("p")}),
        opened({"l.csv": votes("q")}),
    ]
    assert len({str(job.fingerprint()) for job in variants}) == len(variants)


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("audit", FORM + "5,ant,\n99,bee,\n", r'bad.csv: id "99" \(line 3\)'),
        ("audit", FORM + "5,ant,\n5,bee,\n", "bad.csv: .* on line 2 and .* on line 3"),
        ("audit", "id,label,suggested,score\n5,ant,,1\n", "not drawn at random"),
        ("classes", "name\nant\nbee\n ant\n", "bad.csv line 4: .* also on line 2"),
        ("classes", "name,description\nant,x\n,y\n", "bad.csv line 3"),
        ("classes", "name\nant\nbees\n", 'l.csv line 3: the label "bee" is not in --classes'),
        ("classes", "class\nant\nbee\n", 'no column "name"'),
        ("classes", "name;vector\nant;[1, 2]\nbee;[1, x]\n", "bad.csv line 3"),
        ("classes", "name;vector\nant;[1, 2]\nbee;[0, 0]\n", "bad.csv line 3"),
    ],
)
def test_a_bad_audit_or_class_table_is_named_with_its_line(opened, option, text, message):
    with pytest.raises(InputError, match=message):
        opened({"bad.csv": text}, **{option: "bad.csv"})


def test_a_runs_own_answers_are_no_audit(opened, tmp_path):
    (path := tmp_path / "a.csv").write_text("id,label,confidence\n5,ant,0.9\n")
    seals.seal(str(path), seals.digest(str(path)))
    with pytest.raises(InputError, match="own answers"):
        opened(audit="a.csv")


def test_a_class_table_gives_its_descriptions_and_vectors(tmp_path):
    frame = pd.DataFrame(
        {"name": ["b", "a"], "description": ["x", None], "e": [[1.0, 2], [3, 4.0]]}
    )
    frame.to_parquet(tmp_path / "c.parquet")
    frame.rename(columns={"e": "embedding"}).to_excel(tmp_path / "c.xlsx")
    for source in [("c", frame), *((str(path), None) for path in tmp_path.iterdir())]:
        table = read_class_table(*source)
        assert (table.names, table.descriptions) == (["b", "a"], ["x", "a"])
        assert table.vectors.tolist() == [[1, 2], [3, 4]]
    assert read_class_table("c", ["b", "a"]).names == ["b", "a"]

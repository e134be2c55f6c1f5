"""No answer in a form is lost, laid on another row, or taken for a fault of its class."""

import shutil

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.checks import chance
from l1dist.checks.class_names import SurveyedLabels
from l1dist.checks.verdicts import Verdicts
from l1dist.errors import InputError
from l1dist.evaluation import survey
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.runner import open_job
from l1dist.labels.given import GivenLabels
from l1dist.settings import make_settings
from tests.samples import blobs, save

X, y = blobs(300)
NAMES = np.array(["bee", "cat", "dog"], object)
TEXTS = [f"message {row} about the {NAMES[y[row]]}" for row in range(300)]
LABELS = ["l.csv", "forms/*.csv"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "x.zarr", X)
    (tmp_path / "forms").mkdir()
    write("l.csv", range(30), NAMES[y[:30]])
    return tmp_path


def write(path, rows, labels, **columns):
    pd.DataFrame({"id": rows, "label": labels, **columns}).to_csv(path, index=False)


def write_form(rows, labels, suggested="bee", path="forms/1.csv", **columns):
    write(path, rows, labels, suggested=suggested, verified=True, **columns)


def opened(held=None, **options):
    job = {"job": "label", "input": "x.zarr", "output": "new.zarr", "labels": LABELS}
    return open_job(make_settings(job | options), held)


def run(**options):
    l1dist.label("x.zarr", "old.zarr", LABELS, workers=0, **options)
    return l1dist.load("old.zarr")


def test_a_verified_label_stays_until_something_replaces_it():
    write_form([0, 100], NAMES[y[[0, 100]] - 1])
    run()
    opened(previous="old.zarr")
    with pytest.raises(InputError, match=r'2 rows had a verified label.*"100".*lost-labels'):
        opened(previous="old.zarr", labels=["l.csv", "froms/*.csv"])
    write("later.csv", [0, 100], NAMES[y[[0, 100]]])
    opened(previous="old.zarr", labels=[*LABELS, "later.csv"])
    write("merged.csv", [0, 100], NAMES[y[[0, 100]] - 1])
    opened(previous="old.zarr", labels=["l.csv", "merged.csv"])


def test_a_pattern_may_lack_its_folder_only_if_it_never_matched(folder):
    write("forms/batch.csv", [100], NAMES[y[100]])
    run(audit="audits/*.csv")
    opened(previous="old.zarr", audit="audits/*.csv")
    (folder / "forms/batch.csv").unlink()
    with pytest.raises(InputError, match="labels are gone"):
        opened(previous="old.zarr")
    shutil.rmtree("forms")
    with pytest.raises(InputError, match="forms is gone"):
        opened(output="old.zarr", overwrite=True)


@pytest.mark.parametrize("labels", [LABELS, ["l.csv", "forms/1.csv"]])
def test_answers_in_a_copy_of_another_format_are_not_lost(labels):
    write_form([100, 101], ["cat", None])
    pd.read_csv("forms/1.csv").assign(label="cat").to_excel("forms/1.xlsx", index=False)
    shutil.move("forms/1.xlsx", "forms/1.xlsm")
    with pytest.raises(InputError, match=r"1\.xlsm is a form.*unread-form"):
        opened(labels=labels)


def test_answers_typed_over_the_suggestions_are_not_lost():
    form = run().table("audit", rows=20, for_review=True)
    form.loc[0, "label"] = "bee"
    form.to_csv("forms/1.csv", index=False)
    opened(previous="old.zarr")
    form.loc[3, "suggested"] = NAMES[y[form["id"][3]] - 1]
    form.to_csv("forms/1.csv", index=False)
    with pytest.raises(InputError, match=r"line 5: suggested is.*typed-over"):
        opened(previous="old.zarr")
    write_form([100, 101], None, ["bee", "eel"])
    with pytest.raises(InputError, match='suggested is "eel"'):
        opened()


def test_an_old_form_may_suggest_what_later_results_do_not():
    first = np.flatnonzero(y < 2)[:20]
    write("l.csv", first, NAMES[y[first]])
    form = run().table("next", for_review=True)
    form.loc[:4, "label"] = NAMES[y[form["id"][:5]]]
    form.to_csv("forms/1.csv", index=False)
    assert "dog" in run(overwrite=True).table()["label"].tolist()
    opened(previous="old.zarr")


@pytest.mark.parametrize("role", ["labels", "audit"])
@pytest.mark.parametrize("ids", [None, np.arange(300)], ids=["row numbers", "ids"])
def test_a_form_answers_for_the_texts_that_it_shows(role, ids):
    shown = [f" {text.upper()}. " for text in TEXTS[100:103]]
    write_form(range(100, 103), NAMES[y[100:103]], path="f.csv", text=shown)
    options = {"labels": ["l.csv", "f.csv"]} if role == "labels" else {"audit": "f.csv"}
    opened(CallerData(text=TEXTS, ids=ids), **options)
    opened(CallerData(text=[f"Re: {text}" for text in TEXTS], ids=ids), **options)
    with pytest.raises(InputError, match=r"f\.csv line 2 answers for the text.*moved-rows"):
        opened(CallerData(text=[*TEXTS[1:], "new"], ids=ids), **options)


def test_a_correction_on_a_row_of_zeros_stops_the_job(jobs):
    write_form([100], ["cat"])
    with pytest.raises(InputError, match=r'"100".*--allow blank-answers'):
        jobs.label(np.where(np.arange(300)[:, None] == 100, 0, X), LABELS, metric="cosine")


@pytest.mark.parametrize("evidence", ["labels", "texts"])
def test_one_item_that_repeats_is_no_failed_item(jobs, evidence):
    rows = np.vstack([X, np.tile(40 * np.arange(X.shape[1]), (40, 1))])
    count, text = (10, {}) if evidence == "labels" else (1, {"text": TEXTS + ["STOP"] * 40})
    write("stop.csv", range(300, 300 + count), "opt-out")
    found = jobs.label(rows, ["l.csv", "stop.csv"], **text)
    assert (found[300:] == jobs.classes.index("opt-out")).all()


def surveyed(given: GivenLabels, points=X):
    rows = np.append(given.rows, np.setdiff1d(np.arange(len(points)), given.rows))
    return survey.Survey(rows, survey.tags_of(given, given.rows), points[rows], np.zeros(len(rows)))


def judged(points=X, **options):
    given = opened(**options).labels.given
    Verdicts().run(SurveyedLabels(surveyed(given, points), given, len(X), multi_label=False))


@pytest.mark.parametrize(
    ("codes", "saved"),
    [(["01", "02", "03"], ["1", "2", "3"]), (["1-2", "1-3", "1-4"], ["2-Jan", "3-Jan", "4-Jan"])],
)
def test_codes_that_a_spreadsheet_rewrote_add_no_classes(codes, saved):
    write("l.csv", range(30), np.array(codes)[y[:30]])
    write_form([100], saved[y[100]], "")
    with pytest.raises(InputError, match=f'"{saved[y[100]]}" .1. and "{codes[y[100]]}"'):
        judged()


@pytest.mark.parametrize(("count", "suggested"), [(1, "hound"), (8, "dog")])
def test_a_new_name_on_the_rows_of_a_known_class_is_that_class(count, suggested):
    write_form(np.flatnonzero(y == 2)[-count:], "hound", suggested)
    with pytest.raises(InputError, match=r'"hound" .* and "dog".*--allow spelling'):
        judged()


def test_a_slip_is_caught_where_the_only_labels_are_a_ranked_form(folder):
    (folder / "l.csv").unlink()
    labels = np.array(["bumblebee", "wildcat", "bulldog"], object)[y[:30]]
    write_form(range(30), labels, "", score=1.0)
    judged(labels=["forms/1.csv"])
    labels[np.argmax(y == 2)] = "buldog"
    write_form(range(30), labels, "", score=1.0)
    with pytest.raises(InputError, match=r'"buldog" .1. and "bulldog".*--allow spelling'):
        judged(labels=["forms/1.csv"])


def test_a_form_may_bring_a_new_class():
    first = np.flatnonzero(y < 2)[:20]
    write("l.csv", first, NAMES[y[first]])
    write_form(np.flatnonzero(y == 2)[-8:], "dog")
    assert "dog" in opened().labels.classes
    judged()


@pytest.mark.parametrize(("word", "count"), [("ok", 1), ("✓", 2), ("passt", 20)])
def test_a_verdict_on_the_suggestions_is_no_class(word, count):
    write_form(range(100, 100 + count), word, NAMES[y[100 : 100 + count]])
    with pytest.raises(InputError, match=f'"{word}".*--allow placeholder'):
        judged()


def test_a_failed_lookup_is_no_class_even_on_rows_of_its_own():
    write("l.csv", range(30), np.array(["bee", "cat", "#N/A"])[y[:30]])
    with pytest.raises(InputError, match="--unlabelled='#N/A'"):
        judged()


def test_rows_on_borders_trip_no_check():
    names = np.array(["color", "colour", "none"])
    write("l.csv", range(30), names[y[:30]])
    random = np.random.default_rng(0)
    write_form(range(30, 300), random.choice(names, 270, p=[0.1, 0.1, 0.8]), "color")
    points = np.vstack([X[:30], X.mean(axis=0) + random.normal(size=X[30:].shape)])
    judged(points)
    given = opened().labels.given
    guess = np.append(y[:30], random.integers(0, 3, 270))
    held = {"rows": given.rows, "given": given.codes, "guess": guess}
    evidence = chance.HeldOutLabels(surveyed(given, points), held, given.classes, False, given)
    assert chance.no_better_than_chance(evidence) is None

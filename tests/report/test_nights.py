"""Corrections from one night's report to the next, in a real browser."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from l1dist.tables.kinds.map import selection
from tests.report.samples import topics_table, wrong_labels
from tests.report.steps import correct, download, entered, find, hand_in
from tests.samples import blobs, few_labels

TYPED = {"m-2000": "card_fee", "m-2001": "complaint", "m-2002": "pin_limit"}


@pytest.fixture(scope="module")
def next_night(topics):
    """The job again without `--previous`: in another order, and with the row m-2002 deleted."""
    table = topics.table.drop(index=2002, columns="topic").sample(frac=1, random_state=0)
    rows = topics.jobs.path(".parquet")
    table.to_parquet(rows, index=False)
    topics.jobs.label(rows, topics.labels, **topics.options)
    return topics.jobs.output


def type_corrections(page):
    for id, label in TYPED.items():
        correct(page, id, label)


def test_corrections_last_until_they_are_in_a_result(
    topics, next_night, report, page, command, tmp_path, monkeypatch
):
    report(topics.label)
    type_corrections(page)
    report(next_night)
    page.reload()
    expect(find(page, "m-2001").locator("input")).to_have_value("complaint")
    assert entered(page) == ["complaint", "card_fee"]
    assert entered(page, "aside") == ["pin_limit"]
    assert "no longer in the data" in page.inner_text("#aside")
    expect(page.locator("#pending")).to_have_text("2 corrections to download, 1 set aside")

    _, result = hand_in(page, command, tmp_path, monkeypatch)
    assert result.explain("m-2001")["label"] == "complaint"
    report(result.summary["output"])
    assert entered(page) == []
    expect(page.locator("#notices")).to_contain_text("2 corrections that you typed are in this")
    page.get_by_role("button", name="Discard", exact=True).click()
    expect(page.locator("#pending")).to_be_hidden()

    # A later night, whose job file was never given the form.
    topics.jobs.label(topics.rows, topics.labels, previous=topics.label, **topics.options)
    report(topics.jobs.output)
    assert entered(page) == ["complaint", "card_fee"]
    assert "this one lacks it" in page.inner_text("#entries")


def test_rows_outside_a_pages_sample_stay_in_the_form(
    topics, next_night, report, page, command, tmp_path, monkeypatch
):
    report(topics.label)
    type_corrections(page)
    for name, value in {"MOST_ROWS": 150, "MOST_LISTED": 5, "MOST_LABELLED": 30}.items():
        monkeypatch.setattr(selection, name, value)
    report(next_night, fresh=True)
    assert entered(page) == ["pin_limit", "complaint", "card_fee"]
    assert page.locator("#entries").get_by_text("not among this page's rows").count() >= 2
    _, result = hand_in(page, command, tmp_path, monkeypatch)
    assert result.explain("m-2000")["label"] == "card_fee"
    report(result.summary["output"])
    expect(page.locator("#notices")).to_contain_text("2 corrections that you typed are in this")
    assert entered(page) == ["pin_limit"]


def test_each_form_and_each_result_get_an_output_of_their_own(topics, next_night, report, page):
    def stamp():
        return page.inner_text("#command code").rpartition("corrections-")[2].split()[0]

    report(topics.label)
    correct(page, "m-2000", "card_fee")
    first = stamp()
    page.reload()
    assert stamp() == first
    report(next_night)
    second = stamp()
    correct(page, "m-2000", "pin_fee")
    assert len({first, second, stamp()}) == 3


@pytest.mark.parametrize("other", ["texts", "classes"])
def test_another_job_under_the_same_names_does_not_get_them(jobs, report, page, tmp_path, other):
    def run_and_report(table):
        rows = tmp_path / "rows.parquet"
        table.to_parquet(rows)
        options = {"ids": "id", "text": "text", "words": 0, "overwrite": True}
        labels = table.groupby("topic").head(8)[["id", "topic"]]
        jobs.label(rows, labels, label_column="topic", output=tmp_path / "out.zarr", **options)
        report(jobs.output, file=tmp_path / "report.html")

    table = topics_table(200, 4)
    run_and_report(table)
    correct(page, "m-190", "complaint")
    if other == "texts":
        run_and_report(table.assign(text="Another customer's " + table["id"]))
    else:
        run_and_report(table.assign(topic=np.where(table["topic"] < "card_e", "calm", "angry")))
    assert entered(page) == []
    expect(page.locator("#notices")).to_contain_text("also keeps 1 correction for")
    with page.expect_download() as started:
        page.get_by_role("button", name="Download them").click()
    assert pd.read_csv(started.value.path())["id"].tolist() == ["m-190"]
    page.get_by_role("button", name="Use them here").click()
    assert entered(page) == ["complaint"]
    expect(page.locator("#notices")).to_be_empty()


def test_row_numbers_last_while_rows_are_appended_and_not_once_they_move(jobs, report, page):
    X, y = blobs(300)
    jobs.label(X[:250], few_labels(y[:250]))
    report(jobs.output)
    correct(page, "200", "9")
    jobs.label(X, few_labels(y))
    report(jobs.output)
    assert entered(page) == ["9"]
    jobs.label(X[1:], few_labels(y[1:]), output=jobs.output, overwrite=True)
    report(jobs.output, fresh=True)
    assert entered(page) == []
    expect(page.locator("#notices")).to_contain_text("also keeps 1 correction for")


def test_a_row_number_with_another_text_is_set_aside(jobs, report, page, tmp_path):
    table = topics_table(200, 4)
    labels = wrong_labels(table).iloc[1:10]
    labels = pd.DataFrame({"id": labels["id"].str[2:].astype(int), "label": labels["label"]})
    for name, rows in {"first": table, "second": table.drop(index=180)}.items():
        rows[["text", "vector"]].to_parquet(tmp_path / f"{name}.parquet", index=False)
    jobs.label(tmp_path / "first.parquet", labels, text="text", words=0)
    report(jobs.output)
    correct(page, "170", "before")
    correct(page, "190", "after")
    jobs.label(tmp_path / "second.parquet", labels, text="text", words=0)
    report(jobs.output)
    assert entered(page, "aside") == ["after"]
    assert pd.read_csv(download(page, tmp_path))["id"].tolist() == [170]

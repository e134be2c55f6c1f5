"""The report of a night on which a topic came or went, in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import l1dist
from tests.report.samples import IDS, TOPIC_OPTIONS, topics_table, wrong_labels, y

GONE = "refund_fee"
COME = "pin_limit"


def night(jobs, table, without):
    """Returns the path of a night's rows."""
    rows = jobs.path(".parquet")
    table[table["topic"] != without].drop(columns="topic").to_parquet(rows, index=False)
    return rows


def cluster_of(result, table, topic):
    """Returns the number and the size of the cluster that has most of a topic's rows."""
    found = l1dist.load(result).table().merge(table, on="id")
    cluster = found.loc[found["topic"] == topic, "label"].mode()[0]
    return cluster, (found["label"] == cluster).sum()


# With a fixed number of clusters, the new topic takes the number of the one that went.
@pytest.mark.parametrize("clusters", ["auto", 19])
def test_topics_that_came_and_went_are_the_headline(jobs, report, page, clusters):
    table = topics_table(1200, 20)
    jobs.cluster(night(jobs, table, COME), clusters, **TOPIC_OPTIONS)
    first = jobs.output
    jobs.cluster(night(jobs, table, GONE), clusters, previous=first, **TOPIC_OPTIONS)
    report(jobs.output)
    expect(page.locator("#news b")).to_have_text("1 topic came, and 1 went")
    came, went = page.locator("#news .topic").all()
    cluster, size = cluster_of(first, table, GONE)
    expect(went).to_contain_text(f"cluster {cluster} had {size} rows")
    expect(went).to_contain_text("refund")
    went.locator("a").click()
    expect(page.locator("#topics")).to_be_in_viewport()

    cluster, size = cluster_of(jobs.output, table, COME)
    if clusters == "auto":
        expect(came).to_contain_text(f"Cluster {cluster} is new, with {size} rows: ")
    else:
        expect(came).to_contain_text(
            f"Cluster {cluster} has {size} rows, of which {size} are new: "
        )
    expect(came).to_contain_text("pin")
    came.locator("a").click()
    expect(page.locator("#matches")).to_contain_text(f"{size} rows of cluster {cluster}")

    if clusters == "auto":
        moved = jobs.folder / "moved"
        moved.mkdir()
        for result in (first, jobs.output):
            shutil.move(result, moved)
        report(moved / jobs.output.name, fresh=True)
        expect(went).to_contain_text("refund")

        shutil.rmtree(moved / first.name)
        report(moved / jobs.output.name, fresh=True)
        expect(page.locator("#news b")).to_have_text("1 topic came, and 1 went")
        expect(page.locator("#topics")).to_contain_text("only its sizes are known")


def test_a_label_job_leads_with_new_rows_that_resemble_no_class(jobs, report, page):
    table = topics_table(1200, 20)
    labels = wrong_labels(table)
    known = table[table["topic"] != COME]
    labels = labels[labels["id"].isin(known["id"]) & labels["label"].isin(known["topic"])]
    jobs.label(night(jobs, table, COME), labels, **TOPIC_OPTIONS)
    jobs.label(night(jobs, table, None), labels, previous=jobs.output, **TOPIC_OPTIONS)
    report(jobs.output)
    expect(page.locator("#news b")).to_have_text("1 novel group came")
    expect(page.locator("#news .topic")).to_contain_text("pin limit")


def test_a_night_of_more_of_the_same_has_no_such_headline(jobs, report, page):
    table = topics_table(800, 8)
    jobs.cluster(night(jobs, table[:300], None), 8, **TOPIC_OPTIONS)
    jobs.cluster(night(jobs, table[100:], None), 8, previous=jobs.output, **TOPIC_OPTIONS)
    report(jobs.output)
    expect(page.locator("#news b")).to_have_text("0.0% changed cluster")


def test_the_moves_are_the_models_and_not_an_auditors_corrections(made, jobs, report, page):
    jobs.label(made.rows, made.given, **made.named)
    first = jobs.output
    dogs = IDS[y == 3]
    before = l1dist.load(first).table().set_index("id")["label"]
    labels = pd.concat([made.given, pd.DataFrame({"id": dogs[:10], "label": "dog"})])
    audited = IDS[~np.isin(IDS, labels["id"])][::4]
    audit = before[audited].reset_index()
    jobs.label(made.rows, labels, previous=first, audit=audit, **made.named)
    report(jobs.output)
    assert set(page.locator("#moves td[data-heading=To]").all_inner_texts()) == {"dog"}

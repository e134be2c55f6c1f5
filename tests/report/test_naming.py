"""Naming clusters in the report, in a real browser."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import l1dist
from tests.doors import Jobs
from tests.report.samples import TEXT, TOPIC_OPTIONS, TOPICS, X, topics_table, y
from tests.report.steps import download, entered, hand_in, name_field, offered

TABLE = topics_table(600, 15)
GONE, COME = TOPICS[[0, 14]]


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """14 clusters; the next night's, after a topic went and one came; and those numbered afresh."""
    jobs = Jobs(tmp_path_factory.mktemp("nights"))

    def clustered(table, clusters=14, **options):
        rows = jobs.path(".parquet")
        table.drop(columns="topic").to_parquet(rows, index=False)
        jobs.cluster(rows, clusters, **TOPIC_OPTIONS, **options)
        return jobs.output

    first = clustered(TABLE[TABLE["topic"] != COME])
    tonight = TABLE[TABLE["topic"] != GONE]
    return SimpleNamespace(
        first=first,
        following=clustered(tonight, previous=first),
        afresh=clustered(tonight[::-1]),
        auto=clustered(TABLE, "auto"),
    )


def cluster_of(result, topic):
    found = l1dist.load(result).table().merge(TABLE, on="id")
    return int(found.loc[found["topic"] == topic, "label"].mode()[0])


def name_topics(page, result, topics):
    for topic in topics:
        name_field(page, cluster_of(result, topic)).fill(topic)


def test_clusters_show_different_rows_and_take_names_on_a_dark_phone(
    made, report, page, command, tmp_path, monkeypatch
):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    report(made.cluster)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", background))) < 50
    for line in page.locator("#classes tbody tr").all():
        rows = [int(row) for row in re.findall(r"w(\d+)x", line.locator("ul").inner_text())]
        apart = np.linalg.norm(X[rows] - X[np.roll(rows, 1)], axis=1)
        assert apart.min() > 1
        word = line.locator("[data-heading=Keywords]").inner_text().split(",")[0]
        assert word == TEXT[rows[0]][:3]
        line.locator("input").fill(word)
    found = hand_in(page, command, tmp_path, monkeypatch)[1].table()
    assert found["label"].tolist() == np.array(["ant", "bee", "cow", "dog"])[y].tolist()


def test_naming_two_of_fourteen_clusters_says_what_becomes_of_the_other_rows(
    nights, report, page, command, tmp_path, monkeypatch
):
    report(nights.first)
    name_topics(page, nights.first, TOPICS[:2])
    asked = "You have named 2 of the 14 clusters. What should become of the other 480 rows?"
    expect(page.locator("#unnamed")).to_contain_text(asked)
    expect(page.get_by_label("stays a class of its own")).to_be_checked()
    form, result = hand_in(page, command, tmp_path, monkeypatch)
    found = result.table().merge(TABLE, on="id")
    is_named = found["topic"].isin(TOPICS[:2])
    assert (found["label"] == found["topic"])[is_named].all()
    assert found.loc[~is_named, "label"].str.fullmatch(r"cluster \d+").all()

    page.get_by_label("gets the nearest of your 2 names").check()
    _, spread = hand_in(page, command, tmp_path, monkeypatch)
    assert set(spread.table()["label"]) == set(TOPICS[:2])
    page.locator("#entries").get_by_role("button", name="Undo").first.click()
    expect(page.locator("#cautions")).to_contain_text("needs two classes")
    expect(page.locator("#download")).to_be_hidden()

    report(result.summary["output"])
    expect(page.locator("#notices")).to_contain_text("has 1 name that you gave to clusters")
    page.evaluate("localStorage.clear()")
    report(nights.first, "--names", form)
    assert sorted(entered(page)) == sorted(TOPICS[:2])


@pytest.mark.parametrize("night", ["following", "afresh"])
def test_names_follow_their_clusters_to_the_next_night(
    nights, report, page, command, tmp_path, monkeypatch, night
):
    tonight = getattr(nights, night)
    report(nights.first)
    name_topics(page, nights.first, TOPICS[:4])
    report(tonight)
    page.reload()
    for topic in TOPICS[1:4]:
        expect(name_field(page, cluster_of(tonight, topic))).to_have_value(topic)
    newcomer = name_field(page, cluster_of(tonight, COME))
    expect(newcomer).to_have_value("")
    assert entered(page, "aside") == [GONE]
    newcomer.focus()
    assert sorted(offered(page)) == sorted(TOPICS[:4])

    _, result = hand_in(page, command, tmp_path, monkeypatch)
    found = result.table().merge(TABLE, on="id")
    named = found[found["label"].isin(TOPICS)]
    assert len(named) == 120
    assert (named["label"] == named["topic"]).all()
    report(nights.first)
    assert sorted(entered(page)) == sorted(TOPICS[:4])


def test_a_report_starts_from_earlier_names(nights, report, page, command, tmp_path):
    report(nights.first)
    name_topics(page, nights.first, TOPICS[:4])
    form = download(page, tmp_path)
    page.evaluate("localStorage.clear()")

    report(nights.following, "--names", form)
    assert sorted(entered(page)) == sorted(TOPICS[1:4])
    assert entered(page, "aside") == [GONE]
    renamed, removed = [name_field(page, cluster_of(nights.following, t)) for t in TOPICS[1:3]]
    renamed.fill("refusals")
    removed.fill("")
    page.reload()
    assert entered(page) == ["refusals", TOPICS[3]]
    page.locator("#entries").get_by_role("button", name="Undo").first.click()
    assert sorted(entered(page)) == sorted(TOPICS[[1, 3]])

    refused = command("report", nights.afresh, tmp_path / "r.html", "--names", form, exits=3)
    assert "of another result or level" in refused.err
    assert not (tmp_path / "r.html").exists()


def test_a_typed_name_is_offered_questioned_and_used_by_the_legend_and_search(nights, report, page):
    report(nights.first)
    name_field(page, 0).fill("Lost parcels")
    name_field(page, 1).fill("lost parcles")
    assert offered(page) == ["Lost parcels"]
    page.locator("#classes").get_by_role("button", name="Yes").click()
    expect(page.locator("#legend button", has_text="Lost parcels")).to_have_count(2)
    page.fill("#search", "lost parcels")
    expect(page.locator("#matches")).to_contain_text("80 rows")


def test_each_level_has_its_own_names_and_form(
    nights, report, page, command, tmp_path, monkeypatch
):
    coarse = l1dist.load(nights.auto).table(level=0)
    report(nights.auto)
    name_field(page, 0).fill("fine")
    page.locator("#classes [data-level='0']").click()
    expect(name_field(page, 0)).to_have_value("")
    name_field(page, 0).fill("coarse")
    expect(page.locator("#notices")).to_contain_text("your 1 other name")
    form, result = hand_in(page, command, tmp_path, monkeypatch)
    assert set(pd.read_csv(form)["level"]) == {0}
    assert ((result.table()["label"] == "coarse") == (coarse["label"] == 0)).all()

    page.evaluate("localStorage.clear()")
    report(nights.auto, "--names", form)
    expect(name_field(page, 0)).to_have_value("")
    page.locator("#classes [data-level='0']").click()
    expect(name_field(page, 0)).to_have_value("coarse")

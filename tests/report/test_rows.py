"""The report's search, lists and cards, in a real browser."""

import re
import shlex

import pandas as pd
from playwright.sync_api import expect

import l1dist
from l1dist.report import content
from l1dist.tables.kinds.map import selection
from tests.report.samples import FREE, IDS, LABELLED, TEXT, WRONG, X, y
from tests.report.steps import find, listed
from tests.samples import knn_weights


def test_a_search_explains_a_row_and_lists_lead_to_the_rest(made, report, page, command, tmp_path):
    report(made.label)
    expected = l1dist.load(made.label).explain(IDS[FREE[3]])
    card = find(page, IDS[FREE[3]])
    assert card.locator(".text").inner_text() == expected["text"]
    for role, key in ("label", "label"), ("runner-up", "runner_up"):
        assert expected[key] in card.locator(".facts button", has_text=role).inner_text()
    near = card.locator(".why li").all_inner_texts()
    assert near == [f"{row['text']}\n{row['given']}" for row in expected["nearest_labelled"]]
    page.fill("#search", "COW frac")
    expect(page.locator("#matches")).to_contain_text("160 rows")

    assert {y[list(IDS).index(id)] for id in listed(page, "unlike")} == {3}
    expect(page.locator("#unlike .more")).to_contain_text(f"5 of {len(X) - len(LABELLED)}")
    while (more := page.locator("#unlike .more button")).is_visible():
        more.press("Enter")
    assert len(set(listed(page, "unlike"))) == selection.MOST_LISTED
    *words, file = shlex.split(page.inner_text("#unlike .command code"))[1:]
    command(*words, tmp_path / file)
    assert pd.read_csv(tmp_path / file)["novelty"].count() == len(X)

    assert listed(page, "suspects")[0] == IDS[WRONG]
    assert "ending" not in page.inner_text("#suspects")
    page.locator("#suspects").get_by_text("Show more (3,006 characters)").click()
    assert TEXT[WRONG] in page.inner_text("#suspects")


def test_a_large_result_shows_a_sample_and_says_so(made, report, page, monkeypatch):
    for name, value in {"MOST_ROWS": 200, "MOST_LISTED": 10, "MOST_LABELLED": 30}.items():
        monkeypatch.setattr(selection, name, value)
    monkeypatch.setattr(content, "TEXT_BYTES", 12_000)
    report(made.label, fresh=True)
    assert "a sample of 200 of the 640 rows" in page.inner_text("#sample")
    held = l1dist.load(made.label).table("map")["id"].tolist()
    assert {*listed(page, "suspects"), *listed(page, "next"), *listed(page, "unlike")} <= {*held}
    page.fill("#search", absent := next(id for id in IDS[100:] if id not in held))
    expect(page.locator("#matches")).to_have_text("0 rows in this page's sample")
    expect(page.locator(".scope")).to_contain_text("the 200 rows that this page holds, out of 640")
    expect(page.locator(".scope")).to_contain_text("lacks the end of")
    words = shlex.split(page.locator("#found code").last.inner_text())
    assert words == ["l1dist", "explain", str(made.label), absent]
    page.locator("#suspects").get_by_text("Show more (3,006 characters)").click()
    assert re.search(r"holds \d+ of 3,006 characters", page.inner_text("#suspects"))


def test_rows_that_no_label_reaches_and_suspects_are_shown_for_a_given_graph(made, report, page):
    labels = pd.DataFrame({"id": LABELLED, "label": made.given["label"]})
    made.jobs.label(knn_weights(X), labels, method="spread")  # which leaves the dogs unknown
    report(made.jobs.output)
    assert "no path to a label" in page.inner_text("body")
    assert str(WRONG) in listed(page, "suspects")

"""What the report's search finds, in a real browser."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import l1dist
from l1dist.report import content
from tests.report.samples import MARKUP, X
from tests.report.steps import find, listed

TEXTS = [
    "I can’t top up",
    "I CAN'T  top\nup",
    "significant: stop updating",
    "up on top of the Café",
    "cafe\u0301 in der Straße",
    "我的银行卡丢了",
    "a (c++) * b",
]
FOUND = {
    "can’t": [0, 1],
    "Can't": [0, 1],
    "top up": [0, 1, 2, 3],
    '"top up"': [0, 1],
    "“top up”": [0, 1],
    "'top up'": [0, 1],
    '"top upd': [2],
    '"on top" cafe': [3],
    "CAFÉ": [3, 4],
    "strasse": [4],
    '"银行卡"': [5],
    '"(c++) *"': [6],
    '""': [],
}


def search(page, query):
    """Types a query, and waits until the list is that of the query."""
    page.evaluate("document.querySelector('#found > div').className = 'earlier'")
    page.fill("#search", query)
    page.wait_for_selector("#found > .earlier", state="detached")


def test_a_search_ignores_case_accents_and_the_kind_of_quote(jobs, report, page):
    jobs.cluster(X[:100], 2, text=[*TEXTS, *["plain"] * 93], words=0)
    report(jobs.output)
    found = {}
    for query in FOUND:
        search(page, query)
        found[query] = sorted(map(int, listed(page, "found")))
    assert found == FOUND


@pytest.fixture
def sizes(topics):
    return l1dist.load(topics.label).table("classes").set_index("label")["size"]


def test_a_search_finds_a_class_by_its_name_and_says_what_it_searched(topics, sizes, report, page):
    report(topics.label)
    search(page, "can't")
    expect(page.locator("#matches")).to_contain_text(f"{len(topics.table[::7])} rows")
    scope = "Searched the ids, texts and class names of all 2,250 rows."
    expect(page.locator(".scope")).to_have_text(scope)

    for query in ("refund_fee", "Refund fee"):
        search(page, query)
        expect(page.locator("#matches")).to_contain_text(
            f"{sizes['refund_fee']} rows of refund_fee"
        )

    search(page, "loan_")
    expect(page.locator(".similar button")).to_have_count(5)
    page.locator(".similar button", has_text="loan_limit").click()
    expect(page.locator("#matches")).to_contain_text(f"{sizes['loan_limit']} rows of loan_limit")
    search(page, "please")
    expect(page.locator(".scope")).to_contain_text("the rows of one class")


def test_a_class_is_found_by_a_name_that_none_of_its_texts_has(made, report, page):
    report(made.label)
    search(page, "=1+1")
    expect(page.locator("#matches")).to_contain_text("rows of =1+1")


def test_a_card_shows_the_kept_columns(topics, report, page):
    report(topics.label)
    card = find(page, "m-4")
    assert card.locator(".kept dt").all_inner_texts() == ["channel"]
    assert card.locator(".kept dd").all_inner_texts() == ["chat"]


def test_kept_values_stay_text_and_long_ones_are_cut(jobs, report, page, monkeypatch):
    monkeypatch.setattr(content, "KEPT_BYTES", 15_000)
    kept = {"label": [MARKUP, "long " * 200] * 50, "large": 2**60 + 1, "price": np.float32(0.1)}
    rows = jobs.path(".parquet")
    pd.DataFrame({"v": list(X[:100]), "none": np.nan, **kept}).to_parquet(rows)
    jobs.cluster(rows, 2, vector_column="v", keep=[*kept, "none"])
    report(jobs.output)
    shown = find(page, "0").locator(".kept dd").all_inner_texts()
    assert shown == [MARKUP, str(2**60 + 1), "0.1"]
    assert find(page, "1").locator(".kept dd").first.inner_text().endswith("…")

"""The switch between the levels of --clusters auto, in a real browser."""

from playwright.sync_api import expect

import l1dist
from tests.report.steps import find, model

LEGEND = """() => Object.fromEntries([...document.querySelectorAll("#legend [value]")]
  .map(button => [button.value, Number(button.lastChild.textContent.replace(",", ""))]))"""


def test_the_whole_page_follows_the_level(topics, report, page):
    topics.jobs.cluster(topics.rows, "auto", **topics.options)
    result = l1dist.load(topics.jobs.output)
    report(topics.jobs.output)
    buttons = page.locator("#map [data-level]")
    chosen = page.locator("#map [data-level][aria-pressed=true]")
    expect(chosen).to_have_text(f"{result.summary['clusters']} chosen")
    own = int(chosen.get_attribute("data-level"))
    assert own > 0

    for level in (0, own):
        buttons.nth(level).click()
        clusters = result.table("classes", level=level).set_index("label")
        expect(chosen).to_contain_text(str(len(clusters)))
        assert page.evaluate(LEGEND) == clusters["size"].rename(str).to_dict()
        assert len(set(model(page, "source", "data.colour"))) == len(clusters)
        largest = clusters.loc[clusters["size"].idxmax()]
        first_line = page.locator("#classes tbody tr").first
        expect(first_line.locator("[data-heading=Keywords]")).to_have_text(largest["keywords"])
        has_confidence = "Confidence" in page.inner_text("#classes thead")
        assert has_confidence == (level == own)

        cluster = result.table(level=level).set_index("id")["label"]["m-9"]
        expect(find(page, "m-9").locator(".fact:visible bdi").first).to_have_text(
            f"cluster {cluster}"
        )
        page.fill("#search", f"cluster {cluster}")
        expect(page.locator("#matches")).to_contain_text(f"{clusters['size'][cluster]} rows of")
        page.fill("#search", "")


def test_a_fixed_number_of_clusters_has_no_switch(made, report, page):
    report(made.cluster)
    assert page.locator("[data-level]").count() == 0

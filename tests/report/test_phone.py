"""The report on narrow screens, in a real browser."""

from playwright.sync_api import expect

from tests.report.samples import LINK, TOPICS
from tests.report.steps import find

# Whatever reaches past the screen, also where an ancestor hides or scrolls it.
OVERHANGING = """() => [...document.querySelectorAll("main *")]
  .filter(element => !element.closest("#view"))
  .filter(element => element.getBoundingClientRect().right > document.documentElement.clientWidth)
  .map(element => element.outerHTML.slice(0, 80))"""
SHOW_EVERY_CLASS = """() => {
  for (const button of document.querySelectorAll(":is(#classes, #plots) .more button")) {
    while (!button.hidden) button.click();
  }
}"""


def test_links_and_long_names_wrap_and_the_download_is_on_the_screen(topics, report, page):
    report(topics.label)
    page.evaluate(SHOW_EVERY_CLASS)
    card = find(page, "m-50")
    assert LINK in card.inner_text()
    card.locator("input").fill(TOPICS[-1].replace("_", "") * 2)
    card.locator("input").blur()
    page.click("#settings summary")
    for width in (1210, 820, 390):
        page.set_viewport_size({"width": width, "height": 844})
        assert page.evaluate(OVERHANGING) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.locator("#download").scroll_into_view_if_needed()
    expect(page.locator("#download")).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollX") == 0

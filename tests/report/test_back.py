"""Going back from a row or a class in the report, in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.report.steps import listed, model


def test_back_returns_to_the_same_place_in_a_search(topics, report, page):
    report(topics.label)
    page.fill("#search", "please")
    expect(page.locator(".scope")).to_be_visible()
    page.locator("#found .more button").click()
    before = listed(page, "found")
    link = page.locator("#found article").nth(24).get_by_text("On the map")
    link.scroll_into_view_if_needed()
    place = link.bounding_box()

    link.click()
    expect(page.locator("#found article:visible .notes bdi").first).to_have_text(before[24])
    page.locator("#found .why:visible li button").first.click()
    page.click("#back")
    page.click("#back")
    assert listed(page, "found") == before
    expect(link).to_be_focused()
    assert link.bounding_box() == pytest.approx(place, abs=1)
    expect(page.locator("#back")).to_be_hidden()


@pytest.mark.parametrize(("width", "by_browser"), [(1280, False), (390, True)])
def test_back_returns_from_the_map_to_a_table(topics, report, page, width, by_browser):
    page.set_viewport_size({"width": width, "height": 844})
    report(topics.label)
    page.press("#view", "+")
    span = model(page, "x", "start")
    for link in page.locator("#classes tbody tr").nth(5).locator("button.link").all()[:2]:
        link.scroll_into_view_if_needed()
        place = link.bounding_box()
        link.click()
        expect(page.locator("#view")).to_be_in_viewport()
        expect(page.locator("#back")).to_be_focused()
        expect(page.locator("#back")).to_be_in_viewport()
        if by_browser:
            page.go_back()
        else:
            page.keyboard.press("Enter")
        expect(link).to_be_focused()
        assert link.bounding_box() == pytest.approx(place, abs=1)
        assert model(page, "x", "start") == pytest.approx(span)
        expect(page.locator("#legend [aria-pressed=true]")).to_have_count(0)

"""What the report's tests do in a page."""

import shlex

from playwright.sync_api import expect

import l1dist


def find(page, id):
    page.fill("#search", id)
    card = page.locator("#found article").first
    expect(card.locator(".notes bdi").first).to_have_text(id)
    return card


def listed(page, section):
    return page.locator(f"#{section} article .notes bdi:first-child").all_inner_texts()


def model(page, name, value):
    return page.evaluate(f"Bokeh.documents[0].get_model_by_name('{name}').{value}")


def hand_in(page, command, folder, monkeypatch):
    """Downloads the form, and runs the page's command. Returns the form and the new result."""
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(form := folder / download.value.suggested_filename)
    words = shlex.split(page.inner_text("#command code"))
    monkeypatch.chdir(folder)
    command(*words[1:])
    return form, l1dist.load(words[3])

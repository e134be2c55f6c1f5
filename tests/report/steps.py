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


def download(page, folder):
    """Downloads the form into `folder`, and returns its path."""
    with page.expect_download() as started:
        page.click("#download")
    form = folder / started.value.suggested_filename
    started.value.save_as(form)
    return form


def hand_in(page, command, folder, monkeypatch):
    """Downloads the form, and runs the page's command. Returns the form and the new result."""
    form = download(page, folder)
    words = shlex.split(page.inner_text("#command code"))
    monkeypatch.chdir(folder)
    command(*words[1:])
    return form, l1dist.load(words[3])


def correct(page, id, label):
    find(page, id).locator("input").fill(label)


def name_field(page, cluster):
    """Returns a cluster's field, after showing more clusters if that is needed."""
    field = page.get_by_label(f"Name of cluster {cluster}", exact=True)
    while not field.count():
        page.locator("#classes .more button").first.click()
    return field


def entered(page, section="entries"):
    """Returns the values in the list of entries, or in that of the entries set aside."""
    return page.locator(f"#{section} tbody td:nth-child(2) > bdi").all_inner_texts()


def offered(page):
    """Returns what the browser offers under the field that has the focus."""
    return page.evaluate("[...document.activeElement.list.options].map(option => option.value)")

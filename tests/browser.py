"""The `page` fixture: a fresh tab of the Chromium on PATH, which a file's tests share."""

import os
import shutil

import pytest

# The headless shell comes first, because it is the quickest to start.
PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
# Chromium otherwise calls its makers' services at every start.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, PROGRAMS))
    if (chromium := next(found, None)) is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("there is no chromium on PATH; install it to test the pages in a browser")
    from playwright.sync_api import sync_playwright

    # For one file only: while Playwright is open, its event loop occupies this thread.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A tab with its own storage and downloads."""
    tab = browser.new_page(viewport={"width": 1280, "height": 900})
    yield tab
    tab.close()

"""Naming clusters in the report, in a real browser."""

import re

import numpy as np

from tests.report.samples import TEXT, X, y
from tests.report.steps import hand_in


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

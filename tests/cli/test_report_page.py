import re
from dataclasses import replace

import numpy as np
import pytest

from l1dist.cli.report import figures
from l1dist.cli.report.page import Group, Point, ReportData, render

SCRIPT = "<script>document.title='run'</script>"
NAMES = [SCRIPT, "猫", r"$\frac{$", '"><img src=x>']
GROUPS = [(3, 1_000, 0.25, 1), (1, 6_000, 0.95, 0), (0, 1_997, 1, -1), (2, 3_000, np.nan, -1)]


def example(**summary):
    row = {"id": SCRIPT, "label": "猫", "confidence": 0.9, "text": f"{SCRIPT} and more"}
    return ReportData(
        name=f"{SCRIPT}.zarr",
        job="label",
        summary={
            "rows": 12_000,
            "unknown": 3,
            "sizes": [1_997, 6_000, 3_000, 1_000],
            "converged": True,
            "objective": [9.0, 7.0, 6.5, 8.0, 7.5],
            "rounds": [3, 2],
            "changing": [0.2, 0.05, 0.01, 0.02, 0.0],
            "agreement": 0.912,
            "recall": 0.9996,
            "changed": 0.0,
            "seconds": {"graph": 100.0, "solve": 19.7, "total": 119.7},
            "compared": 11_000,
            "suspects": 1_234,
            "novel_groups": 1,
            "thresholds": {"0.9": {"confidence": 0.41, "share": 0.8}, "0.99": None},
            "resumed": False,
            "warnings": [f"the class {SCRIPT} is rare"],
        }
        | summary,
        settings={"metric": "cosine", "pca": None, "class_shares": {SCRIPT: 0.5, "猫": 0.5}},
        names=NAMES,
        confidence_histogram=np.arange(20) ** 2,
        groups=[
            Group(code, size, 0.8, agreement, confused, [SCRIPT, "long " * 900])
            for code, size, agreement, confused in GROUPS
        ],
        points=[Point(i / 9, i % 2, i % 5 - 1, f"text {i} {SCRIPT}") for i in range(10)],
        rows={
            "suspects": [row | {"given": NAMES[3], "score": 0.98}],
            "novel": [row | {"group": 0, "size": 77}],
            "next": [row | {"label": None}],
            "changed": [row | {"previous": None}],
        },
        moves=[(0, 1, 640), (-1, 3, 5)],
        previous_sizes=[2_000, 5_000, 3_000],
    )


def text(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


@pytest.mark.parametrize(
    ("summary", "phrases"),
    [
        (
            {},
            [
                "12,000 rows in 4 classes, 3 unknown",
                "91.2% of held-out labels came out right",
                "80.0% of rows reach 90% precision",
                "0.0% of the 11,000 rows compared",
                "1 class gets under half",
                "1,234 suspect labels",
                "99% the labels cannot tell",
                "Converged after 5 steps in 2 rounds",
                "猫 6,000 95.0% 80.0%",
                "猫 5,000 6,000 +1,000",
                "0 1,000 +1,000",
                "2,000 1,997 −3",
                "猫 640",
                "graph 1 min 40 s solve 19.7 s",
                "pca not set",
            ],
        ),
        ({"converged": False}, ["Not converged after 5 steps", "--max-iter"]),
    ],
)
def test_the_page_states_the_figures(summary, phrases):
    shown = text(render(example(**summary)))
    assert [phrase for phrase in phrases if phrase not in shown] == []


def test_what_a_job_lacks_is_explained():
    data = example(objective=[], rounds=[], changing=[], agreement=None, recall=None, changed=None)
    data = replace(data, job="predict", points=[], rows={}, moves=[], previous_sizes=None)
    shown = text(render(data))
    for phrase in ["no solver steps", "no coordinates", "no previous result"]:
        assert phrase in shown
    assert "None" not in shown
    assert "nan" not in shown.split()


@pytest.mark.parametrize("count", [10_000, 100_000])
def test_many_clusters_fold_away_in_a_small_page(count, page, tmp_path):
    groups = [Group(i, count - i, 0.5, np.nan, -1, ["a text"] * (i < 1000)) for i in range(count)]
    data = example(sizes=[group.size for group in groups], rows=count**2)
    names = [f"group {i}" for i in range(count)]
    html = render(replace(data, job="cluster", names=names, groups=groups, previous_sizes=None))
    assert len(html) < 4_000_000
    assert "group 9999<" in html
    assert ("89,990 more are in the export" in html) == (count > 10_000)
    (file := tmp_path / "report.html").write_text(html, encoding="utf-8")
    page.goto(file.as_uri())
    assert len(page.inner_text("#classes")) < 2_000  # what is folded is not laid out


def test_labels_have_their_own_colours():
    assert len({figures.colour(label) for label in range(-1, 200)}) == 201


def test_in_a_browser_names_stay_text_and_nothing_is_fetched(page, tmp_path):
    file = tmp_path / "report.html"
    file.write_text(render(example()), encoding="utf-8")
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(file.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
    assert complaints == []  # a request that the page's own policy blocked would show here
    assert page.locator("script").count() == 0
    assert page.inner_text("h1") == f"{SCRIPT}.zarr"
    assert set(page.locator("#classes .name").all_inner_texts()) == set(NAMES)
    for section in ["warnings", "classes", "novel", "suspects", "next", "change", "settings"]:
        assert SCRIPT in page.inner_text(f"#{section}")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3

    assert "text 4" not in page.inner_text("#map")
    page.locator("#map .plot > i").nth(4).hover()
    assert f"text 4 {SCRIPT}" in page.inner_text("#map")


# The words whose letters lie on more than one line.
BROKEN = """() => [...document.querySelectorAll("td .name")].flatMap(name =>
    [...name.childNodes].filter(node => node.data).flatMap(node =>
        [...node.data.matchAll(/[a-z]+/g)].filter(word => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return new Set([...range.getClientRects()].map(box => box.top)).size > 1;
        }).map(String)))"""


def test_long_names_break_only_between_words_on_any_screen(page, tmp_path):
    names = ["balance_not_updated_after_cheque_or_cash_deposit", "pneumonoultramicroscopic" * 9]
    file = tmp_path / "report.html"
    file.write_text(render(replace(example(), names=names * 2)), encoding="utf-8")
    page.goto(file.as_uri())
    for width in (1280, 820, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(BROKEN) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width

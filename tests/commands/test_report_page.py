import re
from dataclasses import replace

import numpy as np
import pytest

from l1dist.commands.report import figures
from l1dist.commands.report.page import ReportData, render

SCRIPT = "<script>document.title='run'</script>"
NAMES = [SCRIPT, "猫", r"$\frac{$", '"><img src=x>']


def example(**summary):
    labels = np.arange(400, dtype=np.int32) % 5 - 1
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
            "resumed": False,
            "warnings": [f"the class {SCRIPT} is rare"],
        }
        | summary,
        settings={"metric": "cosine", "pca": None, "class_shares": {SCRIPT: 0.5, "猫": 0.5}},
        names=NAMES,
        confidence_histogram=np.arange(20) ** 2,
        points=np.random.default_rng(0).normal(size=(400, 2)) + labels[:, None],
        point_labels=labels,
        suspects=[{"id": SCRIPT, "label": "猫", "given": NAMES[3], "score": 0.98}],
        suspect_count=1_234,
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
                "12,000 rows 4 classes 3 rows unknown 91.2% agreement",
                "&gt;99.9% recall of the graph 0.0% of rows changed 2 min 0 s in all",
                "Converged after 5 steps in 2 rounds",
                "Share 猫 6,000 50.0%",
                "1,234 in all",
                "猫 5,000 6,000 +1,000",
                "0 1,000 +1,000",
                "2,000 1,997 −3",
                "graph 1 min 40 s solve 19.7 s Suspects",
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
    data = replace(data, job="predict", points=None, suspects=[], previous_sizes=None)
    shown = text(render(data))
    for phrase in ["no solver steps", "no coordinates", "no labels to", "no previous result"]:
        assert phrase in shown
    assert "None" not in shown
    assert "agreement" not in shown


def test_a_thousand_clusters_fold_away_in_a_small_page():
    names = [f"group {i}" for i in range(1_000)]
    data = example(sizes=list(range(1_000)), rows=499_503)
    html = render(replace(data, job="cluster", names=names, previous_sizes=None))
    above, folded = html.split("<summary>988 more</summary>")
    assert "group 999<" in above
    assert "group 0<" in folded
    assert len(html) < 1_000_000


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
    assert sorted(page.locator("#sizes bdi").all_inner_texts()) == sorted(NAMES)
    for section in ["warnings", "picture", "suspects", "change", "settings"]:
        assert SCRIPT in page.inner_text(f"#{section}")
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 4

    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380

"""What the report says about each kind of result, in a real browser."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import l1dist
from tests.report.samples import FREE, LABELLED, MARKUP, NAMES, X, y
from tests.report.steps import find
from tests.samples import knn_weights

FIXTURES = Path(__file__).parents[1] / "fixtures"
EMPTY_COLUMNS = """() => [...document.querySelectorAll("#classes th")]
  .filter((_, at) => [...document.querySelectorAll(`#classes td:nth-child(${at + 1})`)]
    .every(cell => ["", "–"].includes(cell.textContent)))
  .map(heading => heading.textContent)"""


def charted_rows(page):
    """Returns how many rows the histogram of confidence counts."""
    counts = page.locator("#confidence .bars i").evaluate_all("bars => bars.map(bar => bar.title)")
    return sum(int(count.replace(",", "")) for count in counts)


def test_a_prediction_has_a_report(made, report, page):
    made.jobs.predict(made.label, X[:50] + 0.01)
    report(made.jobs.output)
    classes = l1dist.load(made.jobs.output).table()["label"].nunique()
    assert f"50 rows in {classes} classes" in page.inner_text("header")
    assert "--previous" not in page.inner_text("#news")
    assert NAMES[2] in page.inner_text("#classes")


def test_a_second_clustering_shows_what_changed(made, report, page):
    made.jobs.cluster(made.rows, 3, previous=made.cluster, **made.named)
    report(made.jobs.output)
    assert "640 rows" in page.inner_text("body")
    assert "changed" in page.inner_text("#news")


def test_an_audit_and_sources_are_shown_for_a_given_graph_from_memory(made, report, page):
    votes = pd.DataFrame({"id": LABELLED, "label": NAMES[y[LABELLED]]})
    votes = pd.concat([votes.assign(source=MARKUP), votes.assign(source="rules")])
    audited = np.setdiff1d(np.arange(len(X)), LABELLED)[::2]
    audit = pd.DataFrame({"id": audited, "label": NAMES[y[audited]]})
    made.jobs.label(graph := knn_weights(X), votes, audit=audit)
    report(made.jobs.output)
    figures = made.jobs.summary["audit"]
    for share in (figures["accuracy"], *figures["interval"]):
        assert f"{share:.1%}" in page.inner_text("#trust")
    assert MARKUP in page.inner_text("#sources")
    for line in l1dist.load(made.jobs.output).table("classes").itertuples():
        assert f"{line.estimate} ({line.low} to {line.high})" in page.inner_text("#classes")
    near = find(page, str(FREE[0])).locator(".why li").all_inner_texts()
    assert len(near) > 1
    assert {line.split("\n")[1] for line in near} == {"=1+1"}
    assert {int(line.split()[1]) for line in near} <= set(LABELLED)

    page.locator("#found input").first.fill(MARKUP)
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(made.jobs.folder / download.value.suggested_filename)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(made.jobs.folder)
        names = {"l1dist": l1dist, "input": graph, "labels": votes, "audit": audit}
        summary = eval(page.inner_text("#command code"), names)
    assert l1dist.load(summary["output"]).table()["label"][FREE[0]] == MARKUP


def test_rows_without_a_tag_are_counted_apart_from_unknown_rows(jobs, report, page):
    sets = [["a"], ["a", "b"], ["c"], []]
    given = pd.DataFrame({"id": np.arange(200), "label": [sets[kind] for kind in y[:200]]})
    rows = np.vstack([X, np.zeros((3, X.shape[1]))])
    jobs.label(rows, given, multi_label=True, metric="cosine")
    labelled = jobs.output
    jobs.predict(labelled, rows)
    for result in (labelled, jobs.output):
        report(result)
        assert "160 without a label, 3 unknown" in page.inner_text("header")
        assert charted_rows(page) == len(X)
        assert page.evaluate(EMPTY_COLUMNS) == []
        for name, count in {"no label": 160, "unknown": 3}.items():
            entry = page.locator("#legend button", has_text=name)
            expect(entry.locator(".muted")).to_have_text(str(count))
            entry.click()
            expect(page.locator("#matches")).to_contain_text(f"{count} rows of {name}")


@pytest.mark.parametrize(
    "store",
    [
        *["format-1/label", "format-1/next-night", "format-1/prediction"],
        *["format-2/indexed-label", "format-2/indexed-cluster", "format-3/indexed-label"],
    ],
)
def test_the_figures_of_earlier_formats_are_those_of_their_tables(store, report, page):
    path = FIXTURES / f"{store}.zarr"
    labels = l1dist.load(path).table()["label"]
    known = labels[labels.notna() & (labels != -1)]
    report(path)
    assert f"{len(labels):,} rows in {known.nunique()} cl" in page.inner_text("header")
    assert f" {len(labels) - len(known)} unknown" in page.inner_text("header")
    assert charted_rows(page) == len(known)
    assert page.evaluate(EMPTY_COLUMNS) == []
    sizes = page.locator("#classes td[data-heading=Rows]").all_inner_texts()
    assert sorted(map(int, sizes)) == sorted(known.value_counts())

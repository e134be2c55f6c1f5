"""What the report says about each kind of result, in a real browser."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from tests.report.samples import FREE, LABELLED, MARKUP, NAMES, X, y
from tests.report.steps import find
from tests.samples import knn_weights


def test_a_prediction_has_a_report(made, report, page):
    made.jobs.predict(made.label, X[:50] + 0.01)
    report(made.jobs.output)
    assert "50 rows" in page.inner_text("body")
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

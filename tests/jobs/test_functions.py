"""The functions on what a notebook holds, and what they show there."""

import json
import sys
from types import SimpleNamespace

import dask.array
import numpy as np
import pandas as pd
import pytest

import l1dist
from tests.doors import table
from tests.samples import blobs, few_labels, knn_weights, read

X, y = blobs(150, spread=2.5)
NAMES = np.array(["ant", "bee", "<cat>", None])
FRAME = pd.DataFrame(
    {
        "id": [f"m-{row}" for row in range(150)],
        "text": [f"say {row}" for row in range(150)],
        "vector": list(X),
        "label": NAMES[few_labels(y)],
    }
)


def test_arrays_and_series_give_the_result_of_files(jobs):
    FRAME.to_parquet(path := jobs.path(".parquet"))
    jobs.label(path, path, ids="id", text="text")
    columns = {"ids": FRAME["id"], "text": FRAME["text"], "workers": 0}
    assert read(jobs.output, "text").tolist() == FRAME["text"].tolist()
    for rows, labels in [
        (X, FRAME["label"]),
        (FRAME["vector"], FRAME.set_index("id")["label"].dropna()),
        (dask.array.from_array(X, 40), FRAME["label"].tolist()),
        (X, [jobs.stored(table(FRAME["id"][:1], ["ant"])), FRAME]),
    ]:
        assert l1dist.label(rows, jobs.output, labels, **columns)["status"] == "up-to-date"
    with pytest.raises(l1dist.L1DistError, match="other inputs"):
        l1dist.label(X, jobs.output, FRAME["label"], **columns | {"text": FRAME["id"]})


def test_the_other_functions_take_arrays_too(jobs):
    l1dist.build_graph(knn_weights(X), graph := jobs.path(), workers=0)
    assert abs(l1dist.read_graph(graph) - knn_weights(X)).max() < 1e-6
    l1dist.cluster(X, result := jobs.path(), 3, workers=0)
    l1dist.predict(result, X[:9], new := jobs.path(), ids=np.arange(9), workers=0)
    assert (read(new) == read(result)[:9]).all()


def test_a_notebook_shows_progress_and_a_summary_in_which_text_stays_text(jobs, monkeypatch):
    shown = []
    line = SimpleNamespace(update=lambda content, raw: shown.append(content["text/plain"]))
    ipython = SimpleNamespace(
        get_ipython=lambda: SimpleNamespace(kernel=object()), display=lambda *_, **options: line
    )
    for name in ("IPython", "IPython.display"):
        monkeypatch.setitem(sys.modules, name, ipython)
    labels = FRAME["label"].dropna().to_dict() | {"<CAT>": "bee"}
    summary = l1dist.label(X, jobs.path(), labels, missing_labels="warn", workers=0)
    assert any(text.startswith("l1dist: scan") for text in shown)
    assert "&lt;CAT&gt;" in summary._repr_html_()
    assert "<CAT>" not in summary._repr_html_()
    assert json.loads(json.dumps(summary)) == summary


def test_an_audit_and_the_classes_can_be_held_in_memory(jobs):
    audit = pd.DataFrame({"id": FRAME["id"][100:], "label": NAMES[y[100:]]})
    options = {"ids": FRAME["id"], "classes": [*NAMES[:3], "dog"], "workers": 0}
    summary = l1dist.label(X, path := jobs.path(), FRAME["label"], audit=audit, **options)
    assert (summary["audit"]["rows"], len(read(path, "classes"))) == (50, 4)
    assert 'no row can get "dog"' in " ".join(summary["warnings"])

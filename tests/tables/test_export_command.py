"""`export` on real results."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.doors import Jobs, contents, table
from tests.samples import blobs, few_labels, read

X, y = blobs(240, centres=4)
IDS = np.array([f"r{row}" for row in range(len(X))], np.dtypes.StringDType())
NAMES = np.array(["ant", "bee", "cat"])
ROWS = np.flatnonzero((few_labels(y, 15) >= 0) & (y < 3))  # blob 3 has no label
WRONG = ROWS[[4, 20]]
GIVEN = np.where(np.isin(ROWS, WRONG), (y[ROWS] + 1) % 3, y[ROWS])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    jobs, made = Jobs(tmp_path_factory.mktemp("results")), SimpleNamespace()
    jobs.label(X, table(ROWS, NAMES[y[ROWS]]))
    made.clean, made.table = jobs.output, jobs.stored(table(IDS[ROWS], NAMES[GIVEN]))
    jobs.label(X, made.table, ids=IDS, method="spread")  # which leaves blob 3 unknown
    made.label = jobs.output
    jobs.predict(made.label, X[:50] + 0.01)
    made.predict = jobs.output
    jobs.cluster(X[:, :2], 2)
    made.cluster = jobs.output
    jobs.graph(X)
    made.graph = jobs.output
    return made


@pytest.fixture(params=[".csv", ".parquet"])
def exported(request, command, tmp_path):
    def run(result, *flags):
        command("export", result, target := tmp_path / f"table{request.param}", *flags)
        frame = (pd.read_csv if request.param == ".csv" else pd.read_parquet)(target)
        assert list(frame.columns[:2]) == ["id", "label"]
        return frame

    return run


def test_labels_has_every_row_in_order_and_nothing_for_unknown(made, exported, monkeypatch):
    monkeypatch.setattr("l1dist.tables.columns.BATCH_ROWS", 100)
    frame = exported(made.label)
    assert frame["id"].tolist() == IDS.tolist()
    assert frame["label"].fillna("").tolist() == np.append(NAMES, "")[y].tolist()
    np.testing.assert_allclose(frame["confidence"], read(made.label, "confidence"), atol=1e-6)
    frame = exported(made.cluster)
    assert frame["id"].tolist() == list(range(240))
    assert frame["label"].tolist() == read(made.cluster).tolist()
    assert len(exported(made.predict)) == 50


def test_suspects_are_the_wrong_labels(made, exported):
    frame = exported(made.label, "--table=suspects")
    expected = {(IDS[row], NAMES[y[row]], NAMES[(y[row] + 1) % 3]) for row in WRONG}
    assert set(zip(frame["id"], frame["label"], frame["given"], strict=True)) == expected
    assert frame["score"].is_monotonic_decreasing
    assert exported(made.clean, "--table=suspects").empty


def test_next_starts_where_no_label_reaches_and_offers_no_labelled_row(made, exported):
    frame = exported(made.clean, "--table=next")
    assert y[frame["id"][0]] == 3
    assert frame["id"].is_unique
    assert not frame["id"].isin(ROWS).any()
    assert frame["score"].is_monotonic_decreasing


def test_an_export_that_is_impossible_or_harmful_is_refused(made, command, tmp_path):
    before = contents(made.label.parent)
    for words, exits, cause in [
        ([made.cluster, tmp_path / "a.csv", "--table=next"], 3, "only a label job"),
        ([made.graph, tmp_path / "a.csv"], 3, "graph job"),
        ([made.label, tmp_path / "a.ods"], 2, ".parquet"),
        ([made.label, made.table], 3, "label table"),
        ([made.label, made.label / "a.csv"], 3, "inside"),
    ]:
        assert cause in command("export", *words, exits=exits).err
    assert contents(made.label.parent) == before
    assert not list(tmp_path.iterdir())

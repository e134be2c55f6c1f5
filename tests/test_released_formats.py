"""Stores written by released versions must keep opening. Never regenerate the fixtures.

`format-1-graph.zarr` and `format-1-result.zarr` were made from ROWS, stored at SOURCE, with the ids
`row-0`, `row-1`, … The result is a label job with `--scores` and the labels GIVEN. The stores in
`format-N/` are those of `released`.
"""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from sklearn.metrics import adjusted_rand_score

import l1dist
from l1dist.store import files
from l1dist.store.results import Result
from l1dist.tables.export import export
from tests import released
from tests.doors import same_groups
from tests.neighbors.worded import worded
from tests.samples import embeddings, read, save

GRAPH = Path(__file__).parent / "fixtures" / "format-1-graph.zarr"
RESULT = GRAPH.with_name("format-1-result.zarr")
SOURCE = "memory://format-1/rows.zarr"
# Two 6 × 5 grids far apart, then a copy of row 0.
ROWS = np.array([(i % 6 + 50 * (i // 30), i // 6 % 5) for i in [*range(60), 0]], np.float32)
SIDE = (ROWS[:, 0] > 25).astype(int)
GIVEN = {0: "cat", 8: "cat", 21: "cat", 29: "cat", 14: "猫", 30: "猫", 44: "猫", 59: "猫"}


@pytest.fixture
def inputs(tmp_path):
    lines = "".join(f"row-{row},{name}\n" for row, name in GIVEN.items())
    (tmp_path / "labels.csv").write_text(f"id,label\n{lines}", "utf-8")
    ids = np.array([f"row-{row}" for row in range(61)], np.dtypes.StringDType())
    yield save(SOURCE, ROWS), save(tmp_path / "ids.zarr", ids), tmp_path / "labels.csv"
    files.remove(SOURCE)


@pytest.mark.parametrize("store", [GRAPH, RESULT], ids=["graph", "result"])
def test_the_graph_is_whole(store):
    Result.open(str(store)).verify()
    W = l1dist.read_graph(store)
    assert (W.shape, W.nnz, (W != W.T).nnz) == ((61, 61), 718, 0)
    assert W.sum() == pytest.approx(227.9445, rel=1e-5)
    assert W[[60]].indices.tolist() == [0]


def test_the_graph_serves_new_jobs(tmp_path):
    l1dist.cluster(GRAPH, tmp_path / "out.zarr", 2, workers=0)
    assert read(tmp_path / "out.zarr").tolist() == SIDE.tolist()
    assert read(tmp_path / "out.zarr", "ids")[60] == "row-60"


def test_the_result_opens_exports_and_reports(tmp_path):
    result = xarray.open_zarr(RESULT)
    assert result["classes"].values.tolist() == ["cat", "猫"]
    assert result["labels"].values.tolist() == SIDE.tolist()
    assert result["scores"].values.argmax(axis=1).tolist() == SIDE.tolist()
    tables = {}
    for name in ("labels", "suspects", "next"):
        export(str(RESULT), str(tmp_path / "table.csv"), name)
        tables[name] = list(
            csv.DictReader((tmp_path / "table.csv").read_text("utf-8").splitlines())
        )
    assert [row["label"] for row in tables["labels"]] == [["cat", "猫"][side] for side in SIDE]
    assert [(row["id"], row["given"]) for row in tables["suspects"]] == [("row-14", "猫")]
    assert tables["next"]
    l1dist.load(RESULT).report(tmp_path / "report.html")
    assert "row-14" in (tmp_path / "report.html").read_text("utf-8")


def test_the_result_predicts_and_can_be_followed(tmp_path, inputs):
    source, ids, labels = inputs
    l1dist.predict(RESULT, save(tmp_path / "new.zarr", ROWS + 0.3), tmp_path / "p.zarr", workers=0)
    assert read(tmp_path / "p.zarr").tolist() == SIDE.tolist()
    summary = l1dist.label(
        source, tmp_path / "next.zarr", labels, ids=ids, previous=RESULT, workers=0
    )
    assert summary["changed"] <= 1 / 61  # the default model has taken over from spread


@pytest.fixture(params=sorted(GRAPH.parent.glob("format-?")), ids=lambda path: path.name)
def stores(request, tmp_path):
    """A copy of one format's stores, with their inputs in place."""
    released.stored_inputs()
    yield shutil.copytree(request.param, tmp_path / "stores")
    files.remove(released.HOME)


def test_every_store_is_whole_and_up_to_date(stores):
    for name in released.stored_inputs():
        Result.open(f"{stores}/{name}.zarr").verify()
        assert released.run(name, stores)["status"] == "up-to-date"


@pytest.mark.parametrize("name", ["next-night", "label", "prediction"])
def test_every_result_opens_exports_and_reports(stores, tmp_path, name):
    path, result = f"{stores}/{name}.zarr", l1dist.load(stores / f"{name}.zarr")
    table = result.table()
    rows = table["id"].str.removeprefix("row-").astype(int)
    assert same_groups(table["label"].to_numpy(), released.GROUP[rows])
    assert xarray.open_zarr(path)["labels"].shape == (result.summary["rows"],)
    assert export(path, str(tmp_path / "table.csv"), "labels") == len(table)
    if name == "label":
        assert result.summary["graph"]["cells"] > 1
        assert result.table("suspects")["id"].tolist() == ["row-30"]
        l1dist.load(path).report(tmp_path / "report.html")
        assert "row-30" in (tmp_path / "report.html").read_text("utf-8")


def test_every_result_predicts_as_it_did(stores):
    found = l1dist.load(stores / "label.zarr").predict(released.X[released.ROWS :])
    assert (
        found["label"].tolist() == l1dist.load(stores / "prediction.zarr").table()["label"].tolist()
    )
    clusters = l1dist.load(stores / "cluster.zarr").predict(released.X[:200])["label"]
    assert clusters.tolist() == read(stores / "cluster.zarr")[:200].tolist()


def test_every_graph_serves_jobs_whose_results_predict(stores, tmp_path):
    l1dist.cluster(stores / "graph.zarr", tmp_path / "out.zarr", 3, workers=0)
    assert same_groups(read(tmp_path / "out.zarr"), released.GROUP[: released.FIRST_NIGHT])
    assert (
        l1dist.read_graph(tmp_path / "out.zarr") != l1dist.read_graph(stores / "graph.zarr")
    ).nnz == 0
    found = l1dist.load(tmp_path / "out.zarr").predict(released.X[released.ROWS :])
    assert same_groups(found["label"].to_numpy(), released.GROUP[released.ROWS :])


def test_nights_after_an_upgrade_keep_their_ids_under_the_default_method(stores, tmp_path):
    function, arguments, options = released.stored_inputs()["next-night"]
    previous = stores / "next-night.zarr"
    for night in ("first", "second"):
        output = tmp_path / f"{night}.zarr"
        summary = function(
            *arguments, output, previous=previous, max_changed=0, workers=0, **options
        )
        assert (summary["changed"], summary["compared"]) == (0, released.ROWS)
        assert Result.open(str(output)).record["settings"]["method"] == "auto"
        previous = output


def test_an_old_prediction_is_out_of_date_once_its_result_was_made_again(stores):
    function, arguments, options = released.stored_inputs()["label"]
    function(*arguments, stores / "label.zarr", seed=1, overwrite=True, workers=0, **options)
    with pytest.raises(l1dist.L1DistError, match=r"other inputs or settings \(result\)"):
        released.run("prediction", stores)


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_thresholds_that_were_promised_without_a_random_sample_are_withdrawn(name):
    summary = l1dist.load(GRAPH.with_name(name) / "label.zarr").summary
    assert summary["thresholds"] == {"0.9": None, "0.95": None, "0.99": None}
    assert summary["representative"] is None


@pytest.mark.parametrize(
    "store",
    sorted(GRAPH.parent.glob("format-?/indexed-*.zarr")),
    ids=lambda path: f"{path.parent.name}-{path.stem}",
)
def test_every_index_predicts_and_is_updated_without_its_rows(store, tmp_path):
    (X, topic), job = embeddings(1300, topics=3), store.stem.removeprefix("indexed-")
    Result.open(str(store)).verify()
    result = l1dist.load(store)
    assert read(store / "model/graph/points/00000", "points").dtype == np.int8
    assert result.table()["text"].tolist() == released.NAMES[topic[:1200]].tolist()
    labels = np.append(result.table()["label"], result.predict(X[1200:])["label"])
    assert adjusted_rand_score(topic, labels) > 0.98
    assert adjusted_rand_score(topic[1200:], labels[1200:]) > 0.95
    if job == "cluster":
        assert read(store).tolist() in read(store, "levels").T.tolist()
    else:
        assert result.table()["novelty"].between(0, 1).all()
    without_words = released.run_indexed(job, 1230, tmp_path / "next.zarr", previous=store, words=0)
    with_words = released.run_indexed(job, 1230, tmp_path / "words.zarr", previous=store)
    files.remove(released.HOME)
    updated, rebuilt = with_words, without_words
    if store.parent.name in ("format-2", "format-3"):  # these have no words
        updated, rebuilt = without_words, with_words
    assert updated["graph"]["update"]["added"] == 30
    assert "words" in rebuilt["graph"]["rebuilt"]
    assert updated["changed"] < 0.01
    assert rebuilt["changed"] < 0.01


@pytest.mark.parametrize(
    "store", sorted(GRAPH.parent.glob("format-?/reviewed.zarr")), ids=lambda path: path.parent.name
)
def test_every_reviewed_result_is_whole_and_can_be_followed(store, tmp_path):
    X, texts, topic = worded(1300)
    names = np.array([*released.NAMES, "dog"])[topic]
    Result.open(str(store)).verify()
    result = l1dist.load(store)
    table = result.table()
    assert table["shop"].tolist() == topic[:1210].tolist()
    assert table["text"].tolist() == texts[:1210]
    classes = result.table("classes")
    sizes = [np.count_nonzero(names[:1210] == name) for name in classes["label"]]
    assert ((classes["low"] <= sizes) & (sizes <= classes["high"])).all()
    new = pd.DataFrame({"text": texts[1210:], "embedding": list(X[1210:])})
    assert (result.predict(new, text="text")["label"] == names[1210:]).mean() > 0.9
    result.report(tmp_path / "report.html")
    assert texts[0] in (tmp_path / "report.html").read_text("utf-8")

    summary = released.run_reviewed(1220, tmp_path / "next.zarr", previous=store)
    files.remove(released.HOME)
    assert summary["graph"]["update"]["added"] == 10
    assert summary["changed"] < 0.01

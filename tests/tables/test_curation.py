"""Duplicates, samples, neighbours and explanations, against exact distances."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import l1dist
from tests.doors import Jobs, table
from tests.samples import blobs

BLOBS, y = blobs(300, centres=3)
# Rows 300 and 301 copy row 0, and row 302 nearly does. Rows 303 to 307 are a chain.
STEP = np.eye(BLOBS.shape[1])[0] * 0.008
X = np.vstack([BLOBS, BLOBS[[0, 0]], BLOBS[0] + STEP, BLOBS[1] + 0.3 + np.outer(range(5), STEP)])
IDS = np.array([f"r{row}" for row in range(len(X))], "T")
NAMES = np.array(["ant", "bee", "cat"])
GIVEN = {row: NAMES[y[row]] for row in range(10, 70)} | {301: NAMES[y[0]], 302: NAMES[y[0] - 1]}
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    jobs, made = Jobs(tmp_path_factory.mktemp("results")), SimpleNamespace()
    text = np.array([f"\x1b[2Jtext {row}" for row in range(len(X))], "T")
    jobs.label(X, table(IDS[list(GIVEN)], GIVEN.values()), ids=IDS, text=text)
    made.label = jobs.output
    jobs.predict(made.label, X[[5, 7]] + STEP)
    made.prediction = jobs.output
    jobs.graph(X, metric="cosine")
    made.graph = jobs.output
    jobs.graph(X, lean=True)
    made.lean = jobs.output
    return made


def test_twins_keep_a_labelled_row_show_conflicts_and_do_not_chain(made):
    found = l1dist.load(made.label).table("duplicates", distance=0.01)
    groups = [part["id"].tolist() for _, part in found.groupby("group")]
    assert groups == [["r301", "r302", "r0", "r300"], ["r303", "r304"], ["r305", "r306"], ["r307"]]
    assert found["id"][found["keep"]].tolist() == [group[0] for group in groups]
    assert found["conflict"].tolist() == [True] * 4 + [False] * 5
    assert found["given"].dropna().tolist() == [GIVEN[301], GIVEN[302]]
    np.testing.assert_allclose(found["distance"][:4], [0, 0.008, 0, 0], atol=1e-5)
    copies = l1dist.load(made.label).table("duplicates", distance=0)
    assert copies["id"].tolist() == ["r301", "r0", "r300"]


@pytest.mark.parametrize("width", [12, 128])
def test_groups_far_larger_than_a_list_keep_no_two_twins(jobs, approximate, monkeypatch, width):
    monkeypatch.setattr("l1dist.tables.kinds.duplicates.grouping.BATCH", 200)
    random = np.random.default_rng(0)
    centres = random.normal(size=(1200, 12)) @ np.linalg.qr(random.normal(size=(width, 12)))[0].T
    rows = np.repeat(centres, [900, 300, 40, 3, *[1] * 1196], axis=0)
    rows += random.normal(size=rows.shape) * 0.35 / width**0.5
    jobs.graph(rows := random.permutation(rows), metric="cosine")
    found = l1dist.load(jobs.output).table("duplicates", similarity=0.98)
    cosines = 1 - cdist(rows, rows, "cosine")
    leader = found.groupby("group")["id"].transform("first")
    assert cosines[found["id"], leader].min() > 0.98 - 5e-4
    np.testing.assert_allclose(found["similarity"], cosines[found["id"], leader], atol=2e-3)
    kept = np.setdiff1d(range(len(rows)), found["id"][~found["keep"]])
    assert np.triu(cosines[np.ix_(kept, kept)], 1).max() < 0.98 + 2e-3

    queries = rows[:200] + random.normal(size=(200, width)) * 0.2 / width**0.5
    near, exact = l1dist.load(jobs.output).neighbors(queries, k=25), cdist(queries, rows, "cosine")
    assert near.groupby("query").size().tolist() == [25] * 200
    assert (near.groupby("query")["id"].first() == exact.argmin(axis=1)).mean() >= 0.95
    np.testing.assert_allclose(near["distance"], exact[near["query"], near["id"]], atol=0.01)


@pytest.mark.parametrize("pool", [12_000, 100])
def test_a_sample_has_the_rare_kinds_and_covers_better_than_chance(jobs, monkeypatch, pool):
    monkeypatch.setattr("l1dist.covering.sample.POOL", pool)
    monkeypatch.setattr("l1dist.covering.sample.REGION", 75)
    random = np.random.default_rng(0)
    kind = random.permutation(np.repeat(range(5), [900, 500, 6, 3, 2]))
    rows = 30 * np.eye(5)[kind] + random.normal(size=(len(kind), 5))
    jobs.graph(rows)
    chosen = l1dist.load(jobs.output).table("sample", rows=31)["id"]
    assert chosen.nunique() == len(chosen) == 31
    assert set(kind[chosen]) == set(range(5))
    assert cdist(rows, rows[chosen]).min(axis=1).mean() < cdist(rows, rows[:31]).min(axis=1).mean()


def test_a_large_sample_is_the_same_however_many_regions_are_read_at_once(made, monkeypatch):
    monkeypatch.setattr("l1dist.covering.sample.POOL", 40)
    monkeypatch.setattr("l1dist.covering.sample.REGION", 20)
    result = l1dist.load(made.graph)
    at_once = result.table("sample", rows=28)["id"]  # from 7 regions
    monkeypatch.setattr("l1dist.covering.sample.REGIONS_READ", 3)
    assert result.table("sample", rows=28)["id"].tolist() == at_once.tolist()


def test_a_graph_store_gives_a_form_of_its_distinct_rows(made, command, tmp_path):
    flags = "--table=sample", "--rows=9999", "--for-review"
    command("export", made.graph, path := tmp_path / "form.csv", *flags)
    form = pd.read_csv(path)
    assert sorted(form["id"]) == [row for row in range(len(X)) if row not in (300, 301)]
    assert form[["label", "suggested"]].isna().all(axis=None)
    assert form["score"].is_monotonic_decreasing


def test_neighbors_are_rows_with_their_copies(made):
    result = l1dist.load(made.label)
    found, exact = result.neighbors(X[[0, 9]] - STEP, k=15), cdist(X[[0, 9]] - STEP, X)
    assert list(found) == ["query", "id", "distance"]
    assert found["query"].tolist() == [0] * 15 + [1] * 15
    assert found["id"].tolist() == IDS[np.argsort(exact, kind="stable")[:, :15].ravel()].tolist()
    np.testing.assert_allclose(found["distance"], np.sort(exact)[:, :15].ravel(), atol=1e-4)
    assert result.neighbors(X[:0]).shape == (0, 3)
    for wrong, k, cause in [(X, 0, "k = 0"), (X, 2.5, "k = 2.5"), (X[:, :2], 1, "2 features")]:
        with pytest.raises(l1dist.L1DistError, match=cause):
            result.neighbors(wrong, k)


def test_a_prediction_names_the_nearest_stored_row(made):
    stored, held = l1dist.load(made.prediction).table(), l1dist.load(made.label)
    for found in stored, held.predict(X[[5, 7]] + STEP):
        assert found["nearest"].tolist() == ["r5", "r7"]
        np.testing.assert_allclose(found["distance"], 0.008, atol=1e-5)


def test_explain_gives_the_nearest_rows_and_the_nearest_labelled_rows(made, command):
    found = json.loads(command("explain", made.label, "r12", "--json").out)
    assert found == l1dist.load(made.label).explain("r12")
    assert found["label"] == found["given"] == NAMES[y[12]] != found["runner_up"]
    exact = cdist(X[[12]], X)[0]
    order = np.argsort(exact, kind="stable")[1:]
    labelled = order[np.isin(order, list(GIVEN))][:5]
    for key, rows in ("nearest", order[:5]), ("nearest_labelled", labelled):
        assert [row["id"] for row in found[key]] == IDS[rows].tolist()
        np.testing.assert_allclose([row["distance"] for row in found[key]], exact[rows], atol=1e-4)
    assert [row["given"] for row in found["nearest_labelled"]] == [GIVEN[row] for row in labelled]
    shown = command("explain", made.label, "r0").out
    assert all(phrase in shown for phrase in ("text 0", "runner-up", "r300", "labelled rows"))
    assert "\x1b" not in shown
    assert "300" in command("explain", made.graph, 0).out


def test_rows_that_mean_nothing_are_no_twins_samples_or_neighbours(jobs, command):
    jobs.cluster(rows := np.vstack([np.zeros((2, X.shape[1])), BLOBS]), metric="cosine")
    result = l1dist.load(jobs.output)
    assert result.table("duplicates", similarity=1).empty
    assert sorted(result.table("sample")["id"]) == list(range(2, len(rows)))
    assert result.neighbors(rows[:3], k=1)[["query", "id"]].to_numpy().tolist() == [[2, 2]]
    assert result.table("classes")["size"].sum() == len(BLOBS)
    assert "stand-in" in command("explain", jobs.output, 0).out


def test_a_result_of_format_2_answers_without_its_given_labels():
    result = l1dist.load(FIXTURES / "format-2/label.zarr")
    found = result.explain(result.table()["id"][3])
    assert (len(found["nearest"]), found["nearest_labelled"], found["runner_up"]) == (5, None, None)
    assert len(result.table("sample", rows=7)) == 7


def test_what_an_index_cannot_answer_is_refused_with_the_remedy(made, command, tmp_path):
    twins = tmp_path / "t.csv", "--table=duplicates"
    for words, exits, remedy in [
        (["export", made.lean, *twins, "--distance=1"], 3, "without --lean"),
        (["export", made.prediction, *twins], 3, "made by a predict job"),
        (["export", made.label, *twins], 3, "give only --distance"),
        (["export", made.label, *twins, "--similarity=0.9"], 3, "--metric cosine"),
        (["export", made.graph, *twins, "--distance=1"], 3, "give --similarity"),
        (["export", made.graph, *twins, "--similarity=95"], 2, "less than or equal to 1"),
        (["export", made.graph, *twins, "--similarity=nan"], 2, "--similarity nan"),
        (["export", made.label, *twins, "--distance=-1"], 2, "greater than or equal to 0"),
        (["export", made.label, twins[0], "--table=sample", "--rows=0"], 2, "--rows 0"),
        (["explain", made.label, 5], 3, "such as 'r0'"),
        (["explain", made.graph, -1], 3, "from 0 to 307"),
        (["explain", made.lean, 0], 3, "is lean"),
        (["explain", made.prediction, 0], 3, "is a prediction"),
        (["explain", FIXTURES / "format-1/label.zarr", 0], 3, "run its job again"),
    ]:
        assert remedy in command(*words, exits=exits).err
    assert not list(tmp_path.iterdir())

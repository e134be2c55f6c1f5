"""Tables of a result that is stored with several labels a row."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.store import groups
from l1dist.store.packs import Section
from l1dist.store.results import TABLES, Draft, Result
from tests.doors import Jobs, table
from tests.samples import blobs

X, y = blobs(90, centres=3)
X[[1, 2]] = X[0]
NAMES = np.array(["ant", "bee", "cat"])
TAGS = np.array([[0, 2], [1, -1], [-1, -1]] * 30, np.int32)
STORED = {
    "given": {"rows": [0, 0, 1, 1, 4, 5], "given": [0, 1, 1, 0, 1, -1]},
    "suspects": {
        "rows": [5, 0, 0],
        "given": [-1, 1, -1],
        "label": [1, -1, 2],
        "confidence": [0.5, 0.875, 0.75],
        "score": [0.9, 0.8, 0.7],
    },
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    jobs = Jobs(tmp_path_factory.mktemp("tags"))
    jobs.label(X, table(range(3, 33), NAMES[y[3:33]]))
    result = Result.open(str(jobs.output))
    for name, columns in STORED.items():
        arrays = {key: np.array(values) for key, values in columns.items()}
        groups.write(result.model(TABLES, name), Section(arrays))
    draft = Draft(result.path, len(X), len(X))
    draft.create("tags", columns=2)
    draft.write(0, {"tags": TAGS, "labels": TAGS[:, 0]})
    draft.seal(result.record)
    return result.path


def test_a_label_is_a_list_in_every_table(path, command, tmp_path):
    result = l1dist.load(path)
    assert result.table()["label"][:3].tolist() == [["ant", "cat"], ["bee"], []]
    for name in "next", "sample":
        found = result.table(name, for_review=True)
        assert found["suggested"].tolist() == result.table()["label"][found["id"]].tolist()
    assert result.table("classes")["size"].tolist() == [30, 30, 30]
    command("export", path, tmp_path / "t.csv")
    assert pd.read_csv(tmp_path / "t.csv")["label"][0] == "ant|cat"


def test_a_suspect_row_has_one_line_with_all_of_its_changes(path):
    found = l1dist.load(path).table("suspects")
    assert found["id"].tolist() == [5, 0]
    assert found["given"].map(set).tolist() == [set(), {"ant", "bee"}]
    assert found["label"].tolist() == [["bee"], ["ant", "cat"]]
    assert found["confidence"].tolist() == [0.5, 0.75]


def test_twins_and_explanations_compare_whole_sets(path, command):
    twins = l1dist.load(path).table("duplicates", distance=0)
    assert twins["given"].tolist() == [["ant", "bee"], ["ant", "bee"], None]
    assert not twins["conflict"].any()
    found = l1dist.load(path).explain(0)
    assert (found["label"], found["given"]) == (["ant", "cat"], ["ant", "bee"])
    given = {row["id"]: row["given"] for row in found["nearest_labelled"]}
    assert given == {1: ["ant", "bee"], 4: ["bee"], 5: []}
    assert "ant | cat" in command("explain", path, 0).out

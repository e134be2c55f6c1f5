"""Clusters that can be read and named, at every level."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from tests.samples import read

# Two topics, each with one wording that is far commoner than its other two.
WORDINGS = np.array([
    "refund my order", "refund was denied", "where is that refund",
    "reset my password", "password was stolen", "where is that password",
], "T")  # fmt: skip
WORDING = np.repeat(range(6), [120, 30, 30] * 2)
X = np.hstack([40 * np.eye(2)[WORDING // 3], 3 * np.eye(3)[WORDING % 3]])
X += np.random.default_rng(0).normal(size=X.shape) * 0.4


@pytest.mark.parametrize("options", [{}, {"lean": True, "words": 0}], ids=["whole", "lean"])
def test_examples_differ_and_keywords_name_the_topic(jobs, options):
    jobs.cluster(X, 2, text=WORDINGS[WORDING], neighbors=60, **options)
    found = l1dist.load(jobs.output).table("classes")
    assert {words.split(", ")[0] for words in found["keywords"]} == {"refund", "password"}
    assert [len(set(cell.split(" | ")[:3])) for cell in found["text"]] == [3, 3]


def test_each_level_has_a_form_that_says_which_level_it_names(jobs, command):
    jobs.cluster(X, "auto", text=WORDINGS[WORDING], min_cluster_size=10)
    levels, flags = read(jobs.output, "levels"), ["--table=classes", "--for-review"]
    assert levels.shape[1] > 1
    for level, labels in enumerate(levels.T):
        command("export", jobs.output, path := jobs.path(".csv"), *flags, f"--level={level}")
        form = pd.read_csv(path)
        assert list(form) == ["cluster", "name", "size", "keywords", "examples", "level"]
        assert form["size"].tolist() == np.bincount(labels)[form["cluster"]].tolist()
        assert form["name"].isna().all()
        assert set(form["level"]) == {level}
        for line in form.itertuples():
            assert set(line.examples.split(" | ")) <= set(WORDINGS[WORDING[labels == line.cluster]])
        measured = l1dist.load(jobs.output).table("classes", level=level)["confidence"].notna()
        assert set(measured) == {np.array_equal(labels, read(jobs.output))}
    assert "level" not in l1dist.load(jobs.output).table("classes", for_review=True)

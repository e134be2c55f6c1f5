"""Answers to `next` are known as chosen, whether they come back as a form or as plain labels."""

import numpy as np
import pytest

import l1dist
from l1dist.store.results import Result
from tests.samples import blobs

X, Y = blobs(600, spread=3)
FIRST = np.where(np.arange(len(Y)) < 45, Y, -1)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    path = tmp_path_factory.mktemp("offered") / "first.zarr"
    l1dist.label(X, path, FIRST, workers=0)
    return path


def chosen_in(path):
    given = Result.open(str(path)).stored_table("given")
    return set(given["rows"][given["chosen"]].tolist())


def answering(rows):
    given = FIRST.copy()
    given[rows] = Y[rows]
    return given


def test_fewer_rows_are_the_first_of_more(first):
    result = l1dist.load(first)
    few = result.table("next", rows=7)["id"].tolist()
    assert few == result.table("next", rows=300)["id"].tolist()[:7]
    with pytest.raises(l1dist.L1DistError, match="--rows 1001: it should be less than or equal"):
        result.table("next", rows=1001)


def test_plain_answers_to_next_are_chosen_and_stay_so(first, tmp_path):
    rows = l1dist.load(first).table("next", rows=40)["id"].to_numpy()
    l1dist.label(X, tmp_path / "2.zarr", answering(rows), previous=first, workers=0)
    l1dist.label(X, tmp_path / "3.zarr", answering(rows), previous=tmp_path / "2.zarr", workers=0)
    assert chosen_in(tmp_path / "2.zarr") == chosen_in(tmp_path / "3.zarr") == set(rows)


def test_more_random_labels_are_not_chosen_though_their_rows_were_offered(first, tmp_path):
    l1dist.label(X, tmp_path / "2.zarr", answering(np.arange(45, 145)), previous=first, workers=0)
    assert chosen_in(tmp_path / "2.zarr") == set()


def test_the_rows_of_a_form_are_chosen(first, tmp_path):
    form = l1dist.load(first).table("next", rows=40, for_review=True)
    form["label"] = Y[form["id"]]
    form.to_csv(tmp_path / "form.csv", index=False)
    np.save(tmp_path / "first.npy", FIRST)
    l1dist.label(X, tmp_path / "2.zarr", [tmp_path / "first.npy", tmp_path / "form.csv"], workers=0)
    assert chosen_in(tmp_path / "2.zarr") == set(form["id"])

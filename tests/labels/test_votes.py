"""Which votes become labels, and what the second solve costs."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.labels import votes
from l1dist.labels.given import GivenLabels, Votes
from l1dist.solve import driver
from tests.samples import blobs

X, Y = blobs(900, centres=6)


def with_a_guesser():
    """Votes of an expert, and of a source that is wrong on all but a sixth of its 90 rows."""
    guessed = np.arange(300) >= 210
    labels = np.where(guessed, np.random.default_rng(0).integers(0, 6, 300), Y[:300])
    source = np.where(guessed, "guess", "expert")
    return pd.DataFrame({"id": range(300), "label": labels, "source": source})


def test_a_rule_for_one_rare_class_keeps_its_votes():
    rows = np.arange(215)
    codes = np.r_[np.arange(199) % 9, [9] * 16]
    cast = Votes(rows, codes, (rows >= 200).astype(int), ["team", "rule"])
    given = GivenLabels(rows, codes, list("0123456789"), votes=cast)
    kept = votes.elected(given, votes.count(cast, 10), heard_model=False)
    assert kept.rows.tolist() == rows.tolist()


def test_only_votes_that_the_rows_speak_against_are_dropped_and_they_are_counted(jobs):
    table = with_a_guesser()
    labels = jobs.label(X, table)
    assert jobs.summary["dropped"] == pytest.approx((table["label"] != Y[:300]).sum(), abs=3)
    assert f"votes on {jobs.summary['dropped']} rows" in jobs.warnings
    assert (labels == Y).mean() > 0.99


def test_a_kill_during_the_second_solve_does_not_repeat_the_first(tmp_path, monkeypatch):
    solves = []
    until_done = driver._until_done

    def killed_the_second_time(*arguments):
        solves.append(arguments)
        if len(solves) == 2:
            raise KeyboardInterrupt
        return until_done(*arguments)

    monkeypatch.setattr(driver, "_until_done", killed_the_second_time)
    with pytest.raises(KeyboardInterrupt):
        l1dist.label(X, tmp_path / "out.zarr", with_a_guesser(), workers=0)
    summary = l1dist.label(X, tmp_path / "out.zarr", with_a_guesser(), workers=0)
    assert summary["resumed"]
    assert len(solves) == 3

"""The multi-label model, on shards."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score

from l1dist.linalg.shortlists import Shortlist
from l1dist.models import methods
from l1dist.models.labelling import folds, spread
from l1dist.models.points import Points
from l1dist.models.problem import Known, Problem, RowLabels, State
from l1dist.models.tagging import sets
from tests.models.labelling.solving import Data
from tests.shards import finish, nodes_of, sharded


class Tagged:
    """Each tag moves a row in a direction of its own. The first `labelled` rows are given."""

    def __init__(self, c, rate, labelled, noise=0.25):
        random = np.random.default_rng(0)
        self.Y, self.labelled = random.random((900, c)) < rate, labelled
        self.data = Data(self.Y @ np.eye(c, c + 4) + noise * random.standard_normal((900, c + 4)))

    def steps(self, graph, rows, state, Y=None, previous=None):
        def as_labels(Y):
            at = np.arange(rows.start, min(rows.stop, len(Y)))
            codes = sets.chosen(Shortlist(c), Y, np.float32(Y), Y.sum(axis=1).max())
            return RowLabels(at, at - rows.start, codes[at])

        c = self.Y.shape[1]
        given = as_labels((self.Y if Y is None else Y)[: self.labelled])
        problem = Problem("label", "auto", c, spread.STOPPING, knn=True, multi_label=True)
        problem = replace(problem, most_tags=given.codes.shape[1])
        points = Points(self.data.X[rows], graph.cells)
        nodes = replace(nodes_of(self.data.W, graph, rows), points=points)
        before = None if previous is None else as_labels(previous)
        known = Known(np.array([900]), np.array([-1]), given, previous=before)
        return methods.of(problem).solve(nodes, problem, known, state)

    def solve(self, shards=1, state=None, consume=finish, **options):
        def program(graph, rows):
            return consume(self.steps(graph, rows, state or State(), **options))

        return sharded(self.data.W, shards, program, np.float32)

    def found(self, parts):
        tags = np.vstack([part.members["tags"] for part in parts])
        return sets.marks(Shortlist(self.Y.shape[1]), tags)


FEW, MANY = Tagged(5, 0.3, 200), Tagged(60, 0.03, 450, noise=0.12)
both = pytest.mark.parametrize("case", [FEW, MANY], ids=["dense", "listed"])


@both
def test_tags_are_found_and_confidence_is_the_chance_of_the_whole_set(case):
    parts, rest = case.solve(), slice(case.labelled, None)
    found, truth = case.found(parts)[rest], case.Y[rest]
    assert f1_score(truth, found, average="micro") > 0.9
    right, confidence = (found == truth).all(axis=1), parts[0].confidence[rest]
    assert abs(right.mean() - confidence.mean()) < 0.1
    assert confidence[right].mean() > confidence[~right].mean() + 0.05


@both
def test_the_shard_count_changes_nothing(case, monkeypatch):
    monkeypatch.setattr(folds, "SAMPLE", 600)  # so that the core is contracted
    one, many = case.solve(), case.solve(7)
    assert np.array_equal(case.found(one), case.found(many))
    assert np.allclose(one[0].confidence, np.hstack([p.confidence for p in many]), atol=1e-3)
    for table in ("suspects", "next"):
        assert set(one[0].tables[table]["rows"]) == set(many[0].tables[table]["rows"])


def test_a_solve_goes_on_from_its_pauses_to_the_same_end():
    state = State()
    (saved,) = MANY.solve(
        1, state, lambda steps: [copy.deepcopy(state) for _ in steps if state.arrays]
    )
    assert max(values.size for values in saved[0].arrays.values()) < 900 * 20
    (expected,) = MANY.solve()
    for resumed in (saved[1], saved[-1]):
        (solution,) = MANY.solve(1, resumed)
        assert np.array_equal(solution.members["tags"], expected.members["tags"])
        assert np.array_equal(solution.confidence, expected.confidence)
        assert resumed.history == state.history


def test_false_and_missing_tags_lead_the_suspects():
    Y = FEW.Y.copy()
    Y[np.arange(10), np.arange(10) % 5] ^= True
    suspects = FEW.solve(Y=Y)[0].tables["suspects"]
    lines = set(zip(*(suspects[name][:15] for name in ("rows", "given", "label")), strict=True))
    slips = {(row, row % 5, -1) if Y[row, row % 5] else (row, -1, row % 5) for row in range(10)}
    assert len(lines & slips) >= 8
    assert {given >= 0 for _, given, _ in lines & slips} == {True, False}


def test_slips_that_the_other_rows_plainly_show_are_overruled():
    case = Tagged(3, 0.4, 900, noise=0.1)
    Y = case.Y ^ (np.random.default_rng(1).random(case.Y.shape) < 0.04)
    assert (case.found(case.solve(Y=Y)) != case.Y).sum() < 0.5 * (Y != case.Y).sum()


def test_near_ties_keep_the_previous_tags():
    previous = FEW.found(FEW.solve())
    fewer = copy.copy(FEW)
    fewer.labelled = 150
    moved = [(fewer.found(fewer.solve(previous=p)) != previous).sum() for p in (None, previous)]
    assert moved[1] < 0.8 * moved[0]

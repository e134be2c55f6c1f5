"""A new expert takes one file, and its name in one line."""

import sys

import numpy as np
import pytest

from l1dist.models.labelling import experts
from tests.models.labelling.solving import Data

# The class is the last digit of the first feature, which no other expert can see.
TOY = """
from dataclasses import dataclass

import numpy as np

from l1dist.models.labelling.experts.expert import Expert


@dataclass(frozen=True)
class ParityExpert(Expert):
    waves: np.ndarray

    name = "parity"
    description = "whether the first feature is odd"

    @classmethod
    def default_weight(cls, conditions):
        return 1.0

    @classmethod
    def fit(cls, training):
        labels = training.labels
        waves = np.zeros((labels.c, 2), np.float32)
        np.add.at(waves, labels.codes, wave(training.nodes.X[labels.nodes]))
        return cls(waves)

    def scores(self, query):
        return query.shortlist.products(wave(query.X), self.waves)

    @classmethod
    def from_arrays(cls, arrays):
        return cls(arrays["waves"])


def wave(X):
    return np.column_stack([np.cos(np.pi * X[:, 0]), np.sin(np.pi * X[:, 0])])


EXPERT = ParityExpert
"""

RANDOM = np.random.default_rng(0)
X = np.column_stack([RANDOM.integers(0, 60, 700), RANDOM.normal(0, 20, (700, 5))])
Y = X[:, 0].astype(int) % 2
GIVEN = np.where(np.arange(600) < 200, Y[:600], -1)


@pytest.fixture
def add_toy(tmp_path, monkeypatch):
    def add():
        (tmp_path / "parity.py").write_text(TOY)
        monkeypatch.setattr(experts, "__path__", [*experts.__path__, str(tmp_path)])
        monkeypatch.setattr(experts, "NAMES", (*experts.NAMES, "parity"))

    yield add
    sys.modules.pop(f"{experts.__name__}.parity", None)


def test_a_new_expert_is_weighed_stored_and_asked_in_predictions(add_toy):
    data = Data(X[:600])
    before, _ = data.solve(GIVEN)
    predicted_before = data.predict(before, GIVEN, X[600:])["labels"]
    assert (before.labels == Y[:600])[200:].mean() < 0.6

    add_toy()
    solution, history = data.solve(GIVEN)
    assert (solution.labels == Y[:600])[200:].mean() > 0.95
    assert "whether the first feature is odd" in history.choices[0]
    assert (data.predict(solution, GIVEN, X[600:])["labels"] == Y[600:]).mean() > 0.95
    assert np.array_equal(data.predict(before, GIVEN, X[600:])["labels"], predicted_before)

"""Novelty where one batch is labelled and the others are shifted."""

import numpy as np
from sklearn.metrics import roc_auc_score

from tests.models.labelling.solving import Data, clouds

X, Y = clouds(6, 300, gap=9)
BATCH = np.arange(len(Y)) % 3
SHIFTS = np.random.default_rng(1).normal(0, 1.2, (3, X.shape[1]))
CELLS = Data(X + SHIFTS[BATCH])


def test_another_batch_of_known_classes_is_not_novel():
    solution, history = CELLS.solve(np.where(BATCH == 0, Y, -1), reject=0.05)
    assert history.figures["novel_groups"] == 0
    assert (solution.labels[BATCH > 0] < 0).mean() < 0.15


def test_a_class_that_the_labelled_batch_lacks_is_novel():
    solution, _ = CELLS.solve(np.where((BATCH == 0) & (Y < 5), Y, -1), reject=0.05)
    others = BATCH > 0
    assert roc_auc_score(Y[others] == 5, solution.members["novelty"][others]) > 0.95
    assert (solution.labels[others & (Y == 5)] < 0).mean() > 0.7
    assert (solution.labels[others & (Y < 5)] < 0).mean() < 0.15


def test_unlabelled_rows_of_one_new_class_are_no_batch():
    solution, history = Data(X).solve(np.where(Y < 5, Y, -1), reject=0.05)
    assert history.figures["novel_groups"] == 1
    assert (solution.labels[Y == 5] < 0).mean() > 0.9

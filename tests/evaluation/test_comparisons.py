"""Confusions and F1, from true classes beside the model's."""

import numpy as np
import pytest

from l1dist.evaluation.comparisons import CheckedAnswers, Confusions, micro_f1, most_confused

# Right; one tag taken for another; one missed; one false; and nothing on either side.
TRUTH = np.array([[0, 1], [0, 1], [2, -1], [-1, -1], [-1, -1]])
ANSWER = np.array([[1, 0], [0, 2], [-1, -1], [1, -1], [-1, -1]])


def confusions(*lines):
    return Confusions(*np.array(lines).T)


def test_a_missed_tag_is_paired_with_the_false_ones_of_its_row():
    found = CheckedAnswers(np.arange(5), TRUTH, ANSWER).confusions()
    lines = np.column_stack([found.true, found.label, found.rows]).tolist()
    assert lines == [[-1, 1, 1], [0, 0, 2], [1, 1, 1], [1, 2, 1], [2, -1, 1]]


def test_f1_counts_tags_by_their_rows_weights_and_a_skipped_row_as_wrong():
    assert micro_f1(TRUTH, ANSWER, np.ones(5)) == pytest.approx(6 / 10)
    assert micro_f1(TRUTH, ANSWER, np.array([2, 1, 1, 1, 1])) == pytest.approx(10 / 14)
    assert micro_f1(TRUTH, ANSWER, np.ones(5), np.arange(5) == 3) == pytest.approx(6 / 11.25)


def test_a_pair_is_named_only_on_the_evidence_of_several_rows():
    held_out = confusions((0, 0, 9), (0, 1, 1), (1, 0, 2), (1, 2, 3), (2, -1, 5))
    assert most_confused([held_out], 3, 0).tolist() == [-1, 2, -1]
    audit = confusions((0, 1, 1), (3, 2, 9))  # 3 is a name that only the audit has
    assert most_confused([held_out, audit], 3, 0).tolist() == [1, 2, -1]


def test_a_pair_that_wrong_labels_explain_is_not_named():
    held_out = confusions((0, 0, 90), (0, 1, 6), (1, 1, 70), (1, 2, 30), (2, 2, 100))
    assert most_confused([held_out], 3, 0.1).tolist() == [-1, 2, -1]

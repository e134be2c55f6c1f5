"""Wrong labels are measured and overruled, and no probability leaves its range."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import likelihood
from tests.models.labelling.solving import Data, clouds, spoilt
from tests.samples import few_labels


@pytest.fixture(scope="module", params=[8, 50], ids=["dense", "shortlists"])
def topics(request):
    X, y = clouds(request.param, 2500 // request.param, gap=5.5)
    return Data(X), y, few_labels(y, 800 // request.param)


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_rows_with_wrong_labels_end_about_as_right_as_unlabelled_ones(topics, share):
    data, y, clean = topics
    labels = spoilt(clean, share)
    solution, history = data.solve(labels)
    right = solution.labels == y
    free = labels < 0
    assert right[labels != clean].mean() > 0.8 * right[free].mean()
    assert right[labels == y].mean() > 0.95
    assert history.figures["wrong_labels"] == pytest.approx(share, abs=0.04)
    assert solution.confidence[free].mean() == pytest.approx(right[free].mean(), abs=0.06)


def test_clean_labels_are_not_taken_for_wrong_ones(topics):
    data, y, clean = topics
    solution, history = data.solve(clean)
    assert history.figures["wrong_labels"] < 0.01
    assert (solution.labels == y)[clean >= 0].mean() > 0.99


def test_a_held_out_label_is_compared_with_its_own_class_and_stands_beside_all_others():
    listed = Shortlist(100, np.tile(np.arange(10, dtype=np.int32), (3, 1)))
    codes = np.array([4, 10, 99])
    unlisted = likelihood.unlisted_sample(listed, codes)
    slots = Shortlist(100, np.hstack([listed.ids, unlisted.ids]))
    compared = likelihood.Comparison.of(slots, 10, np.zeros((3, slots.width, 1)), codes)
    assert all(len(set(row)) == slots.width for row in slots.ids.tolist())
    assert compared.classes.sum(axis=1) == pytest.approx([100] * 3)
    assert compared.probabilities(np.ones(1))[compared.is_label] == pytest.approx([0.01] * 3)


@given(st.floats(0, 1 + 2**-20, width=32), st.floats(1e-3, 0.6), st.integers(2, 100_000))
def test_trust_is_a_probability(support, noise, classes):
    assert 0 <= likelihood.trust(np.float32([support]), noise, classes)[0] <= 1


@settings(max_examples=12)
@given(
    classes=st.sampled_from([2, 5, 40]),
    gap=st.sampled_from([0.5, 6, 60]),
    each=st.integers(1, 9),
    wrong=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 9),
)
def test_every_probability_lies_between_0_and_1(classes, gap, each, wrong, seed):
    X, y = clouds(classes, 400 // classes, gap=gap, seed=seed)
    labels = np.maximum(spoilt(few_labels(y, each), wrong), -1)
    labels[np.unique(y, return_index=True)[1]] = np.arange(classes)
    solution = Data(X).solve(labels, keep=("scores", "probabilities"))[0]
    for values in (solution.Q, solution.probabilities, solution.confidence):
        assert values.min() >= 0
        assert values.max() <= 1
    assert solution.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-4)

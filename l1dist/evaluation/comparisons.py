"""True classes beside the model's, for some rows: their confusions, and each class's F1."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtrc

from l1dist.models.tagging import sets

Array = np.ndarray

# One class is said to be confused with another only on the evidence of so many rows.
FEWEST_CONFUSED = 2
# Wrong labels alone must give a class so frequent a pair with no more than this chance.
BY_WRONG_LABELS = 0.05


@dataclass(frozen=True)
class Confusions:
    """The pairs of a true class and an answer that occur. −1 stands for no class."""

    true: Array
    label: Array
    rows: Array  # how many rows have the pair


@dataclass(frozen=True)
class CheckedAnswers:
    """The model's answers for some rows, beside the classes that a label or an auditor gave."""

    rows: Array
    truth: Array  # row × place, padded with −1
    answer: Array  # the same for the model

    @classmethod
    def of_tags(
        cls, given: Mapping[str, Array], held_tags: Mapping[str, Array]
    ) -> "CheckedAnswers":
        """Return the held-out answers of a job with several labels a row, from its two tables."""
        first, truth = sets.of_lines(given["rows"], given["given"])
        rows, in_given, in_held = np.intersect1d(
            given["rows"][first], held_tags["rows"], return_indices=True
        )
        return cls(rows, truth[in_given], held_tags["label"][in_held])

    def where(self, kept: Array) -> "CheckedAnswers":
        """Return some of the rows."""
        return CheckedAnswers(self.rows[kept], self.truth[kept], self.answer[kept])

    def precision_and_recall(self, classes: int) -> tuple[Array, Array]:
        """Return both for each class. They are NaN for a class without such rows."""
        found = sets.counts(in_common(self.answer, self.truth), classes)
        with np.errstate(invalid="ignore"):
            precision = found / sets.counts(self.answer, classes)
            recall = found / sets.counts(self.truth, classes)
        return precision, recall

    def confusions(self) -> Confusions:
        """Return the count of each pair, in the order of the true classes.

        A class that was found makes a pair with itself. Each class that was missed makes one with
        each class that the row was wrongly given, or with −1 if there is none, and the reverse.
        """
        found = in_common(self.answer, self.truth)
        missed = np.where(in_common(self.truth, self.answer) < 0, self.truth, -1)
        false = np.where(found < 0, self.answer, -1)
        true, label = np.broadcast_arrays(missed[:, :, None], false[:, None, :])
        is_pair = _listed(missed)[:, :, None] & _listed(false)[:, None, :]
        is_pair &= (true >= 0) | (label >= 0)
        right = found[found >= 0]
        pairs = np.column_stack([np.append(right, true[is_pair]), np.append(right, label[is_pair])])
        distinct, rows = np.unique(pairs, axis=0, return_counts=True)
        return Confusions(distinct[:, 0], distinct[:, 1], rows)


def in_common(first: Array, second: Array) -> Array:
    """Return the sets `first`, with −1 in place of each class that the row's `second` set lacks."""
    is_shared = (first[:, :, None] == second[:, None, :]).any(axis=2)
    return np.where(is_shared, first, -1)


def micro_f1(truth: Array, answer: Array, weights: Array, skipped: Array | None = None) -> float:
    """Return the F1 over all pairs of a row and a tag. It is 1 if neither side has any.

    A row in the mask `skipped` has no `truth`. It counts as wrong: its tags are all false, and it
    lacks as many as the other rows have on average.
    """
    found = (in_common(answer, truth) >= 0).sum(axis=1)
    said = (answer >= 0).sum(axis=1)
    true = (truth >= 0).sum(axis=1).astype(float)
    if skipped is not None:
        true[skipped] = np.average(true[~skipped], weights=weights[~skipped])
    total = weights @ (said + true)
    return float(2 * (weights @ found) / total) if total else 1.0


def most_confused(evidence: list[Confusions], classes: int, wrong_labels: float) -> Array:
    """Return the class that each class is most often taken for, or −1 if too little shows one.

    A wrong label looks like a confusion, and the share `wrong_labels` of the labels is wrong.
    """
    true = np.concatenate([part.true for part in evidence])
    label = np.concatenate([part.label for part in evidence])
    rows = np.concatenate([part.rows for part in evidence])
    is_of_class = (true >= 0) & (true < classes)
    checked = np.bincount(true[is_of_class], rows[is_of_class], classes)

    is_mistake = is_of_class & (label >= 0) & (label != true)
    keys = true[is_mistake].astype(np.int64) * classes + label[is_mistake]
    keys, pair = np.unique(keys, return_inverse=True)
    counts = np.bincount(pair, rows[is_mistake])
    true, label = np.divmod(keys, classes)

    # A wrong label may be any other class, or favour the common ones: the likelier case counts.
    share_of_wrong = np.maximum(checked[true] / max(checked.sum(), 1), 1 / max(classes - 1, 1))
    by_wrong_labels = wrong_labels * checked[label] * share_of_wrong
    chance = pdtrc(counts - 1, by_wrong_labels) * (classes - 1)
    supported = np.flatnonzero((counts >= FEWEST_CONFUSED) & (chance <= BY_WRONG_LABELS))

    commonest_first = supported[np.argsort(-counts[supported], kind="stable")]
    having, first = np.unique(true[commonest_first], return_index=True)
    confused = np.full(classes, -1)
    confused[having] = label[commonest_first[first]]
    return confused


def _listed(codes: Array) -> Array:
    """Return the mask of the places that hold a class, and of the first place of an empty set."""
    is_listed = codes >= 0
    is_listed[:, 0] |= ~is_listed.any(axis=1)
    return is_listed

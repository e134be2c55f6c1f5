"""The labels in folds, and a sample of the nodes. Both follow from row numbers, not from shards."""

from dataclasses import dataclass

import numpy as np

from l1dist.models.problem import Nodes, RowLabels
from l1dist.models.rows import uniform

Array = np.ndarray

FOLDS = 3
# With fewer held-out labels than this, nothing is measured or fitted on them.
FEWEST_HELD = 10
# Models are fitted on about this many nodes, or this many for each class, and on as many labels.
SAMPLE, SAMPLE_PER_CLASS = 30_000, 10


@dataclass(frozen=True)
class Folds:
    """A shard's labels. All the labels of a node are in one fold, since its rows are copies."""

    given: RowLabels
    verified: Array  # by label
    fold: Array  # by label
    sampled: Array  # by label: whether models are fitted on it
    scored: Array  # by label: whether it is among those gathered to fit weights and thresholds
    counts: Array  # global, fold × class
    sample: Array  # the nodes that models are fitted on, ascending

    @classmethod
    def draw(cls, nodes: Nodes, given: RowLabels, verified: Array, c: int, seed: int) -> "Folds":
        """Deal each class's labelled nodes round the folds. Communicates."""
        comm, chance = nodes.graph.comm, uniform(nodes.first, seed)
        labelled, first, node = np.unique(given.nodes, return_index=True, return_inverse=True)
        codes, most = given.codes[first], max(SAMPLE, SAMPLE_PER_CLASS * c)
        counts = comm.allreduce(np.bincount(codes, minlength=c))
        # The largest classes give up labels first.
        ordered = np.sort(counts)
        level = (most - np.cumsum(ordered) + ordered) / np.arange(c, 0, -1)
        sampled = chance[labelled] * counts[codes] < level.max()

        keys = comm.concatenate(codes[sampled] + chance[labelled[sampled]])
        fold = (chance[labelled] * 2**24).astype(np.int64) % FOLDS
        fold[sampled] = np.searchsorted(np.sort(keys), (codes + chance[labelled])[sampled]) % FOLDS
        tally = np.bincount(fold[node] * c + given.codes, minlength=FOLDS * c)
        sample = np.flatnonzero(chance * nodes.graph.n_global < most)
        return cls(
            given,
            verified,
            fold[node],
            sampled[node],
            uniform(given.rows, seed + 1) * comm.allreduce(len(given.rows)) < SAMPLE,
            comm.allreduce(tally).reshape(FOLDS, c),
            np.union1d(sample, labelled[sampled]),
        )

    @property
    def c(self) -> int:
        return self.counts.shape[1]

    @property
    def testable(self) -> Array:
        """The classes with labels in several folds. The others' labels are never held out."""
        several = (self.counts > 0).sum(axis=0) > 1
        return several & (self.counts[:, several].sum() >= FEWEST_HELD)

    @property
    def trials(self) -> range:
        """The folds to hold out in turn; none if labels are too few."""
        return range(FOLDS if self.testable.any() else 0)

    def held(self, fold: int | None) -> Array:
        """The mask of the labels that a trial holds out. None is the real run, with all labels."""
        return (self.fold == fold) & self.testable[self.given.codes]

    def training(self, fold: int | None) -> RowLabels:
        return self.given.where(~self.held(fold))

    def used(self, fold: int | None) -> Array:
        """Global, fold × class: whether a trial learns from those labels."""
        return ~((np.arange(FOLDS) == fold)[:, None] & self.testable)

    def training_counts(self, fold: int | None) -> Array:
        """Global: the labels of each class that a trial learns from, at least 1."""
        return np.maximum((self.counts * self.used(fold)).sum(axis=0), 1)

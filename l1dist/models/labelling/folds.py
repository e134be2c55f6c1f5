"""The given labels in folds, and what holding them out shows. Folds follow from row numbers."""

from dataclasses import dataclass, replace

import numpy as np

from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.problem import Nodes, RowLabels
from l1dist.models.rows import uniform

Array = np.ndarray

FOLDS = 3
# No label is in this fold. It stands in for the others where the labels are too few to hold out.
EMPTY_FOLD = FOLDS
# With fewer held-out labels than this, nothing is measured or fitted on them.
FEWEST_HELD = 10
# Experts are fitted on about this many nodes, or ten for each class, and on as many labels.
SAMPLE = 25_000
# U over the degree at a given label: by default, and if the label is verified.
FIDELITY = 0.1
VERIFIED_FIDELITY = 100.0


def sample_size(c: int) -> int:
    """Return how many nodes, and how many labels, the experts are fitted on among c classes."""
    return max(SAMPLE, 10 * c)


@dataclass(frozen=True)
class Labels:
    """Given labels, one to an entry. A node's are all in one fold, since its rows are copies."""

    c: int  # the number of classes
    rows: Array
    nodes: Array
    codes: Array  # its class, or under multi-label its set of tags
    verified: Array  # whether it is never overruled
    chosen: Array  # whether a run offered its row for review, so that it is no part of a sample
    sampled: Array  # whether the experts are fitted on it
    fold: Array  # −1 if it is never held out
    trust: Array  # the chance that it is right

    @classmethod
    def gather(
        cls, nodes: Nodes, given: RowLabels, verified: Array, chosen: Array, c: int, seed: int
    ) -> "Labels":
        """Return all shards' labels, with each class dealt round the folds. Communicates.

        Their `nodes` are numbered over the whole graph.
        """
        comm = nodes.graph.comm
        rows = comm.concatenate(given.rows)
        at = comm.concatenate(nodes.graph.start + given.nodes)
        codes = comm.concatenate(given.codes)
        verified = comm.concatenate(verified)
        chosen = comm.concatenate(chosen)
        _, first, node = np.unique(at, return_index=True, return_inverse=True)
        sampled, fold = _deal(codes[first], uniform(rows[first], seed), c)
        trust = np.ones(len(rows), np.float32)
        return cls(c, rows, at, codes, verified, chosen, sampled[node], fold[node], trust)

    @property
    def folds(self) -> range:
        """The numbers of the folds. There are none if the labels are too few."""
        return range(self.fold.max(initial=-1) + 1)

    @property
    def counts(self) -> Array:
        """The number of labels in each class, and at least 1."""
        return np.maximum(np.bincount(self.codes, minlength=self.c), 1)

    @property
    def trusted_counts(self) -> Array:
        """The expected number of right labels in each class, and at least 1."""
        return np.maximum(np.bincount(self.codes, self.trust, self.c), 1)

    @property
    def unchosen(self) -> Array:
        """The mask of the labels that no run chose, or of all if too few of those are held out."""
        if np.count_nonzero(~self.chosen & (self.fold >= 0)) < FEWEST_HELD:
            return np.ones(len(self.rows), bool)
        return ~self.chosen

    def fidelity(self, wanted: float | None) -> Array:
        """Return how firmly each label holds its node, given the user's `--fidelity`."""
        usual = wanted or FIDELITY
        return np.where(self.verified, max(VERIFIED_FIDELITY, usual), usual).astype(np.float32)

    def where(self, mask: Array) -> "Labels":
        """Return the labels that a mask or a list of places picks."""
        picked = {name: values[mask] for name, values in vars(self).items() if name != "c"}
        return replace(self, **picked)

    def without(self, fold: int) -> "Labels":
        """Return the labels outside one fold."""
        return self.where(self.fold != fold)

    def owned(self, graph: ShardGraph) -> Array:
        """Return the mask of the labels on this shard."""
        return (self.nodes >= graph.start) & (self.nodes < graph.start + graph.n)

    def local(self, graph: ShardGraph) -> "Labels":
        """Return the labels on this shard, with its numbers for the nodes."""
        mine = self.where(self.owned(graph))
        return replace(mine, nodes=mine.nodes - graph.start)


def _deal(codes: Array, chance: Array, c: int) -> tuple[Array, Array]:
    """Return whether each labelled node is sampled, and its fold. `chance` is random in [0, 1)."""
    # If the labels are too many, every class keeps up to the same number: the largest lose first.
    counts = np.bincount(codes, minlength=c)
    rising = np.sort(counts)
    room = sample_size(c) - np.cumsum(rising) + rising
    most_a_class = (room / np.arange(c, 0, -1)).max()
    sampled = chance * counts[codes] < most_a_class

    fold = np.full(len(codes), -1)
    tested = np.flatnonzero(sampled & (counts[codes] > 1))
    if len(tested) >= FEWEST_HELD:
        by_class = tested[np.argsort((codes + chance)[tested])]
        fold[by_class] = np.arange(len(tested)) % FOLDS
    return sampled, fold


@dataclass(frozen=True)
class Guesses:
    """For each label of all shards, what the method said when that label was held out."""

    guess: Array  # the class; −1 if the label was never held out, or if nothing reached it
    probability: Array  # the method's own probability for its guess
    support: Array  # and for the label
    weight: Array  # the label's class's share of the rows, over its share of the labels

    @classmethod
    def none(cls, count: int) -> "Guesses":
        """Return the record of `count` labels before any has been held out."""
        return cls(np.full(count, -1, np.int32), np.zeros(count), np.zeros(count), np.ones(count))

    @property
    def tried(self) -> Array:
        """The mask of the labels that have a guess."""
        return self.guess >= 0

    def record(self, places: Array, codes: Array, shortlist: Shortlist, P: Array) -> None:
        """Record the probabilities P for the labels at `places`, whose classes are `codes`."""
        self.guess[places] = shortlist.best(P)
        self.probability[places] = P.max(axis=1)
        self.support[places] = shortlist.at(P, codes)

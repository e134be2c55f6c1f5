"""The given labels in folds, and what holding them out shows. Folds follow from row numbers."""

from dataclasses import dataclass, field, replace

import numpy as np

from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.problem import Nodes, RowLabels
from l1dist.models.rows import uniform

Array = np.ndarray

FOLDS = 3
# With fewer held-out labels than this, nothing is measured or fitted on them.
FEWEST_HELD = 10
# Features are fitted on about this many nodes, or ten for each class, and on as many labels.
SAMPLE = 25_000


def sample_size(c: int) -> int:
    return max(SAMPLE, 10 * c)


@dataclass(frozen=True)
class Labels:
    """Given labels. A node's are all in one fold, since its rows are copies."""

    c: int
    rows: Array
    nodes: Array
    codes: Array
    verified: Array
    sampled: Array  # whether the features are fitted on it
    fold: Array  # −1 if it is never held out
    trust: Array  # the chance that it is right

    @classmethod
    def gather(cls, nodes: Nodes, given: RowLabels, verified: Array, c: int, seed: int) -> "Labels":
        """All shards' labels, on global nodes, with each class dealt round the folds."""
        own = given.rows, nodes.graph.start + given.nodes, given.codes, verified
        rows, at, codes, verified = map(nodes.graph.comm.concatenate, own)
        _, first, node = np.unique(at, return_index=True, return_inverse=True)
        chance, of_node = uniform(rows[first], seed), codes[first]
        counts = np.bincount(of_node, minlength=c)
        ordered = np.sort(counts)  # the largest classes give up labels first
        level = (sample_size(c) - np.cumsum(ordered) + ordered) / np.arange(c, 0, -1)
        sampled = chance * counts[of_node] < level.max()
        tested = np.flatnonzero(sampled & (counts[of_node] > 1))
        fold = np.full(len(first), -1)
        if len(tested) >= FEWEST_HELD:
            fold[tested[np.argsort((of_node + chance)[tested])]] = np.arange(len(tested)) % FOLDS
        trust = np.ones(len(rows), np.float32)
        return cls(c, rows, at, codes, verified, sampled[node], fold[node], trust)

    @property
    def folds(self) -> range:
        return range(self.fold.max(initial=-1) + 1)

    @property
    def counts(self) -> Array:
        return np.maximum(np.bincount(self.codes, minlength=self.c), 1)

    @property
    def trusted_counts(self) -> Array:
        """The expected number of right labels in each class, and at least 1."""
        return np.maximum(np.bincount(self.codes, self.trust, self.c), 1)

    def where(self, mask: Array) -> "Labels":
        return replace(self, **{n: v[mask] for n, v in vars(self).items() if n != "c"})

    def without(self, fold: int) -> "Labels":
        return self.where(self.fold != fold)

    def owned(self, graph: ShardGraph) -> Array:
        return (self.nodes >= graph.start) & (self.nodes < graph.start + graph.n)

    def local(self, graph: ShardGraph) -> "Labels":
        """Those on this shard, with its numbers for the nodes."""
        mine = self.where(self.owned(graph))
        return replace(mine, nodes=mine.nodes - graph.start)


@dataclass(frozen=True)
class Trials:
    """Global: for each label, what the method said when that label was held out."""

    guess: Array  # −1 if it never was, or if nothing reached it
    sure: Array  # the method's own probability for its guess
    support: Array  # and for the label
    weight: Array  # its class's share of the rows, over its share of the labels

    @classmethod
    def none(cls, count: int) -> "Trials":
        return cls(np.full(count, -1, np.int32), np.zeros(count), np.zeros(count), np.ones(count))

    def note(self, places: Array, codes: Array, shortlist: Shortlist, P: Array) -> None:
        self.guess[places], self.sure[places] = shortlist.best(P), P.max(axis=1)
        self.support[places] = shortlist.at(P, codes)


@dataclass(frozen=True)
class Answer:
    """What a method makes of the labels. P holds its own, uncalibrated probabilities."""

    labels: Array
    shortlist: Shortlist  # of Q and P
    Q: Array  # the result's scores
    P: Array
    trials: Trials
    model: dict[str, Array] = field(default_factory=dict)  # global, for predictions
    noise: float = 0.0  # the chance that a label names a class at random, as far as is evident
    apart: bool = False  # whether the labelled rows lie apart from the others, as a batch does

"""What a model is given and what it returns. Arrays hold one shard's nodes unless they say not."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from l1dist.events import IrlsStep
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.points import Points
from l1dist.models.voting import Neighbourhood, vote

Array = np.ndarray
Arrays = Mapping[str, Array]
T = TypeVar("T")

# The table `next` has at most this many rows.
MOST_NEXT_ROWS = 1_000


@dataclass(frozen=True)
class Nodes:
    """A shard of the graph. A node stands for `rows` identical rows, the first being `first`."""

    graph: ShardGraph
    rows: Array
    first: Array
    component: Array  # 0 is the largest
    points: Points | None = None  # for a method that uses them

    def restrict(self, keep: Array) -> "Nodes":
        """Return the nodes in the mask `keep`, numbered anew. Communicates."""
        graph = self.graph.restrict(keep)
        points = None
        if self.points is not None:
            points = self.points.restrict(keep, graph.cells)
        return Nodes(graph, self.rows[keep], self.first[keep], self.component[keep], points)

    def total_rows(self) -> int:
        """Return the number of rows on all shards. Communicates."""
        return int(self.graph.comm.allreduce(self.rows.sum()))

    def sizes(self, labels: Array, count: int) -> Array:
        """Return how many rows of all shards have each of `count` labels. Communicates."""
        return self.graph.comm.allreduce(np.bincount(labels + 1, self.rows, count + 1)[1:])


@dataclass(frozen=True)
class RowLabels:
    """Labels of some of this shard's rows: row `rows[i]`, of node `nodes[i]`, has `codes[i]`."""

    rows: Array
    nodes: Array
    codes: Array

    def where(self, mask: Array) -> "RowLabels":
        return RowLabels(self.rows[mask], self.nodes[mask], self.codes[mask])

    def restrict(self, keep: Array) -> "RowLabels":
        """Return the labels on the nodes in the mask `keep`, numbered as by `Nodes.restrict`."""
        kept = self.where(keep[self.nodes])
        return replace(kept, nodes=(np.cumsum(keep) - 1)[kept.nodes])

    def votes(self, n: int, c: int, dtype: Any) -> Array:
        """Return how many of each node's rows have each label."""
        counts = np.zeros((n, c), dtype)
        np.add.at(counts, (self.nodes, self.codes), 1)
        return counts


@dataclass(frozen=True)
class Stopping:
    """When a round of IRLS ends."""

    max_iter: int
    tol: float


@dataclass(frozen=True)
class Problem:
    """What to solve. The same on every rank, and plain values."""

    job: str
    method: str
    columns: int  # clusters, or classes with a label; 0 leaves the number of clusters open
    stopping: Stopping
    seed: int = 0
    knn: bool = False  # l1dist made the weights, and so may adapt them
    fidelity: float | None = None
    shares: list[float] | None = None
    names: list[str] | None = None  # of the solved classes
    places: list[int] | None = None  # of the solved classes among the result's
    width: int = 0  # the result's classes or clusters
    previous_width: int | None = None
    reject: float | None = None
    min_cluster_size: int | None = None
    multi_label: bool = False
    most_tags: int = 0  # on one labelled row
    keep: tuple[str, ...] = ()  # the dense blocks that are wanted: scores, probabilities


@dataclass(frozen=True)
class Known:
    """What a method knows besides the graph. Labels are this shard's; the rest is global."""

    size: Array  # of each component, in nodes
    bridge: Array  # of each component: the nearest node of a larger one, or −1
    given: RowLabels | None = None
    verified: RowLabels | None = None  # the given labels that are never overruled
    chosen: RowLabels | None = None  # the given labels on rows that a run offered for review
    previous: RowLabels | None = None  # as the previous result numbers them
    previous_model: Arrays = field(default_factory=dict)  # its `Solution.model`
    carried: Arrays = field(default_factory=dict)  # its `Solution.carried`; zeros for new nodes
    most_clusters: int | None = None  # whose scores fit in the workers' memory, if that is a limit


@dataclass
class History:
    """The part of a solve's state that is the same on every rank. Plain JSON values."""

    objective: list[float] = field(default_factory=list)
    changing: list[float] = field(default_factory=list)
    rounds: list[int] = field(default_factory=list)  # steps taken in each round
    converged: bool = False
    warnings: list[str] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)  # lines for the log: what was chosen, why
    figures: dict[str, Any] = field(default_factory=dict)  # for the summary
    failures: dict[str, str] = field(default_factory=dict)  # the message of each failed check
    notes: dict[str, Any] = field(default_factory=dict)  # for the model itself


@dataclass
class State:
    """All that a model needs to go on from a pause; empty at the start.

    `arrays` have a row for each node that takes part in the solve, in the cells `cells`.
    """

    history: History = field(default_factory=History)
    arrays: dict[str, Array] = field(default_factory=dict)
    cells: Array = field(default_factory=lambda: np.zeros(1, np.int64))


@dataclass(frozen=True)
class Pause:
    """A point where all ranks stop and `State` may be saved. `coming` names the next round."""

    coming: str
    step: IrlsStep | None = None


@dataclass(frozen=True)
class Solution:
    """A method's answer on one shard. `members` are further arrays by node, such as `novelty`.

    `tables` and `model` are global, and rank 0's are stored. `model` is whatever the method wants
    back in `predict` and on the next night, and `carried` is what it wants back by node. Classes
    are numbered as the solved columns are.

        suspects  rows, given, score, and `label` if the proposal is not the row's own label
        next      rows, score
        novel     rows, group (0 is the largest), size
        classes   by class or cluster: typical (rows, padded with −1), agreement, confused
    """

    labels: Array  # −1 is unknown
    confidence: Array
    Q: Array | None  # may be None unless the problem keeps the scores
    probabilities: Array | None = None
    members: Arrays = field(default_factory=dict)
    tables: Mapping[str, Arrays] = field(default_factory=dict)
    model: Arrays = field(default_factory=dict)
    carried: Arrays = field(default_factory=dict)

    def expand(self, kept: Array) -> "Solution":
        """Return this solution of `Nodes.restrict(kept)` on all nodes. The others are unknown."""
        if kept.all():
            return self

        def filled(values: Array, fill: float) -> Array:
            out = np.full((len(kept), *values.shape[1:]), fill, values.dtype)
            out[kept] = values
            return out

        Q = self.Q
        P = self.probabilities
        return replace(
            self,
            labels=filled(self.labels, -1),
            confidence=filled(self.confidence, 0),
            Q=None if Q is None else filled(Q, 0),
            probabilities=None if P is None else filled(P, 1 / P.shape[1]),
            members={n: filled(v, 1 if n == "novelty" else -1) for n, v in self.members.items()},
            carried={name: filled(values, 0) for name, values in self.carried.items()},
        )


def run_to_end(steps: Generator[Pause, None, T]) -> T:
    """Run a solve without stopping at its pauses, and return its result."""
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value


def by_vote(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """Return the vote of the new rows' neighbours. It is the plainest `Method.predict`."""
    return vote(around, problem.columns, probabilities="probabilities" in problem.keep)


@dataclass(frozen=True)
class Method:
    """All that the rest of l1dist knows of one way to cluster or label."""

    job: str
    name: str
    stopping: Stopping
    solve: Callable[[Nodes, Problem, Known, State], Generator[Pause, None, Solution]]
    # For each node: how many values of `dtype` a solve holds at its peak, and how many it sends.
    values: Callable[[Problem], tuple[float, float]]
    # The bytes that each rank holds besides its shard, given how many nodes there are in all.
    shared: Callable[[Problem, int], float] = lambda problem, nodes: 0
    dtype: type = np.float32
    uses_points: bool = False
    # Raises a `SettingsError` or an `InputError` for a problem that the method cannot solve.
    check: Callable[[Problem], None] = lambda problem: None
    # Gives new rows' `labels`, `confidence`, members and kept blocks, from `Solution.model`.
    predict: Callable[[Problem, Arrays, Neighbourhood], dict[str, Array]] = by_vote


def one_hot(labels: Array, count: int, dtype: Any = np.float32) -> Array:
    """Return a row of indicators for each label. It is all zero for the label −1."""
    return np.eye(count + 1, count, dtype=dtype)[labels]

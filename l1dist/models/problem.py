"""What a model is given and what it returns. Arrays hold one shard's nodes unless they say not."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from l1dist.events import IrlsStep
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray


@dataclass(frozen=True)
class Nodes:
    """A shard of the graph. A node stands for `rows` identical rows, the first being `first`."""

    graph: ShardGraph
    rows: Array
    first: Array
    component: Array  # 0 is the largest

    def restrict(self, keep: Array) -> "Nodes":
        return Nodes(
            self.graph.restrict(keep), self.rows[keep], self.first[keep], self.component[keep]
        )

    def total_rows(self) -> int:
        """Over all shards. Communicates."""
        return int(self.graph.comm.allreduce(self.rows.sum()))

    def sizes(self, labels: Array, count: int) -> Array:
        """Rows by label, over all shards. Communicates."""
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
        """Those on the nodes of the mask `keep`, renumbered as by `Nodes.restrict`."""
        kept = self.where(keep[self.nodes])
        return replace(kept, nodes=(np.cumsum(keep) - 1)[kept.nodes])

    def votes(self, n: int, c: int, dtype: Any) -> Array:
        """How many of each node's rows have each label."""
        counts = np.zeros((n, c), dtype)
        np.add.at(counts, (self.nodes, self.codes), 1)
        return counts


@dataclass(frozen=True)
class Stopping:
    max_iter: int
    tol: float


@dataclass
class History:
    """The part of a solve's state that is the same on every rank. Plain JSON values."""

    objective: list[float] = field(default_factory=list)
    changing: list[float] = field(default_factory=list)
    rounds: list[int] = field(default_factory=list)  # steps taken in each round
    converged: bool = False
    warnings: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)  # for the summary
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
    labels: Array  # −1 is unknown
    confidence: Array
    Q: Array
    probabilities: Array | None = None

    def expand(self, kept: Array) -> "Solution":
        """The solution of `Nodes.restrict(kept)` on all nodes; the others are unknown."""
        if kept.all():
            return self

        def filled(values: Array, fill: float) -> Array:
            out = np.full((len(kept), *values.shape[1:]), fill, values.dtype)
            out[kept] = values
            return out

        P = self.probabilities
        P = None if P is None else filled(P, 1 / P.shape[1])
        return Solution(filled(self.labels, -1), filled(self.confidence, 0), filled(self.Q, 0), P)


def one_hot(labels: Array, count: int, dtype: Any = np.float32) -> Array:
    """Indicator rows; all zero for the label −1."""
    return np.eye(count + 1, count, dtype=dtype)[labels]

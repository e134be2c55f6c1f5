"""Which nodes a label job solves for, with one label a row or several."""

from dataclasses import dataclass, replace

import numpy as np

from l1dist.linalg.hierarchy import Level, coarsen
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling import spread
from l1dist.models.labelling.core import COARSEST
from l1dist.models.labelling.folds import Labels
from l1dist.models.problem import Known, Nodes, Problem, RowLabels

Array = np.ndarray

# The graph is divided into up to about this many regions. With far fewer, the rows offered from
# them miss whole modes, and with far more they crowd together.
REGIONS = 550


@dataclass(frozen=True)
class EdgelessLabels:
    """All shards' labels on nodes without edges. Such a node's label is its answer."""

    rows: Array
    codes: Array
    verified: Array


@dataclass(frozen=True)
class Scope:
    """One shard's nodes and labels, and the part of them that the model solves for."""

    nodes: Nodes  # all of them, with the weights that labelling uses
    reached: Array  # the mask of the nodes that have a path to a label
    kept: Array  # the mask of the solved nodes: all with edges, or without features the reached
    inner: Nodes  # the solved nodes
    levels: list[Level]  # coarser and coarser graphs of `inner`
    given: RowLabels
    verified: Array  # by given label
    chosen: Array  # by given label: whether a run offered its row for review
    warnings: list[str]

    @classmethod
    def of(cls, nodes: Nodes, problem: Problem, known: Known) -> "Scope":
        """Communicates."""
        given = known.given
        assert given is not None
        comm = nodes.graph.comm
        if problem.knn and problem.method != "paper":
            nodes = replace(nodes, graph=spread.sharpened(nodes.graph))

        counts = np.bincount(nodes.component[given.nodes], minlength=len(known.size))
        has_label = comm.allreduce(counts) > 0  # by component
        # A labelled node without edges is its own answer, and has no degree to weigh it by.
        linked = nodes.graph.degree > 0
        reached = has_label[nodes.component] & linked
        by_features = nodes.points is not None and comm.allreduce(reached.sum()) > 0
        kept = linked if by_features else reached
        inner = nodes.restrict(kept)

        warnings = []
        unreached = int(comm.allreduce(nodes.rows[~has_label[nodes.component]].sum()))
        if unreached:
            fate = "labelled by their features alone" if by_features else "left unknown (-1)"
            warnings.append(
                f"{unreached:,} rows in {(~has_label).sum():,} components have no path to a label "
                f"and were {fate}; `l1dist export --table next` lists rows that would reach them"
            )
        coarsest = min(region_count(inner.graph), COARSEST)
        levels = coarsen(inner.graph, inner.graph.degree.astype(float), coarsest, 0)
        verified = np.isin(given.rows, known.verified.rows if known.verified else [])
        chosen = np.isin(given.rows, known.chosen.rows if known.chosen else [])
        return cls(nodes, reached, kept, inner, levels, given, verified, chosen, warnings)

    @property
    def edgeless(self) -> Array:
        """The mask of the given labels whose nodes have no edges, and so are not solved for."""
        return ~self.kept[self.given.nodes]

    def edgeless_labels(self) -> EdgelessLabels:
        """Communicates."""
        comm = self.nodes.graph.comm
        return EdgelessLabels(
            rows=comm.concatenate(self.given.rows[self.edgeless]),
            codes=comm.concatenate(self.given.codes[self.edgeless]),
            verified=comm.concatenate(self.verified[self.edgeless]),
        )

    def gather(self, codes: Array, c: int, seed: int) -> Labels:
        """Return all shards' labels on solved nodes, with these `codes`, in folds. Communicates."""
        given = replace(self.given, codes=codes).restrict(self.kept)
        solved = ~self.edgeless
        return Labels.gather(self.inner, given, self.verified[solved], self.chosen[solved], c, seed)

    def on_all_nodes(self, values: Array, fill: float) -> Array:
        """Return the solved nodes' `values` in their places among all, with `fill` elsewhere."""
        out = np.full(len(self.kept), fill, values.dtype)
        out[self.kept] = values
        return out


def region_count(graph: ShardGraph) -> int:
    """Return about how many regions the graph is divided into. Communicates."""
    cells = int(graph.comm.allreduce(len(graph.cells) - 1))
    return min(max(REGIONS, 8 * cells), max(graph.n_global // 8, 1))

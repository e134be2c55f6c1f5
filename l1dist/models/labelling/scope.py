"""Which nodes a label job solves for, with one label a row or several."""

from dataclasses import dataclass, replace

import numpy as np

from l1dist.linalg.hierarchy import Level, coarsen
from l1dist.models.labelling import review, spread
from l1dist.models.labelling.core import COARSEST
from l1dist.models.problem import Known, Nodes, Problem

Array = np.ndarray


@dataclass(frozen=True)
class Scope:
    """`inner` are the `kept` nodes. Without features, those are the ones that a label reaches."""

    nodes: Nodes  # all, with the weights that labelling uses
    inner: Nodes
    levels: list[Level]  # of `inner`
    kept: Array
    reached: Array
    verified: Array  # by given label
    warnings: list[str]

    @classmethod
    def of(cls, nodes: Nodes, problem: Problem, known: Known) -> "Scope":
        """Communicates."""
        given, comm = known.given, nodes.graph.comm
        assert given is not None
        if problem.knn and problem.method != "paper":
            nodes = replace(nodes, graph=spread.sharpened(nodes.graph))
        counts = np.bincount(nodes.component[given.nodes], None, len(known.size))
        # A labelled node without edges is its own answer, and has no degree to weigh it by.
        labelled, linked = comm.allreduce(counts) > 0, nodes.graph.degree > 0
        reached = labelled[nodes.component] & linked
        featured = nodes.points is not None and comm.allreduce(reached.sum()) > 0
        inner, warnings = nodes.restrict(kept := linked if featured else reached), []
        if lost := int(comm.allreduce(nodes.rows[~labelled[nodes.component]].sum())):
            fate = "labelled by their features alone" if featured else "left unknown (-1)"
            warnings.append(
                f"{lost:,} rows in {(~labelled).sum():,} components have no path to a label and "
                f"were {fate}; `l1dist export --table next` lists rows that would reach them"
            )
        graph = inner.graph
        levels = coarsen(graph, graph.degree.astype(float), min(review.regions(graph), COARSEST), 0)
        verified = np.isin(given.rows, known.verified.rows if known.verified else [])
        return cls(nodes, inner, levels, kept, reached, verified, warnings)

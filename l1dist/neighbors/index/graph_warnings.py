"""The warnings that are stored with a graph, about its rows and its recall."""

import numpy as np

from l1dist.errors import some
from l1dist.neighbors.index.nodes import NodeSummary
from l1dist.neighbors.index.tuning import DEFAULT_RECALL

# The run warns if the recall is this far below its target.
RECALL_SHORTFALL = 0.05
# It also warns if one node has this share of the rows,
REPEATED_SHARE = 0.01
# and this many times as many rows as the other nodes have on average.
REPEATED_TIMES = 20


def graph_warnings(
    rows: int,
    nodes: NodeSummary,
    blank: np.ndarray,
    outliers: np.ndarray,
    recall: float,
    target_recall: float | None,
) -> list[str]:
    """Return the warnings for a graph. `blank` and `outliers` are numbers of input rows."""
    warnings = []
    if len(blank):
        warnings.append(
            f"{len(blank):,} rows are unknown, because they are zeros or another stand-in for "
            f"failed items (first rows {some(blank[:5].tolist())})"
        )
    if recall < (target_recall or DEFAULT_RECALL) - RECALL_SHORTFALL:
        warnings.append(
            f"the graph holds only about {recall:.0%} of the true nearest neighbours, as "
            "happens with data of little structure; try --pca, a higher --recall, or more "
            "--neighbors"
        )
    if len(outliers):
        warnings.append(
            f"{len(outliers):,} rows are outliers, far from all others (rows "
            f"{some(outliers.tolist())}); they follow their nearest rows, so check them"
        )
    rows_in_graph = rows - len(blank)
    copies = nodes.most_copies
    far_above_average = REPEATED_TIMES * (rows_in_graph - copies) / (nodes.total - 1)
    if copies >= max(REPEATED_SHARE * rows_in_graph, far_above_average):
        warnings.append(
            f"{copies:,} of the {rows_in_graph:,} rows are identical (first rows "
            f"{some(nodes.most_copied_rows)}); they count as one row, and share its answer"
        )
    return warnings

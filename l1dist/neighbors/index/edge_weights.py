"""From the cells' neighbour lists to their rows of W."""

import itertools

import numpy as np
from scipy import sparse

from l1dist.neighbors import search, weights
from l1dist.neighbors.components import connect
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.leaf_search import cell_of
from l1dist.runtime.tasks import Inbox, Mail, Outcome
from l1dist.store import graphs
from l1dist.store.packs import Section, joined, section

Array = np.ndarray


def merge_cell(build: Build, cell: int, inbox: Inbox, *, probed: bool) -> Outcome:
    """Store each node's final list, and send the edges that leave the cell to their targets.

    An edge's weight needs the radii of both ends, so only those inside are weighed here.
    """
    starts, lists, k = build.starts(), build.kept("host", cell, "lists"), build.neighbors
    index, distance, start = lists["index"].copy(), lists["distance"].copy(), np.int32(starts[cell])
    if found := inbox.read().get("found"):
        more = found["found"][:, None], found["distance"][:, None]
        search.merge_lists(index, distance, found["names"] - start, *more)
    graphs.write_part(build.graph, "lists", cell, nodes=index, distances=distance)
    index, distance = index[:, :k], distance[:, :k]
    radii = weights.radius(distance)
    first = graphs.first_rows(build.kept("settle", cell, "members"))
    report = {"outliers": first[weights.outliers(radii)]}
    if probed:
        probes = build.posted("probes")
        probe = np.flatnonzero(probes["cells"] == cell)
        report |= {"probe": probe, "found": distance[probes["nodes"][probe]]}

    tails = np.arange(len(index), dtype=np.int32).repeat(k)
    heads, distance = index.ravel(), distance.ravel()
    inside = (heads >= start) & (heads < starts[cell + 1])
    stays, leaves = np.flatnonzero(inside), np.flatnonzero(~inside & (heads >= 0))
    tail, head = tails[stays], heads[stays] - start
    weight = weights.edge_weights(distance[stays], radii[tail], radii[head])
    piece = connect(len(index), tail, head)
    leaving = {
        "tails": start + tails[leaves],
        "heads": heads[leaves],
        "radii": radii[tails[leaves]],
        "pieces": piece[tails[leaves]],
        "distance": distance[leaves],
    }
    radius = float(np.quantile(radii, 0.99, method="lower")) if len(radii) else 0.0
    return Outcome(
        Section(report, {"radius": radius, "pieces": int(piece.max(initial=-1)) + 1}),
        {
            "inner": section(tail=tail, head=head, weight=weight),
            "nodes": section(radii=radii, piece=piece),
        },
        {"edges": Mail(cell_of(heads[leaves], starts), leaving)},
    )


def weigh_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Weigh the edges that come in from other cells, and tell both ends' cells.

    It keeps the `links`: the pairs of pieces that those edges join.
    """
    if not (edges := inbox.read().get("edges")):
        return Outcome(kept={"links": section(links=np.zeros(0, np.int64))})
    starts, first_piece = build.starts(), build.posted("pieces")["starts"]
    own, tails, heads = build.kept("merge", cell, "nodes"), edges["tails"], edges["heads"]
    origin, head = cell_of(tails, starts), heads - starts[cell]
    weight = weights.edge_weights(edges["distance"], edges["radii"], own["radii"][head])
    far = first_piece[origin] + edges["pieces"]
    links = np.unique((first_piece[cell] + own["piece"][head]) << 32 | far)
    both = {
        "nodes": np.append(tails, heads),
        "columns": np.append(heads, tails),
        "weights": np.tile(weight, 2),
    }
    to = np.append(origin, np.full(len(heads), cell))
    return Outcome(kept={"links": section(links=links)}, mail={"entries": Mail(to, both)})


def assemble_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Write the cell's rows of W. Every edge is entered from both ends, so W is symmetric."""
    inner, piece = build.kept("merge", cell, "inner"), build.kept("merge", cell, "nodes")["piece"]
    starts, members = build.starts(), build.kept("settle", cell, "members")
    start = np.int32(starts[cell])
    parts = [
        section(nodes=inner[one], columns=start + inner[other], weights=inner["weight"])
        for one, other in itertools.permutations(("tail", "head"))
    ]
    if entries := inbox.read().get("entries"):
        parts.append(Section(entries | {"nodes": entries["nodes"] - start}))
    places, shape = (joined(parts, "nodes"), joined(parts, "columns")), (len(piece), starts[-1])
    W = sparse.coo_array((joined(parts, "weights"), places), shape=shape).tocsr()
    pieces = build.posted("pieces")["starts"][cell] + piece
    graphs.write_cell(build.graph, cell, W, members["rows"], members["nodes"], pieces)
    return Outcome(Section(meta={"entries": W.nnz}), {"sizes": section(sizes=np.bincount(piece))})

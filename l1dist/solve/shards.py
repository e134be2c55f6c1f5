"""Loading one rank's shard, which is a run of consecutive cells of the stored graph."""

from dataclasses import asdict
from functools import partial

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.partition import offsets, split_cells
from l1dist.models.points import Points
from l1dist.models.problem import Nodes
from l1dist.neighbors.space import Space
from l1dist.store.graphs import StoredGraph

Array = np.ndarray


def cells_of(graph: StoredGraph, comm: Comm) -> range:
    """Return the cells of this rank's shard."""
    cuts = split_cells(graph.meta["nodes"], comm.size)
    return range(cuts[comm.rank], cuts[comm.rank + 1])


def load_nodes(graph: StoredGraph, cells: range, comm: Comm, dtype: type) -> Nodes:
    """Return the shard's nodes and edges, with weights of the type `dtype`. Communicates."""
    node_starts = graph.starts[cells.start : cells.stop + 1] - graph.starts[cells.start]
    entry_starts = offsets(graph.meta["entries"][cells.start : cells.stop])
    count = node_starts[-1]
    indptr = np.zeros(count + 1, np.int64)
    columns = np.empty(entry_starts[-1], np.int32)
    weights = np.empty(entry_starts[-1], dtype)
    row_counts = np.empty(count, np.int32)
    first_rows = np.empty(count, np.int32)
    components = np.empty(count, np.int32)
    component_of_piece = graph.components()["of_piece"]
    parts = graph.each_cell(partial(graph.parts.read_several, ("edges", "members")), cells)
    for index, (edges, members) in enumerate(parts):
        nodes = slice(node_starts[index], node_starts[index + 1])
        entries = slice(entry_starts[index], entry_starts[index + 1])
        indptr[1:][nodes] = entries.start + edges["indptr"][1:]
        columns[entries] = edges["columns"]
        weights[entries] = edges["weights"]
        row_counts[nodes] = np.bincount(members["nodes"])
        components[nodes] = component_of_piece[members["piece"]]
        # The rows are written from last to first, so a node keeps its first.
        first_rows[nodes][members["nodes"][::-1]] = members["rows"][::-1]
    shard = ShardGraph.build(comm, indptr, columns, weights, node_starts)
    return Nodes(shard, row_counts, first_rows, components)


def load_points(graph: StoredGraph, cells: range, starts: Array) -> Points:
    """Return the points of a shard whose cells begin at the local nodes `starts`."""
    space = Space.from_arrays(graph.geometry().arrays)
    dtype = np.int8 if space.step else np.float32
    codes = np.empty((starts[-1], space.dimensions), dtype)
    for index, part in enumerate(graph.each_cell(partial(graph.parts.read, "points"), cells)):
        codes[starts[index] : starts[index + 1]] = part["points"]
    return Points(codes, starts, float(space.step) or 1.0)


def figures(graph: ShardGraph) -> list[dict[str, float]]:
    """Return every shard's traffic and size, as the summary has them. Communicates."""
    own = asdict(graph.comm.traffic) | {"nodes": graph.n, "halo": len(graph.halo.nodes)}
    shards = []
    for values in graph.comm.allgather(np.array(list(own.values()))):
        measured = dict(zip(own, values.tolist(), strict=True))
        counts = {name: int(value) for name, value in measured.items()}
        shards.append(counts | {"waited": round(measured["waited"], 3)})
    return shards

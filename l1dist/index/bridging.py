"""The last step of a kNN graph: its components, and a bridge from each to a larger one."""

import numpy as np

from l1dist.index.cell_tasks import Build, node_points, row_table
from l1dist.knn.components import join_pieces, nearest_in_larger
from l1dist.runtime.run import Run
from l1dist.store import files, packs
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# Bridges compare every small component with every node, or with a share of them past this work.
BRIDGE_WORK = 2e10
# That share is so many runs of a cell's rows: few blocks to read, yet from all over the input.
SAMPLED_RUNS = 8


def find_components(
    run: Run, build: Build, graph: StoredGraph, links: Array, sizes: Array, pieces: Array
) -> dict[str, Array]:
    """What `StoredGraph.components` gives. Cell i has the pieces `pieces[i]:pieces[i + 1]`."""
    of_piece = join_pieces(links, sizes)
    size = np.bincount(of_piece, sizes).astype(np.int64)
    bridge = np.full(len(size), -1, np.int32)
    if len(size) > 1:
        where = [(build, graph, *each) for each in enumerate(np.split(of_piece, pieces[1:-1]))]
        sums = np.zeros((len(size), len(build.geometry()["centre"])))
        with_small = [arguments for arguments in where if arguments[-1].any()]
        for found, total in run.runtime.map("centre", _sum_points, with_small):
            sums[found] += total
        path = files.join(build.folder, "centres.pack")
        packs.write(path, [packs.section(centres=(sums / size[:, None])[1:])])
        stride = int(1 + sums.size * graph.nodes / BRIDGE_WORK)
        offers = run.runtime.map("bridge", _offer_bridges, [(*w, path, stride) for w in where])
        node, distance = (np.array(column) for column in zip(*offers, strict=True))
        bridge[1:] = node[distance.argmin(axis=0), np.arange(len(size) - 1)]
    return {"of_piece": of_piece, "size": size, "bridge": bridge}


def _cell_components(graph: StoredGraph, cell: int, of_piece: Array) -> Array:
    piece = graph.members(cell)["piece"]
    return of_piece[piece - piece.min()]


def _sum_points(
    build: Build, graph: StoredGraph, cell: int, of_piece: Array
) -> tuple[Array, Array]:
    component = _cell_components(graph, cell, of_piece)
    found, place = np.unique(component[component > 0], return_inverse=True)
    points = node_points(build, cell, np.flatnonzero(component))
    sums = np.zeros((len(found), points.shape[1]))
    np.add.at(sums, place, points)
    return found, sums


def _offer_bridges(
    build: Build, graph: StoredGraph, cell: int, of_piece: Array, path: str, stride: int
) -> tuple[Array, Array]:
    component = _cell_components(graph, cell, of_piece)
    runs = np.array_split(np.argsort(row_table(build, cell)["first"]), SAMPLED_RUNS * stride)
    nodes = np.concatenate([*runs[::stride], [component.argmin()]])
    points = node_points(build, cell, nodes)
    nearest, distance = nearest_in_larger(packs.read(path)["centres"], points, component[nodes])
    return graph.starts[cell] + nodes[nearest], distance

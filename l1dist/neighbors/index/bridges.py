"""The last step of a kNN graph: its components, and a bridge from each to a larger one."""

import numpy as np

from l1dist.neighbors.cells import group_means
from l1dist.neighbors.components import join_pieces, nearest_in_larger
from l1dist.neighbors.index.context import Build, read_points
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Outcome, run_tasks
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

# Bridges compare every small component with every node, or with a share of them past this work.
BRIDGE_WORK = 2e10
# A task offers bridges from a run of cells, and there are at most this many tasks.
MOST_OFFERS = 32


def find_components(run: Run, build: Build, cells: int) -> dict[str, Array]:
    """What `StoredGraph.components` gives."""
    report = run_tasks(run, build.folder, "join", _join, [(build, cells)]).reports[0]
    size, of_piece = report["size"], report["of_piece"]
    bridge = np.full(len(size), -1, np.int32)
    if len(size) > 1:
        build.post("components", section(of_piece=of_piece))
        pieces = build.posted("pieces")["starts"]
        with_small = np.unique(np.searchsorted(pieces, np.flatnonzero(of_piece), "right") - 1)
        sums = np.zeros((len(size), build.space().dimensions))
        for found, total in run.runtime.map(
            "centre", _sum_points, [(build, c) for c in with_small.tolist()]
        ):
            sums[found] += total
        build.post("centres", section(centres=(sums / size[:, None])[1:]))
        stride = int(1 + sums.size * size.sum() / BRIDGE_WORK)
        filled = np.flatnonzero(np.diff(pieces))
        runs = np.array_split(filled, min(len(filled), MOST_OFFERS))
        offers = run.runtime.map(
            "bridge", _offer_bridges, [(build, r.tolist(), stride) for r in runs]
        )
        bridge[1:] = _best(offers)[0]
    return {"of_piece": of_piece, "size": size, "bridge": bridge}


def _join(build: Build, cells: int) -> Outcome:
    links = joined([build.kept("weigh", cell, "links") for cell in range(cells)], "links")
    sizes = joined([build.kept("assemble", cell, "sizes") for cell in range(cells)], "sizes")
    of_piece = join_pieces(links, sizes)
    size = np.bincount(of_piece, sizes).astype(np.int64)
    return Outcome(Section({"of_piece": of_piece, "size": size}))


def _components(build: Build, cell: int) -> Array:
    of_piece = build.posted("components")["of_piece"][build.posted("pieces")["starts"][cell] :]
    return of_piece[build.kept("merge", cell, "nodes")["piece"]]


def _sum_points(build: Build, cell: int) -> tuple[Array, Array]:
    component = _components(build, cell)
    found, place, count = np.unique(
        component[component > 0], return_inverse=True, return_counts=True
    )
    points = read_points(build.graph, cell, build.space()).points[component > 0]
    return found, group_means(points.astype(np.float64), place) * count[:, None]


def _offer_bridges(build: Build, cells: list[int], stride: int) -> tuple[Array, Array]:
    offers: list[tuple[Array, Array]] = []
    centres, starts = build.posted("centres")["centres"], build.starts()
    for cell in cells:
        component = _components(build, cell)
        nodes = np.append(np.arange(0, len(component), stride), component.argmin())
        points = read_points(build.graph, cell, build.space()).points[nodes]
        nearest, distance = nearest_in_larger(centres, points, component[nodes])
        offers = [_best([*offers, (starts[cell] + nodes[nearest], distance)])]
    return offers[0]


def _best(offers: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    node, distance = (np.array(column) for column in zip(*offers, strict=True))
    return node[distance.argmin(axis=0), np.arange(node.shape[1])], distance.min(axis=0)

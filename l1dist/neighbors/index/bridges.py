"""The last step of a build: the graph's connected components, and their bridges.

Components are numbered by size, with 0 the largest. The bridge of any other component is the node
of a larger component that is nearest to its centre. It is not an edge of the graph.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.neighbors.cells import group_means
from l1dist.neighbors.components import join_local_components, nearest_in_larger
from l1dist.neighbors.index.context import Build
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Outcome
from l1dist.store.packs import joined, section

Array = np.ndarray

# Each small component is compared with every node, or with a sample of the nodes if that would
# take more than this many multiplications.
BRIDGE_WORK = 2e10
# At most this many tasks look for bridges, each in several cells.
MOST_BRIDGE_TASKS = 32


@dataclass(frozen=True)
class _Candidates:
    """The best bridge so far for each of the components 1, 2 and so on."""

    node: Array  # global
    distance: Array  # squared


def find_components(run: Run, build: Build, cells: int) -> dict[str, Array]:
    """Return the arrays that are stored as `StoredGraph.components`."""
    report = build.run_tasks(run, "join", _join_components, [(cells,)]).reports[0]
    size = report["size"]
    component_of_local = report["component_of_local"]
    bridge = np.full(len(size), -1, np.int32)
    if len(size) > 1:
        build.broadcast("components", section(component_of_local=component_of_local))
        centres = _small_component_centres(run, build, component_of_local, size)
        build.broadcast("centres", section(centres=centres))
        bridge[1:] = _find_bridges(run, build, size)
    return {"of_piece": component_of_local, "size": size, "bridge": bridge}


def _join_components(build: Build, cells: int) -> Outcome:
    """Report the component of each of the cells' local components, and each component's size."""
    links = build.saved_by_all("weigh", cells, "links")
    sizes = build.saved_by_all("assemble", cells, "component-sizes")
    local_sizes = joined(sizes, "sizes")
    component_of_local = join_local_components(joined(links, "links"), local_sizes)
    size = np.bincount(component_of_local, local_sizes).astype(np.int64)
    return Outcome(section(component_of_local=component_of_local, size=size))


def _small_component_centres(
    run: Run, build: Build, component_of_local: Array, size: Array
) -> Array:
    """Return the mean point of every component but the largest."""
    small = np.flatnonzero(component_of_local)
    cells = np.unique(np.searchsorted(build.component_starts(), small, "right") - 1)
    calls = [(build, cell) for cell in cells.tolist()]
    sums = np.zeros((len(size), build.space().dimensions))
    for components, cell_sums in run.runtime.map("centre", _sum_small_components, calls):
        sums[components] += cell_sums
    return sums[1:] / size[1:, None]


def _find_bridges(run: Run, build: Build, size: Array) -> Array:
    """Return the bridge of every component but the largest."""
    work = len(size) * build.space().dimensions * size.sum()
    stride = int(1 + work / BRIDGE_WORK)
    cells_with_nodes = np.flatnonzero(np.diff(build.component_starts()))
    batches = np.array_split(cells_with_nodes, min(len(cells_with_nodes), MOST_BRIDGE_TASKS))
    calls = [(build, batch.tolist(), stride) for batch in batches]
    return _best_of(run.runtime.map("bridge", _bridge_candidates, calls)).node


def _node_components(build: Build, cell: int) -> Array:
    """Return the component of each of a cell's nodes."""
    local = build.saved("merge", cell, "nodes")["component"]
    return build.shared("components")["component_of_local"][build.component_starts()[cell] + local]


def _sum_small_components(build: Build, cell: int) -> tuple[Array, Array]:
    """Return the components other than 0 in a cell, and the sums of their points there."""
    component = _node_components(build, cell)
    is_small = component > 0
    present, group, count = np.unique(component[is_small], return_inverse=True, return_counts=True)
    points = build.points(cell).points[is_small].astype(np.float64)
    return present, group_means(points, group) * count[:, None]


def _bridge_candidates(build: Build, cells: list[int], stride: int) -> _Candidates:
    """Return the best bridges among every `stride`-th node of some cells."""
    best = _cell_candidates(build, cells[0], stride)
    for cell in cells[1:]:
        best = _best_of([best, _cell_candidates(build, cell, stride)])
    return best


def _cell_candidates(build: Build, cell: int, stride: int) -> _Candidates:
    component = _node_components(build, cell)
    # The sample always includes a node of the cell's largest component.
    nodes = np.append(np.arange(0, len(component), stride), component.argmin())
    points = build.points(cell).points[nodes]
    centres = build.shared("centres")["centres"]
    nearest, distance = nearest_in_larger(centres, points, component[nodes])
    return _Candidates(build.node_starts()[cell] + nodes[nearest], distance)


def _best_of(candidates: list[_Candidates]) -> _Candidates:
    nodes = np.array([each.node for each in candidates])
    distances = np.array([each.distance for each in candidates])
    best = distances.argmin(axis=0)
    return _Candidates(nodes[best, np.arange(nodes.shape[1])], distances.min(axis=0))

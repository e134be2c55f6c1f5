"""Projecting each worker's peak memory."""

from l1dist.index import scanning
from l1dist.inputs.features import Features, GivenGraph
from l1dist.knn import cells
from l1dist.runtime.base import Worker
from l1dist.settings import Settings
from l1dist.solve.sizing import IDLE, Solve

# What two more libraries add to an idle worker.
PYNNDESCENT = 200_000_000
DASK_ML = 100_000_000


def graph_memory(source: Features | GivenGraph, settings: Settings, threads: int) -> int:
    """Bytes on a worker that builds the graph, beyond its idle size."""
    if isinstance(source, GivenGraph):
        return 80 * source.entries + 100 * source.rows
    rows, columns = source.shape
    dimensions = settings.pca or columns
    count = cells.cell_count(rows, dimensions)
    block = min(rows, max(source.block_rows, source.chunk_rows))
    route = block * (2 * source.row_bytes + 4 * dimensions * (1 + 2 * cells.COPIES))
    members = rows if cells.is_small(rows, dimensions) else min(rows, 3 * rows // count)
    search = members * (12 * dimensions + 100 * settings.neighbors)
    layout = scanning.sample_size(source, settings) * (2 * source.row_bytes + 8 * dimensions)
    if fitted := scanning.reduction_rows(source, settings):
        layout += DASK_ML + 5 * 8 * fitted * columns
    return max(layout, min(threads, count) * max(route, search))


def project(
    workers: list[Worker],
    settings: Settings,
    source: Features | GivenGraph | None,
    solve: Solve | None,
) -> dict[str, int]:
    """Each worker's peak bytes. `source` is None if there is no graph to build."""
    shards = solve.memory(workers) if solve else {}
    idle = IDLE
    if isinstance(source, Features):
        rows, columns = source.shape
        idle += 0 if cells.is_small(rows, settings.pca or columns) else PYNNDESCENT
    return {
        w.name: idle
        + max(shards.get(w.name, 0), graph_memory(source, settings, w.threads) if source else 0)
        for w in workers
    }

"""Projecting the peak memory of each worker and of the driver."""

import numpy as np

from l1dist.io.features import Features, GivenGraph
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.index import lookup, scanner, updates
from l1dist.runtime.base import Worker
from l1dist.settings import Settings
from l1dist.solve.footprint import IDLE, Solve, point_bytes
from l1dist.store.results import Result

# What two more libraries add to an idle worker.
PYNNDESCENT = 200_000_000
DASK_ML = 100_000_000
# A cell hosts about this many times as many nodes as it has, on wide rows; more for a high recall.
GUESTS, MORE_GUESTS = 5, 10
# A predict task takes this many bytes of new rows, since it may have to read every cell for them.
BATCH_BYTES = 128 << 20
# The driver with its libraries, its scheduler and the rows that it judges a run by.
DRIVER = 550_000_000
# What it holds for each row: bytes, and copies of the id. First in any job, then with `previous`.
ROW_BYTES, ID_COPIES = (8, 16), (1.25, 2.25)
# Text beyond this length lies outside its array. Matching ids takes so many bytes a row.
INLINE, MATCHING = 15, 8


def graph_memory(source: Features | GivenGraph, settings: Settings, threads: int) -> int:
    """Bytes on a worker that builds the graph, beyond its idle size."""
    if isinstance(source, GivenGraph):
        return 80 * source.entries + 100 * source.rows
    rows, columns = source.shape
    dimensions = settings.pca or columns
    count = cells.cell_count(rows, dimensions)
    block = min(rows, max(source.block_rows, source.chunk_rows))
    stored, lists = point_bytes(source, settings), 100 * settings.neighbors
    place = block * (2 * source.row_bytes + 3 * stored)
    members = min(rows, 2 * rows // count)
    guests = members * (MORE_GUESTS if (settings.recall or 0) > 0.9 else GUESTS)
    guests = rows if cells.is_small(rows, dimensions) else min(rows, guests)
    search = max(
        members * (8 * dimensions + 3 * stored + lists), guests * (3 * stored + lists // 4)
    )
    layout = scanner.sample_size(source, settings) * (2 * source.row_bytes + 8 * dimensions)
    if fitted := scanner.reduction_rows(source, settings):
        layout += DASK_ML + 5 * 8 * fitted * columns
    # The table of leaves, as read, as kept and rough; and on a later night the old nodes' leaves.
    tables = 3 * stored * rows // leaves.LEAF_ROWS
    tables += 12 * rows * bool(settings.previous and rows <= updates.MOST_TABULATED_NODES)
    return max(layout, tables + min(threads, count) * max(place, search))


def driver(rows: int, *ids_or_index: np.ndarray | None, previous: bool) -> int:
    """The peak bytes of the process that starts the job."""
    each = float(ROW_BYTES[previous])
    for ids in (given for given in ids_or_index if given is not None):
        size = ids.itemsize
        if ids.dtype.kind == "T":
            lengths = np.array([len(id.encode()) for id in ids[:: rows // 1000 + 1].tolist()])
            size += (lengths * (lengths > INLINE)).mean()
        each += MATCHING + ID_COPIES[previous] * size
    return DRIVER + int(rows * each)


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


def predicting(workers: list[Worker], source: Features, model: Result) -> dict[str, int]:
    """Each worker's peak bytes in a predict job: the cells that it keeps, and its batches."""
    graph = model.graph
    each = graph.meta.get("point_bytes") or graph.geometry()["centres"][0].nbytes
    cell = 3 * each * max(graph.meta["nodes"])
    kept = min(2 * each * graph.nodes, lookup.CACHE_BYTES)
    rows = min(source.shape[0], max(BATCH_BYTES // source.row_bytes, source.block_rows))
    batch = rows * (2 * source.row_bytes + 3 * each + 2000)
    return {w.name: IDLE + kept + w.threads * (cell + batch) for w in workers}

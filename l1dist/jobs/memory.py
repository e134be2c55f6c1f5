"""Projecting the peak memory of each worker and of the driver."""

import numpy as np

from l1dist.io.features import Features, GivenGraph
from l1dist.io.row_names import RowNames
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.index import known_rows, lookup, scanner
from l1dist.neighbors.words import WORD_DIMENSIONS
from l1dist.runtime.base import Worker
from l1dist.settings import Settings
from l1dist.solve.footprint import Solve, idle, point_bytes
from l1dist.store import cache, files
from l1dist.store.results import Result

# What two more libraries add to an idle worker.
PYNNDESCENT = 200_000_000
DASK_ML = 100_000_000
# What a worker needs to fit a lexicon to a sample of long texts, and what it needs to hold one.
FITTING_WORDS = 350_000_000
LEXICON = 40_000_000
# A row's text as far as it is read, in the copies that a task makes, and its word coordinates.
WORD_ROW_BYTES = 4_000
# On wide rows, a cell gets about this many queries for each of its nodes; more for a high recall.
QUERIES = 5
QUERIES_FOR_HIGH_RECALL = 10
# A predict task takes this many bytes of new rows, since it may have to read every cell for them.
BATCH_BYTES = 128 << 20
# The driver with its libraries, its scheduler and the rows that it judges a run by.
DRIVER = 550_000_000
# For each row it holds so many bytes and so many copies of the id, and more with a previous result.
ROW_BYTES = 8
ID_COPIES = 1.25
PREVIOUS_ROW_BYTES = 8
PREVIOUS_ID_COPIES = 1
# Matching ids takes so many bytes a row.
MATCHING_BYTES = 8
# NumPy keeps a text of more than this many bytes outside its array.
INLINE_BYTES = 15


def graph_memory(source: Features | GivenGraph, settings: Settings, threads: int) -> int:
    """Return the bytes on a worker that builds the graph, beyond its idle size."""
    if isinstance(source, GivenGraph):
        return 80 * source.entries + 100 * source.rows
    rows, columns = source.shape
    dimensions = settings.pca or columns
    cell_count = cells.cell_count(rows, dimensions)
    point = point_bytes(source, settings)
    row_bytes = 2 * source.row_bytes + 3 * point  # of a row on its way to its cell
    word_dimensions = WORD_DIMENSIONS if settings.reads_words else 0
    neighbour_list = 100 * settings.neighbors

    # One task fits the space and the cells to a sample.
    layout = scanner.sample_size(source, settings) * (2 * source.row_bytes + 8 * dimensions)
    reduced_rows = scanner.reduction_rows(source, settings)
    if reduced_rows:
        layout += DASK_ML + 5 * 8 * reduced_rows * columns
    if settings.reads_words:
        layout += FITTING_WORDS
        row_bytes += WORD_ROW_BYTES

    # Each thread then sends a block of rows to their cells, or searches a cell.
    block_rows = min(rows, max(source.block_rows, source.chunk_rows))
    placing = block_rows * row_bytes
    members = min(rows, 2 * rows // cell_count)
    queries = members * (QUERIES_FOR_HIGH_RECALL if (settings.recall or 0) > 0.9 else QUERIES)
    queries = rows if cells.is_small(rows, dimensions) else min(rows, queries)
    searching = max(
        members * (8 * (dimensions + word_dimensions) + 3 * point + neighbour_list),
        queries * (3 * point + neighbour_list // 4),
    )

    # The threads share three forms of the leaves' centres. On a later night they also share each
    # old node's new number, and its hash.
    shared = 3 * point * rows // leaves.LEAF_ROWS
    if settings.previous:
        shared += 4 * rows
    if settings.previous and rows <= known_rows.MOST_TABULATED_NODES:
        shared += 12 * rows
    if settings.reads_words:
        shared += LEXICON
    if files.is_remote(settings.scratch or settings.output):
        shared += cache.CAPACITY
    return max(layout, shared + min(threads, cell_count) * max(placing, searching))


def driver(rows: RowNames, *, has_previous: bool) -> int:
    """Return the peak bytes of the process that starts the job."""
    per_row = float(ROW_BYTES)
    id_copies = ID_COPIES
    if has_previous:
        per_row += PREVIOUS_ROW_BYTES
        id_copies += PREVIOUS_ID_COPIES
    for names in (rows.ids, rows.index):
        if names is not None:
            per_row += MATCHING_BYTES + id_copies * _mean_bytes(names)
    return DRIVER + int(rows.count * per_row)


def _mean_bytes(names: np.ndarray) -> float:
    if names.dtype.kind != "T":
        return names.itemsize
    sample = names[:: len(names) // 1000 + 1].tolist()
    lengths = np.array([len(name.encode()) for name in sample])
    return names.itemsize + np.where(lengths > INLINE_BYTES, lengths, 0).mean()


def project(
    workers: list[Worker],
    settings: Settings,
    source: Features | GivenGraph | None,
    solve: Solve | None,
) -> dict[str, int]:
    """Each worker's peak bytes. `source` is None if there is no graph to build."""
    shards = solve.memory(workers) if solve else {}
    libraries = 0
    if isinstance(source, Features):
        rows, columns = source.shape
        libraries = 0 if cells.is_small(rows, settings.pca or columns) else PYNNDESCENT
    needs = {}
    for worker in workers:
        building = graph_memory(source, settings, worker.threads) if source else 0
        needs[worker.name] = idle(worker, libraries) + max(shards.get(worker.name, 0), building)
    return needs


def predicting(workers: list[Worker], source: Features, model: Result) -> dict[str, int]:
    """Each worker's peak bytes in a predict job: the cells that it keeps, and its batches."""
    graph = model.graph
    each = graph.meta.get("point_bytes") or graph.geometry()["centres"][0].nbytes
    cell = 3 * each * max(graph.meta["nodes"])
    kept = min(2 * each * graph.nodes, lookup.CACHE_BYTES)
    rows = min(source.shape[0], max(BATCH_BYTES // source.row_bytes, source.block_rows))
    batch = rows * (2 * source.row_bytes + 3 * each + 2000)
    if graph.has_lexicon:  # cells are then kept both with their words and without
        kept = 2 * kept + LEXICON
        batch += rows * (WORD_ROW_BYTES + 3 * each)
    return {w.name: idle(w) + kept + w.threads * (cell + batch) for w in workers}

"""Labelling new rows by a vote of their nearest rows in a finished result.

The result's rows are routed to its cells once. New rows then go through in waves: each to its
home cell, where it is compared with all members.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from l1dist.index.cell_tasks import candidates, route_rows
from l1dist.index.scanning import Scan, read_again
from l1dist.inputs.features import Features
from l1dist.knn import cells, search
from l1dist.knn.rows import first_copies
from l1dist.knn.space import Space
from l1dist.models.voting import Neighbourhood, vote
from l1dist.runtime.run import Run, received, senders, shuffled
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section, joined, section

Array = np.ndarray
Known = Callable[[int, int], tuple[Array, Array]]  # the labels and confidence of a run of rows

# A wave has about this many bytes of new rows for each cell, which bounds a task's memory.
WAVE_BYTES_PER_CELL = 16 << 20


@dataclass(frozen=True)
class Predictor:
    graph: StoredGraph
    folder: str
    width: int  # classes or clusters
    probabilities: bool = False


@dataclass(frozen=True)
class Votes:
    """Where the answers for the block of new rows that begins at `start` are waiting."""

    start: int
    folder: str
    name: str
    sources: list[int]
    chunk: int


def predict(
    run: Run, predictor: Predictor, reference: Scan, known: Known, queries: Scan
) -> Iterator[list[Votes]]:
    """Yield each wave's blocks, for `solving.read_chunk`."""
    graph, folder, new = predictor.graph, predictor.folder, queries.features
    blocks = [(predictor, reference.features, *block, known) for block in reference.blocks]
    members = senders(run.saved_tasks(folder, "members", _route, blocks), graph.cells)
    step = max(1, WAVE_BYTES_PER_CELL * graph.cells // (new.block_rows * new.row_bytes))
    for wave, first in enumerate(range(0, len(queries.blocks), step)):
        runs = queries.blocks[first : first + step]
        asked, answered = f"route-{wave}", f"vote-{wave}"
        routed = run.saved_tasks(folder, asked, _route, [(predictor, new, *r, None) for r in runs])
        work = [
            (
                predictor,
                cell,
                candidates(members, cell, exact=graph.meta["exact"]),
                asked,
                sources,
                len(runs),
            )
            for cell, sources in enumerate(senders(routed, graph.cells))
        ]
        voters = senders(run.saved_tasks(folder, answered, _vote, work), len(runs))
        yield [Votes(r[0], folder, answered, voters[i], i) for i, r in enumerate(runs)]


def _route(
    predictor: Predictor,
    features: Features,
    start: int,
    stop: int,
    scanned: int,
    known: Known | None,
) -> list[Section]:
    """New rows go to their home cell. The result's rows spill too, and bring their labels."""
    geometry = predictor.graph.geometry()
    columns = {"X": Space.from_arrays(geometry.arrays)(read_again(features, start, stop, scanned))}
    if known is None:
        columns["rows"] = np.arange(start, stop)
    else:
        columns["labels"], columns["confidence"] = known(start, stop)
        distinct = np.unique(first_copies(columns["X"]))
        columns = {name: values[distinct] for name, values in columns.items()}
    copies = 1 if known is None or predictor.graph.meta["exact"] else cells.COPIES
    groups = route_rows(columns["X"], geometry["centres"], copies)[1]
    return shuffled(
        [
            Section({n: v[group] for n, v in columns.items()} if len(group) else {})
            for group in groups
        ]
    )


def _vote(
    predictor: Predictor,
    cell: int,
    members: dict[int, list[int]],
    asked: str,
    sources: list[int],
    blocks: int,
) -> list[Section]:
    answers = [Section()] * blocks
    if not sources:
        return shuffled(answers)
    folder, meta = predictor.folder, predictor.graph.meta
    parts = [part for c, found in members.items() for part in received(folder, "members", found, c)]
    X, labels, confidence = (joined(parts, name) for name in ("X", "labels", "confidence"))
    del parts
    distinct = np.unique(first_copies(X))
    X, labels, confidence = X[distinct], labels[distinct], confidence[distinct]
    for block in sources:
        (new,) = received(folder, asked, [block], cell)
        index, distance = search.exact_search(new["X"], X, min(meta["neighbors"], len(X)))
        # Like the graph's own weights, with the new row's σ standing in for both ends'.
        weights = np.exp(-4 * distance / np.maximum(distance[:, -1:], 1e-30))
        # A row that the result already holds keeps its answer.
        same = (new["X"] == X[index[:, 0]]).all(axis=1)
        weights[same] = np.eye(1, index.shape[1])
        radius = max(meta["radius"][cell], 1e-30)
        familiar = radius / np.maximum(distance[:, 0], radius, dtype=float)
        ends = np.arange(len(index) + 1) * index.shape[1]
        W = sparse.csr_array((weights.ravel(), index.ravel(), ends), shape=(len(index), len(X)))
        around = Neighbourhood(W, {"labels": labels, "confidence": confidence}, familiar)
        answer = vote(around, predictor.width, probabilities=predictor.probabilities)
        answers[block] = section(rows=new["rows"], **answer)
    return shuffled(answers)

"""The same stages for the estimators: arrays in, arrays out, and no result store."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.events import JobEnded
from l1dist.index import graphing, scanning
from l1dist.inputs.features import ArrayFeatures, Features, GivenGraph, SavedFeatures
from l1dist.inputs.labels import GivenLabels
from l1dist.jobs import memory, predicting
from l1dist.runtime import collections
from l1dist.runtime.base import InProcess
from l1dist.runtime.run import Run, check_reach
from l1dist.settings import Settings
from l1dist.solve import sizing, solving
from l1dist.store import files, graphs, packs
from l1dist.store.graphs import StoredGraph

Array = np.ndarray


@dataclass(frozen=True)
class Fit:
    """`rows` has `labels`, `confidence`, `scores` and, for labelling, `probabilities`."""

    rows: dict[str, Array]
    history: dict[str, Any]
    warnings: list[str]
    index: bytes  # the graph's index, which holds its space and cells


def fit(X: Any, settings: Settings, given: GivenLabels | None = None) -> Fit:
    """X is a NumPy or Dask array of features, or a sparse matrix of weights."""
    problem = replace(solving.pose(settings, given), keep=("scores", "probabilities"))
    with _running(X) as run:
        source = GivenGraph("X", X.shape[0], X.nnz, X) if sparse.issparse(X) else _features(run, X)
        workers = run.runtime.workers()
        size = sizing.Solve.expected(source, settings, problem)
        sizing.check(workers, memory.project(workers, settings, source, size))
        if isinstance(source, GivenGraph):
            graph = graphing.import_graph(source, run.folder("given", "X"))
        else:
            graph = graphing.build_knn(
                run, scanning.scan_for_graph(run, source, settings), settings
            )
        run.warn(graph.meta["warnings"])
        labels = solving.labels_for(given, None)
        on_dask = not isinstance(run.runtime, InProcess)
        answer = solving.solve(run, "X", graph, problem, labels, checkpoints=on_dask)
        cells = range(graph.cells)
        chunks = [solving.read_chunk(answer.folder, "answer", cells, i) for i in answer.chunks]
        index = files.read(files.join(graph.folder, graphs.INDEX))
    return Fit(_joined(chunks), answer.outcome["history"], run.warnings, index)


def predict(fitted: Fit, X: Any, new: Any, *, cosine: bool) -> dict[str, Array]:
    """The `labels`, `confidence` and `probabilities` of `new`, where `fitted` was made from X."""
    with _running(X, new) as run:
        folder = run.folder("predict", "X")
        files.write(files.join(folder, graphs.INDEX), [fitted.index])
        path = files.join(folder, "known.pack")
        packs.write(path, [packs.Section({n: fitted.rows[n] for n in ("labels", "confidence")})])
        width = fitted.rows["scores"].shape[1]
        predictor = predicting.Predictor(
            StoredGraph.open(folder), folder, width, probabilities=True
        )
        old, queries = (
            scanning.scan(run, _features(run, rows), cosine=cosine) for rows in (X, new)
        )
        waves = predicting.predict(run, predictor, old, partial(_known, path), queries)
        votes = [votes for wave in waves for votes in wave]
        return _joined([solving.read_chunk(v.folder, v.name, v.sources, v.chunk) for v in votes])


def _known(path: str, start: int, stop: int) -> tuple[Array, Array]:
    known = packs.read(path)
    return known["labels"][start:stop], known["confidence"][start:stop]


def _joined(chunks: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


@contextlib.contextmanager
def _running(*arrays: Any) -> Iterator[Run]:
    """In this process with scratch in memory, unless one of the arrays is Dask's."""
    name = f"l1dist-{uuid.uuid4().hex}"
    if any(map(collections.is_dask_array, arrays)):
        scratch = files.join(files.absolute(collections.shared_folder()), name)
        run = Run(collections.current_runtime(), scratch, quiet=True)
    else:
        run = Run(InProcess(), f"memory://{name}", quiet=True)
    try:
        with files.explained():
            check_reach(run, [])
            yield run
    finally:
        run.runtime.emit(JobEnded("done"))
        run.clear()


def _features(run: Run, X: Any) -> Features:
    if isinstance(run.runtime, InProcess) and not collections.is_dask_array(X):
        return ArrayFeatures.of(X)
    saved = SavedFeatures("X", X.shape, X.dtype, 1, files.join(run.scratch, uuid.uuid4().hex))
    if collections.is_dask_array(X):
        collections.for_each_block(X, saved.block_rows, saved.write)
    else:
        for start, stop in saved.blocks:
            saved.write(start, X[start:stop])
    return saved

"""The first pass over a job's input, and what a result records of it."""

import uuid
from dataclasses import dataclass
from typing import Any

from l1dist.io.features import Features, GivenGraph
from l1dist.neighbors.index import builder, importer, scanner
from l1dist.pipeline import reruns, transient
from l1dist.pipeline.inputs import Inputs
from l1dist.runtime.run import Run
from l1dist.store import files
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Result


@dataclass(frozen=True)
class Source:
    """What the first pass learnt. `graph` is set if the input is a graph already."""

    fingerprint: str
    scan: scanner.Scan | None = None
    graph: StoredGraph | None = None


def scan(run: Run, inputs: Inputs, *, remote: bool, fresh: bool) -> Source:
    source, settings = inputs.source, inputs.settings
    if isinstance(source, Result):
        return Source(source.graph.meta["key"], graph=source.graph)
    if isinstance(source, GivenGraph):
        folder = run.folder("given", uuid.uuid4().hex)
        (graph,) = run.runtime.map("import", importer.import_graph, [(source, folder)])
        return Source(graph.meta["key"], graph=graph)
    stays = settings.workers == 0 or (settings.workers is None and bool(inputs.model))
    in_process = stays and not remote
    source = transient.within_reach(run, source, in_process=in_process)
    if inputs.model:
        scan = scanner.scan(run, source, cosine=settings.metric == "cosine")
    else:
        old = reruns.graph_of(run, inputs.previous)
        space = builder.space_to_keep(old, settings, source.shape[1])
        scan = scanner.scan_for_graph(run, source, settings, space, park=fresh)
    return Source(scan.fingerprint, scan)


def features_record(inputs: Inputs, source: Source) -> dict[str, Any] | None:
    """Where `predict` will find the rows that the result was made from."""
    rows = inputs.source
    if not isinstance(rows, Features):
        return rows.record["features"] if isinstance(rows, Result) else None
    path = files.redact(rows.path)
    return {
        "path": path,
        "shape": rows.shape,
        "fingerprint": source.fingerprint,
        "column": inputs.settings.vector_column,
    }

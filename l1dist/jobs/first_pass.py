"""The first pass over a job's input, and what a result records of it."""

import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np

from l1dist.io.features import Features, GivenGraph
from l1dist.jobs import reference_data, reruns, row_checks, transient
from l1dist.jobs.inputs import Inputs
from l1dist.neighbors.index import builder, importer, scanner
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
    if inputs.previous:
        reference_data.check_model(embedding_model(source), inputs.previous, inputs.checks)
    if isinstance(source, Result):
        return Source(source.graph.meta["key"], graph=source.graph)
    if isinstance(source, GivenGraph):
        folder = run.folder("given", uuid.uuid4().hex)
        ((graph, distances),) = run.runtime.map("import", importer.import_graph, [(source, folder)])
        if distances:
            inputs.checks.fail(
                "distances",
                f"the weights in {source.path} look like distances, but closer rows need larger "
                "weights; turn them into similarities, such as exp(−d² / σ²), or set all to 1",
            )
        return Source(graph.meta["key"], graph=graph)
    if inputs.model:
        source = reference_data.matched(source, inputs.model, inputs.checks)
    stays = settings.workers == 0 or (settings.workers is None and bool(inputs.model))
    in_process = stays and not remote
    source = transient.within_reach(run, source, in_process=in_process)
    if inputs.model:
        scan = scanner.scan(run, source)
        return Source(
            scan.fingerprint + "+foreign" * ("foreign-rows" in inputs.checks.allowed), scan
        )
    old = reruns.graph_of(run, inputs.previous)
    space = builder.space_to_keep(old, settings, source.shape[1])
    # As many rows as before are most likely the same rows, whose graph is there already.
    changed = old is not None and old.rows != source.shape[0]
    scan = scanner.scan_for_graph(run, source, settings, space, park=fresh, encode=changed)
    with run.stage("checks"):
        scan = row_checks.checked(run, inputs, scan, space.blank if space else np.zeros((0, 0)))
    return Source(scan.key, scan)


def embedding_model(rows: Features | GivenGraph | Result) -> str | None:
    if isinstance(rows, Result):
        return (rows.record["features"] or {}).get("model")
    return rows.model if isinstance(rows, Features) else None


def features_record(inputs: Inputs, source: Source) -> dict[str, Any] | None:
    """Where `predict` will find the rows that the result was made from."""
    rows = inputs.source
    if not isinstance(rows, Features):
        return rows.record["features"] if isinstance(rows, Result) else None
    path = files.redact(rows.path)
    return {
        "path": path,
        "shape": rows.shape,
        "fingerprint": source.scan and source.scan.fingerprint,
        "unordered": source.scan and source.scan.unordered,
        "model": rows.model,
        "column": inputs.settings.vector_column,
    }

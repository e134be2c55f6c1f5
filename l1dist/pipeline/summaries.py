"""The summary of a job, and the quality gates that read it."""

from typing import Any

from l1dist.errors import RejectedError
from l1dist.runtime.run import Run
from l1dist.settings import Settings
from l1dist.store import files
from l1dist.store.graphs import StoredGraph

Summary = dict[str, Any]

# On fewer rows, a share of changed ones says little.
FEWEST_COMPARED = 100


def start(settings: Settings, rows: int) -> Summary:
    """Every job's summary has these keys; what does not apply to it stays empty."""
    return {
        "status": "done",
        "job": settings.job,
        "output": files.redact(settings.output),
        "rows": rows,
        "unknown": 0,
        "sizes": [],
        "converged": None,
        "objective": [],
        "agreement": None,
        "recall": None,
        "changed": None,
        "compared": 0,
        "clusters": None,
        "new_clusters": [],
        "retired_clusters": [],
        "thresholds": None,
        "novel_groups": None,
        "novel_rows": 0,
    }


def of_graph(graph: StoredGraph, *, reused: bool) -> Summary:
    search = {True: "exact", False: "pynndescent", None: None}[graph.meta.get("exact")]
    return {
        "recall": graph.meta["recall"],
        "graph": {
            "nodes": graph.nodes,
            "edges": sum(graph.meta["entries"]) // 2,
            "components": len(graph.components()["size"]),
            "cells": graph.cells,
            "search": search,
            "reused": reused,
            "update": None if reused else graph.meta.get("update"),
            "rebuilt": graph.rebuilt,
        },
    }


def of_sizes(sizes: list[int], rows: int) -> Summary:
    return {"sizes": sizes, "unknown": rows - sum(sizes)}


def of_solve(job: str, outcome: dict[str, Any], rows: int) -> Summary:
    history = outcome["history"]
    summary = {name: history[name] for name in ("converged", "objective", "changing", "rounds")}
    summary |= {
        name: outcome[name]
        for name in ("changed", "compared", "suspects", "shards")
        if name in outcome
    }
    if job == "cluster":
        summary["clusters"] = sum(size > 0 for size in outcome["sizes"])
    return summary | history["figures"] | of_sizes(outcome["sizes"], rows)


def of_run(run: Run, total: float) -> Summary:
    seconds = run.seconds | {"total": round(total, 3)}
    return {"seconds": seconds, "resumed": run.resumed, "warnings": run.warnings}


def check_gates(settings: Settings, summary: Summary) -> None:
    failures = []
    agreement, changed = summary["agreement"], summary["changed"]
    if settings.min_agreement is not None and (agreement or 0) < settings.min_agreement:
        seen = "could not be measured" if agreement is None else f"is {agreement:.3f}"
        failures.append(
            f"agreement with held-out labels {seen}, and --min-agreement is "
            f"{settings.min_agreement:g}; check that features, ids and labels line up"
        )
    if settings.max_changed is not None and (changed or 0) > settings.max_changed:
        failures.append(
            f"a share {changed:.3f} of the rows changed, and --max-changed is "
            f"{settings.max_changed:g}; check the input against the previous run's"
        )
    # A night that follows nothing has nothing to compare, and format 1 did not count.
    compared, rows = summary.get("compared"), summary["rows"]
    if settings.max_changed is not None and compared and compared < min(FEWEST_COMPARED, rows / 2):
        failures.append(
            f"only {compared:,} of the {rows:,} rows are also in the previous result, too few for "
            "--max-changed; check --ids and --previous"
        )
    if failures:
        message = f"not published: {'; and '.join(failures)}"
        raise RejectedError(message, summary | {"status": "rejected"})

"""The summary of a job: its keys, and what the graph and the solve add to it."""

from typing import Any

from l1dist.settings import Settings
from l1dist.store import files
from l1dist.store.graphs import StoredGraph

Summary = dict[str, Any]


def empty(settings: Settings, rows: int) -> Summary:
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
        "words": 0.0,
        "changed": None,
        "compared": 0,
        "clusters": None,
        "new_clusters": [],
        "retired_clusters": [],
        "representative": None,
        "audit": None,
        "thresholds": None,
        "overridden": 0,
        "novel_groups": None,
        "novel_rows": 0,
    }


def of_graph(graph: StoredGraph, *, reused: bool) -> Summary:
    """Return the figures of the graph. It was `reused` if an earlier job built it."""
    search = {True: "exact", False: "pynndescent", None: None}[graph.meta.get("exact")]
    return {
        "recall": graph.meta["recall"],
        "words": graph.word_weight,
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


def of_solve(outcome: dict[str, Any], rows: int) -> Summary:
    """Return the figures of a finished solve on so many rows."""
    history = outcome["history"]
    summary = {name: history[name] for name in ("converged", "objective", "changing", "rounds")}
    summary |= {
        name: outcome[name]
        for name in ("changed", "compared", "suspects", "shards")
        if name in outcome
    }
    summary |= history["figures"]
    return summary | {"sizes": outcome["sizes"], "unknown": rows - outcome["answered"]}

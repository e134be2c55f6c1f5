"""The summary of a job: its keys, and what the graph and the solve add to it."""

from typing import Any

from l1dist.settings import Settings
from l1dist.solve.outcomes import SolveOutcome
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
        "f1": None,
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
        "asked": 0,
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


def of_solve(outcome: SolveOutcome, rows: int) -> Summary:
    """Return the figures of a finished solve on so many rows."""
    history = outcome.history
    figures = outcome.figures
    summary: Summary = {
        "converged": history.converged,
        "objective": history.objective,
        "changing": history.changing,
        "rounds": history.rounds,
        "changed": figures.changed,
        "compared": figures.compared,
    }
    if figures.suspects is not None:
        summary["suspects"] = figures.suspects
    summary["shards"] = outcome.shards
    summary.update(history.figures)
    summary["sizes"] = figures.sizes
    summary["unknown"] = rows - figures.answered
    return summary

"""The summary of a job, and the quality gates that read it."""

from typing import Any

from l1dist.errors import RejectedError
from l1dist.evaluation.sampling import agreement_from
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
        "representative": None,
        "audit": None,
        "thresholds": None,
        "overridden": 0,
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
    figures = {name: value for name, value in history["figures"].items() if name != "failures"}
    return summary | figures | {"sizes": outcome["sizes"], "unknown": rows - outcome["answered"]}


def of_run(run: Run, total: float) -> Summary:
    seconds = run.seconds | {"total": round(total, 3)}
    return {"seconds": seconds, "resumed": run.resumed, "warnings": run.warnings}


def trust(summary: Summary) -> list[str]:
    """In plain words: what the figures of a label job describe, and what may be accepted."""
    if summary["job"] != "label":
        return []
    audit, representative = summary.get("audit"), summary.get("representative")
    how = "label the rows of `export --table audit --for-review`, and pass them to --audit"
    if audit:
        low, high = audit["interval"]
        basis = (
            f"accuracy {audit['accuracy']:.1%} on {audit['rows']:,} audited rows (95% interval "
            f"{low:.1%} to {high:.1%}); each threshold holds with probability 95%"
        )
        if audit.get("covered", 1) < 1:
            basis += (
                f"; {1 - audit['covered']:.1%} of the rows came after the audit, which does not "
                "speak for them until a new form is added"
            )
    elif representative:
        basis = "the labels pass for a random sample, so agreement and confidence describe all rows"
        if (summary.get("wrong_labels") or 0) >= 0.02:
            basis += f", allowing for about {summary['wrong_labels']:.0%} wrong labels"
    else:
        why = "are too few to pass for" if representative is None else "are not"
        return [
            f"the labels {why} a random sample, so agreement and confidence describe only rows "
            "like the labelled ones",
            f"for the true accuracy and thresholds, {how}",
        ]
    known = [
        f"{float(precision):.0%} precision from confidence {at['confidence']:g} "
        f"({at['share']:.0%} of rows)"
        for precision, at in (summary["thresholds"] or {}).items()
        if at
    ]
    if known:
        return [basis, ", ".join(known)]
    none = "no confidence is shown to give 90% precision"
    return [basis, f"{none}: {shortfall(audit, 0.9)}" if audit else none]


def shortfall(audit: dict[str, Any], precision: float) -> str:
    """Returns, in words, what an audit supports and what it lacks to promise `precision`."""
    if "best" not in audit:  # a result of format 3 did not work it out
        return "the audit does not support it; add another form, and run the job again"
    if audit["best"]:
        supported = f"the audit supports a precision of at most {audit['best']['precision']:g}"
    else:
        supported = "the audit supports no precision"
    levels = [level for level in audit["more_rows"] if float(level) >= precision]
    if not levels:
        return f"{supported}, and none above 0.99 is ever promised"
    level = min(levels, key=float)
    more = audit["more_rows"][level]
    if more is None:
        return (
            f"{supported}, and more audited rows are unlikely to show {level}, as even the surest "
            "rows are wrong too often; add labels"
        )
    return (
        f"{supported}, and needs about {more:,} more rows for {level}; add a form of "
        f"`export --table audit --rows {more} --for-review`"
    )


def check_gates(settings: Settings, summary: Summary) -> None:
    failures = []
    audit, changed = summary["audit"], summary.get("changed_by_input", summary["changed"])
    agreement = audit["accuracy"] if audit else summary["agreement"]
    if not audit and summary.get("representative") and summary.get("wrong_labels"):
        # Rows that have slipped against their labels look just like wrong labels.
        agreement = agreement_from(agreement, summary["wrong_labels"], len(summary["sizes"]))
    if settings.min_agreement is not None and (agreement or 0) < settings.min_agreement:
        seen = "could not be measured" if agreement is None else f"is {agreement:.3f}"
        failures.append(
            f"agreement with {'the audit' if audit else 'held-out labels'} {seen}, and "
            f"--min-agreement is {settings.min_agreement:g}; check that features, ids and labels "
            f"line up{', and that the audit has no blank lines' * bool(audit)}"
        )
    if settings.max_changed is not None and (changed or 0) > settings.max_changed:
        failures.append(
            f"a share {summary['changed']:.3f} of the rows changed, and --max-changed is "
            f"{settings.max_changed:g}; check the input against the previous run's, and if the "
            "change is meant, run once without the option"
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

"""What a rank leaves in scratch when its method has ended: the answer by row, and the model."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from l1dist.errors import L1DistError
from l1dist.linalg.partition import locate
from l1dist.models.problem import Known, Nodes, Problem, Solution
from l1dist.models.tagging import sets
from l1dist.runtime import tasks
from l1dist.runtime.tasks import Mail, Outcome
from l1dist.store import files, graphs, groups, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray

# The columns of a method's tables that hold classes.
_CLASS_COLUMNS = ("given", "label", "guess", "confused")
_CLASS_MEMBERS = {"labels", "runner_up", "tags"}


def published(problem: Problem, answer: Mapping[str, Array]) -> dict[str, Array]:
    """An answer with the solved classes in their places among the result's."""
    out = dict(answer)
    if problem.places is not None:
        out |= {name: _placed(problem, answer[name]) for name in _CLASS_MEMBERS & answer.keys()}
        for name in {"scores", "probabilities"} & answer.keys():
            out[name] = np.zeros((len(answer[name]), problem.width), answer[name].dtype)
            out[name][:, problem.places] = answer[name]
    return out


def as_sets(answer: Mapping[str, Array]) -> Array:
    """Each row's classes, padded with −1."""
    return answer.get("tags", answer["labels"][:, None])


def unknown(answer: Mapping[str, Array]) -> Array:
    """The rows without an answer. Among tags, an empty set with any confidence is an answer."""
    return answer["confidence"] == 0 if "tags" in answer else answer["labels"] < 0


def save(
    folder: str,
    graph: StoredGraph,
    cells: range,
    chunk_rows: int,
    problem: Problem,
    nodes: Nodes,
    known: Known,
    solution: Solution,
) -> dict[str, Any]:
    """Returns the figures of the answer, the same on every rank. Communicates."""
    comm, model = nodes.graph.comm, files.join(folder, results.MODEL)
    by_node = {
        "labels": solution.labels.astype(np.int32),
        "confidence": solution.confidence.clip(0, 1).astype(np.float32),
    }
    by_node |= {n: v.astype(results.MEMBERS[n][1]) for n, v in solution.members.items()}
    blocks = {"scores": solution.Q, "probabilities": solution.probabilities}
    if not all(
        np.isfinite(v).all() for v in (*by_node.values(), *blocks.values()) if v is not None
    ):
        raise L1DistError("the solve gave non-finite scores; nothing was published")
    if not problem.columns:
        count = int(comm.allreduce(solution.labels.max(initial=0), np.maximum)) + 1
        problem = replace(problem, width=count)
    kept = {name: block for name in problem.keep if (block := blocks[name]) is not None}
    answer = published(problem, by_node | kept)

    totals, width = np.zeros((2, problem.width)), tasks.widths(-(-graph.rows // chunk_rows))[0]
    changed, answered = np.zeros(len(known.previous.rows) if known.previous else 0, bool), 0
    for cell, start, stop in zip(cells, nodes.graph.cells, nodes.graph.cells[1:], strict=False):
        graphs.write_part(
            model, results.ANSWERS, cell, **{n: v[start:stop] for n, v in by_node.items()}
        )
        members = graph.members(cell)
        rows, own = members["rows"], start + members["nodes"]
        by_row = {name: values[own] for name, values in answer.items()}
        if known.verified:  # identical rows share a node, but each keeps its own verified label
            found, places = locate(rows, known.verified.rows)
            codes = np.column_stack([_placed(problem, known.verified.codes[found])])
            by_row["labels"][places] = codes[:, 0]
            if "tags" in by_row:
                by_row["tags"][places] = sets.widened(codes, by_row["tags"].shape[1])
        if known.previous:
            here = np.flatnonzero((known.previous.nodes >= start) & (known.previous.nodes < stop))
            now = as_sets(by_row)[np.searchsorted(rows, known.previous.rows[here])]
            changed[here] = sets.differ(now, np.column_stack([known.previous.codes[here]]))
        answered += int((~unknown(by_row)).sum())
        for total, weights in zip(totals, (None, by_row["confidence"]), strict=True):
            total += sets.counts(as_sets(by_row), problem.width, weights)
        outcome = Outcome(mail={"answer": Mail(rows // chunk_rows, {"rows": rows, **by_row})})
        tasks.save(tasks.task_path(files.join(folder, "answer"), cell), outcome, width)

    sizes, confidence = comm.allreduce(totals)
    tables = {name: _table(problem, name, columns) for name, columns in solution.tables.items()}
    tables.setdefault("classes", {}).update(
        size=sizes.astype(np.int64), confidence=confidence / np.maximum(sizes, 1)
    )
    figures: dict[str, Any] = {"sizes": sizes.astype(int).tolist(), "changed": None}
    figures["answered"] = int(comm.allreduce(answered))
    if known.previous:
        moved = known.previous.where(changed)
        rows, before = comm.concatenate(moved.rows), comm.concatenate(moved.codes)
        tables["changed"] = {"rows": np.sort(rows), "before": before[np.argsort(rows)]}
        compared = int(comm.allreduce(len(changed)))
        figures |= {"changed": len(rows) / compared if compared else None, "compared": compared}
    if "suspects" in tables:
        figures["suspects"] = len(np.unique(tables["suspects"]["rows"]))
    if comm.rank == 0:
        for name, columns in tables.items():
            groups.write(files.join(model, results.TABLES, name), Section(columns))
        groups.write(files.join(model, results.TABLES), Section(meta=list(tables)))
        groups.write(
            files.join(model, results.FITTED),
            Section(solution.model, asdict(replace(problem, names=None))),
        )
    return figures | {"members": {n: [v.dtype.name, v.shape[1:]] for n, v in answer.items()}}


def _placed(problem: Problem, codes: Array) -> Array:
    return codes if problem.places is None else np.array([*problem.places, -1], np.int32)[codes]


def _table(problem: Problem, name: str, columns: Mapping[str, Array]) -> dict[str, Array]:
    table = {n: _placed(problem, v) if n in _CLASS_COLUMNS else v for n, v in columns.items()}
    if name == "classes" and problem.places is not None:
        for column, values in table.items():
            fill = np.nan if values.dtype.kind == "f" else -1
            table[column] = np.full((problem.width, *values.shape[1:]), fill, values.dtype)
            table[column][problem.places] = values
    return table

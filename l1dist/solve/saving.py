"""What a rank leaves in scratch when its method has ended: the answer by row, and the model."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np

from l1dist.errors import L1DistError
from l1dist.linalg.comm import Comm
from l1dist.linalg.partition import locate
from l1dist.models.problem import Known, Nodes, Problem, RowLabels, Solution
from l1dist.models.tagging import sets
from l1dist.runtime import tasks
from l1dist.runtime.tasks import Mail, Outcome
from l1dist.solve.answers import as_sets, published, result_codes, unknown
from l1dist.solve.outcomes import AnswerFigures
from l1dist.store import files, graphs, groups, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray
Columns = dict[str, Array]

# The columns of a method's tables that hold classes.
_CLASS_COLUMNS = ("given", "label", "guess", "confused")


@dataclass(frozen=True)
class AnswerWriter:
    """It saves the answer of one shard."""

    folder: str  # of the solve
    graph: StoredGraph
    cells: range  # of this shard
    chunk_rows: int  # the rows in each chunk of the result

    def save(
        self, problem: Problem, nodes: Nodes, known: Known, solution: Solution
    ) -> AnswerFigures:
        """Save the solution, and return its figures over all shards. Communicates."""
        comm = nodes.graph.comm
        by_node = _by_node(solution)
        blocks = {"scores": solution.Q, "probabilities": solution.probabilities}
        _check_finite([*by_node.values(), *blocks.values()])
        if not problem.columns:  # the method has chosen the number of clusters
            highest = comm.allreduce(solution.labels.max(initial=0), np.maximum)
            problem = replace(problem, width=int(highest) + 1)
        wanted = dict(by_node)
        for name in problem.keep:
            block = blocks[name]
            if block is not None:
                wanted[name] = block
        answer = published(problem, wanted)

        counts = _ShardCounts(problem.width, known.previous)
        starts = nodes.graph.cells
        members_by_cell = self.graph.each_cell(self.graph.members, self.cells)
        for index, (cell, members) in enumerate(zip(self.cells, members_by_cell, strict=True)):
            own = slice(starts[index], starts[index + 1])
            of_cell = {name: values[own] for name, values in by_node.items()}
            graphs.write_part(self._model_folder, results.ANSWERS, cell, **of_cell)

            rows = members["rows"]
            node_of_row = own.start + members["nodes"]
            by_row = {name: values[node_of_row] for name, values in answer.items()}
            if known.verified:
                _restore_verified(problem, known.verified, rows, by_row)
            counts.add(own, rows, by_row)
            self._send_to_chunks(cell, rows, by_row)

        tables = {name: _table(problem, name, each) for name, each in solution.tables.items()}
        sizes, total_confidence = comm.allreduce(np.array([counts.sizes, counts.confidence]))
        classes = tables.setdefault("classes", {})
        classes["size"] = sizes.astype(np.int64)
        classes["confidence"] = total_confidence / np.maximum(sizes, 1)
        answered = int(comm.allreduce(counts.answered))

        compared = 0
        changed = None
        if known.previous:
            tables["changed"] = _changed_table(comm, known.previous.where(counts.is_changed))
            compared = int(comm.allreduce(len(known.previous.rows)))
        if compared:
            changed = len(tables["changed"]["rows"]) / compared
        suspects = None
        if "suspects" in tables:
            suspects = len(np.unique(tables["suspects"]["rows"]))

        if comm.rank == 0:
            self._write_model(problem, solution, tables)
        return AnswerFigures(
            sizes=classes["size"].tolist(),
            answered=answered,
            compared=compared,
            changed=changed,
            suspects=suspects,
            members={name: [each.dtype.name, each.shape[1:]] for name, each in answer.items()},
        )

    @property
    def _model_folder(self) -> str:
        return files.join(self.folder, results.MODEL)

    def _send_to_chunks(self, cell: int, rows: Array, by_row: Columns) -> None:
        """Leave the answers for a cell's rows for the tasks that write the result's chunks."""
        chunks = math.ceil(self.graph.rows / self.chunk_rows)
        mail = Mail(rows // self.chunk_rows, {"rows": rows, **by_row})
        path = tasks.task_path(files.join(self.folder, "answer"), cell)
        tasks.save(path, Outcome(mail={"answer": mail}), tasks.widths(chunks)[0])

    def _write_model(
        self, problem: Problem, solution: Solution, tables: Mapping[str, Columns]
    ) -> None:
        folder = files.join(self._model_folder, results.TABLES)
        for name, columns in tables.items():
            groups.write(files.join(folder, name), Section(columns))
        groups.write(folder, Section(meta=list(tables)))
        fitted = Section(solution.model, asdict(replace(problem, names=None)))
        groups.write(files.join(self._model_folder, results.FITTED), fitted)


class _ShardCounts:
    """Sums over the rows of one shard, which grow cell by cell."""

    def __init__(self, classes: int, previous: RowLabels | None) -> None:
        self.previous = previous
        self.sizes = np.zeros(classes)
        self.confidence = np.zeros(classes)  # summed over each class's rows
        self.answered = 0
        self.is_changed = np.zeros(len(previous.rows) if previous else 0, bool)

    def add(self, nodes: slice, rows: Array, by_row: Columns) -> None:
        """Count the answers for the ascending `rows` of the cell that has these nodes."""
        classes = as_sets(by_row)
        self.sizes += sets.counts(classes, len(self.sizes))
        self.confidence += sets.counts(classes, len(self.sizes), by_row["confidence"])
        self.answered += int((~unknown(by_row)).sum())
        previous = self.previous
        if previous:
            in_cell = (previous.nodes >= nodes.start) & (previous.nodes < nodes.stop)
            now = classes[np.searchsorted(rows, previous.rows[in_cell])]
            before = np.column_stack([previous.codes[in_cell]])
            self.is_changed[in_cell] = sets.differ(now, before)


def _by_node(solution: Solution) -> Columns:
    """Return the solution's arrays by node in their stored types, without the dense blocks."""
    by_node = {
        "labels": solution.labels.astype(np.int32),
        "confidence": solution.confidence.clip(0, 1).astype(np.float32),
    }
    for name, values in solution.members.items():
        by_node[name] = values.astype(results.MEMBERS[name].dtype)
    return by_node


def _check_finite(arrays: list[Array | None]) -> None:
    for values in arrays:
        if values is not None and not np.isfinite(values).all():
            raise L1DistError("the solve gave non-finite scores; nothing was published")


def _restore_verified(problem: Problem, verified: RowLabels, rows: Array, by_row: Columns) -> None:
    """Give rows their verified labels, in place: identical rows share a node, but not a label."""
    found, places = locate(rows, verified.rows)
    codes = np.column_stack([result_codes(problem, verified.codes[found])])
    by_row["labels"][places] = codes[:, 0]
    if "tags" in by_row:
        by_row["tags"][places] = sets.widened(codes, by_row["tags"].shape[1])


def _changed_table(comm: Comm, moved: RowLabels) -> Columns:
    """Return the changed rows of all shards, with their previous labels. Communicates."""
    rows = comm.concatenate(moved.rows)
    before = comm.concatenate(moved.codes)
    order = np.argsort(rows)
    return {"rows": rows[order], "before": before[order]}


def _table(problem: Problem, name: str, columns: Mapping[str, Array]) -> Columns:
    """Return a method's table with its classes numbered as the result numbers them."""
    table = dict(columns)
    for column in _CLASS_COLUMNS:
        if column in table:
            table[column] = result_codes(problem, table[column])
    if name == "classes" and problem.places is not None:
        for column, values in table.items():
            fill = np.nan if values.dtype.kind == "f" else -1
            table[column] = np.full((problem.width, *values.shape[1:]), fill, values.dtype)
            table[column][problem.places] = values
    return table

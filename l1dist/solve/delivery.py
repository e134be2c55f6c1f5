"""Getting labels that are known by row to the cells that have those rows.

It is a join in three steps, so that no task reads all the labels. The labels are stored in slices
of consecutive rows. Each cell sends its rows to their slices, each slice replies with the labels of
those rows, and each cell keeps the replies.
"""

import math

import numpy as np

from l1dist.linalg.partition import locate
from l1dist.models.problem import RowLabels
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Mail, Outcome, kept, run_tasks, task_path
from l1dist.store import concurrency, files, packs
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.packs import Section, section

Array = np.ndarray

SLICE_ROWS = 1 << 20


def deliver(
    run: Run, folder: str, graph: StoredGraph, labels: dict[str, tuple[Array, Array]]
) -> None:
    """Leave each cell's labels in `folder`, where `delivered` finds them.

    For each kind of label, `labels` has ascending rows, and their codes or sets of codes.
    """
    slices = math.ceil(graph.rows / SLICE_ROWS)
    shapes = {kind: codes.shape[1:] for kind, (_, codes) in labels.items()}
    with concurrency.writing_together():
        for index in range(slices):
            _write_slice(folder, index, labels)
        packs.write(files.join(folder, "shapes.pack"), [Section(meta=shapes)])

    cells = [(graph.parts, cell) for cell in range(graph.cells)]
    requests = run_tasks(run, folder, "ask", _request_labels, cells, receivers=slices)
    calls = [(folder, list(labels), index, inbox) for index, inbox in enumerate(requests.inboxes)]
    replies = run_tasks(run, folder, "tell", _reply_with_labels, calls, receivers=graph.cells)
    run_tasks(run, folder, "known", _keep_labels, [(inbox,) for inbox in replies.inboxes])


def delivered(folder: str, kind: str, cells: range, starts: Array) -> RowLabels:
    """Return the labels of one kind on a shard, whose cells begin at the local nodes `starts`."""
    shape = packs.read(files.join(folder, "shapes.pack")).meta[kind]
    rows = [np.zeros(0, np.int32)]
    nodes = [np.zeros(0, np.int32)]
    codes = [np.zeros((0, *shape), np.int32)]
    sections = files.each(folder, lambda cell: kept(folder, "known", cell, "labels"), cells)
    for saved, start in zip(sections, starts, strict=False):
        of_cell = saved.arrays
        if f"{kind}.rows" in of_cell:
            rows.append(of_cell[f"{kind}.rows"])
            nodes.append(start + of_cell[f"{kind}.nodes"])
            codes.append(of_cell[f"{kind}.codes"])
    return RowLabels(
        np.concatenate(rows, dtype=np.int32),
        np.concatenate(nodes, dtype=np.int32),
        np.concatenate(codes, dtype=np.int32),
    )


def _slice_path(folder: str, index: int) -> str:
    return task_path(files.join(folder, "slices"), index)


def _write_slice(folder: str, index: int, labels: dict[str, tuple[Array, Array]]) -> None:
    sections = {}
    for kind, (rows, codes) in labels.items():
        first, stop = np.searchsorted(rows, [index * SLICE_ROWS, (index + 1) * SLICE_ROWS])
        sections[kind] = section(
            rows=rows[first:stop].astype(np.int32), codes=codes[first:stop].astype(np.int32)
        )
    packs.write(_slice_path(folder, index), sections)


def _request_labels(parts: Parts, cell: int) -> Outcome:
    """The task that sends a cell's rows to their slices."""
    members = parts.read("members", cell)
    rows = members["rows"]
    columns = {"rows": rows, "nodes": members["nodes"], "cells": np.full(len(rows), cell, np.int32)}
    return Outcome(mail={"rows": Mail(rows // SLICE_ROWS, columns)})


def _reply_with_labels(folder: str, kinds: list[str], index: int, inbox: Inbox) -> Outcome:
    """The task that sends a slice's labels to the cells that have their rows."""
    requested = inbox.read().get("rows")
    if not requested:  # all the slice's rows are blank
        return Outcome()
    replies = {}
    for kind in kinds:
        labels = packs.read(_slice_path(folder, index), kind)
        found, places = locate(labels["rows"], requested["rows"])
        columns = {
            "rows": requested["rows"][found],
            "nodes": requested["nodes"][found],
            "codes": labels["codes"][places],
        }
        replies[kind] = Mail(requested["cells"][found], columns)
    return Outcome(mail=replies)


def _keep_labels(inbox: Inbox) -> Outcome:
    """The task that stores all the labels that one cell was sent."""
    arrays = {}
    for kind, columns in inbox.read().items():
        for name, values in columns.items():
            arrays[f"{kind}.{name}"] = values
    return Outcome(kept={"labels": Section(arrays)})

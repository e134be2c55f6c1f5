"""Getting labels that are known by row to the cells that have those rows.

Each cell asks the slices of the rows that it has a share in, so no task reads all the labels.
"""

import numpy as np

from l1dist.linalg.partition import locate
from l1dist.models.problem import RowLabels
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Mail, Outcome, kept, run_tasks, task_path
from l1dist.store import files, packs
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.packs import Section, section

Array = np.ndarray

SLICE_ROWS = 1 << 20


def deliver(
    run: Run, folder: str, graph: StoredGraph, labels: dict[str, tuple[Array, Array]]
) -> None:
    """`labels` has ascending rows and their codes or sets of codes, for each kind of label."""
    slices = range(-(-graph.rows // SLICE_ROWS))
    for index in slices:
        sections = {}
        for kind, (rows, codes) in labels.items():
            part = slice(*np.searchsorted(rows, [index * SLICE_ROWS, (index + 1) * SLICE_ROWS]))
            sections[kind] = section(
                rows=rows[part].astype(np.int32), codes=codes[part].astype(np.int32)
            )
        packs.write(task_path(files.join(folder, "slices"), index), sections)
    shapes = {kind: codes.shape[1:] for kind, (_, codes) in labels.items()}
    packs.write(files.join(folder, "shapes.pack"), [Section(meta=shapes)])
    cells = [(graph.parts, cell) for cell in range(graph.cells)]
    asked = run_tasks(run, folder, "ask", _ask, cells, receivers=len(slices))
    work = [(folder, list(labels), *each) for each in enumerate(asked.inboxes)]
    told = run_tasks(run, folder, "tell", _tell, work, receivers=graph.cells)
    run_tasks(run, folder, "known", _file, [(inbox,) for inbox in told.inboxes])


def delivered(folder: str, kind: str, cells: range, starts: Array) -> RowLabels:
    """The labels of one kind on a shard, whose cells begin at the local nodes `starts`."""
    shape, none = packs.read(files.join(folder, "shapes.pack")).meta[kind], np.zeros(0, np.int32)
    found = [(none, none, none.reshape(0, *shape))]
    for cell, start in zip(cells, starts, strict=False):
        if (part := kept(folder, "known", cell, "labels").arrays) and f"{kind}.rows" in part:
            rows, nodes, codes = (part[f"{kind}.{name}"] for name in ("rows", "nodes", "codes"))
            found.append((rows, start + nodes, codes))
    return RowLabels(*(np.concatenate(parts, dtype=np.int32) for parts in zip(*found, strict=True)))


def _ask(parts: Parts, cell: int) -> Outcome:
    members = parts.read("members", cell)
    rows = members["rows"]
    columns = {"rows": rows, "nodes": members["nodes"], "cells": np.full(len(rows), cell, np.int32)}
    return Outcome(mail={"rows": Mail(rows // SLICE_ROWS, columns)})


def _tell(folder: str, kinds: list[str], index: int, inbox: Inbox) -> Outcome:
    asked, mail = inbox.read().get("rows"), {}
    if not asked:  # all the slice's rows are blank
        return Outcome()
    for kind in kinds:
        known = packs.read(task_path(files.join(folder, "slices"), index), kind)
        found, places = locate(known["rows"], asked["rows"])
        columns = {
            "rows": asked["rows"][found],
            "nodes": asked["nodes"][found],
            "codes": known["codes"][places],
        }
        mail[kind] = Mail(asked["cells"][found], columns)
    return Outcome(mail=mail)


def _file(inbox: Inbox) -> Outcome:
    tables = inbox.read().items()
    arrays = {f"{kind}.{name}": values for kind, table in tables for name, values in table.items()}
    return Outcome(kept={"labels": Section(arrays)})

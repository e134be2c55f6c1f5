"""Requests that the driver makes itself, which no number of workers can share."""

import uuid

import numpy as np

import l1dist
from l1dist.neighbors import cells
from l1dist.runtime.base import InProcess
from l1dist.store import concurrency, files
from tests.samples import blobs, few_labels

X, Y = blobs(900)


def requests_of_driver(cell_rows, rows_path, monkeypatch):
    """Return a label job's cells, and how often it uses the store outside tasks and ranks."""
    running = []
    paths = []
    filesystem = files.filesystem

    def counted(path):
        if not running and "/claim-" not in path:
            paths.append(path)
        return filesystem(path)

    def on_workers(method):
        def call(*arguments):
            running.append(method)
            try:
                return method(*arguments)
            finally:
                running.pop()

        return call

    with monkeypatch.context() as patch:
        patch.setattr(cells, "CELL_ROWS", cell_rows)
        patch.setattr(cells, "is_small", lambda *_: False)
        patch.setattr(concurrency, "AT_ONCE", 2)  # so that a few cells are already too many
        patch.setattr(files, "is_remote", lambda path: not files.is_local(path))
        patch.setattr(files, "filesystem", counted)
        patch.setattr(InProcess, "map", on_workers(InProcess.map))
        patch.setattr(InProcess, "lockstep", on_workers(InProcess.lockstep))
        output = f"memory://{uuid.uuid4().hex}/out"
        summary = l1dist.label(rows_path, output, few_labels(Y), workers=0)
    files.remove(output)
    return summary["graph"]["cells"], len(paths)


def test_the_drivers_requests_do_not_grow_with_the_cells(tmp_path, monkeypatch):
    np.save(tmp_path / "rows.npy", X)
    few_cells, for_few = requests_of_driver(300, tmp_path / "rows.npy", monkeypatch)
    many_cells, for_many = requests_of_driver(50, tmp_path / "rows.npy", monkeypatch)
    assert many_cells >= few_cells + 12
    # Deleting in the background may be counted or not, so a few requests may differ.
    assert for_many <= for_few + 5

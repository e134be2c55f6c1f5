import gc
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import zarr
from hypothesis import settings

from l1dist.cli import main
from l1dist.runtime import allocator
from tests.browser import browser, page  # noqa: F401
from tests.doors import Jobs
from tests.samples import blobs, few_labels

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.pop("DASK_SCHEDULER_ADDRESS", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# With all the libraries loaded, frequent collections would slow every test.
gc.set_threshold(50_000)
# Most jobs run in this process, which gains from a worker's settings of malloc.
allocator.configure()

JOBS = Path(__file__).parents[1] / "jobs"


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Flushed files are slow to write and to delete. The processes that tests start still flush."""
    with patch("os.fsync", lambda descriptor: None):
        yield


@pytest.fixture
def job_folder(tmp_path):
    """A copy of jobs/ with small data in place, and no results. Row i has the id `item-i`."""
    folder = tmp_path / "jobs"
    (folder / "data").mkdir(parents=True)
    for job in JOBS.glob("*.toml"):
        shutil.copy(job, folder)
    X, y = blobs(1300, centres=10, features=64)
    ids = np.array([f"item-{row}" for row in range(len(X))], np.dtypes.StringDType())
    for name, rows in {"embeddings": slice(1200), "new": slice(1200, None)}.items():
        group = zarr.create_group(folder / "data" / f"{name}.zarr")
        group.create_array("vectors", data=X[rows].astype(np.float32), chunks=(256, 64))
        group.create_array("ids", data=ids[rows])
    labelled = np.flatnonzero(few_labels(y[:1200], each=8) >= 0)
    lines = [f"{ids[row]},class-{y[row]}\n" for row in labelled]
    (folder / "data/labels.csv").write_text("".join(["id,label\n", *lines]))
    return folder


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `l1dist WORDS` in this process, checks its exit code, and returns `out` and `err`."""

    def run(*words, exits=0):
        monkeypatch.setattr(sys, "argv", ["l1dist", *map(str, words)])
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        capsys.readouterr()
        try:
            with pytest.raises(SystemExit) as end:
                main()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        shown = capsys.readouterr()
        assert end.value.code == exits, shown.err
        assert "Traceback" not in shown.err
        return shown

    return run


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


@pytest.fixture
def approximate(monkeypatch):
    """Small data takes the path of large data: several blocks and cells, and a bounded search."""
    monkeypatch.setattr("l1dist.neighbors.cells.is_small", lambda rows, dimensions: False)
    monkeypatch.setattr("l1dist.neighbors.cells.SMALLEST_CELL", 1000)
    monkeypatch.setattr("l1dist.neighbors.leaves.LEAF_ROWS", 50)
    monkeypatch.setattr("l1dist.neighbors.index.tuning.CHEAP_WORK", 0)
    monkeypatch.setattr("l1dist.io.features.BLOCK_ROWS", 1500)

"""What grows with the cells and the shards, counted with small cells that stand in for many rows.

    python -m benchmarks.counting [CELLS ...]

The job is a label job in this process. The driver's bytes are the pickled arguments and results of
all tasks, and its memory is the most that those of one round of tasks come to.
"""

import collections
import json
import pickle
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import l1dist
from l1dist.io import features
from l1dist.neighbors import cells, leaves
from l1dist.neighbors.index import builder
from l1dist.runtime.base import InProcess
from l1dist.store import files, packs

CELL_ROWS = 60


def count(cell_count: int, shards: int = 1, dimensions: int = 4) -> dict:
    counts: collections.Counter = collections.Counter()
    run_map, read, write, write_pack = InProcess.map, files.read, files.write, packs.write

    def counted_map(runtime, name, function, arguments, sizes=None):
        results = run_map(runtime, name, function, arguments, sizes)
        size = sum(len(pickle.dumps(each)) for each in (*arguments, *results))
        counts.update(tasks=len(arguments), driver_bytes=size)
        counts["driver_round_bytes"] = max(counts["driver_round_bytes"], size)
        return results

    def counted_read(*arguments):
        data = read(*arguments)
        counts.update(reads=1, bytes_read=len(data))
        return data

    def counted(function, **amounts):
        def call(*arguments):
            counts.update({name: amount(*arguments) for name, amount in amounts.items()})
            return function(*arguments)

        return call

    X = np.random.default_rng(0).random((cell_count * CELL_ROWS, dimensions), np.float32)
    given = np.where(np.arange(len(X)) < 100, X[:, 0] > 0.5, -1)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.multiple(cells, CELL_ROWS=CELL_ROWS, is_small=lambda *_: False),
        mock.patch.object(builder, "MOST_FETCHING", 0),
        mock.patch.object(leaves, "LEAF_ROWS", CELL_ROWS // 2),
        mock.patch.object(features, "BLOCK_ROWS", 2 * CELL_ROWS),
        mock.patch.object(InProcess, "map", counted_map),
        mock.patch.object(files, "read", counted_read),
        mock.patch.object(files, "write", counted(write, files=lambda *_: 1)),
        mock.patch.object(packs, "write", counted(write_pack, sections=lambda _, s: len(s))),
    ):
        np.save(rows := Path(folder, "rows.npy"), X)
        options = {"workers": 0, "threads": shards, "recall": 0.9}
        summary = l1dist.label(rows, Path(folder, "out.zarr"), given, **options)
    found = summary["graph"]["cells"]
    if shards > 1:
        sent = {key: np.mean([s[key] for s in summary["shards"]]) for key in ("messages", "halo")}
        return {"shards": len(summary["shards"]), "a_shard": sent}
    return {"cells": found, "a_cell": {name: round(n / found) for name, n in counts.items()}}


if __name__ == "__main__":
    for wanted in map(int, sys.argv[1:] or (30, 300, 3000)):
        print(json.dumps(count(wanted)), flush=True)
    for shards in (8, 64):  # in enough dimensions that shards border most others, as on text
        print(json.dumps(count(300, shards, 16)), flush=True)

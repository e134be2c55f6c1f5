"""Holds a stage open in every process that has this folder on PYTHONPATH; see `processes.Gates`."""

import contextlib
import functools
import glob
import importlib.machinery
import os
import sys
import time

FOLDER = os.environ["L1DIST_TEST_GATES"]
# Module: the stage that each of its functions belongs to.
GATES = {
    "l1dist.neighbors.index.scanner": {"_scan_block": "scan"},
    "l1dist.neighbors.index.placement": {"place_block": "cells"},
    "l1dist.neighbors.index.leaf_search": {"answer_queries": "search"},
    "l1dist.neighbors.index.edge_weights": {"weigh_cell": "weights"},
    "l1dist.linalg.comm": {"Comm.allreduce": "solve"},
    "l1dist.jobs.drafts": {"write_chunk": "write"},
    "l1dist.store.publication": {"publish": "publish"},
}


def gated(function, stage):
    gate = os.path.join(FOLDER, stage)

    @functools.wraps(function)
    def wrapper(*arguments, **named):
        with contextlib.suppress(FileNotFoundError), open(gate) as file:
            if glob.glob(file.read(), recursive=True):
                open(os.path.join(FOLDER, f"held-{os.getpid()}"), "w").close()
                while os.path.exists(gate):
                    time.sleep(0.02)
        return function(*arguments, **named)

    return wrapper


class Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        super().exec_module(module)
        for path, stage in GATES[module.__name__].items():
            *parents, name = path.split(".")
            owner = functools.reduce(getattr, parents, module)
            setattr(owner, name, gated(getattr(owner, name), stage))


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in GATES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, Finder)

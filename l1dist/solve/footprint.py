"""Placing shards on workers, the memory that they take there, and refusing what cannot fit."""

import math
from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from l1dist.errors import InputError
from l1dist.io.features import Features, GivenGraph
from l1dist.linalg.comm import RADIX
from l1dist.linalg.partition import split_cells
from l1dist.models import methods
from l1dist.models.problem import Problem
from l1dist.neighbors import cells
from l1dist.neighbors.space import EIGHT_BIT_WIDTHS
from l1dist.neighbors.words import WORD_DIMENSIONS
from l1dist.runtime.base import Worker
from l1dist.runtime.limits import memory_limit
from l1dist.settings import Settings
from l1dist.store.graphs import StoredGraph

# A worker with its libraries and compiled kernels loaded. One that has compiled them holds more.
IDLE = 300_000_000
# Symmetrising leaves about this many entries for each listed neighbour.
ENTRIES_PER_NEIGHBOUR = 1.55
# What a solve holds besides its method's blocks: bytes for each node, and for each entry its
# column, its weight, the reweighted one, and a share of the contracted levels.
NODE_BYTES = 100
ENTRY_VALUES = 5
# A shard also reads other shards' rows: this share of its own for each doubling of the shards, on
# text embeddings. An exchange holds several copies of them, and more if it passes others' on.
HALO_PER_DOUBLING = 0.5
HALO_COPIES = 2


@dataclass(frozen=True)
class Solve:
    """The size of a solve. `nodes` and `entries` are by cell."""

    nodes: list[int]
    entries: list[int]
    problem: Problem
    point_bytes: int = 0

    @classmethod
    def of(cls, graph: StoredGraph, problem: Problem) -> "Solve":
        return cls(
            graph.meta["nodes"], graph.meta["entries"], problem, graph.meta.get("point_bytes", 0)
        )

    @classmethod
    def expected(
        cls, source: Features | GivenGraph, settings: Settings, problem: Problem
    ) -> "Solve":
        """Return the size that is to be expected, before the graph exists."""
        if isinstance(source, GivenGraph):
            rows = source.rows
            entries = source.entries
            count = cells.cell_count(rows, 1)
        else:
            rows = source.shape[0]
            entries = int(rows * settings.neighbors * ENTRIES_PER_NEIGHBOUR)
            count = cells.cell_count(rows, settings.pca or source.shape[1])
        nodes_by_cell = [math.ceil(rows / count)] * count
        entries_by_cell = [math.ceil(entries / count)] * count
        return cls(nodes_by_cell, entries_by_cell, problem, point_bytes(source, settings))

    def places(self, workers: list[Worker]) -> list[str]:
        """Return each shard's worker: one shard a thread, dealt evenly, and no more than cells."""
        slots = [(slot, index) for index, w in enumerate(workers) for slot in range(w.threads)]
        used = sorted(index for _, index in sorted(slots)[: len(self.nodes)])
        return [workers[index].name for index in used]

    def memory(self, workers: list[Worker]) -> dict[str, int]:
        """Return the bytes on each worker, beyond its idle size."""
        places = self.places(workers)
        method = methods.of(self.problem)
        value = np.dtype(method.dtype).itemsize
        blocks, sent = method.values(self.problem)
        halo = HALO_PER_DOUBLING * np.log2(len(places))
        if len(places) > RADIX:
            halo *= 2
        node = NODE_BYTES + (blocks + HALO_COPIES * halo * sent) * value
        if method.uses_points:
            node += self.point_bytes
        cost = node * np.array(self.nodes) + ENTRY_VALUES * value * np.array(self.entries)
        cuts = split_cells(self.nodes, len(places))
        held = dict.fromkeys((worker.name for worker in workers), 0)
        for rank, place in enumerate(places):
            own = cost[cuts[rank] : cuts[rank + 1]].sum()
            held[place] += int(own + method.shared(self.problem, sum(self.nodes)))
        return held

    def most_clusters(self, workers: list[Worker]) -> int | None:
        """Return the most clusters whose scores fit on the workers.

        It is None unless the scores are kept and the number of clusters is still open.
        """
        if self.problem.columns or "scores" not in self.problem.keep:
            return None

        def too_many(count: int) -> bool:
            held = replace(self, problem=replace(self.problem, columns=count)).memory(workers)
            return any(0 < worker.memory < idle(worker) + held[worker.name] for worker in workers)

        return bisect_left(range(1, sum(self.nodes) + 1), True, key=too_many)


def point_bytes(source: Features | GivenGraph, settings: Settings) -> int:
    """Return the likely bytes of a point. Wide rows may need more, so the solve checks again."""
    if isinstance(source, GivenGraph):
        return 0
    dimensions = settings.pca or source.shape[1]
    is_exact = cells.is_small(source.shape[0], dimensions)
    # Narrow vectors need float32 even if words make their points wide.
    rounded = dimensions in EIGHT_BIT_WIDTHS and not is_exact
    if settings.reads_words:
        dimensions += WORD_DIMENSIONS
    return dimensions * (1 if rounded else 4)


def idle(worker: Worker, libraries: int = 0) -> int:
    """Return the bytes that a worker holds before a job's data, with further `libraries` loaded.

    That is what it was measured to hold, unless it has yet to load as much.
    """
    return max(worker.idle, IDLE + libraries)


def check(workers: list[Worker], needs: dict[str, int]) -> None:
    for worker in workers:
        if 0 < worker.memory < needs[worker.name]:
            restart = ""
            if worker.idle > IDLE:
                restart = f"restart it, since it holds {size(worker.idle)} while idle, "
            raise InputError(
                f"the job needs about {size(needs[worker.name])} of memory on each worker, but "
                f"{worker.name} can use {size(worker.memory)}; {restart}raise --memory-limit, add "
                "workers or machines, leave out --scores, or ask for fewer clusters, classes, "
                "neighbours or --pca dimensions"
            )


def check_driver(need: int) -> None:
    limit = memory_limit()
    if need > limit:
        raise InputError(
            f"the job needs about {size(need)} of memory in this process, the driver, which can "
            f"use {size(limit)}; start it on a larger machine, or give it shorter or integer --ids"
        )


def size(count: float) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

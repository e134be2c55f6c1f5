"""Placing shards on workers, the memory that they take there, and refusing what cannot fit."""

from dataclasses import dataclass

import numpy as np

from l1dist.errors import InputError
from l1dist.io.features import Features, GivenGraph
from l1dist.linalg.comm import RADIX
from l1dist.linalg.partition import split_cells
from l1dist.models import methods
from l1dist.models.problem import Problem
from l1dist.neighbors import cells
from l1dist.neighbors.space import EIGHT_BIT_WIDTHS
from l1dist.runtime.base import Worker
from l1dist.runtime.limits import memory_limit
from l1dist.settings import Settings
from l1dist.store.graphs import StoredGraph

# A worker with its libraries and compiled kernels loaded.
IDLE = 300_000_000
# Symmetrising leaves about this many entries for each listed neighbour.
ENTRIES_PER_NEIGHBOUR = 1.55
# What a solve holds besides its method's blocks: bytes for each node, and for each entry its
# column, its weight, the reweighted one, and a share of the contracted levels.
NODE_BYTES = 100
ENTRY_VALUES = 5
# A shard also reads other shards' rows: this share of its own for each doubling of the shards, on
# text embeddings. An exchange holds several copies of them, and more if it passes others' on.
HALO_PER_DOUBLING, HALO_COPIES = 0.5, 2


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
        """Before the graph exists."""
        if isinstance(source, GivenGraph):
            rows, entries, count = source.rows, source.entries, cells.cell_count(source.rows, 1)
        else:
            rows = source.shape[0]
            entries = int(rows * settings.neighbors * ENTRIES_PER_NEIGHBOUR)
            count = cells.cell_count(rows, settings.pca or source.shape[1])
        each = [-(-total // count) for total in (rows, entries)]
        return cls([each[0]] * count, [each[1]] * count, problem, point_bytes(source, settings))

    def places(self, workers: list[Worker]) -> list[str]:
        """The worker of each shard: one shard a thread, dealt evenly, and no more than cells."""
        slots = [(slot, index) for index, w in enumerate(workers) for slot in range(w.threads)]
        used = sorted(index for _, index in sorted(slots)[: len(self.nodes)])
        return [workers[index].name for index in used]

    def memory(self, workers: list[Worker]) -> dict[str, int]:
        """Bytes on each worker, beyond its idle size."""
        places, method = self.places(workers), methods.of(self.problem)
        value, (blocks, sent) = np.dtype(method.dtype).itemsize, method.values(self.problem)
        halo = HALO_PER_DOUBLING * np.log2(len(places)) * (1 + (len(places) > RADIX))
        node = NODE_BYTES + (blocks + HALO_COPIES * halo * sent) * value
        node += self.point_bytes * method.uses_points
        cost = node * np.array(self.nodes) + ENTRY_VALUES * value * np.array(self.entries)
        cuts = split_cells(self.nodes, len(places))
        held = dict.fromkeys((worker.name for worker in workers), 0)
        for rank, place in enumerate(places):
            own = cost[cuts[rank] : cuts[rank + 1]].sum()
            held[place] += int(own + method.shared(self.problem, sum(self.nodes)))
        return held


def point_bytes(source: Features | GivenGraph, settings: Settings) -> int:
    """Before the index exists. Wide rows may yet need float32, so the solve checks again."""
    if isinstance(source, GivenGraph):
        return 0
    dimensions = settings.pca or source.shape[1]
    rounded = dimensions in EIGHT_BIT_WIDTHS and not cells.is_small(source.shape[0], dimensions)
    return dimensions * (1 if rounded else 4)


def check(workers: list[Worker], needs: dict[str, int]) -> None:
    for worker in workers:
        if 0 < worker.memory < needs[worker.name]:
            raise InputError(
                f"the job needs about {size(needs[worker.name])} of memory on each worker, but "
                f"{worker.name} can use {size(worker.memory)}; raise --memory-limit, add workers "
                "or machines, leave out --scores, or ask for fewer clusters, classes, neighbours "
                "or --pca dimensions"
            )


def check_driver(need: int) -> None:
    if need > (limit := memory_limit()):
        raise InputError(
            f"the job needs about {size(need)} of memory in this process, the driver, which can "
            f"use {size(limit)}; start it on a larger machine, or give it shorter or integer --ids"
        )


def size(count: float) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"

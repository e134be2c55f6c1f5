"""The rows that a shard reads but does not own."""

from dataclasses import dataclass

import numpy as np

from l1dist.linalg.comm import Comm


@dataclass(frozen=True)
class Halo:
    comm: Comm
    nodes: np.ndarray  # global numbers of the halo rows, ascending
    sources: list[int]  # the ranks that own them, ascending
    wanted: dict[int, np.ndarray]  # for each other rank, the local rows that it reads

    @classmethod
    def plan(cls, comm: Comm, bounds: np.ndarray, nodes: np.ndarray) -> "Halo":
        """Tell the owners which `nodes` this rank reads. Rank r owns `bounds[r]:bounds[r + 1]`."""
        cuts = np.searchsorted(nodes, bounds)
        others = [rank for rank in range(comm.size) if rank != comm.rank]
        asks = {rank: nodes[cuts[rank] : cuts[rank + 1]] - bounds[rank] for rank in others}
        asked = zip(others, comm.exchange(asks, others), strict=True)
        sources = [rank for rank in others if len(asks[rank])]
        return cls(comm, nodes, sources, {rank: rows for rank, rows in asked if len(rows)})

    def fetch(self, owned: np.ndarray) -> np.ndarray:
        """The halo rows of a sharded array. Communicates."""
        out = {rank: owned.take(rows, axis=0) for rank, rows in self.wanted.items()}
        return np.concatenate([owned[:0], *self.comm.exchange(out, self.sources)])

    def extend(self, owned: np.ndarray) -> np.ndarray:
        """The owned rows followed by the halo rows, as local column numbers index them."""
        return np.concatenate([owned, self.fetch(owned)])

"""The halo of a shard: the rows that its edges reach, but that other ranks own."""

from dataclasses import dataclass

import numpy as np

from l1dist.linalg.comm import Comm


@dataclass(frozen=True)
class Halo:
    """Which rows this rank receives from the others, and which it sends to them."""

    comm: Comm
    nodes: np.ndarray  # global numbers of the halo rows, ascending
    sources: list[int]  # the ranks that own them, ascending
    wanted: dict[int, np.ndarray]  # for each other rank, the local rows that it reads

    @classmethod
    def plan(cls, comm: Comm, bounds: np.ndarray, nodes: np.ndarray) -> "Halo":
        """Return the halo of a rank that reads the ascending global `nodes`. Communicates.

        Rank r owns the global nodes `bounds[r]:bounds[r + 1]`.
        """
        cuts = np.searchsorted(nodes, bounds)
        others = [rank for rank in range(comm.size) if rank != comm.rank]
        requests = {rank: nodes[cuts[rank] : cuts[rank + 1]] - bounds[rank] for rank in others}
        received = comm.exchange(requests, others)
        sources = [rank for rank in others if len(requests[rank])]
        wanted = {rank: rows for rank, rows in zip(others, received, strict=True) if len(rows)}
        return cls(comm, nodes, sources, wanted)

    def fetch(self, owned: np.ndarray) -> np.ndarray:
        """Return the halo's rows of an array, given this shard's rows of it. Communicates."""
        out = {rank: owned.take(rows, axis=0) for rank, rows in self.wanted.items()}
        return np.concatenate([owned[:0], *self.comm.exchange(out, self.sources)])

    def extend(self, owned: np.ndarray) -> np.ndarray:
        """Return the owned rows followed by the halo's, which local columns index. Communicates."""
        return np.concatenate([owned, self.fetch(owned)])

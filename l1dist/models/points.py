"""A shard's features."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Array = np.ndarray

_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Points:
    """The nodes' points in the graph's space: centred, about 1 across, and on a sphere if cosine.

    They are kept as the index stores them, often in 8 bits, and handed out in float32.
    """

    codes: Array
    cells: Array  # as `ShardGraph.cells`
    step: float = 1.0  # a point is its code times this
    chosen: Array | None = None  # the nodes' places in `codes`, if they are not all

    @property
    def dimensions(self) -> int:
        return self.codes.shape[1]

    def take(self, nodes: Array | slice) -> Array:
        """Return a new array of the points of some local nodes."""
        codes = self.codes[nodes if self.chosen is None else self.chosen[nodes]]
        return np.multiply(codes, np.float32(self.step), dtype=np.float32)

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield every local node's point, in runs that do not depend on the number of ranks."""
        length = max(256, _BLOCK_VALUES // self.dimensions)
        for start, stop in itertools.pairwise(self.cells.tolist()):
            for first in range(start, stop, length):
                run = slice(first, min(first + length, stop))
                yield run, self.take(run)

    def restrict(self, keep: Array, cells: Array) -> "Points":
        """Return the points of the nodes in the mask `keep`, whose cells start at `cells`."""
        if keep.all():
            return self
        chosen = np.flatnonzero(keep) if self.chosen is None else self.chosen[keep]
        return Points(self.codes, cells, self.step, chosen)

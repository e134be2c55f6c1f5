"""A result's stored index, as rows and distances in the user's terms. Reading it compiles nothing.

A distance is 1 − cosine under the cosine metric, and otherwise Euclidean. Both are measured after
any --scale and --pca, between the points as they were stored.
"""

from functools import cached_property

import numpy as np

from l1dist.errors import InputError
from l1dist.store import groups
from l1dist.store.graphs import part_path
from l1dist.store.results import Result

Array = np.ndarray


def has_index(result: Result) -> bool:
    return result.job != "predict" and result.graph.has_points


class Index:
    """A node is a distinct row. `squares` are squared distances between stored points."""

    def __init__(self, result: Result, asker: str) -> None:
        if not has_index(result):
            raise InputError(f"{asker} needs an index, and {result.path} {_why_none(result)}")
        self.result, self.graph = result, result.graph
        space = groups.read(f"{self.graph.folder}/space", "cosine", "gain", "step")
        self.cosine, self.rounded = bool(space["cosine"]), bool(space["step"])
        self._unit = float((space["step"] or 1) / space["gain"])

    def distances(self, squares: Array) -> Array:
        lengths = np.sqrt(squares, dtype=np.float64) * self._unit
        return lengths**2 / 2 if self.cosine else lengths

    def square(self, distance: float) -> float:
        """The inverse of `distances`."""
        length = ((2 * distance) ** 0.5 if self.cosine else distance) / self._unit
        return length * length

    @cached_property
    def node_of(self) -> Array:
        """Each row's node, or −1 for a row that means nothing."""
        nodes = np.full(self.result.rows, -1, np.int32)
        for cell in range(self.graph.cells):
            members = self.graph.members(cell)
            nodes[members["rows"]] = self.graph.starts[cell] + members["nodes"]
        return nodes

    @cached_property
    def _copies(self) -> tuple[Array, Array]:
        """The rows in the order of their nodes, and where each node's rows start."""
        ends = np.cumsum(np.bincount(self.node_of + 1, minlength=self.graph.nodes + 1))
        return np.argsort(self.node_of, kind="stable"), ends

    def first_rows(self, nodes: Array) -> Array:
        rows, starts = self._copies
        return rows[starts[nodes]]

    def rows_of(self, nodes: Array, most: int) -> tuple[Array, Array, Array]:
        """The first `most` rows of each list of `nodes`, in which −1 is none.

        Returns the list and the place in it that each row comes from, and the row.
        """
        rows, starts = self._copies
        counts = np.where(nodes >= 0, starts[nodes + 1] - starts[nodes], 0)
        counts = np.diff(counts.cumsum(axis=1).clip(max=most), prepend=0).ravel()
        entry = np.repeat(np.arange(nodes.size), counts)
        copy = np.arange(len(entry)) - (counts.cumsum() - counts)[entry]
        return *np.divmod(entry, nodes.shape[1]), rows[starts[nodes.ravel()[entry]] + copy]

    def part(self, kind: str, name: str, cell: int) -> Array:
        return groups.read(part_path(self.graph.folder, kind, cell), name)[name]

    def take(self, kind: str, name: str, nodes: Array) -> Array:
        """The lines of `nodes` in an array that has one for each node, read a cell at a time."""
        starts = self.graph.starts
        order = np.argsort(nodes, kind="stable")
        cuts, found = np.searchsorted(nodes[order], starts), None
        for cell in np.flatnonzero(np.diff(cuts)).tolist() or [0]:
            whole, places = self.part(kind, name, cell), order[cuts[cell] : cuts[cell + 1]]
            if found is None:
                found = np.empty((len(nodes), whole.shape[1]), whole.dtype)
            found[places] = whole[nodes[places] - starts[cell]]
        return np.asarray(found)

    def points(self, nodes: Array) -> Array:
        return self.take("points", "points", nodes)


def squares_between(X: Array, Y: Array) -> Array:
    """All squared distances. Sums of 8-bit products lose next to nothing in float32."""
    kind = np.float32 if X.dtype == np.int8 else np.float64
    X, Y = X.astype(kind), Y.astype(kind)
    squares = X @ Y.T
    squares *= -2
    squares += np.einsum("ij,ij->i", X, X)[:, None]
    squares += np.einsum("ij,ij->i", Y, Y)
    return np.maximum(squares, 0, out=squares)


def _why_none(result: Result) -> str:
    if result.job == "predict":
        return "is a prediction; give the result that it was predicted from"
    if result.record["features"] is None:
        return "was made from a graph without points; run its job on the rows themselves"
    if result.format == 1:
        return "was written before results kept one; run its job again with another OUTPUT"
    return "is lean; run its job again without --lean, and with another OUTPUT"

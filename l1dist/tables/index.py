"""A result's stored index, as rows and distances in the user's terms.

A distance is 1 − cosine under the cosine metric, and otherwise Euclidean. Both are measured after
any --scale and --pca, between the points as they were stored.
"""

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

    @property
    def node_of(self) -> Array:
        """Each row's node, or −1 for a row that means nothing."""
        return self.graph.node_of

    def first_rows(self, nodes: Array) -> Array:
        return self.rows_of(nodes[:, None], 1)[2]

    def rows_of(self, nodes: Array, most: int) -> tuple[Array, Array, Array]:
        """The first `most` rows of each list of `nodes`, in which −1 is none.

        Returns the list and the place in it that each row comes from, and the row.
        """
        rows = np.flatnonzero(np.isin(self.node_of, nodes[nodes >= 0], kind="table"))
        rows = rows[np.argsort(self.node_of[rows], kind="stable")]
        starts, stops = np.searchsorted(self.node_of[rows], [nodes, nodes + 1])
        counts = np.diff((stops - starts).cumsum(axis=1).clip(max=most), prepend=0).ravel()
        entry = np.repeat(np.arange(nodes.size), counts)
        copy = np.arange(len(entry)) - (counts.cumsum() - counts)[entry]
        return *np.divmod(entry, nodes.shape[1]), rows[starts.ravel()[entry] + copy]

    def part(self, kind: str, name: str, cell: int) -> Array:
        return groups.read(part_path(self.graph.folder, kind, cell), name)[name]

    def points(self, nodes: Array) -> Array:
        return self.graph.take("points", "points", nodes)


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

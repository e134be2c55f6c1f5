"""A result's stored index, which tables ask about rows and about the distances between them.

The index holds one *node* for each distinct row, so exact copies share a node. A node's *point*
is its row as it was stored: after any --scale and --pca, and perhaps rounded to 8 bits.

`squares` are squared Euclidean distances between points. A `distance` is what users see:
1 − cosine under the cosine metric, and otherwise Euclidean. It is between the vectors alone,
although a point also has word coordinates if the job read the rows' texts.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from l1dist.errors import InputError
from l1dist.neighbors.index.lookup import Lookup
from l1dist.store import earlier_formats, groups
from l1dist.store.graphs import part_path
from l1dist.store.results import Result

Array = np.ndarray


def has_index(result: Result) -> bool:
    """Return whether the result keeps the points of its rows."""
    return result.job != "predict" and result.graph.has_points


@dataclass(frozen=True)
class ListedRows:
    """The rows of some lists of nodes. Each array has one entry for each row that was found."""

    rows: Array
    line: Array  # which list holds the row's node
    place: Array  # where in that list the node stands


class Index:
    """The index of a finished result. `needed_by` names its user in the error if there is none."""

    def __init__(self, result: Result, needed_by: str) -> None:
        if not has_index(result):
            raise InputError(f"{needed_by} needs an index, and {result.path} {_why_none(result)}")
        self.result = result
        self.graph = result.graph
        space = groups.read(f"{self.graph.folder}/space", "cosine", "gain", "step")
        self.cosine = bool(space["cosine"])
        self.rounded = bool(space["step"])  # whether points are stored in 8 bits
        # A length of 1 between points is this length between rows.
        self._unit = float((space["step"] or 1) / space["gain"])

    def distances(self, squares: Array) -> Array:
        """Return squared distances between points as the distances that users see."""
        lengths = np.sqrt(squares, dtype=np.float64) * self._unit
        return lengths**2 / 2 if self.cosine else lengths

    def square(self, distance: float) -> float:
        """Return a user's distance as a squared distance between points."""
        length = (2 * distance) ** 0.5 if self.cosine else distance
        length /= self._unit
        return length * length

    @property
    def node_of(self) -> Array:
        """Each row's node. It is −1 for a blank row, such as the zeros of a failed embedding."""
        return self.graph.node_of

    def first_rows(self, nodes: Array) -> Array:
        """Return the first row of each node."""
        return self.rows_of(nodes[:, None], 1).rows

    def rows_of(self, lists: Array, most: int) -> ListedRows:
        """Return the first `most` rows of each list of nodes, with every copy counted as a row.

        `lists` has one list on each line, padded with −1.
        """
        # Sort the rows by node, so that the copies of a node are one run.
        rows = np.flatnonzero(np.isin(self.node_of, lists[lists >= 0], kind="table"))
        rows = rows[np.argsort(self.node_of[rows], kind="stable")]
        starts, stops = np.searchsorted(self.node_of[rows], [lists, lists + 1])

        # Each entry of a list gives its copies, until the list has given `most` rows.
        given_so_far = (stops - starts).cumsum(axis=1).clip(max=most)
        counts = np.diff(given_so_far, prepend=0).ravel()
        entry = np.repeat(np.arange(lists.size), counts)
        first_of_entry = counts.cumsum() - counts
        copy = np.arange(len(entry)) - first_of_entry[entry]
        line, place = np.divmod(entry, lists.shape[1])
        return ListedRows(rows[starts.ravel()[entry] + copy], line, place)

    def part(self, kind: str, name: str, cell: int) -> Array:
        """Return one stored array of a cell, such as the `nodes` of its neighbour `lists`."""
        return groups.read(part_path(self.graph.folder, kind, cell), name)[name]

    def points(self, nodes: Array) -> Array:
        """Return the stored point of each node."""
        return self.graph.take("points", "points", nodes)

    def vector_points(self, nodes: Array) -> Array:
        """Return the stored point of each node, with zeros for any word coordinates."""
        if not self.graph.word_weight:
            return self.points(nodes)
        return self.lookup.space.without_words(self.points(nodes))

    def neighbours(self, nodes: Array) -> tuple[Array, Array]:
        """Return a list of each node's nearest others by their vectors, and the `squares` to them.

        The stored lists serve unless words have shaped them. The index is then searched again.
        """
        if not self.graph.word_weight:
            lists = self.graph.take("lists", "nodes", nodes)
            return lists, self.graph.take("lists", "distances", nodes)
        queries = self.lookup.space.point_set(self.points(nodes))
        return self.lookup.by_vectors.neighbours(queries, own_nodes=nodes)

    @cached_property
    def lookup(self) -> Lookup:
        """The search in this index."""
        return Lookup(self.graph, self.graph.folder)


def _why_none(result: Result) -> str:
    """Return the end of the message for a result without an index: the cause and the remedy."""
    if result.job == "predict":
        return "is a prediction; give the result that it was predicted from"
    if result.input is None:
        return "was made from a graph without points; run its job on the rows themselves"
    if earlier_formats.uses_packs(result.format):
        return "was written before results kept one; run its job again with another OUTPUT"
    return "is lean; run its job again without --lean, and with another OUTPUT"

"""Arrays by node that one solve leaves for the next to start from.

They are stored by cell, with a hash of each node's point. An updated index keeps its cells and its
points, so a node finds its old values by that hash, whatever has become of the rows' order.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from l1dist.errors import DamagedError
from l1dist.linalg.partition import locate
from l1dist.models.problem import Arrays, Nodes
from l1dist.neighbors.rows import row_hashes
from l1dist.store import files, graphs, groups, packs, results
from l1dist.store.packs import Section

Array = np.ndarray

# If fewer of the nodes have old values than this, a solve starts afresh.
LEAST_KNOWN = 0.9


@dataclass(frozen=True)
class Carrier:
    """It loads and saves the carried arrays of one shard, whose nodes must have points."""

    nodes: Nodes
    cells: range  # of this shard
    cell_count: int  # of the whole graph

    def load(self, model_folder: str) -> Arrays:
        """Return the arrays that an earlier solve left, with zeros for new nodes. Communicates.

        There are none if it left none, if too many nodes are new, or if a part is damaged.
        """
        graph = self.nodes.graph
        try:
            arrays, known = self._read(model_folder)
        except DamagedError:  # they only save time, so the job can do without them
            arrays = {}
            known = -graph.n_global
        is_enough = graph.comm.allreduce(known) >= LEAST_KNOWN * graph.n_global
        return arrays if is_enough else {}

    def _read(self, model_folder: str) -> tuple[Arrays, int]:
        """Return the stored arrays for this shard's nodes, and how many of those they have."""
        path = files.join(model_folder, results.CARRIED)
        if not groups.exists(path):
            return {}, 0
        layout = groups.read(path)
        if layout.meta["cells"] != self.cell_count:
            return {}, 0
        read = partial(graphs.read_part, model_folder, results.CARRIED)
        parts = [layout]
        known = 0
        for stored, own in zip(files.each(path, read, self.cells), self._runs, strict=True):
            part, count = _matched(stored, self._hashes[own])
            parts.append(part)
            known += count
        return {name: packs.joined(parts, name) for name in layout.arrays}, known

    def save(self, model_folder: str, arrays: Arrays) -> None:
        """Store this shard's part of the arrays."""
        for cell, own in zip(self.cells, self._runs, strict=True):
            of_cell = {name: values[own] for name, values in arrays.items()}
            hashes = self._hashes[own]
            graphs.write_part(model_folder, results.CARRIED, cell, hashes=hashes, **of_cell)
        if self.nodes.graph.comm.rank == 0:
            # These arrays of no rows tell a shard without cells their names and types.
            layout = {name: values[:0] for name, values in arrays.items()}
            path = files.join(model_folder, results.CARRIED)
            groups.write(path, Section(layout, {"cells": self.cell_count}))

    @property
    def _runs(self) -> list[slice]:
        """The local nodes of each cell."""
        return [slice(*ends) for ends in itertools.pairwise(self.nodes.graph.cells)]

    @cached_property
    def _hashes(self) -> Array:
        assert self.nodes.points is not None
        return row_hashes(self.nodes.points.codes)


def _matched(stored: Section, hashes: Array) -> tuple[Section, int]:
    """Return a cell's stored arrays for the nodes with these hashes, and how many it has."""
    order = np.argsort(stored["hashes"])
    is_known, places = locate(stored["hashes"][order], hashes)
    old_nodes = order[places]
    matched = {}
    for name, values in stored.arrays.items():
        matched[name] = np.zeros((len(hashes), *values.shape[1:]), values.dtype)
        matched[name][is_known] = values[old_nodes]
    return Section(matched), len(old_nodes)

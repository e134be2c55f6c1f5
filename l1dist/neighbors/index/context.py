"""What the tasks that build one index share, and how the driver starts them."""

import contextlib
import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from l1dist.errors import WorkerLostError
from l1dist.neighbors.index import known_rows
from l1dist.neighbors.index.cell_files import read_points
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.point_sets import PointSet
from l1dist.neighbors.space import Space
from l1dist.neighbors.words import Lexicon
from l1dist.runtime import tasks
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Finished, Inbox, Outcome
from l1dist.store import cache, files, packs
from l1dist.store.packs import Section

# An approximate search keeps at least this many neighbours, because NN-descent needs them.
SHORTEST_LIST = 10


@dataclass(frozen=True)
class Build:
    """The description of one build, which is the first argument of each of its tasks.

    It is sent with every task, so anything that grows with the number of cells is in scratch
    instead. A worker reads each such table once, and caches it until `release` is called.
    """

    folder: str  # where the tasks save their work
    graph: str  # the folder of the graph that is being built
    rows: int  # of the whole input
    neighbors: int  # the k of the graph
    exact: bool  # whether every node is compared with every other
    seed: int
    old: str | None = None  # the folder of the graph that is being updated, if any
    reads_texts: bool = False  # whether the rows' texts are in scratch
    word_weight: float | None = None  # that of `--words`, or None if it is chosen from the data
    # This differs for each attempt, so that no worker uses tables cached by an earlier one.
    attempt: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def list_length(self) -> int:
        """The number of neighbours that the search keeps for each node."""
        return self.neighbors if self.exact else max(self.neighbors, SHORTEST_LIST)

    @property
    def cached(self) -> cache.FixedFolders:
        """The remote files that processes keep in memory, once they have read or written them."""
        return cache.FixedFolders((self.folder, self.graph), self.attempt)

    def run_tasks(
        self,
        run: Run,
        step: str,
        function: Callable[..., Outcome],
        arguments: Sequence[tuple],
        *,
        receivers: int = 0,
        sizes: Sequence[int] | None = None,
    ) -> Finished:
        """Run `function(self, *each)` as a task for each of `arguments`, and wait for them all."""
        calls = [(self, *each) for each in arguments]
        return tasks.run_tasks(
            run,
            self.folder,
            step,
            function,
            calls,
            receivers=receivers,
            sizes=sizes,
            cached=self.cached,
        )

    def run_by_cell(
        self, run: Run, step: str, function: Callable[..., Outcome], inboxes: list[Inbox]
    ) -> Finished:
        """Run `function(self, cell, inbox)` for each cell. The tasks may send rows to any cell."""
        sizes = [inbox.size for inbox in inboxes]
        arguments = list(enumerate(inboxes))
        return self.run_tasks(run, step, function, arguments, receivers=len(inboxes), sizes=sizes)

    def saved(self, step: str, task: int, section: str) -> Section:
        """Return a section that a task of an earlier step has saved."""
        return tasks.kept(self.folder, step, task, section)

    def saved_sections(self, step: str, task: int, *sections: str) -> list[Section]:
        """Return several sections that one task of an earlier step has saved."""
        return packs.read_several(tasks.task_path(files.join(self.folder, step), task), sections)

    def saved_by_all(self, step: str, count: int, section: str) -> list[Section]:
        """Return a section of each of the `count` tasks of an earlier step."""
        return files.each(self.folder, lambda task: self.saved(step, task, section), range(count))

    def together(self, *reads: Callable[[], Any]) -> list[Any]:
        """Return the results of some functions that read files, which may run at the same time."""
        return files.each(self.folder, operator.call, reads)

    def broadcast(self, name: str, content: Section) -> None:
        """Save a table that any later task can get with `shared`."""
        packs.write(files.join(self.folder, f"{name}.pack"), {name: content})

    def shared(self, name: str) -> Section:
        """Return a table that the driver has broadcast."""
        return _read_cached(self, files.join(self.folder, f"{name}.pack"), name)

    def layout_section(self, section: str) -> Section:
        """Return a section that the step "layout" has saved."""
        path = tasks.task_path(files.join(self.folder, "layout"), 0)
        return _read_cached(self, path, section)

    def geometry(self, step: str = "layout") -> Mapping[str, np.ndarray]:
        """Return the arrays of the space, cells and leaves: the final ones, or those of `step`."""
        return self.saved(step, 0, "geometry").arrays

    def quantizer(self, step: str = "layout") -> Quantizer:
        """Return the final quantizer, or the one that an earlier `step` of the layout fitted."""
        return _cached_quantizer(self, step)

    def space(self) -> Space:
        return Space.from_arrays(self.layout_section("space").arrays)

    def lexicon(self) -> Lexicon:
        """Return the lexicon of a space that has words."""
        return _cached_lexicon(self)

    def points(self, cell: int) -> PointSet:
        """Return the points of a cell's nodes."""
        return read_points(self.graph, cell, self.space())

    def node_starts(self) -> np.ndarray:
        """Return the first global node of each cell, followed by the number of nodes."""
        return self.shared("nodes")["starts"]

    def new_numbers(self) -> np.ndarray:
        """Return the global number that each node of the old index has now, or −1 if it is gone.

        One more entry maps the padding −1 to itself.
        """
        return _cached_new_numbers(self)

    def component_starts(self) -> np.ndarray:
        """Return what `node_starts` does, for the cells' local components instead of nodes."""
        return self.shared("local-components")["starts"]


@lru_cache(8)
def _read_cached(build: Build, path: str, section: str) -> Section:
    return packs.read(path, section)


@lru_cache(1)
def _cached_quantizer(build: Build, step: str) -> Quantizer:
    return Quantizer.of(build.geometry(step))


@lru_cache(1)
def _cached_lexicon(build: Build) -> Lexicon:
    return Lexicon.from_arrays(build.shared("lexicon").arrays)


@lru_cache(1)
def _cached_new_numbers(build: Build) -> np.ndarray:
    starts = build.node_starts()
    old_starts = build.shared("old-nodes")["starts"]
    numbers = np.full(old_starts[-1] + 1, -1, np.int32)

    def enter_cell(cell: int) -> None:
        old_nodes = build.saved("nodes", cell, "old-nodes")["nodes"]
        surviving = np.flatnonzero(old_nodes >= 0)
        numbers[old_starts[cell] + old_nodes[surviving]] = starts[cell] + surviving

    files.each(build.folder, enter_cell, range(len(starts) - 1))
    return numbers


def release(run: Run) -> None:
    """Free the cached tables on the driver and on every worker, to make room for the solve."""
    _clear_caches()
    with contextlib.suppress(WorkerLostError):  # a lost worker holds no tables
        run.runtime.everywhere(_clear_caches)


def _clear_caches() -> None:
    _read_cached.cache_clear()
    _cached_quantizer.cache_clear()
    _cached_lexicon.cache_clear()
    _cached_new_numbers.cache_clear()
    known_rows.read_table.cache_clear()

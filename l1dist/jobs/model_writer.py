"""Putting the graph, and what a solve has left, into the folder `model/` of a draft."""

from dataclasses import dataclass

from l1dist.runtime.run import Run
from l1dist.store import concurrency, files, groups, links, results
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.groups import Inventory
from l1dist.store.links import LinkedFolder
from l1dist.store.packs import Section
from l1dist.store.results import Draft


@dataclass(frozen=True)
class _CellParts:
    """Some kinds of part that each cell has, and the folder of the draft in which they belong."""

    parts: Parts
    kinds: tuple[str, ...]
    target: str
    # Scratch is about to go, so its files can be taken over. Two results never share a file.
    is_in_scratch: bool

    @property
    def is_listed(self) -> bool:
        """Whether the draft only lists the files. See `links`."""
        return self.is_in_scratch and files.is_remote(self.parts.folder)


def write_model(
    run: Run, draft: Draft, graph: StoredGraph, solve_folder: str | None, *, lean: bool
) -> None:
    """Store the graph, and the model and tables that any solve has left in its folder."""
    model = files.join(draft.path, results.MODEL)
    meta = dict(graph.meta)
    if lean:
        meta.pop("point_bytes", None)
    target = StoredGraph(files.join(model, results.GRAPH), meta)
    is_in_scratch = files.holds(run.scratch, graph.folder)
    of_graph = _CellParts(graph.parts, target.kinds, target.folder, is_in_scratch)
    sources = [of_graph]
    solved = files.join(solve_folder, results.MODEL) if solve_folder else None
    answer_kinds = results.cell_kinds(solved) if solved and target.has_points else ()
    if solved and answer_kinds:
        sources.append(_CellParts(Parts(solved), answer_kinds, model, is_in_scratch=True))

    # A copy checks what it reads. Files that are linked or listed are read only if an earlier run
    # may have left them.
    calls = [(sources, cell, run.resumed) for cell in range(graph.cells)]
    listed_by_cell = run.map_short("store-graph", _store_cell, calls)
    folders = []
    for position, source in enumerate(sources):
        listed: Inventory = {}
        for of_cell in listed_by_cell:
            listed.update(of_cell[position])
        if listed:
            folders.append(_linked(draft, source.parts.folder, source.target, listed))

    with concurrency.writing_together():
        if solved:
            _copy_tables(solved, model)
            folders += _store_fitted(draft, solved, verify=run.resumed)
        if answer_kinds:
            groups.write(files.join(model, results.ANSWERS), Section())
        if solved and results.CARRIED in answer_kinds:
            groups.copy(files.join(solved, results.CARRIED), files.join(model, results.CARRIED))
        if of_graph.is_listed:
            listed = _list_description(graph, target, verify=run.resumed)
            folders.append(_linked(draft, graph.folder, target.folder, listed))
        else:
            graph.copy_description(target.folder, target.meta)
        if folders:
            links.write(draft.path, folders)
    if of_graph.is_listed:
        run.clear_caches()


def _linked(draft: Draft, source: str, target: str, listed: Inventory) -> LinkedFolder:
    return LinkedFolder(source, target.removeprefix(f"{draft.path}/"), listed)


def _store_cell(sources: list[_CellParts], cell: int, verify: bool) -> list[Inventory]:
    """The task that copies a cell's parts. It returns the files to list instead, by source."""

    def store(source: _CellParts) -> Inventory:
        is_trusted = source.is_in_scratch and not verify
        if is_trusted and source.parts.link(source.kinds, cell, source.target):
            return {}
        if not source.is_listed:
            source.parts.copy(source.kinds, cell, source.target, source.is_in_scratch)
            return {}
        if verify:
            source.parts.read_several(source.kinds, cell)  # reading tests the checksums
        return source.parts.cell_inventory(source.kinds, cell)

    with concurrency.writing_together():
        return files.each(sources[0].target, store, sources)


def _copy_tables(solved: str, model: str) -> None:
    """Copy the solve's tables. They are never just listed, since the job goes on to edit them."""

    def copy(name: str) -> None:
        groups.copy(files.join(solved, name), files.join(model, name), may_link=True)

    names = [name for name in results.fitted_groups(solved) if name != results.FITTED]
    files.each(solved, copy, names)


def _store_fitted(draft: Draft, solved: str, *, verify: bool) -> list[LinkedFolder]:
    """Copy the arrays of the fitted method, or else return them as a folder to list."""
    source = files.join(solved, results.FITTED)
    target = files.join(draft.path, results.MODEL, results.FITTED)
    if not files.is_remote(source):
        groups.copy(source, target, may_link=True)
        return []
    if verify:
        groups.verify(source)
    return [_linked(draft, source, target, groups.inventory(source))]


def _list_description(graph: StoredGraph, target: StoredGraph, *, verify: bool) -> Inventory:
    """Store as much of the graph as a draft's readers need, and return the other files."""
    if verify:
        graph.verify_whole()
    groups.write(target.folder, Section(meta=target.meta))
    names = [*target.kinds, *target.whole_groups]
    if "blank" in names:
        names.remove("blank")
        groups.copy(files.join(graph.folder, "blank"), files.join(target.folder, "blank"))
    return graph.parts.inventory(names)

"""Putting the graph, and what a solve has left, into the folder `model/` of a draft."""

from dataclasses import dataclass

from l1dist.runtime.run import Run
from l1dist.store import concurrency, files, groups, links, results
from l1dist.store.graphs import Parts, StoredGraph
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
    if solved and target.has_points:
        sources.append(_CellParts(Parts(solved), (results.ANSWERS,), model, is_in_scratch=True))

    # A copy checks what it reads. Listed files are read only if an earlier run may have left them.
    calls = [(sources, cell, run.resumed) for cell in range(graph.cells)]
    names_by_cell = run.runtime.map("store-graph", _store_cell, calls)
    listed: list[list[str]] = [[] for _ in sources]
    for of_cell in names_by_cell:
        for names, more in zip(listed, of_cell, strict=True):
            names += more

    with concurrency.writing_together():
        if solved:
            _copy_fitted(solved, model, has_answers=target.has_points)
        if of_graph.is_listed:
            listed[0] += _list_description(graph, target, verify=run.resumed)
        else:
            _copy_description(graph, target)
        folders = [
            LinkedFolder(source.parts.folder, source.target.removeprefix(f"{draft.path}/"), names)
            for source, names in zip(sources, listed, strict=True)
            if names
        ]
        if folders:
            links.write(draft.path, folders)


def _store_cell(sources: list[_CellParts], cell: int, verify: bool) -> list[list[str]]:
    """The task that copies a cell's parts. It returns the files to list instead, by source."""

    def store(source: _CellParts) -> list[str]:
        if not source.is_listed:
            source.parts.copy(source.kinds, cell, source.target, source.is_in_scratch)
            return []
        if verify:
            source.parts.verify(source.kinds, cell)
        return source.parts.file_names(source.kinds, cell)

    with concurrency.writing_together():
        return files.each(sources[0].target, store, sources)


def _copy_fitted(solved: str, model: str, *, has_answers: bool) -> None:
    def copy(name: str) -> None:
        groups.copy(files.join(solved, name), files.join(model, name), may_link=True)

    files.each(solved, copy, results.fitted_groups(solved))
    if has_answers:
        groups.write(files.join(model, results.ANSWERS), Section())


def _copy_description(graph: StoredGraph, target: StoredGraph) -> None:
    """Store all of the graph but its cells."""
    StoredGraph.commit(
        target.folder,
        target.meta,
        graph.components().arrays,
        graph.geometry().arrays,
        graph.blank_rows(),
        graph.lexicon().arrays if target.has_lexicon else None,
    )


def _list_description(graph: StoredGraph, target: StoredGraph, *, verify: bool) -> list[str]:
    """Store as much of the graph as a draft's readers need, and return the other files' names."""
    if verify:
        graph.verify_whole()
    groups.write(target.folder, Section(meta=target.meta))
    names = [*target.kinds, *target.whole_groups]
    if "blank" in names:
        names.remove("blank")
        groups.copy(files.join(graph.folder, "blank"), files.join(target.folder, "blank"))
    return graph.parts.files_of_groups(names)

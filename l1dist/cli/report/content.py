"""Gathering what the report shows from a result."""

from pathlib import Path
from typing import Any

import numpy as np

from l1dist.cli.report.next_run import next_run
from l1dist.cli.report.page import as_json, render
from l1dist.errors import SettingsError
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import catalogue, columns, explanation, export
from l1dist.tables.columns import Array
from l1dist.tables.index import Index, has_index
from l1dist.tables.kinds.map import layout, selection
from l1dist.tables.nearest import nearest_labelled
from l1dist.tables.stored_labels import StoredLabels

# Long texts are cut until all fit in so many bytes. Those of listed rows may be this much longer.
TEXT_BYTES, LISTED_LENGTH = 7_000_000, 4
MOST_CLASSES = 20_000
# With more pairs of a row and a labelled row, or without points, nearness is that of the graph.
MOST_PAIRS = 150_000_000


def write_report(path: str, target: str, *, overwrite: bool = False) -> None:
    if not target.lower().endswith((".html", ".htm")):
        raise SettingsError(f"{target} is not the name of a web page; end it with .html")
    result = snapshots.open_result(files.absolute(path), columns.LABELLING_JOBS)
    with export.replacing(result, target, overwrite=overwrite) as new, snapshots.unchanged(result):
        Path(new).write_bytes(render(result, _gather(result)).encode(errors="replace"))


def _gather(result: Result) -> dict[str, Any]:
    """A row is named by its place in `rows`, and a class by its code."""
    chosen, labels = selection.select(result), result.read("labels")
    held, given = chosen.rows, StoredLabels.of(result)

    def places(rows: Array) -> Array:
        return np.where(rows < 0, -1, np.searchsorted(held, rows))

    lists = {
        name: table | {"rows": places(table["rows"]), "total": chosen.totals[name]}
        for name, table in chosen.lists.items()
    }
    rows: dict[str, Any] = {
        "id": list(map(str, columns.ids_of(result, held).tolist())),  # JavaScript rounds integers
        "label": result.pick(columns.answer_member(result), held),
    }
    members = ("confidence", "novelty", "runner_up")
    rows |= {name: result.pick(name, held) for name in members if result.has(name)}
    if result.has("text"):
        listed = np.concatenate([held[:0], *(table["rows"] for table in lists.values())])
        rows |= _texts(result.pick("text", held), listed)
    if result.job != "predict":
        graph = layout.between(result.graph, held)
        z = layout.positions(*graph).round(2)
        rows |= {"x": z.real, "y": z.imag}
    if given is not None:
        kept, count = np.isin(given.rows, held), explanation.SHOWN
        labelled, codes = given.rows[kept], given.codes[kept]
        lists["given"] = {"rows": places(labelled), "given": codes, "total": len(kept)}
        if has_index(result) and len(held) * len(labelled) <= MOST_PAIRS:
            near = nearest_labelled(Index(result, "the report"), held, labelled, count)
            rows["near"] = places(near.rows)
        else:
            rows["near"] = layout.reached_from(*graph, places(labelled), count)
    classes = {name: values[:MOST_CLASSES] for name, values in chosen.classes.items()}
    classes["typical"] = places(classes["typical"])
    classes["keywords"] = classes.get("keywords", held[:0])[: selection.DESCRIBED_CLASSES]
    has_sources = result.stored_table("sources") is not None
    return {
        "key": f"l1dist {result.record['key']} {result.record['finished']}",
        "job": result.job,
        "path": files.redact(result.path),
        "total": result.rows,
        "unknown": int((labels < 0).sum()),
        "several": result.has("tags"),
        "names": result.classes,
        "rows": rows,
        "lists": lists,
        "classes": classes | {"total": len(chosen.classes["code"])},
        "histogram": np.histogram(result.read("confidence")[labels >= 0], 20, (0, 1))[0].tolist(),
        "sources": catalogue.frame(result, "sources").to_dict("list") if has_sources else None,
        "next": next_run(result),
    } | _change(result, labels)


def _texts(texts: Array, listed: Array) -> dict[str, Any]:
    """The texts as far as they fit, and the whole `length` of each one that was cut."""
    lengths, room = np.strings.str_len(texts), np.ones(len(texts))
    room[listed] = LISTED_LENGTH
    most = float(lengths.max())
    while True:
        ends = np.minimum(lengths, most * room).astype(int)
        if ends.sum() <= TEXT_BYTES:
            cut = [text[:end] for text, end in zip(texts, ends.tolist(), strict=True)]
            if len(as_json(cut).encode()) <= TEXT_BYTES:
                return {"text": cut, "length": np.where(ends < lengths, lengths, 0)}
        most *= 0.8


def _change(result: Result, labels: Array) -> dict[str, Any]:
    """The sizes before and now, and the commonest moves: from, to, and how many rows."""
    previous, changed = result.record["previous"], result.stored_table("changed")
    found = {"before": previous and previous["sizes"], "sizes": result.summary["sizes"]}
    if not changed or result.has("tags"):
        return found | {"moves": []}
    pairs = np.column_stack([changed["before"], labels[changed["rows"]]])
    moves = np.column_stack(np.unique(pairs, axis=0, return_counts=True))
    return found | {"moves": moves[np.argsort(-moves[:, 2], kind="stable")[:MOST_CLASSES]].tolist()}

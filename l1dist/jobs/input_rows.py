"""The rows of a job, opened with their ids and text."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.checks.verdicts import Verdicts
from l1dist.errors import InputError, some
from l1dist.io import formats, vectors
from l1dist.io import ids as row_ids
from l1dist.io.columns import TEXT, Column
from l1dist.io.features import InputTable
from l1dist.io.formats.anndata_matrices import in_anndata
from l1dist.io.in_memory import HeldColumn
from l1dist.io.row_names import RowNames
from l1dist.io.table_writer import as_pandas
from l1dist.io.text import Text
from l1dist.io.watched import WatchedFile
from l1dist.jobs import keeping
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.sources import InputSource, open_source
from l1dist.settings import Settings
from l1dist.store import containers, files

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@dataclass(frozen=True)
class InputRows:
    source: InputSource
    names: RowNames
    text: Text | None = None
    id_column: str | None = None  # the input's own column that has the ids, if one does
    shared_paths: tuple[str, ...] = ()  # the files and folders that workers read
    watched: tuple[WatchedFile, ...] = ()  # the columns that came from files
    kept: pa.Table | None = None  # the columns of --keep

    @property
    def count(self) -> int:
        return self.source.rows

    @property
    def table(self) -> InputTable | None:
        """The table that holds the features, if the input is one."""
        return self.source.features.table if self.source.features else None

    def has_column(self, name: str | None) -> bool:
        return self.table is not None and name in self.table.names

    def kept_frame(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the kept columns of some rows. Without --keep, the frame has no columns."""
        import pandas as pd

        if self.kept is None:
            return pd.DataFrame(index=range(len(rows)))
        return as_pandas(self.kept.take(rows))

    def possible_ids(self) -> dict[str, np.ndarray]:
        """Return what could be the rows' ids, though --ids does not say so.

        The keys are the names of columns, and "" for the index. Each is complete and distinct, and
        differs from the row numbers.
        """
        table = self.table
        names = [name for name in table.names if vectors.ID.fullmatch(name)] if table else []
        found = {}
        for name in [*names, ""]:
            with contextlib.suppress(InputError):
                column = table.column(name) if table and name else self._index()
                if column is None:
                    continue
                ids = row_ids.read_ids(column, self.count)
                if not row_ids.are_row_numbers(ids):
                    found[name] = ids
        return found

    def _index(self) -> Column | None:
        if self.names.index is not None:
            return HeldColumn.of(self.names.index, "the index")
        return self.source.index()


def open_rows(
    settings: Settings, as_written: Settings, data: CallerData, verdicts: Verdicts
) -> tuple[Settings, InputRows]:
    """Open INPUT, --ids and --text. Returns them, and the settings as the input has settled them.

    `settings` has absolute paths. `as_written` has the user's words, which may name columns.
    """
    source = open_source(settings, data.input, verdicts)
    settings = source.settle(settings)
    verdicts.judge(*source.findings())
    stored_at = settings.input if data.input is None else settings.embed
    shared_paths = (containers.outermost(stored_at),) if stored_at else ()
    rows = InputRows(source, RowNames(source.rows), shared_paths=shared_paths)

    written = {role: as_written.as_written(role) for role in ("ids", "text")}
    rows = _with_ids(rows, settings.ids, written["ids"], data.ids)
    rows = _with_text(rows, settings.text, written["text"], data.text)
    rows = _with_kept(rows, settings.keep or ())
    names = {role: name for role, name in written.items() if rows.has_column(name)}
    if settings.model and source.model:
        names["model"] = source.model.name  # it was taken for a path, but may be a name on the hub
    return settings.model_copy(update=names), rows


def _with_kept(rows: InputRows, names: tuple[str, ...]) -> InputRows:
    source = rows.source
    kept = keeping.read_kept(source, names)
    if kept is None:
        return rows
    watched = WatchedFile(source.path, lambda: kept.equals(keeping.read_kept(source, names)))
    return replace(rows, kept=kept, watched=(*rows.watched, watched))


def _with_ids(rows: InputRows, path: str | None, written: str | None, held: Any) -> InputRows:
    if held is not None:
        ids = row_ids.read_ids(HeldColumn.of(held, "ids"), rows.count)
        return replace(rows, names=RowNames(rows.count, ids))
    if not (path and written):
        return replace(rows, names=_own_names(rows.source))

    reopen = _column_opener(rows, "ids", path, written)
    column = reopen()
    ids = row_ids.read_ids(column, rows.count)
    watched = WatchedFile(column.name, lambda: row_ids.is_unchanged(reopen(), ids))
    return replace(
        rows,
        names=RowNames(rows.count, ids),
        id_column=written if rows.has_column(written) else None,
        watched=(*rows.watched, watched),
    )


def _own_names(source: InputSource) -> RowNames:
    """Return the names of rows without --ids: those of a graph store, or AnnData's index."""
    store = source.store
    if store and store.has("ids"):
        return RowNames(source.rows, store.read("ids"))
    if store and store.has("index"):
        return RowNames(source.rows, index=store.read("index"))
    if not store and in_anndata(source.path):
        with contextlib.suppress(InputError):  # it has no index, or one with gaps
            index = source.index()
            if index:
                values = row_ids.id_values(index, source.rows)
                return RowNames(source.rows, index=values.astype(TEXT))
    return RowNames(source.rows)


def _with_text(rows: InputRows, path: str | None, written: str | None, held: Any) -> InputRows:
    if held is not None:
        return replace(rows, text=Text.of(HeldColumn.of(held, "text"), rows.count))
    if not (path and written):
        store = rows.source.store
        if store and store.has("text"):
            column = formats.open_column(files.join(store.path, "text"), "text")
            return replace(rows, text=Text.of(column, rows.count))
        return rows

    reopen = _column_opener(rows, "text", path, written)
    column = reopen()
    text = Text.of(column, rows.count)
    watched = WatchedFile(
        column.name, lambda: Text.of(reopen(), rows.count).digests == text.digests
    )
    shared_paths = rows.shared_paths
    if not rows.has_column(written):
        shared_paths += (containers.outermost(column.name),)
    return replace(rows, text=text, shared_paths=shared_paths, watched=(*rows.watched, watched))


def _column_opener(rows: InputRows, role: str, path: str, written: str) -> Callable[[], Column]:
    """Return what opens the ids or the text: the input's column of that name, or else the path."""
    table = rows.table
    if table and written in table.names:
        return partial(table.current_column, written)
    if table and "/" not in written and not files.exists(path):
        raise InputError(
            f"--{role} {written} is neither a path nor a column of {table.path}; its columns are "
            f"{some(table.names, 20)}"
        )
    return partial(formats.open_column, path, role)

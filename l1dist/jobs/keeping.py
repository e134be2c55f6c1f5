"""Reading the columns that `--keep` names, from a table, AnnData's `obs` or a graph store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import formats
from l1dist.io.columns import Column
from l1dist.io.digests import digest
from l1dist.io.formats.anndata_matrices import in_anndata
from l1dist.io.in_memory import HeldColumn
from l1dist.io.text import Text
from l1dist.jobs.sources import InputSource
from l1dist.runtime.run import key_of
from l1dist.store import files
from l1dist.store.results import Result

if TYPE_CHECKING:
    import pyarrow as pa


def read_kept(source: InputSource, names: Sequence[str]) -> pa.Table | None:
    """Return the columns `names` as they are now, or None if there are none to keep.

    Without names, a graph store passes on all the columns that it has kept.
    """
    if source.store:
        return _from_store(source.store, names)
    if not names:
        return None
    import pyarrow as pa

    columns = {}
    for name in names:
        column = _open_column(source, name)
        column.check(source.rows, "kept columns")
        columns[name] = column.plain()
    return pa.table(columns)


def fingerprint(kept: pa.Table) -> str:
    """Return a hash of the columns' names, types and values, however Arrow has laid them out."""
    described = []
    for name, values in zip(kept.column_names, kept.columns, strict=True):
        as_text = Text.of(HeldColumn(name, len(values), values), len(values))
        missing = np.asarray(values.is_null())
        described.append([name, str(values.type), as_text.fingerprint, digest(missing)])
    return key_of(described)


def _from_store(store: Result, names: Sequence[str]) -> pa.Table | None:
    for name in names:
        if name not in store.kept_names:
            raise InputError(
                f"the graph store {store.path} has not kept a column {name!r}; build the graph "
                f"again with --keep {name}"
            )
    if not store.kept_names:
        return None
    return store.kept.read().select(list(names or store.kept_names))


def _open_column(source: InputSource, name: str) -> Column:
    table = source.features.table if source.features else None
    if table and name in table.names:
        return table.current_column(name)
    if table:
        raise InputError(
            f"--keep {name} is not a column of {table.path}; beside its features it has "
            f"{some(table.names, 20) or 'no columns'}"
        )
    inside = in_anndata(source.path)
    if inside is None:
        raise InputError(
            f"--keep {name} names a column, but {source.path} has none; give a table or AnnData "
            "as INPUT, or remove --keep"
        )
    anndata_path, _ = inside
    return formats.open_column(files.join(anndata_path, "obs", name), "a kept column")

"""Adding a result's labels to the user's AnnData. A kill at any moment leaves that readable."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from l1dist.errors import InputError, SettingsError, TemporaryError
from l1dist.io import anndata_reader, formats
from l1dist.io.ids import find, id_values
from l1dist.store import arrays, containers, files, publication

ORDER = "column-order"  # the attribute of obs that lists its columns; readers see no others


def write_obs(
    path: str,
    name: str,
    ids: np.ndarray | None,
    labels: Any,
    confidence: np.ndarray,
    *,
    overwrite: bool,
    ids_from: str | None = None,
) -> int:
    """Add `name` and `name_confidence` to obs, and return how many of its rows the result has.

    `labels` is a pandas Categorical. Rows are matched on the index, or on the column of obs that
    `ids_from`, the result's `--ids`, names; without `ids`, by position. Others get missing values.
    """
    import pandas as pd

    if not name.strip(".") or name.startswith((".", "__")) or set(name) & set("/\\\0"):
        raise SettingsError(f"--obs {name!r} cannot name a column; use letters, digits and _")
    in_hdf5, names = anndata_reader.is_h5ad(path), [name, f"{name}_confidence"]
    version = _version(path) if in_hdf5 else None
    index, present = _columns(path)
    if {index, "_index", "zarr.json"} & set(names):
        raise InputError(f"{name} is reserved in obs of {path}; choose another name for --obs")
    if (taken := [column for column in names if column in present]) and not overwrite:
        raise InputError(
            f"{path} already has obs/{taken[0]}; add --overwrite to replace it, or choose another "
            "name for --obs"
        )
    frame, _, key = (ids_from or "").rpartition("/")
    key = key if frame.endswith("/obs") and key in present else "_index"
    rows = _matched(path, key, ids, len(labels))
    categories = labels.categories
    categories = categories if categories.dtype.kind in "iu" else pd.Index(categories, dtype=object)
    columns = {
        names[0]: pd.Categorical.from_codes(np.where(rows < 0, -1, labels.codes[rows]), categories),
        names[1]: np.where(rows < 0, np.nan, confidence[rows]).astype(np.float32),
    }
    if in_hdf5:
        _write_h5ad(path, columns, version)
    else:
        with arrays.editing(path):
            room = files.is_local(path) and os.access(os.path.dirname(path), os.W_OK)
            if not (room and _swap_obs(path, columns)):
                _add(arrays.writable_group(files.join(path, "obs")), columns, path)
    return int((rows >= 0).sum())


def _columns(path: str) -> tuple[str, list[str]]:
    """The name of the index of obs, and its columns."""
    inside, obs = containers.member(path), files.join(path, "obs")
    if inside and inside.kind == "zip":
        raise InputError(f"{path} is zipped, so it cannot be changed; unzip it first")
    anndata_reader.library(path)
    attributes: dict[str, Any] = {}
    if inside and not inside.name:
        with anndata_reader.h5ad(path) as root:
            attributes = dict(root["obs"].attrs) if "obs" in root else {}
    elif not files.exists(path):
        raise InputError(f"{path} does not exist; --obs adds to an existing .h5ad or Zarr store")
    elif arrays.is_node(obs):
        attributes = dict(arrays.open_node(obs).attrs)
    if "_index" not in attributes or ORDER not in attributes:
        raise InputError(
            f"{path} is not AnnData, or is older than 0.7; read it with anndata and write it again"
        )
    return attributes["_index"], list(attributes[ORDER])


def _matched(path: str, key: str, ids: np.ndarray | None, count: int) -> np.ndarray:
    """The result's row for each row of obs, or −1."""
    column = formats.open_column(files.join(path, "obs", key), "ids")
    if ids is None:
        if column.rows != count:
            raise InputError(
                f"{path} has {column.rows:,} rows and the result, which has no ids, {count:,}; run "
                f"the job with --ids {path}/obs/_index"
            )
        return np.arange(count)
    own = id_values(column, column.rows)
    rows = find(own, ids)
    if (rows < 0).all():
        raise InputError(
            f"{column.name} has none of the result's ids, such as {ids[:1].item()!r}; run the job "
            f"with --ids {path}/obs/_index"
        )
    if (repeats := np.flatnonzero(np.bincount(rows[rows >= 0]) > 1)).size:
        raise InputError(
            f"{column.name} repeats the id {ids[repeats[:1]].item()!r}, so its rows cannot be told "
            "apart; give every row its own, as obs_names_make_unique() does"
        )
    return rows


def _add(obs: Any, columns: dict[str, Any], path: str) -> None:
    """A column is listed only while it is whole. From 0.14, anndata lists each as it writes it."""
    order = list(obs.attrs[ORDER])
    if set(order) & set(columns):
        obs.attrs[ORDER] = [name for name in order if name not in columns]
    for name, values in reversed(columns.items()):  # so labels never lack their confidence
        anndata_reader.library(path).write_elem(obs, name, values)
        if os.path.isdir(written := files.join(path, "obs", name)):
            files.flush_all(written)
    obs.attrs[ORDER] = [*order, *(name for name in columns if name not in order)]


def _swap_obs(path: str, columns: dict[str, Any]) -> bool:
    """Add or replace columns in one step, where the system can exchange two folders."""
    obs = files.join(path, "obs")
    with _beside(path) as staged:
        shutil.copytree(obs, copy := files.join(staged, "obs"))
        _add(arrays.writable_group(copy), columns, staged)
        files.flush_all(copy)
        if swapped := publication.exchange_folders(copy, obs):
            files.flush(path)
    return swapped


def _write_h5ad(path: str, columns: dict[str, Any], version: Any) -> None:
    """HDF5 has no journal, so a copy is changed and then takes the file's place."""
    import h5py

    fs, inner = files.filesystem(path)
    local = files.is_local(path)
    if local and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only; make it writable, or copy it")
    with _beside(path) if local else tempfile.TemporaryDirectory() as staged:
        copy = os.path.join(staged, "copy")
        shutil.copy(path, copy) if local else fs.get_file(inner, copy)
        with h5py.File(copy, "r+") as root:
            _add(root["obs"], columns, path)
        files.flush(copy)
        if _version(path) != version:
            raise TemporaryError(
                f"{path} changed while the labels were being added, and was left as it is now; "
                "run the same command again"
            )
        if local:
            os.replace(copy, path)
            files.flush(os.path.dirname(path))
        else:
            fs.put_file(copy, inner)


def _version(path: str) -> str:
    fs, inner = files.filesystem(path)
    return fs.ukey(inner)


@contextlib.contextmanager
def _beside(path: str) -> Iterator[str]:
    """A hidden folder on the same disk. Those that killed exports left are removed."""
    folder, name = os.path.split(path)
    prefix = f".{name}.l1dist-obs-"
    for left in files.names(folder):
        if left.startswith(prefix):
            files.remove(os.path.join(folder, left))
    os.mkdir(staged := os.path.join(folder, prefix + uuid.uuid4().hex[:8]))
    try:
        yield staged
    finally:
        files.remove(staged)

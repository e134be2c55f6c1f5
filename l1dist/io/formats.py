"""Telling from a path which reader it needs."""

import contextlib
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError, SettingsError, some
from l1dist.io import anndata_reader, csv_rows, folders, npy, parquet, table_reader, zarr_arrays
from l1dist.io.columns import Column
from l1dist.io.features import Features, GivenGraph
from l1dist.io.in_memory import HeldColumn
from l1dist.store import arrays, containers, files

# The path of an AnnData, and of a matrix in it.
IN_ANNDATA = re.compile(r"(.+?)/(X|raw/X|layers/[^/]+|obs[mp]/[^/]+)")


def open_features(
    path: str, column: str | None = None, taken: Collection[str] = ()
) -> Features | GivenGraph:
    """Of a table, `column` names the features, and the columns `taken` have other roles."""
    path = containers.file_first(path)
    if containers.is_signed(path) and not files.is_file(containers.outermost(path)):
        raise InputError(
            f"{path} is refused by its server, or is no file; if it has expired, sign it again, "
            "and give a folder or a Zarr store by its own address, as in s3://BUCKET/PATH"
        )
    if dataset := parquet.find(path):
        rows = parquet.open_features(dataset, column, taken)
        table_reader.check_no_rows_beside(dataset, rows.columns)
        return rows
    if any(_ends(path, suffix) for suffix in table_reader.SUFFIXES):
        return csv_rows.open_features(path, column, taken)
    if column is not None and files.exists(containers.outermost(path)):
        raise SettingsError(
            f"{path} is not Parquet or CSV, so it has no --vector-column; remove that"
        )
    folder = not (files.is_file(path) or containers.member(path) or arrays.is_node(path))
    if folder and (listing := folders.listing(path, (".npy",))):
        return npy.open_folder(path, listing)
    if folder and any(name.lower().endswith((".csv", ".tsv")) for name in files.names(path)):
        raise InputError(f"{path} is a folder of tables; name one, or join them in one file")
    if _is_npy(path):
        return npy.open_features(path)
    if _ends(path, ".npz"):
        return npy.open_graph(path)
    if any(
        test(path)
        for test in (anndata_reader.is_h5ad, anndata_reader.is_sparse, anndata_reader.is_graph)
    ):
        source = anndata_reader.open_matrix(path)
    elif files.is_file(path) and not (containers.member(path) or arrays.is_node(path)):
        raise InputError(
            f"{path} is not a Zarr array, Parquet, AnnData, .npy or .npz, and is not called .csv, "
            ".tsv, .jsonl or .xlsx; unpack, convert or rename it"
        )
    else:
        source = zarr_arrays.open_features(path)
    if isinstance(source, Features) and (place := _names_at(path)):
        with contextlib.suppress(InputError):  # nothing is there
            names = tuple(map(str, open_column(place, "names").plain().to_pylist()))
            return replace(source, names=names) if len(names) == source.shape[1] else source
    return source


def in_anndata(path: str) -> tuple[str, str] | None:
    """The AnnData that holds the matrix at `path`, and the matrix's name in it."""
    found = IN_ANNDATA.fullmatch(path)
    if found and (anndata_reader.is_h5ad(path) or arrays.is_node(files.join(found[1], "obs"))):
        return found[1], found[2]
    return None


def _names_at(path: str) -> str | None:
    """Where AnnData or xarray would keep the names of the features at `path`."""
    if (inside := in_anndata(path)) and not inside[1].startswith("obs"):
        return files.join(inside[0], "raw/var" if inside[1] == "raw/X" else "var", "_index")
    return None if anndata_reader.is_h5ad(path) else zarr_arrays.coordinates(path)


def own_index(source: Features | GivenGraph) -> Column | None:
    """The index of the AnnData, the frame or the table saved by pandas that holds the rows."""
    table, index = getattr(source, "table", None), getattr(source, "index", None)
    if isinstance(table, parquet.Dataset):
        index = parquet.pandas_index(table)
    elif table is not None and "" in table.names:
        index = ""
    if table is not None and isinstance(index, str):
        return table.column(index)
    if index is not None:
        return HeldColumn.of(np.asarray(index) if isinstance(index, range) else index, "the index")
    inside = in_anndata(source.path)
    return open_column(files.join(inside[0], "obs", "_index"), "ids") if inside else None


def open_column(path: str, role: str) -> Column:
    if _is_npy(path := containers.file_first(path)):
        return npy.open_column(path)
    if anndata_reader.is_h5ad(path):
        return anndata_reader.open_column(path)
    if files.is_local(path) and is_table(path) and not containers.member(path):
        raise InputError(
            f"{path} is not an array; for {role}, name a column of a Parquet INPUT or of AnnData's "
            "obs, a 1-D Zarr array, or a .npy file"
        )
    return zarr_arrays.open_column(path, role)


def is_table(path: str) -> bool:
    """Whether `path` is a file that holds no array by itself."""
    if not files.is_file(path) or _is_npy(path):
        return False
    return not (_ends(path, ".zarr.zip") or anndata_reader.is_h5ad(path))


def is_input_column(source: object, name: str, path: str, role: str) -> bool:
    """Whether `name` is a column of the input, which wins over `path`, its other reading."""
    if (table := getattr(source, "table", None) if isinstance(source, Features) else None) is None:
        return False
    if name not in table.names and "/" not in name and not files.exists(path):
        raise InputError(
            f"--{role} {name} is neither a path nor a column of {table.path}; its columns are "
            f"{some(table.names, 20)}"
        )
    return name in table.names


def input_column(path: str, name: str) -> Column:
    """From the files as they are now."""
    if (dataset := parquet.find(path)) is None:
        raise InputError(f"{path} is no longer Parquet; write it again")
    return dataset.column(name)


def _ends(path: str, suffix: str) -> bool:
    named = path.lower().split("?")[0].endswith(suffix)
    if named and not files.is_file(path):
        if arrays.is_node(path):
            return False
        raise InputError(f"{path} does not exist; check the path")
    return named


def _is_npy(path: str) -> bool:
    return _ends(path, ".npy") or (files.is_file(path) and files.read(path, 0, 6) == b"\x93NUMPY")

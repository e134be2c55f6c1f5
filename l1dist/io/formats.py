"""Telling from a path which reader it needs."""

import contextlib
import re
from dataclasses import replace

from l1dist.errors import InputError, SettingsError, some
from l1dist.io import anndata_reader, npy, parquet, zarr_arrays
from l1dist.io.columns import Column
from l1dist.io.features import Features, GivenGraph
from l1dist.store import arrays, containers, files


def open_features(path: str, column: str | None = None) -> Features | GivenGraph:
    """`column` is the list column of a Parquet input, if it has several."""
    if dataset := parquet.find(path):
        return parquet.open_features(dataset, column)
    if column is not None and files.exists(containers.outermost(path)):
        raise SettingsError(f"{path} is not Parquet, so it has no --vector-column; remove that")
    if _is_npy(path):
        return npy.open_features(path)
    if _ends(path, ".npz"):
        return npy.open_graph(path)
    if any(
        test(path)
        for test in (anndata_reader.is_h5ad, anndata_reader.is_sparse, anndata_reader.is_graph)
    ):
        source = anndata_reader.open_matrix(path)
    else:
        source = zarr_arrays.open_features(path)
    if isinstance(source, Features) and (place := _names_at(path)):
        with contextlib.suppress(InputError):  # nothing is there
            names = tuple(map(str, open_column(place, "names").plain().to_pylist()))
            return replace(source, names=names) if len(names) == source.shape[1] else source
    return source


def _names_at(path: str) -> str | None:
    """Where AnnData or xarray would keep the names of the features at `path`."""
    genes, hdf5 = re.fullmatch(r"(.*)/(?:X|layers/[^/]+)", path), anndata_reader.is_h5ad(path)
    if genes and (hdf5 or arrays.is_node(files.join(genes[1], "var"))):
        return files.join(genes[1], "var", "_index")
    return None if hdf5 else zarr_arrays.coordinates(path)


def open_column(path: str, role: str) -> Column:
    if _is_npy(path):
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
    """Whether `name` is a column of a Parquet input, which wins over `path`, its other reading."""
    if not isinstance(source, parquet.ParquetFeatures):
        return False
    if name not in source.dataset.names and "/" not in name and not files.exists(path):
        raise InputError(
            f"--{role} {name} is neither a path nor a column of {source.path}; its columns are "
            f"{some(source.dataset.names, 20)}"
        )
    return name in source.dataset.names


def input_column(path: str, name: str) -> Column:
    """From the files as they are now."""
    if (dataset := parquet.find(path)) is None:
        raise InputError(f"{path} is no longer Parquet; write it again")
    return dataset.column(name)


def _ends(path: str, suffix: str) -> bool:
    named = path.lower().split("?")[0].endswith(suffix)
    if named and not files.is_file(path):
        raise InputError(f"{path} does not exist; check the path")
    return named


def _is_npy(path: str) -> bool:
    return _ends(path, ".npy") or (files.is_file(path) and files.read(path, 0, 6) == b"\x93NUMPY")

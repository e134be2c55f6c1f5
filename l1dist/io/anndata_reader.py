"""Reading AnnData: `.h5ad` files, and the sparse matrices and graphs of its Zarr stores.

The dense arrays and columns of a Zarr store are read as plain Zarr, without the anndata package.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.errors import InputError, some
from l1dist.io import lost_chunks
from l1dist.io.columns import Column, from_any, from_codes
from l1dist.io.features import Features, GivenGraph, Report
from l1dist.io.in_memory import HeldColumn
from l1dist.store import arrays, containers, files

# A matrix stored by columns is read in slabs of columns that have about this many entries.
SLAB_ENTRIES = 1 << 22


def library(path: str) -> Any:
    """Return the module `anndata.io`. If it is not installed, the error names `path`."""
    try:
        import anndata.io
    except ImportError as error:
        raise InputError(
            f"{path} needs the package anndata ({error}); run pip install 'l1dist[anndata]'"
        ) from None
    return anndata.io


def is_h5ad(path: str) -> bool:
    """Return whether `path` is an HDF5 file or leads into one."""
    inside = containers.member(path)
    return inside is not None and inside.kind == "hdf5"


@contextlib.contextmanager
def h5ad(path: str) -> Iterator[Any]:
    """Open an `.h5ad` file for reading, and yield its root group.

    HDF5 gets an open file and not a name, because it would lock the file against other programs.
    """
    library(path)
    import h5py

    fs, inner = files.filesystem(path)
    with containers.blamed(path, "AnnData"), fs.open(inner, "rb") as raw, h5py.File(raw) as root:
        yield root


def _node(path: str) -> contextlib.AbstractContextManager[Any]:
    """Return a context that yields the array or group at `path`, in HDF5 or in Zarr."""
    return _hdf5_node(path) if is_h5ad(path) else _zarr_node(path)


@contextlib.contextmanager
def _zarr_node(path: str) -> Iterator[Any]:
    node = arrays.open_node(path)
    is_matrix_group = arrays.is_group(node)
    if is_matrix_group:
        # Opening each part refuses pickled data before anndata can load it.
        for name in ("data", "indices", "indptr"):
            arrays.open_array(files.join(path, name), 1, "a part of a sparse matrix")
    with containers.blamed(path, "AnnData"):
        yield node if is_matrix_group else arrays.guarded(node)


@contextlib.contextmanager
def _hdf5_node(path: str) -> Iterator[Any]:
    inside = containers.member(path)
    assert inside is not None
    with h5ad(inside.file) as root:
        parent, _, name = inside.name.rpartition("/")
        if name in _fields(root.get(parent or "/")):
            yield _RecordField(root[parent], name)
        elif inside.name and inside.name in root:
            yield root[inside.name]
        else:
            problem = "does not exist" if inside.name else "holds many arrays"
            raise InputError(f"{path} {problem}; {_choices(inside.file, root)}")


def _fields(node: Any) -> tuple[str, ...]:
    """Return the names of the fields, if `node` is an array of records.

    Before version 0.7, AnnData stored `obs` and `obsm` each as one such array.
    """
    return getattr(getattr(node, "dtype", None), "names", None) or ()


class _RecordField:
    """One field of an array of records, which behaves as an array of its own."""

    def __init__(self, records: Any, name: str) -> None:
        kind = records.dtype[name]
        self.values = records.fields(name)
        self.shape = records.shape + kind.shape
        self.dtype = kind.base
        self.attrs: dict[str, Any] = {}

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.values[rows]


def _choices(file: str, root: Any) -> str:
    """Return the remedy for a wrong path, which lists the matrices that the file has."""
    found = ["X"] if "X" in root else []
    for group in ("obsm", "obsp", "layers"):
        found += [f"{group}/{name}" for name in _fields(root.get(group)) or root.get(group, ())]
    if not found:
        return f"{file} has no X, obsm or obsp, so add the rows to it"
    return f"name one of {some(found, 20)}, as in {file}/{found[0]}"


def matrices(path: str) -> list[str]:
    """Return the names under which the AnnData at `path` may hold a row for each cell."""
    if not is_h5ad(path):
        return [*(f"obsm/{name}" for name in files.names(files.join(path, "obsm"))), "X"]
    with h5ad(path) as root:
        return [*(f"obsm/{name}" for name in root.get("obsm", ())), "X"]


def _sparse_format(node: Any) -> str | None:
    """Return "csr" or "csc" for a sparse matrix, and None for anything else."""
    encoding = node.attrs.get("encoding-type") or node.attrs.get("h5sparse_format")
    layout = str(encoding)[:3]
    return layout if layout in ("csr", "csc") else None


def is_sparse(path: str) -> bool:
    """Return whether `path` is a sparse matrix in a Zarr store."""
    return arrays.is_node(path) and _sparse_format(arrays.open_node(path)) is not None


def is_graph(path: str) -> bool:
    """Return whether `path` is in `obsp`, where AnnData keeps graphs of its cells."""
    return path.split("/")[-2:-1] == ["obsp"]


def _matrix(path: str, node: Any) -> Any:
    """Return `node` as a matrix that has a shape and a type, and can be sliced."""
    if _sparse_format(node):
        return library(path).sparse_dataset(node)
    if len(getattr(node, "shape", ())) != 2:
        raise InputError(f"{path} is not a matrix; name X, or a 2-D array under obsm or obsp")
    return node


def _slab(path: str, node: Any, first: int, last: int, report: Report) -> Any:
    """Return the rows of a CSR matrix, or the columns of a CSC one, from `first` up to `last`."""
    offsets = node["indptr"][first : last + 1].astype(np.int64)
    reaches_end = last + 1 == node["indptr"].shape[0]
    ends_wrongly = reaches_end and offsets[-1] != node["data"].shape[0]
    if ends_wrongly or (np.diff(offsets) < 0).any():
        raise InputError(f"{path}/indptr was not written to the end, or is damaged; write it again")

    by_rows = _sparse_format(node) == "csr"
    whole = _matrix(path, node)
    matrix = whole[first:last] if by_rows else whole[:, first:last]
    matrix.check_format(full_check=True)  # an index out of range would write outside the array

    axis = "rows" if by_rows else "columns"
    where = f"a part of {axis} {first:,} to {last - 1:,}"
    if any(lost_chunks.empty_chunks(node["data"], matrix.data, offsets[0])):
        report(lost_chunks.finding(f"{path}/data", where))
    # The indices of a lost chunk all read as 0, so their entries merge here.
    matrix.sum_duplicates()
    if matrix.nnz < offsets[-1] - offsets[0]:
        report(lost_chunks.finding(f"{path}/indices or indptr", where))
    return matrix


def _column_slabs(node: Any, columns: int) -> Iterator[tuple[int, int]]:
    """Return the start and stop of runs of a CSC matrix's columns that each fit in memory."""
    slab_of_column = node["indptr"][:-1] // SLAB_ENTRIES
    cuts = np.flatnonzero(np.diff(slab_of_column)) + 1
    return itertools.pairwise([0, *cuts.tolist(), columns])


class DenseFeatures(Features):
    """A dense matrix in an `.h5ad` file."""

    def read(self, start: int, stop: int) -> np.ndarray:
        with _node(self.path) as node:
            X = node[start:stop]
            self.report(*lost_chunks.in_rows(node, X, start, self.path))
            return X


@dataclass(frozen=True)
class SparseFeatures(Features):
    """A sparse matrix of AnnData. Each block is made dense as it is read."""

    by_columns: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        with _node(self.path) as node:
            if not self.by_columns:
                return _slab(self.path, node, start, stop, self.report).toarray()
            parts = []
            for first, last in _column_slabs(node, self.shape[1]):
                slab = _slab(self.path, node, first, last, self.report)
                parts.append(slab[start:stop].toarray())
            return np.hstack(parts)

    def warnings(self) -> list[str]:
        if not self.by_columns or len(self.blocks) == 1:
            return []
        return [
            f"{self.path} is stored by columns, so each of its {len(self.blocks):,} blocks of rows "
            "reads all of it; to be faster, convert it with tocsr() and write it again"
        ]


class ObspGraph(GivenGraph):
    """A graph of the cells in AnnData's `obsp`, such as scanpy's connectivities."""

    def read(self) -> Any:
        with _node(self.path) as node:
            if _sparse_format(node):
                return _slab(self.path, node, 0, node["indptr"].shape[0] - 1, self.report)
            return sparse.csr_array(node[:])


def open_features(path: str) -> Features:
    """Return the rows of a sparse matrix in either kind of store, or of a dense one in HDF5."""
    with _node(path) as node:
        matrix = _matrix(path, node)
        shape = (int(matrix.shape[0]), int(matrix.shape[1]))
        layout = _sparse_format(node)
        if layout:
            return SparseFeatures(path, shape, matrix.dtype, 1, by_columns=layout == "csc")
        chunks = getattr(node, "chunks", None) or (1,)
        return DenseFeatures(path, shape, matrix.dtype, chunks[0])


def open_graph(path: str) -> GivenGraph:
    """Return the graph at `path`, which is a matrix in `obsp`."""
    with _node(path) as node:
        rows, columns = map(int, _matrix(path, node).shape)
        entries = node["data"].shape[0] if _sparse_format(node) else rows * columns
    if path.endswith("distances"):
        raise InputError(
            f"{path} holds distances, but a graph's weights must be larger for closer rows; give "
            f"{path.removesuffix('distances')}connectivities, or the rows themselves under obsm"
        )
    return ObspGraph(path, rows, entries)


def open_column(path: str) -> Column:
    """Return a column of a frame such as `obs` in an `.h5ad` file. It is read whole."""
    inside = containers.member(path)
    assert inside is not None
    frame_name, _, column = inside.name.rpartition("/")
    # anndata warns of each old layout that it reads.
    with h5ad(inside.file) as root, warnings.catch_warnings(action="ignore"):
        if not frame_name or frame_name not in root:
            raise InputError(f"{path} is not a column; name one as in {inside.file}/obs/_index")
        frame = root[frame_name]
        columns = list(_fields(frame)) or [name for name in frame if name != "__categories"]
        if column == "_index":
            column = columns[0] if _fields(frame) else frame.attrs.get("_index", column)
        if column not in columns:
            raise InputError(
                f"{path} does not exist; the columns of {frame_name} are {some(columns, 20)}"
            )
        return HeldColumn.of(_read_column(root, frame, column, path), path)


def _read_column(root: Any, frame: Any, column: str, path: str) -> Any:
    """Return the values of a column, with the codes of categories replaced by their names."""
    read_element = library(path).read_elem
    if _fields(frame):  # before version 0.7, the categories were kept in `uns`
        values = frame[column]
        categories = root.get(f"uns/{column}_categories")
    else:  # version 0.7 refers to them in an attribute, and anndata decodes later layouts itself
        values = read_element(frame[column])
        reference = frame[column].attrs.get("categories")
        categories = frame[reference] if reference else None
    if not categories:
        return values
    return from_codes(values, from_any(read_element(categories), path), path)

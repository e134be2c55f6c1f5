"""AnnData: `.h5ad` files, and the sparse matrices and graphs of its Zarr stores.

Their dense arrays and columns are plain Zarr, which needs no extra.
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

from l1dist.checks.verdicts import Checks
from l1dist.errors import InputError, some
from l1dist.io import lost_chunks
from l1dist.io.columns import Column, from_any, from_codes
from l1dist.io.features import Features, GivenGraph
from l1dist.io.in_memory import HeldColumn
from l1dist.store import arrays, containers, files

# A matrix stored by columns is passed over in slabs of about this many entries.
SLAB_ENTRIES = 1 << 22


def library(path: str) -> Any:
    """`anndata.io`, which `path` needs."""
    try:
        import anndata.io
    except ImportError as error:
        raise InputError(
            f"{path} needs the package anndata ({error}); run pip install 'l1dist[anndata]'"
        ) from None
    return anndata.io


def is_h5ad(path: str) -> bool:
    inside = containers.member(path)
    return inside is not None and inside.kind == "hdf5"


@contextlib.contextmanager
def h5ad(path: str) -> Iterator[Any]:
    """The root of an `.h5ad` file, to read. Not by name: HDF5 would lock it against its owner."""
    library(path)
    import h5py

    fs, inner = files.filesystem(path)
    with containers.blamed(path, "AnnData"), fs.open(inner, "rb") as raw, h5py.File(raw) as root:
        yield root


@contextlib.contextmanager
def _node(path: str) -> Iterator[Any]:
    """The array or group at `path`, in either kind of store."""
    if not is_h5ad(path):
        node = arrays.open_node(path)
        for name in ("data", "indices", "indptr") if arrays.is_group(node) else ():
            arrays.open_array(files.join(path, name), 1, "a part of a sparse matrix")  # no pickles
        with containers.blamed(path, "AnnData"):
            yield node if arrays.is_group(node) else arrays.guarded(node)
        return
    inside = containers.member(path)
    assert inside is not None
    with h5ad(inside.file) as root:
        frame, _, name = inside.name.rpartition("/")
        if name in _fields(root.get(frame or "/")):
            yield _Field(root[frame], name)
        elif inside.name and inside.name in root:
            yield root[inside.name]
        else:
            problem = "does not exist" if inside.name else "holds many arrays"
            raise InputError(f"{path} {problem}; {_choices(inside.file, root)}")


def _fields(node: Any) -> tuple[str, ...]:
    """Before 0.7, AnnData stored `obs` and `obsm` each as one array of records."""
    return getattr(getattr(node, "dtype", None), "names", None) or ()


class _Field:
    def __init__(self, records: Any, name: str) -> None:
        kind = records.dtype[name]
        self.values = records.fields(name)
        self.shape = records.shape + kind.shape
        self.dtype = kind.base
        self.attrs: dict[str, Any] = {}

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.values[rows]


def _choices(file: str, root: Any) -> str:
    found = ["X"] if "X" in root else []
    for group in ("obsm", "obsp", "layers"):
        found += [f"{group}/{name}" for name in _fields(root.get(group)) or root.get(group, ())]
    if not found:
        return f"{file} has no X, obsm or obsp, so add the rows to it"
    return f"name one of {some(found, 20)}, as in {file}/{found[0]}"


def matrices(path: str) -> list[str]:
    """The names under which the AnnData at `path` may hold its cells' rows."""
    if not is_h5ad(path):
        return [*(f"obsm/{name}" for name in files.names(files.join(path, "obsm"))), "X"]
    with h5ad(path) as root:
        return [*(f"obsm/{name}" for name in root.get("obsm", ())), "X"]


def _sparse_format(node: Any) -> str | None:
    kind = str(node.attrs.get("encoding-type") or node.attrs.get("h5sparse_format"))[:3]
    return kind if kind in ("csr", "csc") else None


def is_sparse(path: str) -> bool:
    """Of a path in a Zarr store."""
    return arrays.is_node(path) and _sparse_format(arrays.open_node(path)) is not None


def is_graph(path: str) -> bool:
    return path.split("/")[-2:-1] == ["obsp"]


def _matrix(path: str, node: Any) -> Any:
    """`node`, as something with a shape, a type and slices."""
    if _sparse_format(node):
        return library(path).sparse_dataset(node)
    if len(getattr(node, "shape", ())) != 2:
        raise InputError(f"{path} is not a matrix; name X, or a 2-D array under obsm or obsp")
    return node


def _slab(path: str, node: Any, first: int, last: int, checks: Checks) -> Any:
    """The rows of a CSR matrix, or the columns of a CSC one, from `first` to `last`."""
    ends = node["indptr"][first : last + 1].astype(np.int64)
    by_rows = _sparse_format(node) == "csr"
    stored = node["data"].shape[0]
    where = f"a part of {'rows' if by_rows else 'columns'} {first:,} to {last - 1:,}"
    if (np.diff(ends) < 0).any() or (last + 1 == node["indptr"].shape[0] and ends[-1] != stored):
        raise InputError(f"{path}/indptr was not written to the end, or is damaged; write it again")
    whole = _matrix(path, node)
    matrix = whole[first:last] if by_rows else whole[:, first:last]
    matrix.check_format(full_check=True)  # an index out of range would write outside the array
    if any(lost_chunks.empty_chunks(node["data"], matrix.data, ends[0])):
        lost_chunks.fail(checks, f"{path}/data", where)
    matrix.sum_duplicates()
    if matrix.nnz < ends[-1] - ends[0]:  # lost indices all point to the first place
        lost_chunks.fail(checks, f"{path}/indices or indptr", where)
    return matrix


class DenseFeatures(Features):
    def read(self, start: int, stop: int) -> np.ndarray:
        with _node(self.path) as node:
            X = node[start:stop]
            lost_chunks.check_rows(node, X, start, self.path, self.checks)
            return X


@dataclass(frozen=True)
class SparseFeatures(Features):
    """Each block is made dense as it is read."""

    by_columns: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        with _node(self.path) as node:
            if not self.by_columns:
                return _slab(self.path, node, start, stop, self.checks).toarray()
            slab = node["indptr"][:-1] // SLAB_ENTRIES
            cuts = [0, *(np.flatnonzero(np.diff(slab)) + 1).tolist(), self.shape[1]]
            slabs = (
                _slab(self.path, node, *ends, self.checks) for ends in itertools.pairwise(cuts)
            )
            return np.hstack([slab[start:stop].toarray() for slab in slabs])

    def warnings(self) -> list[str]:
        if not self.by_columns or len(self.blocks) == 1:
            return []
        return [
            f"{self.path} is stored by columns, so each of its {len(self.blocks):,} blocks of rows "
            "reads all of it; to be faster, convert it with tocsr() and write it again"
        ]


class ObspGraph(GivenGraph):
    def read(self) -> Any:
        with _node(self.path) as node:
            if _sparse_format(node):
                return _slab(self.path, node, 0, node["indptr"].shape[0] - 1, self.checks)
            return sparse.csr_array(node[:])


def open_features(path: str) -> Features:
    with _node(path) as node:
        matrix = _matrix(path, node)
        shape = (int(matrix.shape[0]), int(matrix.shape[1]))
        layout = _sparse_format(node)
        if layout:
            return SparseFeatures(path, shape, matrix.dtype, 1, by_columns=layout == "csc")
        chunks = getattr(node, "chunks", None) or (1,)
        return DenseFeatures(path, shape, matrix.dtype, chunks[0])


def open_graph(path: str) -> GivenGraph:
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
    """A column of a frame such as obs, in an `.h5ad` file. It is read whole."""
    inside = containers.member(path)
    assert inside is not None
    name, _, column = inside.name.rpartition("/")
    with h5ad(inside.file) as root, warnings.catch_warnings(action="ignore"):  # of old layouts
        if not name or name not in root:
            raise InputError(f"{path} is not a column; name one as in {inside.file}/obs/_index")
        frame = root[name]
        read = library(path).read_elem
        columns = list(_fields(frame)) or [n for n in frame if n != "__categories"]
        if column == "_index":
            column = columns[0] if _fields(frame) else frame.attrs.get("_index", column)
        if column not in columns:
            raise InputError(
                f"{path} does not exist; the columns of {name} are {some(columns, 20)}"
            )
        if _fields(frame):  # before 0.7 categories stood in uns, and in 0.7 behind a reference
            values = frame[column]
            names = root.get(f"uns/{column}_categories")
        else:
            values = read(frame[column])
            reference = frame[column].attrs.get("categories")
            names = frame[reference] if reference else None
        if names:
            values = from_codes(values, from_any(read(names), path), path)
        return HeldColumn.of(values, path)

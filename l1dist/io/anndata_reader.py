"""AnnData: `.h5ad` files, and the sparse matrices and graphs of its Zarr stores.

Their dense arrays and columns are plain Zarr, which needs no extra.
"""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from l1dist.errors import InputError, some
from l1dist.io.columns import Column, from_any, from_codes, from_numpy
from l1dist.io.features import Features, GivenGraph
from l1dist.store import arrays, containers, files

if TYPE_CHECKING:
    import pyarrow as pa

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
    return (inside := containers.member(path)) is not None and inside.kind == "hdf5"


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
        self.values, kind = records.fields(name), records.dtype[name]
        self.shape, self.dtype, self.attrs = records.shape + kind.shape, kind.base, dict[str, Any]()

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.values[rows]


def _choices(file: str, root: Any) -> str:
    found = ["X"] if "X" in root else []
    for group in ("obsm", "obsp", "layers"):
        found += [f"{group}/{name}" for name in _fields(root.get(group)) or root.get(group, ())]
    if not found:
        return f"{file} has no X, obsm or obsp, so add the rows to it"
    return f"name one of {some(found, 20)}, as in {file}/{found[0]}"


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


def _checked(matrix: Any) -> Any:
    matrix.check_format(full_check=True)  # an index out of range would write outside the array
    return matrix


class DenseFeatures(Features):
    def read(self, start: int, stop: int) -> np.ndarray:
        with _node(self.path) as node:
            return node[start:stop]


@dataclass(frozen=True)
class SparseFeatures(Features):
    """Each block is made dense as it is read."""

    by_columns: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        with _node(self.path) as node:
            matrix = _matrix(self.path, node)
            if not self.by_columns:
                return _checked(matrix[start:stop]).toarray()
            slab = node["indptr"][:-1] // SLAB_ENTRIES
            cuts = [0, *(np.flatnonzero(np.diff(slab)) + 1).tolist(), self.shape[1]]
            slabs = (_checked(matrix[:, a:b]) for a, b in itertools.pairwise(cuts))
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
                return _checked(_matrix(self.path, node).to_memory())
            return sparse.csr_array(node[:])


def open_matrix(path: str) -> Features | GivenGraph:
    with _node(path) as node:
        matrix, layout = _matrix(path, node), _sparse_format(node)
        shape, dtype = (int(matrix.shape[0]), int(matrix.shape[1])), matrix.dtype
        entries = node["data"].shape[0] if layout else shape[0] * shape[1]
        chunks = getattr(node, "chunks", None) or (1,)
    if is_graph(path) and path.endswith("distances"):
        raise InputError(
            f"{path} holds distances, but a graph's weights must be larger for closer rows; give "
            f"{path.removesuffix('distances')}connectivities, or the rows themselves under obsm"
        )
    if is_graph(path):
        return ObspGraph(path, shape[0], entries)
    if layout:
        return SparseFeatures(path, shape, dtype, 1, layout == "csc")
    return DenseFeatures(path, shape, dtype, chunks[0])


@dataclass(frozen=True)
class ObsColumn(Column):
    file: str
    frame: str
    column: str

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        with h5ad(self.file) as root, warnings.catch_warnings(action="ignore"):  # of old layouts
            frame, io = root[self.frame], library(self.file)
            if _fields(frame):
                values = frame.fields(self.column)[start:stop]
                if (names := root.get(f"uns/{self.column}_categories")) is None:
                    return from_numpy(values, self.name)
                return from_codes(values, from_numpy(names[:], self.name), self.name)
            node = frame[self.column]
            if "categories" in node.attrs:  # as in 0.7, where a reference leads to them
                names = io.read_elem(frame[node.attrs["categories"]])
                return from_codes(node[start:stop], from_numpy(names, self.name), self.name)
            if hasattr(node, "shape"):
                return from_numpy(node[start:stop], self.name)
            if "mask" in node:
                return from_numpy(node["values"][start:stop], self.name, node["mask"][start:stop])
            names = from_any(io.read_elem(node["categories"]), self.name)
            return from_codes(node["codes"][start:stop], names, self.name)


def open_column(path: str) -> ObsColumn:
    inside = containers.member(path)
    assert inside is not None
    name, _, column = inside.name.partition("/")
    with h5ad(inside.file) as root:
        if not column or name not in root:
            raise InputError(f"{path} is not a column; name one as in {inside.file}/obs/_index")
        frame = root[name]
        columns = list(_fields(frame)) or [n for n in frame if n != "__categories"]
        if column == "_index":
            column = columns[0] if _fields(frame) else frame.attrs.get("_index", column)
        if column not in columns and (_fields(frame) or column not in frame):
            raise InputError(
                f"{path} does not exist; the columns of {name} are {some(columns, 20)}"
            )
        node = frame if _fields(frame) else frame[column]
        if not hasattr(node, "shape"):
            node = node["codes" if "codes" in node else "values"]
        if len(node.shape) != 1:
            raise InputError(f"{path} has shape {node.shape}; name a column of obs")
        return ObsColumn(path, node.shape[0], inside.file, name, column)

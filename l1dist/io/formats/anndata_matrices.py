"""The matrices and columns of an `.h5ad` file, and the matrices of AnnData's Zarr stores."""

import re
from dataclasses import replace
from functools import partial

from l1dist.io import anndata_reader
from l1dist.io.columns import Column
from l1dist.io.features import Features, GivenGraph
from l1dist.io.format import ColumnRoles, Format, Location
from l1dist.io.formats import zarr_arrays
from l1dist.store import arrays, files

# The path of an AnnData, and of a matrix in it.
IN_ANNDATA = re.compile(r"(.+?)/(X|raw/X|layers/[^/]+|obs[mp]/[^/]+)")


def in_anndata(path: str) -> tuple[str, str] | None:
    """Return the AnnData that holds the matrix at `path`, and the matrix's name in it."""
    found = IN_ANNDATA.fullmatch(path)
    if found and (anndata_reader.is_h5ad(path) or arrays.is_node(files.join(found[1], "obs"))):
        return found[1], found[2]
    return None


def _matches(location: Location) -> bool:
    if location.member and location.member.kind == "hdf5":
        return True
    if location.is_file or not location.is_zarr:
        return False
    return bool(in_anndata(location.path)) or _is_not_plain_zarr(location.path)


def _is_not_plain_zarr(path: str) -> bool:
    return (
        anndata_reader.is_h5ad(path)
        or anndata_reader.is_graph(path)
        or anndata_reader.is_sparse(path)
    )


def _features(location: Location, roles: ColumnRoles) -> Features | GivenGraph:
    path = location.path
    inside = in_anndata(path)
    index = partial(_open_index, inside[0], "obs") if inside else None
    if anndata_reader.is_graph(path):
        return replace(anndata_reader.open_graph(path), open_index=index)
    if _is_not_plain_zarr(path):
        rows = anndata_reader.open_features(path)
    else:
        rows = zarr_arrays.open_features(path)
    if inside and not inside[1].startswith("obs"):
        genes = "raw/var" if inside[1] == "raw/X" else "var"
        rows = rows.named_by(partial(_open_index, inside[0], genes))
    return replace(rows, open_index=index)


def _open_index(root: str, frame: str) -> Column:
    return _column(Location(files.join(root, frame, "_index")), "names")


def _column(location: Location, role: str) -> Column:
    if anndata_reader.is_h5ad(location.path):
        return anndata_reader.open_column(location.path)
    return zarr_arrays.open_column(location.path, role)


FORMAT = Format("AnnData", _matches, _features, _column)

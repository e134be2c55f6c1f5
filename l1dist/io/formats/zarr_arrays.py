"""Zarr arrays, also as xarray and AnnData store them."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import Finding, InputError, some
from l1dist.io import lost_chunks
from l1dist.io.columns import Column, from_codes, from_numpy
from l1dist.io.features import Features
from l1dist.io.format import Format
from l1dist.store import arrays, containers, files

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class ZarrFeatures(Features):
    """A 2-D Zarr array. Values that xarray has packed into integers are unpacked."""

    missing: tuple[float, ...] = ()  # stored values that stand for no value
    packing: tuple[float, float] | None = None  # xarray's scale_factor and add_offset

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.read_with_digest(start, stop)[0]

    def read_with_digest(self, start: int, stop: int) -> tuple[np.ndarray, str | None]:
        array = arrays.open_node(self.path)
        checksums: arrays.Checksums = {}
        X = arrays.read_rows(array, self.path, start, stop, checksums)
        for value in self.missing:
            rows = np.flatnonzero(np.equal(X, value).any(axis=1))
            if len(rows):
                raise InputError(
                    f"{self.path} has missing values (its _FillValue, {value}) in rows "
                    f"{some((start + rows).tolist())}; remove or repair those rows"
                )
        self.report(*lost_chunks.in_rows(array, X, start, self.path))
        if self.packing:
            scale, offset = self.packing
            X = X.astype(self.dtype) * scale + offset
        if not arrays.has_chunk_files(array, self.path):
            return X, None
        return X, self._digest(array, checksums)

    def stored_digest(self, start: int, stop: int) -> str | None:
        array = arrays.open_node(self.path)
        if not arrays.has_chunk_files(array, self.path):
            return None
        return self._digest(array, arrays.chunk_checksums(array, self.path, start, stop))

    def _digest(self, array: Any, checksums: arrays.Checksums) -> str:
        """Return a hash of some chunks, and of all that says how they are decoded."""
        decoding = (array.metadata.to_dict(), self.missing, self.packing)
        content = repr((decoding, sorted(checksums.items())))
        return hashlib.sha256(content.encode()).hexdigest()


def open_features(path: str) -> Features:
    """Return the rows of a 2-D array, with the names that xarray has for its last dimension."""
    array = arrays.open_array(path, 2, "the input")
    with containers.blamed(path, "an array of xarray"):
        missing = tuple(arrays.missing_values(array))
        scale = float(array.attrs.get("scale_factor", 1))
        offset = float(array.attrs.get("add_offset", 0))
    packing = None if (scale, offset) == (1, 0) else (scale, offset)
    dtype = np.dtype(float) if packing else array.dtype
    rows = ZarrFeatures(path, array.shape, dtype, array.chunks[0], missing, packing)
    dimensions = array.attrs.get("_ARRAY_DIMENSIONS")
    dimensions = dimensions or getattr(array.metadata, "dimension_names", None)
    if not dimensions:
        return rows
    coordinates = files.join(path.rpartition("/")[0], str(dimensions[-1]))
    return rows.named_by(partial(open_column, coordinates, "names"))


@dataclass(frozen=True)
class ZarrColumn(Column):
    """A 1-D Zarr array, or a column that AnnData stores as several arrays."""

    values: str  # the path of the values, or of their codes if there are categories
    mask: str | None = None  # the path of the array that marks missing values
    categories: ZarrColumn | None = None  # the value that each code stands for

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        array = arrays.open_node(self.values)
        values = arrays.read_rows(array, self.values, start, stop)
        if self.categories:
            return from_codes(values, self.categories.plain(), self.name)
        missing = None
        if self.mask:
            missing = arrays.read_rows(arrays.open_node(self.mask), self.mask, start, stop)
        elif values.dtype.kind in "iuf":
            missing = np.isin(values, arrays.missing_values(array))
        return from_numpy(values, self.name, missing)

    def findings(self) -> list[Finding]:
        """Return a finding if a chunk of numeric labels seems never to have been written.

        AnnData's categories are exempt, because sorted cells often fill a chunk with code 0.
        """
        array = arrays.open_node(self.values)
        is_plain_array = self.values == self.name and not self.categories
        if not is_plain_array or array.dtype.kind not in "biuf":
            return []
        values = arrays.read_rows(array, self.name)
        fill_is_a_class = (array.fill_value or 0) >= 0
        # Where every row has a label, a whole chunk of class 0 is nothing odd.
        if not fill_is_a_class or (values >= 0).all():
            return []
        for rows, _ in lost_chunks.empty_chunks(array, values, 0):
            where = f"rows {rows.start:,} to {rows.stop - 1:,}"
            return [lost_chunks.finding(self.name, where, array.fill_value)]
        return []


def open_column(path: str, role: str) -> ZarrColumn:
    """Return a 1-D array, or a column of AnnData that is plain, nullable or categorical."""
    frame, _, name = path.rpartition("/")
    if name == "_index" and not arrays.is_node(path) and arrays.is_node(frame):
        path = files.join(frame, str(arrays.open_node(frame).attrs.get("_index", name)))
    node = arrays.open_node(path)
    values = path
    mask = None
    categories = None
    if not arrays.is_group(node):
        place = node.attrs.get("categories")
        if isinstance(place, str):
            categories = open_column(files.join(frame, place), "categories")
    elif all(arrays.is_node(files.join(path, part)) for part in ("codes", "categories")):
        values = files.join(path, "codes")
        categories = open_column(files.join(path, "categories"), "categories")
    elif all(arrays.is_node(files.join(path, part)) for part in ("values", "mask")):
        values = files.join(path, "values")
        mask = files.join(path, "mask")
    return ZarrColumn(path, arrays.open_array(values, 1, role).shape[0], values, mask, categories)


# AnnData's matrices are Zarr too. Their format comes first, and reads the plain ones from here.
FORMAT = Format(
    "Zarr",
    matches=lambda location: location.is_zarr,
    features=lambda location, _: open_features(location.path),
    column=lambda location, role: open_column(location.path, role),
)

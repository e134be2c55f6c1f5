"""The formats of INPUT, one in each file, and the functions that open a path in any of them.

A file here sets `FORMAT` to a `Format`, and is found without being listed anywhere.
"""

import importlib
import pkgutil
from collections.abc import Collection

from l1dist.errors import InputError, SettingsError
from l1dist.io import table_reader
from l1dist.io.columns import Column
from l1dist.io.features import Features, GivenGraph
from l1dist.io.format import ColumnRoles, Format, Location
from l1dist.io.formats import zarr_arrays
from l1dist.io.formats.anndata_matrices import IN_ANNDATA
from l1dist.store import containers, files

__all__ = ["IN_ANNDATA", "all_formats", "has_columns", "is_table", "open_column", "open_features"]


def all_formats() -> list[Format]:
    """Return the format of each file in this folder."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__))
    return [importlib.import_module(f"{__name__}.{name}").FORMAT for name in names]


def open_features(
    path: str, column: str | None = None, taken: Collection[str] = ()
) -> Features | GivenGraph:
    """Open the rows at `path`.

    Of a table, `column` names the features, and the columns `taken` have other roles.
    """
    location = Location(containers.file_first(path))
    path = location.path
    if containers.is_signed(path) and not files.is_file(containers.outermost(path)):
        raise InputError(
            f"{path} is refused by its server, or is no file; if it has expired, sign it again, "
            "and give a folder or a Zarr store by its own address, as in s3://BUCKET/PATH"
        )
    found = _format_of(location)
    if found is None:
        _refuse_unknown(location)
        found = zarr_arrays.FORMAT  # its error lists the arrays near the path
    elif column is not None and not found.is_table:
        raise SettingsError(
            f"{path} is not Parquet or CSV, so it has no --vector-column; remove that"
        )
    return found.features(location, ColumnRoles(column, taken))


def open_column(path: str, role: str) -> Column:
    """Open an array with one value a row. `role` says what it is for, as in "ids"."""
    location = Location(containers.file_first(path))
    found = _format_of(location)
    if found is None and (location.member or not location.is_file):
        found = zarr_arrays.FORMAT  # its error lists the arrays near the path
    if found is None or found.column is None:
        raise InputError(
            f"{location.path} is not an array; for {role}, name a column of a Parquet INPUT or of "
            "AnnData's obs, a 1-D Zarr array, or a .npy file"
        )
    return found.column(location, role)


def is_table(path: str) -> bool:
    """Whether `path` is a file that holds no array by itself."""
    location = Location(path)
    if not location.is_file:
        return False
    found = _format_of(location)
    return found is None or found.column is None


def has_columns(path: str) -> bool:
    """Return whether `path` is in a format of tables, whose columns have names."""
    found = _format_of(Location(containers.file_first(path)))
    return found is not None and found.is_table


def _format_of(location: Location) -> Format | None:
    return next((found for found in all_formats() if found.matches(location)), None)


def _refuse_unknown(location: Location) -> None:
    """Refuse a file, or a folder of tables, that no format reads."""
    if location.member:
        return
    if location.is_file:
        names = "; ".join(found.name for found in all_formats())
        raise InputError(
            f"{location.path} is in none of the formats that are read ({names}); unpack, convert "
            "or rename it"
        )
    if any(name.lower().endswith(table_reader.SUFFIXES) for name in files.names(location.path)):
        raise InputError(
            f"{location.path} is a folder of tables; name one, or join them in one file"
        )

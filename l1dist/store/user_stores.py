"""Adding to a user's own Zarr store, without breaking it for its other readers."""

import contextlib
import json
import os
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import zarr

from l1dist.store import access, arrays, files


def is_closed_to_results(path: str) -> bool:
    """Return whether a result inside `path` would break it.

    That is so for an array, a group of Zarr format 2, and a store of AnnData.
    """
    if not arrays.is_node(path):
        return False
    node = arrays.open_node(path)
    is_plain_group = arrays.is_group(node) and "encoding-type" not in node.attrs
    return not is_plain_group or node.metadata.zarr_format == 2


def groups_around(path: str) -> list[str]:
    """Return `path` and the folders above it, innermost first, as far as they are Zarr groups."""
    found: list[str] = []
    with contextlib.suppress(PermissionError):  # a store may show nothing above the user's folder
        for folder in files.upward(path):
            if not (arrays.is_node(folder) and arrays.is_group(arrays.open_node(folder))):
                break
            found.append(folder)
    return found


def writable_group(path: str) -> Any:
    """Return the group at `path`, opened for writing."""
    store = arrays.store_for(path, read_only=False)
    return zarr.open_group(store, mode="r+", use_consolidated=False)


@contextlib.contextmanager
def editing(path: str) -> Iterator[None]:
    """Remove the consolidated metadata of the groups around `path`, and renew it after the block.

    Stale metadata would hide new arrays and misread replaced ones. Without any, readers list the
    store, so it stays readable if this process is killed.
    """
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for folder in reversed(groups_around(path)):
            store = arrays.store_for(folder, read_only=False)
            metadata = zarr.open_group(store, mode="r").metadata
            if metadata.consolidated_metadata is None:
                continue
            stack.enter_context(keeping_rights(folder))
            _remove_consolidated_metadata(folder, metadata.zarr_format)
            stack.callback(zarr.consolidate_metadata, store)
        yield


def _remove_consolidated_metadata(folder: str, zarr_format: int) -> None:
    if zarr_format == 2:
        files.remove(files.join(folder, ".zmetadata"))
        return
    path = files.join(folder, "zarr.json")
    metadata = json.loads(files.read(path))
    del metadata["consolidated_metadata"]
    files.write(path, [json.dumps(metadata, indent=2).encode()])


def metadata_files(folder: str) -> list[str]:
    """Return the paths of a group's metadata files, or none if it is not on a local disk."""
    paths = [files.join(folder, name) for name in ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")]
    return [path for path in paths if os.path.exists(path)]


@contextlib.contextmanager
def keeping_rights(folder: str) -> Iterator[None]:
    """Restore the owner and mode of a group's metadata files after the block.

    Zarr writes them as new files, which get the default owner and mode.
    """
    with tempfile.NamedTemporaryFile() as template:
        existing = metadata_files(folder)
        if existing:
            access.inherit(template.name, existing[0])
        try:
            yield
        finally:
            for path in metadata_files(folder):
                access.inherit(path, template.name)

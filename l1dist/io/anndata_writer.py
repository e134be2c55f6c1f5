"""Adding columns to `obs` in the user's AnnData, which stays readable if this is killed."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

from l1dist.errors import InputError, SettingsError, TemporaryError
from l1dist.io import anndata_reader
from l1dist.store import access, arrays, claims, containers, files, publication, user_stores

ORDER = "column-order"  # the attribute of obs that lists its columns; readers see no others


@contextlib.contextmanager
def adding(
    path: str, names: list[str], *, overwrite: bool
) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield the names of the columns that `obs` has, and an empty dictionary for the new ones.

    The caller fills in the columns `names`, and they are written when the block ends. Until then,
    no other export can write to `path`.
    """
    _check_column_name(names[0])
    store = containers.outermost(path)
    if not files.exists(store):
        raise InputError(f"{path} does not exist; --obs adds to an existing .h5ad or Zarr store")
    in_hdf5 = anndata_reader.is_h5ad(path)
    # The groups around a store may hold its consolidated metadata, so the outermost one is locked.
    enclosing = user_stores.groups_around(path)
    with _locked(enclosing[-1] if enclosing else store):
        version = _version(store) if in_hdf5 else None
        index, present = _columns(path)
        if {index, "_index", "zarr.json"} & set(names):
            raise InputError(
                f"{names[0]} is reserved in obs of {path}; choose another name for --obs"
            )
        taken = [name for name in names if name in present]
        if taken and not overwrite:
            raise InputError(
                f"{path} already has obs/{taken[0]}; add --overwrite to replace it, or choose "
                "another name for --obs"
            )
        columns: dict[str, Any] = {}
        yield present, columns
        if in_hdf5:
            _write_h5ad(path, columns, version)
        else:
            _write_zarr(path, columns)


def _check_column_name(name: str) -> None:
    if not name or name.startswith((".", "__")) or set(name) & set("/\\\0"):
        raise SettingsError(f"--obs {name!r} cannot name a column; use letters, digits and _")


@contextlib.contextmanager
def _locked(path: str) -> Iterator[None]:
    """Keep other writers away from `path` while the block runs."""
    if files.is_local(path) and os.name == "posix":
        with _file_lock(path):
            yield
        return
    try:
        claim = claims.Claim(f"{path}.l1dist-obs", path)
    except InputError:
        raise _busy(path) from None
    try:
        yield
    finally:
        claim.release()


@contextlib.contextmanager
def _file_lock(path: str) -> Iterator[None]:
    """Hold the lock that HDF5 takes too, since its program would go on using a replaced file."""
    import fcntl

    # NFS locks only a file that is open for writing.
    writable = os.path.isfile(path) and os.access(path, os.W_OK)
    descriptor = os.open(path, os.O_RDWR if writable else os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(path) from None
        except OSError:
            pass  # the file system has no locks
        if not os.path.samestat(os.fstat(descriptor), os.stat(path)):
            raise _busy(path)  # another export replaced the file just now
        yield
    finally:
        os.close(descriptor)


def _busy(path: str) -> InputError:
    return InputError(
        f"{path} is open in another program, or another export is writing it; close that or wait "
        "for it to end, and run the same command again"
    )


def _columns(path: str) -> tuple[str, list[str]]:
    """Return the name of the index of `obs`, and the names of its columns."""
    inside = containers.member(path)
    obs = files.join(path, "obs")
    if inside and inside.kind == "zip":
        raise InputError(f"{path} is zipped, so it cannot be changed; unzip it first")
    anndata_reader.library(path)
    attributes: dict[str, Any] = {}
    if inside and not inside.name:
        with anndata_reader.h5ad(path) as root:
            attributes = dict(root["obs"].attrs) if "obs" in root else {}
    elif arrays.is_node(obs):
        attributes = dict(arrays.open_node(obs).attrs)
    if "_index" not in attributes or ORDER not in attributes:
        raise InputError(
            f"{path} is not AnnData, or is older than 0.7; read it with anndata and write it again"
        )
    return attributes["_index"], list(attributes[ORDER])


def _add(obs: Any, columns: dict[str, Any], path: str) -> None:
    """Write `columns` into the open group `obs`, and list each only once it is complete.

    From version 0.14, anndata itself lists each column as it writes it. So the labels, which come
    first, are written last, and are never seen without their confidence.
    """
    order = list(obs.attrs[ORDER])
    if set(order) & set(columns):
        obs.attrs[ORDER] = [name for name in order if name not in columns]
    for name, values in reversed(columns.items()):
        anndata_reader.library(path).write_elem(obs, name, values)
        written = files.join(path, "obs", name)
        if os.path.isdir(written):
            folder = os.path.dirname(written)
            access.inherit_all(written, folder, user_stores.metadata_files(folder)[0])
            files.flush_all(written)
    obs.attrs[ORDER] = [*order, *(name for name in columns if name not in order)]


def _write_zarr(path: str, columns: dict[str, Any]) -> None:
    """Add the columns to a Zarr store: all in one step if that is possible, or else in place."""
    obs = files.join(path, "obs")
    with user_stores.editing(obs):
        may_stage = files.is_local(path) and os.access(os.path.dirname(path), os.W_OK)
        if may_stage and _swap_obs(path, columns):
            return
        with user_stores.keeping_rights(obs):
            _add(user_stores.writable_group(obs), columns, path)


def _swap_obs(path: str, columns: dict[str, Any]) -> bool:
    """Add the columns to a copy of `obs`, and return whether it could be swapped with `obs`."""
    obs = files.join(path, "obs")
    with _staging_folder(path) as staged:
        copy = files.join(staged, "obs")
        shutil.copytree(obs, copy)
        _add(user_stores.writable_group(copy), columns, staged)
        access.inherit_all(copy, obs, user_stores.metadata_files(obs)[0])
        files.flush_all(copy)
        swapped = publication.exchange_folders(copy, obs)
        if swapped:
            files.flush(path)
    return swapped


def _write_h5ad(path: str, columns: dict[str, Any], version: Any) -> None:
    """Add the columns to a copy of the file, which then replaces it, because HDF5 has no journal.

    `version` is what `_version` returned before the file was read.
    """
    import h5py

    fs, inner = files.filesystem(path)
    local = files.is_local(path)
    if local and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only; make it writable, or copy it")
    with _staging_folder(path) if local else tempfile.TemporaryDirectory() as staged:
        copy = os.path.join(staged, "copy")
        if local:
            shutil.copy(path, copy)
        else:
            fs.get_file(inner, copy)
        with h5py.File(copy, "r+") as root:
            _add(root["obs"], columns, path)
        files.flush(copy)
        if _version(path) != version:
            raise TemporaryError(
                f"{path} changed while the labels were being added, and was left as it is now; "
                "run the same command again"
            )
        if local:
            access.inherit(copy, path)
            os.replace(copy, path)
            files.flush(os.path.dirname(path))
        else:
            fs.put_file(copy, inner)


def _version(path: str) -> str:
    """Return a token that changes whenever the file does."""
    fs, inner = files.filesystem(path)
    return fs.ukey(inner)


@contextlib.contextmanager
def _staging_folder(path: str) -> Iterator[str]:
    """Yield a new hidden folder beside `path`, after removing any that killed exports left."""
    folder, name = os.path.split(path)
    prefix = f".{name}.l1dist-obs-"
    for left in files.names(folder):
        if left.startswith(prefix):
            files.remove(os.path.join(folder, left))
    staged = os.path.join(folder, prefix + uuid.uuid4().hex[:8])
    os.mkdir(staged, 0o700)
    try:
        yield staged
    finally:
        files.remove(staged)

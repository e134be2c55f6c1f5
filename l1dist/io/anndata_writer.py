"""Adding a result's labels to the user's AnnData. A kill at any moment leaves that readable."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

from l1dist.errors import InputError, SettingsError, TemporaryError
from l1dist.io import anndata_reader
from l1dist.store import access, arrays, claims, containers, files, publication

ORDER = "column-order"  # the attribute of obs that lists its columns; readers see no others


@contextlib.contextmanager
def adding(
    path: str, names: list[str], *, overwrite: bool
) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """Yield the columns that obs has, and a dictionary to fill with the new ones, `names`.

    Until then no other export can write to `path`.
    """
    name = names[0]
    if not name.strip(".") or name.startswith((".", "__")) or set(name) & set("/\\\0"):
        raise SettingsError(f"--obs {name!r} cannot name a column; use letters, digits and _")
    if not files.exists(containers.outermost(path)):
        raise InputError(f"{path} does not exist; --obs adds to an existing .h5ad or Zarr store")
    in_hdf5 = anndata_reader.is_h5ad(path)
    # The groups around a store are written to as well, if they keep its metadata.
    with _alone([containers.outermost(path), *arrays.groups_around(path)][-1]):
        version = _version(containers.outermost(path)) if in_hdf5 else None
        index, present = _columns(path)
        if {index, "_index", "zarr.json"} & set(names):
            raise InputError(f"{name} is reserved in obs of {path}; choose another name for --obs")
        if (taken := [column for column in names if column in present]) and not overwrite:
            raise InputError(
                f"{path} already has obs/{taken[0]}; add --overwrite to replace it, or choose "
                "another name for --obs"
            )
        yield present, (columns := dict[str, Any]())
        if in_hdf5:
            _write_h5ad(path, columns, version)
            return
        with arrays.editing(obs := files.join(path, "obs")):
            room = files.is_local(path) and os.access(os.path.dirname(path), os.W_OK)
            if not (room and _swap_obs(path, columns)):
                with arrays.keeping_rights(obs):
                    _add(arrays.writable_group(obs), columns, path)


@contextlib.contextmanager
def _alone(path: str) -> Iterator[None]:
    """On a disk, by the lock that HDF5 takes too: a program would go on with the replaced file."""
    busy = InputError(
        f"{path} is open in another program, or another export is writing it; close that or wait "
        "for it to end, and run the same command again"
    )
    with contextlib.ExitStack() as stack:
        if files.is_local(path) and os.name == "posix":
            import fcntl

            writable = os.path.isfile(path) and os.access(path, os.W_OK)  # as NFS needs it
            stack.callback(os.close, held := os.open(path, os.O_RDWR if writable else os.O_RDONLY))
            try:
                fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise busy from None
            except OSError:
                pass  # a file system without locks
            if not os.path.samestat(os.fstat(held), os.stat(path)):
                raise busy
        else:
            try:
                stack.callback(claims.Claim(f"{path}.l1dist-obs", path).release)
            except InputError:
                raise busy from None
        yield


def _columns(path: str) -> tuple[str, list[str]]:
    """The name of the index of obs, and its columns."""
    inside, obs = containers.member(path), files.join(path, "obs")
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
    """A column is listed only while it is whole. From 0.14, anndata lists each as it writes it."""
    order = list(obs.attrs[ORDER])
    if set(order) & set(columns):
        obs.attrs[ORDER] = [name for name in order if name not in columns]
    for name, values in reversed(columns.items()):  # so labels never lack their confidence
        anndata_reader.library(path).write_elem(obs, name, values)
        if os.path.isdir(written := files.join(path, "obs", name)):
            folder = os.path.dirname(written)
            access.inherit_all(written, folder, arrays.metadata_files(folder)[0])
            files.flush_all(written)
    obs.attrs[ORDER] = [*order, *(name for name in columns if name not in order)]


def _swap_obs(path: str, columns: dict[str, Any]) -> bool:
    """Add or replace columns in one step, where the system can exchange two folders."""
    obs = files.join(path, "obs")
    with _beside(path) as staged:
        shutil.copytree(obs, copy := files.join(staged, "obs"))
        _add(arrays.writable_group(copy), columns, staged)
        access.inherit_all(copy, obs, arrays.metadata_files(obs)[0])
        files.flush_all(copy)
        if swapped := publication.exchange_folders(copy, obs):
            files.flush(path)
    return swapped


def _write_h5ad(path: str, columns: dict[str, Any], version: Any) -> None:
    """HDF5 has no journal, so a copy is changed and then takes the file's place."""
    import h5py

    fs, inner = files.filesystem(path)
    local = files.is_local(path)
    if local and not os.access(path, os.W_OK):
        raise InputError(f"{path} is read-only; make it writable, or copy it")
    with _beside(path) if local else tempfile.TemporaryDirectory() as staged:
        copy = os.path.join(staged, "copy")
        shutil.copy(path, copy) if local else fs.get_file(inner, copy)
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
    fs, inner = files.filesystem(path)
    return fs.ukey(inner)


@contextlib.contextmanager
def _beside(path: str) -> Iterator[str]:
    """A hidden folder on the same disk. Those that killed exports left are removed."""
    folder, name = os.path.split(path)
    prefix = f".{name}.l1dist-obs-"
    for left in files.names(folder):
        if left.startswith(prefix):
            files.remove(os.path.join(folder, left))
    os.mkdir(staged := os.path.join(folder, prefix + uuid.uuid4().hex[:8]), 0o700)
    try:
        yield staged
    finally:
        files.remove(staged)

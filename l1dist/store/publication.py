"""Moving a finished draft into place, so that no reader ever finds a partial result.

On a disk, that is a rename. An object store cannot rename, so there the files are copied. The
metadata files that make a result visible are deleted first and written last, and a marker file lets
the next run finish a copy that was cut off. The files that a draft only lists (see `links`) are
copied from where they lie.
"""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from l1dist.errors import DamagedError, TemporaryError
from l1dist.store import access, files, links

# Names in the work folder.
STAGED = "staged"  # the new result, once it is on the same disk or store as the output
REPLACED = "replaced"  # on a disk, the old result after it has been moved aside
MARKER = "publishing"  # in an object store, a file that holds the path of the new result

# Constants of Linux's renameat2.
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


@dataclass(frozen=True)
class FileCopy:
    """One file that is to be copied."""

    source: str | bytes  # its path, or its content
    target: str

    def make(self) -> None:
        """Write the target."""
        if isinstance(self.source, bytes):
            files.write(self.target, [self.source])
        else:
            files.copy(self.source, self.target)


# Makes all of some copies, in any order.
Copier = Callable[[Sequence[FileCopy]], None]


def copy_here(copies: Sequence[FileCopy]) -> None:
    """Make the copies in this process, several at a time."""
    list(files.together(FileCopy.make, copies))


def publish(
    staged: str, work: str, output: str, copier: Copier = copy_here, sources: Sequence[str] = ()
) -> None:
    """Replace `output` by the folder `staged`. `work` is the work folder beside `output`.

    On a disk, nobody can read the result who could not read the one it replaces, or `sources`.
    """
    if files.is_local(output):
        ready = files.join(work, STAGED)
        _move(staged, ready, copier)
        _set_permissions(ready, output, sources)
        _rename_into_place(ready, work, output)
    else:
        _publish_by_copying(staged, work, output, copier)


def _set_permissions(ready: str, output: str, sources: Sequence[str]) -> None:
    old_root = files.join(output, "zarr.json")
    output_exists = os.path.exists(output)
    if os.path.exists(old_root):
        access.inherit_all(ready, output, old_root)
    elif output_exists:  # an empty folder, which the user has prepared
        access.inherit(ready, output)
    access.restrict(ready, files.on_disk(sources), destination=output, regroup=not output_exists)


def _rename_into_place(ready: str, work: str, output: str) -> None:
    files.flush_all(ready)  # so that a power cut cannot publish empty files
    if not os.path.exists(output):
        files.rename(ready, output)
    elif not exchange_folders(ready, output):
        files.rename(output, files.join(work, REPLACED))
        files.rename(ready, output)
    recover(work, output)
    files.flush(os.path.dirname(output))


def _publish_by_copying(staged: str, work: str, output: str, copier: Copier) -> None:
    # An old result is deleted only once the new one is in the store, since this machine may fail.
    if not files.same_store(staged, output) and files.names(output):
        ready = files.join(work, STAGED)
        _move(staged, ready, copier)
        staged = ready
    contents = _required_contents(staged)
    marker = files.join(work, MARKER)
    files.write(marker, [staged.encode()])
    _delete(output)
    _copy(contents, output, copier)
    files.remove_file(marker)


def recover(work: str, output: str) -> None:
    """Finish or undo a publication that was cut off. The caller must hold the claim."""
    if not is_unfinished(work):
        return
    if files.is_local(output):
        _finish_renaming(work, output)
    else:
        _finish_copying(work, output)


def _finish_renaming(work: str, output: str) -> None:
    """Delete the old result or, if the new one never arrived, put the old one back."""
    replaced = files.join(work, REPLACED)
    if not os.path.exists(output):
        files.rename(replaced, output)
    files.flush(os.path.dirname(output))  # the new result is durable before the old one goes
    files.remove(replaced)


def _finish_copying(work: str, output: str) -> None:
    """Copy the result that the marker names to `output`, and remove the marker.

    That result may have been deleted, or be on another machine. Then `output` is kept if it is
    whole, and deleted if it is not.
    """
    marker = files.join(work, MARKER)
    staged = files.read(marker).decode()
    contents = _whole_contents(staged) if "/" in staged else None  # a damaged marker has no path
    if contents is not None:
        _delete(output)
        _copy(contents, output, copy_here)
    elif not files.is_file(files.join(output, "zarr.json")):
        _delete(output)
    files.remove_file(marker)


def _whole_contents(draft: str) -> links.Contents | None:
    """Return the files of a finished draft, or None if some are gone."""
    try:
        contents = links.contents(draft)
    except DamagedError:
        return None
    return contents if "zarr.json" in contents else None


def _required_contents(draft: str) -> links.Contents:
    contents = _whole_contents(draft)
    if contents is None:
        raise TemporaryError(
            f"files of {draft} were removed while the job ran; run the command again"
        )
    return contents


def is_unfinished(work: str) -> bool:
    """Return whether the output may be missing or incomplete until `recover` has run."""
    if files.is_local(work):
        return files.exists(files.join(work, REPLACED))
    return files.is_file(files.join(work, MARKER))


def _copy_order(name: str) -> int:
    """Return when a file is copied: data, then arrays' metadata, then `labels`, then the root."""
    if name == "zarr.json":
        return 3
    if name == "labels/zarr.json":
        return 2
    if name.endswith("zarr.json"):
        return 1
    return 0


def _batches(names: Iterable[str]) -> list[list[str]]:
    """Return the files of a result in ordered batches, each of which may be copied at once."""
    ordered = sorted(names, key=_copy_order)
    return [list(batch) for _, batch in itertools.groupby(ordered, _copy_order)]


def _delete(result: str) -> None:
    """Delete a result's files, starting with those that make it visible."""
    for batch in reversed(_batches(files.walk(result))):
        files.remove_files(result, batch)


def _copy(contents: links.Contents, target: str, copier: Copier) -> None:
    for batch in _batches(contents):
        copier([FileCopy(contents[name], files.join(target, name)) for name in batch])


def _move(source: str, target: str, copier: Copier) -> None:
    if source == target:
        return
    files.remove(target)
    if files.is_local(source) and files.is_local(target):
        with contextlib.suppress(OSError):  # on another device, it has to be copied
            os.rename(source, target)
            return
    _copy(_required_contents(source), target, copier)


def exchange_folders(first: str, second: str) -> bool:
    """Swap two folders in one step, and return whether the system could do that."""
    if os.name != "posix":
        return False
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    if rename is None:
        return False
    status = rename(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE)
    return status == 0

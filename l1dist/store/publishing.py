"""Moving a whole, staged result into place, so that no reader finds a partial one.

On a disk that is a rename. An object store has none, so there the metadata files that make a
result visible are deleted first and written last, and a marker lets the next run finish the job.
"""

import contextlib
import ctypes
import os

from l1dist.store import files

STAGED, REPLACED, MARKER = "staged", "replaced", "publishing"


def publish(staged: str, work: str, output: str) -> None:
    """Replace `output` by the folder `staged`. `work` is the work folder beside `output`."""
    ready = files.join(work, STAGED)
    if staged != ready:
        files.remove(ready)
        _move(staged, ready)
    if not files.is_local(output):
        files.write(files.join(work, MARKER), [b"staged"])
        recover(work, output)
        return
    files.flush_all(ready)  # so that a power cut cannot publish empty files
    if not (os.path.exists(output) and _exchange(ready, output)):
        if os.path.exists(output):
            os.rename(output, files.join(work, REPLACED))
        os.rename(ready, output)
        files.remove(files.join(work, REPLACED))
    files.flush(os.path.dirname(output))


def recover(work: str, output: str) -> None:
    """Finish or undo a publication that was cut off. The caller holds the claim."""
    replaced, ready = files.join(work, REPLACED), files.join(work, STAGED)
    if files.is_local(output):
        if os.path.exists(replaced) and not os.path.exists(output):
            os.rename(replaced, output)
        files.remove(replaced)
    elif is_unfinished(work):
        if files.exists(files.join(ready, "zarr.json")):  # unless somebody has deleted it
            for name in sorted(files.walk(output), key=_visibility, reverse=True):
                files.remove(files.join(output, name))
            _copy(ready, output)
        files.remove(files.join(work, MARKER))


def is_unfinished(work: str) -> bool:
    """Whether OUTPUT may be missing or incomplete until `recover` has run."""
    return files.exists(files.join(work, REPLACED if files.is_local(work) else MARKER))


def _visibility(name: str) -> int:
    """Data first, then the metadata of arrays, with `labels` and the root last."""
    return {"labels/zarr.json": 2, "zarr.json": 3}.get(name, int(name.endswith("zarr.json")))


def _copy(source: str, target: str) -> None:
    for name in sorted(files.walk(source), key=_visibility):
        files.write(files.join(target, name), [files.read(files.join(source, name))])


def _move(source: str, target: str) -> None:
    if files.is_local(source) and files.is_local(target):
        with contextlib.suppress(OSError):  # on another device, it has to be copied
            os.rename(source, target)
            return
    _copy(source, target)


def _exchange(first: str, second: str) -> bool:
    """Swap two folders in one step, where Linux and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    here, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    return bool(
        rename and rename(here, os.fsencode(first), here, os.fsencode(second), exchange) == 0
    )

"""Moving a whole, staged result into place, so that no reader finds a partial one.

On a disk that is a rename. An object store has none, so there the metadata files that make a
result visible are deleted first and written last, and a marker lets the next run finish the job.
"""

import contextlib
import ctypes
import itertools
import os
from collections.abc import Callable, Sequence

from l1dist.store import access, files

STAGED, REPLACED, MARKER = "staged", "replaced", "publishing"

# Hears how many files have been copied, and of how many.
Progress = Callable[[int, int], None]


def _quietly(done: int, total: int) -> None:
    pass


def publish(
    staged: str, work: str, output: str, progress: Progress = _quietly, sources: Sequence[str] = ()
) -> None:
    """Replace `output` by the folder `staged`. `work` is the work folder beside `output`.

    On a disk, the result is no more open than the one that it replaces, or than `sources`.
    """
    ready = files.join(work, STAGED)
    if not files.is_local(output):
        # An old result goes only once the new one is in the store: this machine may not come back.
        if not files.same_store(staged, output) and files.names(output):
            _move(staged, ready, progress)
            staged = ready
        files.write(files.join(work, MARKER), [staged.encode()])
        recover(work, output, progress)
        return
    _move(staged, ready, progress)
    if os.path.exists(old_file := files.join(output, "zarr.json")):
        access.inherit_all(ready, output, old_file)
    elif os.path.exists(output):  # an empty folder, which the user has made ready
        access.inherit(ready, output)
    regroup = not os.path.exists(output)
    access.restrict(ready, files.on_disk(sources), destination=output, regroup=regroup)
    files.flush_all(ready)  # so that a power cut cannot publish empty files
    if not (os.path.exists(output) and exchange_folders(ready, output)):
        if os.path.exists(output):
            files.rename(output, files.join(work, REPLACED))
        files.rename(ready, output)
    recover(work, output)
    files.flush(os.path.dirname(output))


def recover(work: str, output: str, progress: Progress = _quietly) -> None:
    """Finish or undo a publication that was cut off. The caller holds the claim."""
    if not is_unfinished(work):
        return
    if files.is_local(output):
        replaced = files.join(work, REPLACED)
        if not os.path.exists(output):
            files.rename(replaced, output)
        files.flush(os.path.dirname(output))  # the new result is durable before the old one goes
        files.remove(replaced)
        return
    named = files.read(files.join(work, MARKER)).decode()
    staged = named if "/" in named else files.join(work, STAGED)  # as release 1.0 left it
    # It may have been deleted, or be on another machine. Then only a whole OUTPUT is kept.
    at_hand = files.exists(files.join(staged, "zarr.json"))
    if at_hand or not files.exists(files.join(output, "zarr.json")):
        for wave in reversed(_waves(output)):
            list(files.together(files.remove_file, [files.join(output, name) for name in wave]))
    if at_hand:
        _copy(staged, output, progress)
    files.remove(files.join(work, MARKER))


def is_unfinished(work: str) -> bool:
    """Whether OUTPUT may be missing or incomplete until `recover` has run."""
    return files.exists(files.join(work, REPLACED if files.is_local(work) else MARKER))


def _visibility(name: str) -> int:
    """Data first, then the metadata of arrays, with `labels` and the root last."""
    return {"labels/zarr.json": 2, "zarr.json": 3}.get(name, int(name.endswith("zarr.json")))


def _waves(folder: str) -> list[list[str]]:
    """The files below `folder`, in groups that may each be copied at once."""
    names = sorted(files.walk(folder), key=_visibility)
    return [list(wave) for _, wave in itertools.groupby(names, _visibility)]


def _copy(source: str, target: str, progress: Progress) -> None:
    def copy(name: str) -> None:
        files.copy(files.join(source, name), files.join(target, name))

    waves = _waves(source)
    copied = (end for wave in waves for end in files.together(copy, wave))
    for done, _ in enumerate(copied, 1):
        progress(done, sum(map(len, waves)))


def _move(source: str, target: str, progress: Progress) -> None:
    if source == target:
        return
    files.remove(target)
    if files.is_local(source) and files.is_local(target):
        with contextlib.suppress(OSError):  # on another device, it has to be copied
            os.rename(source, target)
            return
    _copy(source, target, progress)


def exchange_folders(first: str, second: str) -> bool:
    """Swap two folders in one step, where Linux and the file system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    here, exchange = -100, 2  # AT_FDCWD, RENAME_EXCHANGE
    return bool(
        rename and rename(here, os.fsencode(first), here, os.fsencode(second), exchange) == 0
    )

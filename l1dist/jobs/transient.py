"""Jobs on arrays that the caller holds, and results that stay in its memory."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from l1dist.io.features import ArrayFeatures, Features, SavedFeatures
from l1dist.runtime import collections
from l1dist.runtime.run import Run
from l1dist.store import files
from l1dist.store.results import Result


def within_reach(run: Run, features: Features, *, in_process: bool) -> Features:
    """Return `features`, saved to scratch if tasks could not read them where they are."""
    if not isinstance(features, ArrayFeatures):
        return features
    lazy = collections.is_dask_array(features.array)
    if in_process and not lazy:
        return features
    folder = run.folder("rows", uuid.uuid4().hex)
    saved = SavedFeatures(
        features.path, features.shape, features.dtype, 1, folder, names=features.names
    )
    if lazy:
        collections.for_each_block(features.array, saved.block_rows, saved.write)
    else:
        for start, stop in saved.blocks:
            saved.write(start, features.read(start, stop))
    return saved


@contextlib.contextmanager
def passing_folder(*, shared: bool = False) -> Iterator[str]:
    """Yield a folder that is removed afterwards. It is in memory, unless workers must share it."""
    home = files.absolute(collections.shared_folder()) if shared else "memory://l1dist"
    folder = files.join(home, f"l1dist-{uuid.uuid4().hex}")
    try:
        yield folder
    finally:
        files.remove(folder)


@dataclass(frozen=True)
class Frozen:
    """A result as plain bytes, which an estimator can keep and pickle."""

    content: dict[str, bytes]

    @classmethod
    def of(cls, path: str, *, without: tuple[str, ...]) -> "Frozen":
        names = [name for name in files.walk(path) if not name.startswith(without)]
        return cls({name: files.read(files.join(path, name)) for name in names})

    @contextlib.contextmanager
    def opened(self) -> Iterator[Result]:
        with passing_folder() as folder:
            for name, data in self.content.items():
                files.write(files.join(folder, name), [data])
            yield Result.open(folder)

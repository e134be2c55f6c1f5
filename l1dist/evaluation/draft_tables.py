"""Reading and replacing the stored tables of a result that is still a draft."""

import numpy as np

from l1dist.store import files, groups, results
from l1dist.store.packs import Section
from l1dist.store.results import Draft


def read_table(draft: Draft, name: str) -> dict[str, np.ndarray]:
    """Return the columns of a table."""
    return dict(groups.read(files.join(_folder(draft), name)).arrays)


def store_table(draft: Draft, name: str, table: Section) -> None:
    """Write a table in place of any that has its name, and list it among the draft's tables."""
    folder = _folder(draft)
    groups.write(files.join(folder, name), table)
    names = list(groups.read(folder).meta)
    if name not in names:
        groups.write(folder, Section(meta=[*names, name]))


def _folder(draft: Draft) -> str:
    return files.join(draft.path, results.MODEL, results.TABLES)

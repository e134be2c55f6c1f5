"""What stands in for hard links in an object store: a list of files that belong to a draft.

Most of a result is its graph, which scratch holds already. So a draft only lists those files, and
each is copied once, from scratch to the output, when the draft is published.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from l1dist.store import files, packs

# The list's name in the draft. It is no part of the result.
LIST = "links.json"


@dataclass(frozen=True)
class LinkedFolder:
    """Files below one folder of scratch, which belong below one folder of the result."""

    source: str
    target: str  # relative to the result
    names: list[str]  # relative to either folder


def write(draft: str, folders: Sequence[LinkedFolder]) -> None:
    """Make these files part of the draft."""
    text = json.dumps([asdict(folder) for folder in folders])
    files.write(files.join(draft, LIST), [text.encode()])


def contents(draft: str) -> dict[str, str]:
    """Return the path of each file of the result that a draft stands for, by its name there.

    Raises a DamagedError if a linked file is missing.
    """
    found = {name: files.join(draft, name) for name in files.walk(draft)}
    list_path = found.pop(LIST, None)
    if list_path is None:
        return found
    with packs.reading(list_path):
        folders = [LinkedFolder(**stored) for stored in json.loads(files.read(list_path))]
    sources = list({folder.source for folder in folders})
    listings = dict(zip(sources, files.each(draft, files.walk, sources), strict=True))
    for folder in folders:
        present = set(listings[folder.source])
        for name in folder.names:
            path = files.join(folder.source, name)
            if name not in present:
                raise packs.damaged(path, "is missing")
            found[f"{folder.target}/{name}"] = path
    return found

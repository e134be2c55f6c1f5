"""What stands in for hard links in an object store: a list of files that belong to a draft.

Most of a result is its graph, which scratch holds already. So a draft only lists those files, and
each is copied once, from scratch to the output, when the draft is published.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from l1dist.store import files, packs
from l1dist.store.groups import Inventory

# The list's name in the draft. It is no part of the result.
LIST = "links.json"

# For the name of each file of a result, the path to copy it from, or else its bytes.
Contents = dict[str, str | bytes]


@dataclass(frozen=True)
class LinkedFolder:
    """Files below one folder of scratch, which belong below one folder of the result."""

    source: str
    target: str  # relative to the result
    inventory: Inventory  # the names are relative to either folder


def write(draft: str, folders: Sequence[LinkedFolder]) -> None:
    """Make these files part of the draft."""
    text = json.dumps([asdict(folder) for folder in folders])
    files.write(files.join(draft, LIST), [text.encode()])


def contents(draft: str) -> Contents:
    """Return the files of the result that a draft stands for.

    Raises a DamagedError if a linked file is missing.
    """
    own = files.walk(draft)
    found: Contents = {name: files.join(draft, name) for name in own if name != LIST}
    if LIST not in own:
        return found
    list_path = files.join(draft, LIST)
    with packs.reading(list_path):
        folders = [LinkedFolder(**stored) for stored in json.loads(files.read(list_path))]
    sources = list({folder.source for folder in folders})
    listings = dict(zip(sources, files.each(draft, files.walk, sources), strict=True))
    for folder in folders:
        present = set(listings[folder.source])
        for name, text in folder.inventory.items():
            path = files.join(folder.source, name)
            if text is None and name not in present:
                raise packs.damaged(path, "is missing")
            found[f"{folder.target}/{name}"] = path if text is None else text.encode()
    return found

"""Reading the packs that results of format 1 keep in `model/`.

file  "L1DPACK1", u64 count, (count + 1) u64 offsets, sections as in `packs`, named 0, 1, …
"""

import struct

from l1dist.store import files, packs
from l1dist.store.packs import Section

GRAPH = "graph.pack"
# The sections of each kind of pack.
_GRAPH, _CELL, _REVIEW = ("meta", "components", "space"), ("edges", "members"), ("suspects", "next")


def of_graph(folder: str, name: str) -> Section:
    return _read(files.join(folder, GRAPH), _GRAPH.index(name))


def of_cell(folder: str, kind: str, cell: int) -> Section:
    return _read(files.join(folder, f"cell-{cell:05d}.pack"), _CELL.index(kind))


def table(model: str, name: str) -> Section | None:
    return _read(files.join(model, "review.pack"), _REVIEW.index(name)) if name in _REVIEW else None


def _read(path: str, index: int) -> Section:
    with packs.reading(path):
        head = files.read(path, 0, 32 + 8 * index)
        magic, (start, stop) = head[:8], struct.unpack_from("<QQ", head, 16 + 8 * index)
    if magic != b"L1DPACK1" or not start < stop < start + 2**34:
        raise packs.damaged(path)
    return packs.read_at(path, index, start, stop)

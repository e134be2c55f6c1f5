"""Rows that cover the data evenly, rare kinds included."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.settings import SEARCHING
from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, in_batches
from l1dist.tables.coverage import cover
from l1dist.tables.index import Index, squares_between

JOBS = SEARCHING
OF_ROWS = True
# The rows are chosen from a pool of at least this many nodes, or so many for each row.
POOL, POOL_PER_ROW = 12_000, 5
# Where the pool is not all nodes, the choices are then centred in one this many times as large.
WIDER = 4
# A larger pool is cut into regions, which bounds the matrix of distances.
REGION = 2_500
# A row whose squared distance from the sample is over this many times the mean is a rare kind.
REACH = 2.4
# So is a node that is this many times as far from its leaf's mean as usual, or in so small a leaf.
UNUSUAL = 3


def table(
    result: Result, *, rows: Annotated[int, Field(ge=1, description="How many rows.")] = 500
) -> Iterator[Columns]:
    """The most useful rows come first. No two are copies, so there may be fewer than `rows`."""
    index = Index(result, "the table sample")
    rows = min(rows, index.graph.nodes)
    size, priority = min(max(POOL, POOL_PER_ROW * rows), index.graph.nodes), _priority(index)
    wide = _highest(priority, WIDER * size)
    regions = 1 if size <= POOL else size // REGION
    parts = (np.array_split(whole, regions) for whole in (wide, index.points(wide), range(rows)))
    chosen = []
    for nodes, points, quota in zip(*parts, strict=True):
        pool = _highest(priority[nodes], -(-size // regions))
        squares = squares_between(points[pool], points[pool])
        picks = pool[list(islice(cover(squares, reach=REACH), len(quota)))]
        del squares
        chosen.append(nodes[picks if len(pool) == len(nodes) else _centred(points, picks)])
    turn = np.concatenate([np.arange(len(part)) for part in chosen])
    nodes = np.concatenate(chosen)[np.argsort(turn, kind="stable")]
    # The score ranks the rows, and so marks a form as no random one, which --audit then refuses.
    score = np.linspace(1, 0, len(nodes), endpoint=False, dtype=np.float32)
    return in_batches(result, {"rows": index.first_rows(nodes), "score": score})


def _highest(values: Array, count: int) -> Array:
    return np.sort(np.argpartition(-values, min(count, len(values)) - 1)[:count])


def _centred(points: Array, picks: Array) -> list[int]:
    """Each pick moved to the middle of the points nearest to it, but clear of the other picks."""
    squares = squares_between(points, points[picks])
    owner = squares.argmin(axis=1)
    owner[picks] = np.arange(len(picks))
    squares[np.arange(len(owner)), owner] = np.inf
    clearance = squares.min(axis=1).clip(1e-30, 1e30)
    shares = (np.flatnonzero(owner == place) for place in range(len(picks)))
    return [share[(_from_mean(points[share]) / clearance[share]).argmin()] for share in shares]


def _from_mean(points: Array) -> Array:
    centred = points - points.mean(axis=0, dtype=np.float32)
    return np.einsum("ij,ij->i", centred, centred)


def _priority(index: Index) -> Array:
    """The nodes of highest priority come from every leaf in proportion, and more are unusual."""
    far, company = [], []
    for cell in range(index.graph.cells):
        starts = index.part("leaves", "starts", cell)
        for leaf in filter(len, np.split(index.part("points", "points", cell), starts[1:-1])):
            far.append(_from_mean(leaf))
            company.append(np.full(len(leaf), 1 / len(leaf)))
    oddness = [w / (w.mean(dtype=float) or 1) for w in map(np.concatenate, (far, company))]
    need = np.maximum(np.max(oddness, axis=0) / UNUSUAL, 1) ** 2
    # Priority sampling, with multiples of the golden ratio as evenly spread random numbers.
    return need / (1 - np.arange(len(need)) * (5**0.5 - 1) / 2 % 1)

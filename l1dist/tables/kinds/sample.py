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
# A larger pool is cut into regions, which bounds the matrix of distances.
REGION = 2_500


def table(
    result: Result, *, rows: Annotated[int, Field(ge=1, description="How many rows.")] = 500
) -> Iterator[Columns]:
    """The most useful rows come first. No two are copies, so there may be fewer than `rows`."""
    index = Index(result, "the table sample")
    rows = min(rows, index.graph.nodes)
    pool = _pool(index, max(POOL, POOL_PER_ROW * rows))
    regions = 1 if len(pool) <= POOL else len(pool) // REGION
    parts = (np.array_split(whole, regions) for whole in (pool, index.points(pool), range(rows)))
    chosen, turn = [], []
    for nodes, points, quota in zip(*parts, strict=True):
        order = cover(squares_between(points, points))
        chosen.append(nodes[list(islice(order, len(quota)))])
        turn.append(np.arange(len(chosen[-1])))
    nodes = np.concatenate(chosen)[np.argsort(np.concatenate(turn), kind="stable")]
    # The score ranks the rows, and so marks a form as no random one, which --audit then refuses.
    score = np.linspace(1, 0, len(nodes), endpoint=False, dtype=np.float32)
    return in_batches(result, {"rows": index.first_rows(nodes), "score": score})


def _pool(index: Index, size: int) -> Array:
    """Random nodes, in order. Those of small leaves, or far from their leaf, are likelier."""
    if size >= index.graph.nodes:
        return np.arange(index.graph.nodes)
    far, company = [], []
    for cell in range(index.graph.cells):
        starts = index.part("leaves", "starts", cell)
        for leaf in filter(len, np.split(index.part("points", "points", cell), starts[1:-1])):
            points = leaf.astype(np.float32)
            points -= points.mean(axis=0)
            far.append(np.einsum("ij,ij->i", points, points))
            company.append(np.full(len(leaf), 1 / len(leaf)))
    need = sum(w / (w.sum(dtype=float) or 1) for w in map(np.concatenate, (far, company)))
    # Priority sampling: a node that is needed enough is certain to be drawn.
    priority = need / (1 - np.random.default_rng(0).random(len(need)))
    return np.sort(np.argpartition(priority, -size)[-size:])

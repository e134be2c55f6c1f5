"""Sending rows to their cells, where they become nodes in leaves with a first list each."""

from collections.abc import Callable

import numpy as np

from l1dist.io.features import Features
from l1dist.neighbors import clumps, descent
from l1dist.neighbors.cells import locality_order
from l1dist.neighbors.clouds import Cloud, Side, meet_leaves
from l1dist.neighbors.index.context import Build, read_points, write_points
from l1dist.neighbors.index.scanner import encoded, read_again
from l1dist.neighbors.leaves import Atlas
from l1dist.neighbors.rows import first_copies, row_hashes
from l1dist.runtime.tasks import Inbox, Mail, Outcome
from l1dist.store import packs
from l1dist.store.packs import Section, section

Array = np.ndarray

# About this many nodes are probes. They set the visits, and give the recall to about ±0.007.
PROBES = 1000
# In an update, at least so many of a cell's nodes are compared with their leaves.
MEASURED = 2000


def place_block(
    build: Build,
    features: Features,
    start: int,
    stop: int,
    scanned: int,
    pack: str | None = None,
    extra: Callable[[int, int], dict[str, Array]] | None = None,
) -> Outcome:
    """Send each distinct row to its cell, with any `extra` columns. A copy goes as two numbers.

    `pack` has the points, if the scan made them. Blank rows go nowhere.
    """
    space, atlas = build.space(), build.atlas()
    if pack:
        found = packs.read(pack, "encoded")
    else:
        found = encoded(space, read_again(features, start, stop, scanned))
    rows, blank = np.arange(start, stop, dtype=np.int32), found["blank"]
    report = section(outliers=rows[found["clipped"] & ~blank], blank=rows[blank])
    if blank.all():
        return Outcome(report)
    columns = {"rows": rows, "points": found["points"], **(extra(start, stop) if extra else {})}
    if blank.any():
        columns = {name: values[~blank] for name, values in columns.items()}
    cloud, rows = space.cloud(columns["points"]), columns["rows"]
    first = first_copies(cloud.points)
    is_first = first == np.arange(len(cloud))
    distinct, copies = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    # In a fresh build, the nearest leaves of a row are also those that it will visit.
    near = np.zeros((len(cloud), 1 if build.old or build.exact or extra else atlas.short), np.int32)
    asking = distinct
    if build.old:
        near[:, 0] = _old_leaves(build.laid("homes"), cloud)
        asking = distinct[near[distinct, 0] < 0]
    if len(asking):
        some = cloud.take(asking) if len(asking) < len(cloud) else cloud
        near[asking] = atlas.nearest(some, near.shape[1])
    home = atlas.cell_of(near[distinct, 0])
    columns["near"] = near
    again = {"rows": rows[copies], "originals": rows[first[copies]]}
    mail = {
        "distinct": Mail(home, columns, distinct),
        "copies": Mail(home[np.searchsorted(distinct, first[copies])], again),
    }
    return Outcome(report, mail=mail)


def _old_leaves(homes: Section, cloud: Cloud) -> Array:
    """The leaf of each point that `homes` lists, and else −1."""
    hashes = row_hashes(cloud.points)
    order, place = np.argsort(hashes), np.empty(len(hashes), np.int64)
    place[order] = np.searchsorted(homes["hashes"][:-1], hashes[order])  # in order, for the cache
    return np.where(homes["hashes"][place] == hashes, homes["leaves"][place], -1)


def arrivals(build: Build, cell: int, inbox: Inbox) -> tuple[dict[str, Array], Array, Array]:
    """A cell's distinct points with their columns, in order of leaf; its rows, and their points."""
    atlas, mail = build.atlas(), inbox.read()
    if not mail:
        none = np.zeros(0, np.int32)
        return {"points": atlas.cells.points[:0], "near": none.reshape(0, 1)}, none, none
    columns, copies = mail["distinct"], mail["copies"]
    firsts, place = np.unique(first_copies(columns["points"]), return_inverse=True)
    # Inside a leaf, near points are put together where that is cheap. It helps the solver's cache.
    order = (
        np.arange(len(firsts)) if atlas.cells.scale else locality_order(columns["points"][firsts])
    )
    order = order[np.argsort(columns["near"][firsts[order], 0], kind="stable")]
    rows, place = columns.pop("rows"), np.argsort(order)[place]
    place = np.append(place, place[np.searchsorted(rows, copies["originals"])])
    rows = np.append(rows, copies["rows"])
    ascending = np.argsort(rows, kind="stable")
    columns = {name: values.take(firsts[order], axis=0) for name, values in columns.items()}
    return columns, rows[ascending], place[ascending].astype(np.int32)


def leaf_starts(atlas: Atlas, cell: int, near: Array) -> Array:
    return np.searchsorted(
        near[:, 0], np.arange(atlas.first_leaf[cell], atlas.first_leaf[cell + 1] + 1)
    )


def settle_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Store the cell's points and leaves, and search inside it. Lists hold local nodes so far."""
    atlas, (columns, rows, node) = build.atlas(), arrivals(build, cell, inbox)
    near, first_leaf = columns["near"], atlas.first_leaf[cell]

    def in_leaves(cloud: Cloud, asks: Array) -> tuple[Side, Array]:
        side, starts = Side.numbered(cloud, build.list_length), leaf_starts(atlas, cell, near)
        who = np.flatnonzero(asks)
        meet_leaves(side, side, starts, who, near[who, 0] - first_leaf, sift=not build.exact)
        return side, starts

    cloud, before = atlas.cells.like(columns.pop("points")), np.full(len(near), -1, np.int32)
    if build.old:  # each point's node in the old cell, if it was one
        known = read_points(build.old, cell, build.space()).points
        before[:] = first_copies(np.vstack([known, cloud.points]))[len(known) :]
        before[before >= len(known)] = -1
    # Old nodes have their lists, and are no clump. A few show how far neighbours usually are.
    every = max(1, len(near) // MEASURED) if build.old else 1
    side, starts = in_leaves(cloud, (before < 0) | (np.arange(len(near)) % every == 0))
    chosen, place = np.unique(clumps.representatives(side, build.rows, every), return_inverse=True)
    if len(chosen) < len(near):
        near, before, node = near[chosen], before[chosen], place[node].astype(np.int32)
        side, starts = in_leaves(cloud.take(chosen), before < 0)
    write_points(build.graph, cell, side.cloud, starts)
    if not (build.old or build.exact):
        descent.search_cell(side, starts, np.where(near < 0, -1, near - first_leaf), build.seed)
    kept = {
        "members": section(rows=rows, nodes=node),
        "lists": section(index=side.index, distance=side.distance),
        "near": section(leaves=near),
        "before": section(nodes=before),
    }
    counts = np.bincount(node, minlength=1)
    most = [int(counts.max()), rows[node == counts.argmax()][:5].tolist()]
    figures = {"nodes": len(near), "new": int((before < 0).sum()), "most_repeated": most}
    return Outcome(Section({} if build.exact else _probes(build, cell, side, near), figures), kept)


def _probes(build: Build, cell: int, side: Side, near: Array) -> dict[str, Array]:
    # By their points, so that the next night has the same probes and its recall can be compared.
    chance = (
        row_hashes(side.cloud.points) / 2.0**64 + np.random.default_rng(build.seed).random()
    ) % 1
    # Where most rows are copies, the first cells still have a probe each.
    least = chance.min(initial=1) if cell < PROBES // 10 else 0
    nodes = np.flatnonzero(chance <= max(PROBES / build.rows, least))
    return {
        "cells": np.full(len(nodes), cell),
        "nodes": nodes,
        "leaves": near[nodes, 0],
        "points": side.cloud.points[nodes],
        "index": side.index[nodes],
        "distance": side.distance[nodes],
    }

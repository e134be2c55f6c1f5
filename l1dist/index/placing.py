"""Sending rows to their cells, where they become nodes in leaves with a first list each."""

from collections.abc import Callable

import numpy as np

from l1dist.index.build import Build, read_leaves, read_points, write_points
from l1dist.index.scanning import read_again
from l1dist.inputs.features import Features
from l1dist.knn import clumps, descent, leaves
from l1dist.knn.clouds import Cloud, Side, meet_all, meet_leaves, nearest
from l1dist.knn.leaves import Leaves
from l1dist.knn.rows import first_copies
from l1dist.knn.space import Space
from l1dist.knn.weights import radius
from l1dist.runtime.tasks import Inbox, Mail, Outcome
from l1dist.store.packs import Section, section

Array = np.ndarray

# About this many nodes are probes. They set the reach, and give the recall to about ±0.01.
PROBES = 400


def place_block(
    build: Build,
    features: Features,
    start: int,
    stop: int,
    scanned: int,
    extra: Callable[[int, int], dict[str, Array]] | None = None,
) -> Outcome:
    """Send each distinct row to its cell, with any `extra` columns. A copy goes as two numbers."""
    geometry = build.geometry()
    space = Space.from_arrays(geometry.arrays)
    cloud, clipped = space.encode(read_again(features, start, stop, scanned))
    first, rows = first_copies(cloud.points), np.arange(start, stop, dtype=np.int32)
    is_first = first == np.arange(len(cloud))
    distinct, copies = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    asking = cloud.take(distinct) if len(copies) else cloud
    home = nearest(asking, space.cloud(geometry["centres"]), 1)[0][:, 0]
    columns = {"rows": rows, "points": cloud.points, **(extra(start, stop) if extra else {})}
    again = {"rows": rows[copies], "originals": rows[first[copies]]}
    mail = {
        "distinct": Mail(home, columns, distinct),
        "copies": Mail(home[np.searchsorted(distinct, first[copies])], again),
    }
    return Outcome(section(outliers=rows[clipped]), mail=mail)


def settle_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Store the cell's points and leaves, and search inside it. Lists hold local nodes so far."""
    space, mail = build.space(), inbox.read()
    rows, copies = mail["distinct"]["rows"], mail["copies"]
    firsts, node = np.unique(first_copies(mail["distinct"]["points"]), return_inverse=True)
    cloud = space.cloud(mail.pop("distinct")["points"].take(firsts, axis=0))
    before = np.full(len(cloud), -1)
    if build.old:
        before, order, cut = _as_before(build.old, cell, space, cloud)
    else:
        order, cut = leaves.cut(cloud)
    side, node, before = (
        _in_leaves(cloud.take(order), cut, build),
        np.argsort(order)[node],
        before[order],
    )
    leader = clumps.representatives(side, cut, build.rows)
    chosen, place = np.unique(leader, return_inverse=True)
    if len(chosen) < len(leader):
        cut = Leaves.of(cut.centres, cut.of_point[chosen])
        side, node, before = (
            _in_leaves(side.cloud.take(chosen), cut, build),
            place[node],
            before[chosen],
        )
    write_points(build.graph, cell, side.cloud, cut)

    met = cut.of_point[:, None]
    if build.exact:
        meet_all(side, side)
    elif not build.old:
        met = descent.search_cell(side, cut, build.seed)
    node = np.append(node, node[np.searchsorted(rows, copies["originals"])]).astype(np.int32)
    rows = np.append(rows, copies["rows"])
    order = np.argsort(rows, kind="stable")
    kept = {
        "members": section(rows=rows[order], nodes=node[order]),
        "lists": section(index=side.index, distance=side.distance, met=met.astype(np.int32)),
        "before": section(nodes=before.astype(np.int32)),
    }
    counts = np.bincount(node)
    figures = {"nodes": len(counts), "leaves": len(cut.centres), "new": int((before < 0).sum())}
    most = [int(counts.max()), rows[order][node[order] == counts.argmax()][:5].tolist()]
    probes = {} if build.exact else _probes(build, cell, side, cut)
    return Outcome(Section(probes, figures | {"most_repeated": most}), kept)


def _as_before(old: str, cell: int, space: Space, cloud: Cloud) -> tuple[Array, Array, Leaves]:
    """Each point's node in the old cell, or −1; and an order in which those keep their leaves."""
    known, cut = read_points(old, cell, space), read_leaves(old, cell, space)
    before = first_copies(np.vstack([known.points, cloud.points]))[len(known) :]
    ranked = np.argsort(before, kind="stable")
    before[before >= len(known)] = -1
    leaf = np.where(before < 0, -1, cut.of_point[before])[ranked]
    order, cut = leaves.extend(cloud.take(ranked), leaf, cut.centres)
    return before, ranked[order], cut


def _in_leaves(cloud: Cloud, cut: Leaves, build: Build) -> Side:
    """The points with lists that have met their own leaves."""
    side = Side.numbered(cloud, build.list_length)
    meet_leaves(side, side, cut.starts, np.arange(len(cloud)), cut.of_point)
    return side


def _probes(build: Build, cell: int, side: Side, cut: Leaves) -> dict[str, Array]:
    chance = np.random.default_rng([build.seed, cell]).random(len(side.cloud))
    # The first cell always has one, however few of the rows are distinct.
    nodes = np.flatnonzero(chance <= max(PROBES / build.rows, chance.min() * (cell == 0)))
    return {
        "cells": np.full(len(nodes), cell),
        "nodes": nodes,
        "points": side.cloud.points[nodes],
        "centres": cut.centres.points[cut.of_point[nodes]],
        "radii": radius(side.distance[nodes]),
        "index": side.index[nodes],
        "distance": side.distance[nodes],
    }

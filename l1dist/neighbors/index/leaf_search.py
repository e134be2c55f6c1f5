"""The search between leaves: nodes travel to their nearest leaves, and lists come back."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from l1dist.linalg.partition import group_by
from l1dist.neighbors import search
from l1dist.neighbors.clouds import Cloud, Side, meet_all, meet_leaves
from l1dist.neighbors.descent import GUESSED_LEAVES
from l1dist.neighbors.index.context import Build, fetch_points, read_leaves, read_points
from l1dist.runtime.tasks import Inbox, Mail, Outcome
from l1dist.store import graphs, packs
from l1dist.store.packs import Section, section

Array = np.ndarray
# Hosts fetch their guests' points, or get them by mail: from `visit_cell`, or from `send_cell`.
Travel = Literal["by name", "at once", "in waves"]


def cell_of(names: Array, starts: Array) -> Array:
    return np.searchsorted(starts, names, "right") - 1


def visit_cell(
    build: Build, cell: int, visits: int | None, reach: float | None, travel: Travel
) -> Outcome:
    """Choose the leaves that the nodes visit; without `visits` they go everywhere."""
    starts, lists = build.starts(), build.kept("settle", cell, "lists")
    cloud, first = read_points(build.graph, cell, build.space()), np.int32(starts[cell])
    index = np.where(lists["index"] < 0, -1, lists["index"] + first)
    distance = lists["distance"].copy()
    asks = _inherit(build, cell, index, distance) if build.old else np.ones(len(cloud), bool)
    is_new = build.kept("settle", cell, "before")["nodes"] < 0
    if visits is None:
        others = np.delete(np.arange(len(starts) - 1), cell)
        trips = section(
            who=np.tile(np.arange(len(cloud)), len(others)), to=others.repeat(len(cloud))
        )
    else:
        # A node that lost one neighbour has the others, so a short list of leaves serves it.
        kinds = (is_new, visits), (asks & ~is_new, min(visits, build.atlas().short))
        parts = [
            _trips(build, cell, cloud, np.flatnonzero(some), count, reach) for some, count in kinds
        ]
        trips = Section({name: packs.joined(parts, name) for name in parts[0].arrays})
    report = Section(meta={"asking": int(asks.sum())})
    kept = {"lists": section(index=index, distance=distance)}
    if travel == "in waves":
        return Outcome(report, kept | {"trips": trips})
    points = None if travel == "by name" else cloud.points
    return Outcome(report, kept, _mail(points, int(first), distance, trips.arrays))


def send_cell(build: Build, cell: int, hosts: range) -> Outcome:
    """Send the nodes that visit some of the cells, which are numbered from the first of those."""
    trips = build.kept("visit", cell, "trips")
    chosen = np.flatnonzero((trips["to"] >= hosts.start) & (trips["to"] < hosts.stop))
    some = {name: values[chosen] for name, values in trips.arrays.items()}
    some["to"] -= hosts.start
    cloud, lists = read_points(build.graph, cell, build.space()), build.kept("visit", cell, "lists")
    return Outcome(mail=_mail(cloud.points, build.starts()[cell], lists["distance"], some))


def _trips(
    build: Build, cell: int, cloud: Cloud, asking: Array, visits: int, reach: float | None
) -> Section:
    """The node `who[i]` goes to the leaf `leaves[i]` of the cell `to[i]`."""
    atlas, near = build.atlas(), build.kept("settle", cell, "near")["leaves"][asking]
    cloud = cloud if len(asking) == len(cloud) else cloud.take(asking)
    if reach is not None:
        chosen = np.where(atlas.remoteness(cloud, near) <= reach, near, -1)
    else:
        chosen = near[:, :visits] if visits <= near.shape[1] else atlas.nearest(cloud, visits)
    goes = chosen >= 0
    if not build.old:  # a node has met the nearest leaves of its own cell
        for met in near[:, :GUESSED_LEAVES].T:
            goes &= chosen != np.where(atlas.cell_of(met) == cell, met, -1)[:, None]
    who, leaf = asking.astype(np.int32).repeat(goes.sum(axis=1)), chosen[goes]
    to = atlas.cell_of(leaf)
    return section(who=who, to=to, leaves=leaf - atlas.first_leaf.astype(np.int32).take(to))


def _mail(
    points: Array | None, first: int, distance: Array, trips: Mapping[str, Array]
) -> dict[str, Mail]:
    """A node goes to a cell once for all its leaves there, with a distance to beat."""
    who, to, mail = trips["who"], trips["to"], {}
    names = np.arange(first, first + len(distance), dtype=np.int32)
    if "leaves" in trips:
        mail["visits"] = Mail(to, {"names": names[who], "leaves": trips["leaves"]})
    pairs = np.sort(to.astype(np.int64) * len(distance) + who)
    to, who = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(len(distance), 1))
    columns = {"names": names, "bounds": distance[:, -1].copy()}
    columns |= {} if points is None else {"points": points}
    return mail | {"guests": Mail(to, columns, who)}


def _inherit(build: Build, cell: int, index: Array, distance: Array) -> Array:
    """Merge the old lists into these. Returns the nodes that are new or lost a neighbour."""
    assert build.old is not None
    starts, old_starts = build.starts(), build.posted("old")["starts"]
    before = build.kept("settle", cell, "before")["nodes"]
    stays = np.flatnonzero(before >= 0)
    old = graphs.read_part(build.old, "lists", cell)
    names = old["nodes"][before[stays]]
    listed, renamed = np.flatnonzero(names >= 0), np.full(names.size, -1, np.int32)
    wanted = names.ravel()[listed]
    for other, places in enumerate(group_by(cell_of(wanted, old_starts), len(starts) - 1)):
        if len(places):
            was = build.kept("settle", other, "before")["nodes"]
            now = np.full(old_starts[other + 1] - old_starts[other] + 1, -1, np.int32)
            now[was] = starts[other] + np.arange(len(was))  # new nodes land in the spare last place
            renamed[listed[places]] = now[wanted[places] - old_starts[other]]
    renamed = renamed.reshape(names.shape)
    search.merge_lists(index, distance, stays, renamed, old["distances"][before[stays]])
    asks = before < 0
    asks[stays] = ((renamed < 0) & (names >= 0)).any(axis=1)
    return asks


def host_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Compare the guests with the leaves that they came for, and send home what they found."""
    lists, mail = build.kept("visit", cell, "lists"), inbox.read()
    if not mail:
        return Outcome(kept={"lists": lists})
    space, starts, arrived = build.space(), build.starts(), mail["guests"]
    cloud = read_points(build.graph, cell, space)
    names = np.arange(starts[cell], starts[cell + 1], dtype=np.int32)
    hosts = Side(cloud, names, lists["index"].copy(), lists["distance"].copy())
    if "points" not in arrived:
        arrived["points"] = fetch_points(build.graph, starts, arrived["names"], cloud.points)
    guests = Side.empty(
        space.cloud(arrived["points"]), build.list_length, arrived["names"], arrived["bounds"]
    )
    # A list's own last neighbour may tie with a new one, which wins if its name is lower.
    np.nextafter(guests.distance, np.inf, out=guests.distance)
    if build.exact:
        meet_all(guests, hosts)
    else:
        who = np.searchsorted(guests.names, mail["visits"]["names"])
        cut = read_leaves(build.graph, cell)
        meet_leaves(guests, hosts, cut, who, mail["visits"]["leaves"], mutual=True)
    guest, slot = np.nonzero(guests.index >= 0)
    found = {
        "names": guests.names[guest],
        "found": guests.index[guest, slot],
        "distance": guests.distance[guest, slot],
    }
    kept = {"lists": packs.section(index=hosts.index, distance=hosts.distance)}
    return Outcome(kept=kept, mail={"found": Mail(cell_of(guests.names, starts)[guest], found)})

"""A few nodes' true neighbours, which say how many leaves to visit, and what that has found."""

from dataclasses import dataclass, fields

import numpy as np

from l1dist.neighbors import leaves, search
from l1dist.neighbors.clouds import Cloud, Side, meet_all
from l1dist.neighbors.index.context import Build, read_points
from l1dist.neighbors.leaves import Atlas
from l1dist.runtime.tasks import Outcome
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

# Without `--recall`: labels hardly improve beyond the first, and the second is taken where cheap.
RECALL, CHEAP_RECALL = 0.9, 0.995
# Cheap is so many leaves a node, or so many multiplications in all. Rows without structure would
# need nearly all leaves, so they get a bounded number and a warning.
CHEAP_VISITS, CHEAP_WORK, USUAL_MOST = 6, 6e10, 64
# No `--recall` buys more leaves than this.
MOST_VISITS = 256
# A row that joins later is visited by nobody, so it aims this high by itself.
RECALL_ALONE = 0.95


@dataclass(frozen=True)
class Truth:
    """The probes' true neighbours as pairs, in order of probe."""

    probe: Array
    node: Array
    distance: Array

    @classmethod
    def of(cls, reports: list[Section], k: int) -> "Truth":
        probe, distance = joined(reports, "probe"), joined(reports, "distance")
        order = np.lexsort((distance, probe))
        best = order[np.arange(len(order)) - np.searchsorted(probe[order], probe[order]) < k]
        return cls(*(joined(reports, field.name)[best] for field in fields(cls)))

    def recall(self, probe: Array, found: Array) -> float:
        """`found` has the distances in the list of each of `probe`."""
        truth = np.full((probe.max() + 1, found.shape[1]), np.inf, np.float32)
        slot = np.arange(len(self.probe)) - np.searchsorted(self.probe, self.probe)
        truth[self.probe, slot] = self.distance
        return search.recall(found, truth[probe])


def visits(
    ranks: list[Section], recall: float | None, survival: float, work: int
) -> dict[str, float]:
    """How many leaves the nodes of a build visit, and how many a row that comes `alone` does.

    With a `reach`, nodes visit those leaves of a short list that are no more remote than that.
    `work` is rows × dimensions; `survival` the share of neighbours that rounding keeps.
    """
    either, aim = joined(ranks, "either"), (recall or RECALL) / survival
    cheap = max(CHEAP_VISITS, int(CHEAP_WORK / work / leaves.LEAF_ROWS))
    count = min(_needed(either, aim), MOST_VISITS if recall else USUAL_MOST)
    reach = _quantile(joined(ranks, "reach"), aim) if count > cheap else np.inf
    if recall is None:
        count = max(count, min(cheap, _needed(either, CHEAP_RECALL), USUAL_MOST))
    alone = min(_needed(joined(ranks, "forward"), RECALL_ALONE), USUAL_MOST)
    return {"visits": count, "alone": max(count, alone)} | (
        {"reach": reach} if reach < np.inf else {}
    )


def _quantile(needs: Array, share: float) -> float:
    return float(np.quantile(needs, min(share, 1), method="higher"))


def _needed(needs: Array, share: float) -> int:
    return max(1, int(_quantile(needs, share)))


def probe_cell(build: Build, cell: int) -> Outcome:
    """Compare the probes with all of the cell's nodes."""
    probes, starts, k = build.posted("probes"), build.starts(), build.neighbors
    cloud = read_points(build.graph, cell, build.space())
    names, bound = starts[probes["cells"]] + probes["nodes"], probes["distance"][:, k - 1]
    guests = Side.empty(cloud.like(probes["points"]), k, names, bound * np.float32(1 + 1e-5))
    meet_all(guests, Side.numbered(cloud, first=starts[cell]), sift=True)
    listed = guests.index >= 0
    probe = np.nonzero(listed)[0].astype(np.int32)
    return Outcome(
        section(probe=probe, node=guests.index[listed], distance=guests.distance[listed])
    )


def rank_cell(build: Build, cell: int, probe: Array, node: Array, most: int) -> Outcome:
    """How many visits, up to `most`, it takes each `probe` to meet its neighbour `node` here.

    That is `forward` if only the probe goes visiting, and `either` if both do. `reach` is how
    remote a leaf one of them must visit.
    """
    atlas, probes, node = build.atlas(), build.posted("probes"), node - build.starts()[cell]
    cloud = read_points(build.graph, cell, build.space())
    homes = build.kept("settle", cell, "near")["leaves"][node, 0]
    forward = _rank(atlas, cloud.like(probes["points"]), probe, homes, most)
    back = _rank(atlas, cloud, node, probes["leaves"][probe], most)
    has_met = (probes["cells"][probe] == cell) & (probes["index"][probe] == node[:, None]).any(1)
    either, reach = np.where(has_met, 0, np.minimum(forward, back))
    return Outcome(section(forward=forward[0], either=either, reach=reach))


def _rank(atlas: Atlas, cloud: Cloud, points: Array, leaf: Array, most: int) -> Array:
    """How many leaves each of `points` must visit to come to its `leaf`, and how remote that is."""
    rank, reach = np.full(len(points), most), np.full(len(points), np.inf)
    left, shortest = np.arange(len(points)), 1
    for count in (atlas.short, most):
        distinct, place = np.unique(points[left], return_inverse=True)
        near = atlas.nearest(some := cloud.take(distinct), count)
        found, slot = np.nonzero(near[place] == leaf[left, None])
        rank[left[found]] = np.maximum(slot + 1, shortest)
        if shortest == 1:
            reach[found] = atlas.remoteness(some, near)[place[found], slot]
        left, shortest = np.delete(left, found), count + 1
    return np.array([rank, reach], np.float32)

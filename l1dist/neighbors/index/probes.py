"""A few nodes' true neighbours, which say how many leaves to visit, and what that has found."""

from dataclasses import dataclass, fields

import numpy as np

from l1dist.neighbors import leaves, search
from l1dist.neighbors.clouds import Cloud, Side, meet_all
from l1dist.neighbors.index.context import Build, read_points
from l1dist.neighbors.leaves import Atlas
from l1dist.runtime.tasks import Outcome
from l1dist.store.packs import Section, joined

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
    """The probes' true neighbours as pairs, and how many visits each pair needs to meet."""

    probe: Array
    distance: Array
    forward: Array  # if only the probe goes visiting
    either: Array  # if both do; 0 if they have met already

    @classmethod
    def of(cls, reports: list[Section], k: int) -> "Truth":
        probe, distance = joined(reports, "probe"), joined(reports, "distance")
        order = np.lexsort((distance, probe))
        best = order[np.arange(len(order)) - np.searchsorted(probe[order], probe[order]) < k]
        return cls(*(joined(reports, field.name)[best] for field in fields(cls)))

    def visits(self, recall: float | None, survival: float, work: int) -> int:
        """`work` is rows × dimensions; `survival` the share of neighbours that rounding keeps."""
        if recall is not None:
            return min(_needed(self.either, recall / survival), MOST_VISITS)
        cheap = max(CHEAP_VISITS, int(CHEAP_WORK / work / leaves.LEAF_ROWS))
        visits = max(
            _needed(self.either, RECALL / survival), min(cheap, _needed(self.either, CHEAP_RECALL))
        )
        return min(visits, USUAL_MOST)

    def visits_alone(self, visits: int) -> int:
        return max(visits, min(_needed(self.forward, RECALL_ALONE), USUAL_MOST))

    def recall(self, probe: Array, found: Array) -> float:
        """`found` has the distances in the list of each of `probe`."""
        truth = np.full((probe.max() + 1, found.shape[1]), np.inf, np.float32)
        slot = np.arange(len(self.probe)) - np.searchsorted(self.probe, self.probe)
        truth[self.probe, slot] = self.distance
        return search.recall(found, truth[probe])


def _needed(needs: Array, share: float) -> int:
    return max(1, int(np.quantile(needs, min(share, 1), method="higher")))


def probe_cell(build: Build, cell: int) -> Outcome:
    """Compare the probes with all of the cell's nodes."""
    atlas, probes, starts, k = (
        build.atlas(),
        build.posted("probes"),
        build.starts(),
        build.neighbors,
    )
    cloud = read_points(build.graph, cell, build.space())
    names, bound = starts[probes["cells"]] + probes["nodes"], probes["distance"][:, k - 1]
    guests = Side.empty(cloud.like(probes["points"]), k, names, bound * np.float32(1 + 1e-5))
    meet_all(guests, Side.numbered(cloud, first=starts[cell]), sift=True)
    probe, slot = np.nonzero(guests.index >= 0)
    found = {"probe": probe.astype(np.int32), "distance": guests.distance[probe, slot]}
    if build.old:  # an update keeps its visits
        unasked = np.zeros(len(probe), np.int16)
        return Outcome(Section(found | {"forward": unasked, "either": unasked}))
    node = guests.index[probe, slot] - starts[cell]
    homes = build.kept("settle", cell, "near")["leaves"][node, 0]
    forward = _rank(atlas, guests.cloud, probe, homes)
    back = _rank(atlas, cloud, node, probes["leaves"][probe])
    is_listed = (probes["index"][probe] == node[:, None]).any(axis=1)
    has_met = (probes["cells"][probe] == cell) & is_listed
    found |= {"forward": forward, "either": np.where(has_met, 0, np.minimum(forward, back))}
    return Outcome(Section(found))


def _rank(atlas: Atlas, cloud: Cloud, points: Array, leaf: Array) -> Array:
    """How many leaves each of `points` must visit to come to its `leaf`."""
    rank, shortest = np.full(len(points), MOST_VISITS, np.int16), 1
    left = np.arange(len(points))
    for count in (atlas.short, MOST_VISITS):
        distinct, place = np.unique(points[left], return_inverse=True)
        hit = atlas.nearest(cloud.take(distinct), count)[place] == leaf[left, None]
        found = hit.any(axis=1)
        rank[left[found]] = np.maximum(hit[found].argmax(axis=1) + 1, shortest)
        left, shortest = left[~found], count + 1
    return rank

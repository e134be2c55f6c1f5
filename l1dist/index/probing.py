"""A few nodes' true neighbours, which say how far a search must reach and what it has found."""

import math
from dataclasses import dataclass

import numpy as np

from l1dist.index.build import Build, read_leaves, read_points
from l1dist.knn import leaves, search
from l1dist.knn.clouds import Side, meet_all
from l1dist.knn.leaves import gaps, margins
from l1dist.knn.weights import radius
from l1dist.runtime.tasks import Outcome
from l1dist.store.packs import Section, joined

Array = np.ndarray

# Without `--recall`: labels hardly improve beyond the first, and the second is taken where cheap.
RECALL, CHEAP_RECALL = 0.9, 0.995
# Cheap is so many leaves a node, or so many multiplications in all. Rows without structure would
# need nearly all leaves, so they get a bounded number and a warning.
CHEAP_VISITS, CHEAP_WORK, MOST_VISITS = 4, 2e11, 128
# A node chooses among this many times the leaves that one visits on average, and at least so many.
CHOICE, LEAST_CHOICE = 24, 64
# A row that joins later is visited by nobody, so it aims this high by itself.
RECALL_ALONE = 0.95
_MARGINS = np.geomspace(1e-3, 1e3, 140)


@dataclass(frozen=True)
class Reach:
    """Visit the leaves within this `margin`, `among` so many. That is `visits` on average."""

    margin: float
    among: int
    visits: float


@dataclass(frozen=True)
class Truth:
    """The probes' true neighbours as pairs, and the margins at which each pair meets."""

    probe: Array
    distance: Array
    forward: Array  # the probe's margin to its neighbour's leaf
    either: Array  # the lesser of both ways; −∞ if the pair has met already
    visits: Array  # a probe's mean count of leaves within each of `_MARGINS`

    @classmethod
    def of(cls, reports: list[Section], probes: int, k: int) -> "Truth":
        probe, distance = joined(reports, "probe"), joined(reports, "distance")
        order = np.lexsort((distance, probe))
        best = order[np.arange(len(order)) - np.searchsorted(probe[order], probe[order]) < k]
        columns = (
            joined(reports, name)[best] for name in ("probe", "distance", "forward", "either")
        )
        visits = np.cumsum(sum(report["leaves"] for report in reports)) / probes
        return cls(*columns, visits)  # type: ignore[call-arg]

    def reach(self, recall: float | None, survival: float, work: int) -> Reach:
        """`work` is rows × dimensions; `survival` the share of neighbours that rounding keeps."""
        margin = self._needed(self.either, (recall or RECALL) / survival)
        if recall is None:
            cheap = self._bought(max(CHEAP_VISITS, CHEAP_WORK / work / leaves.LEAF_ROWS))
            margin = max(margin, min(cheap, self._needed(self.either, CHEAP_RECALL)))
            margin = min(margin, self._bought(MOST_VISITS))
        return self._reach(margin)

    def reach_alone(self, reach: Reach) -> Reach:
        needed = min(self._needed(self.forward, RECALL_ALONE), self._bought(MOST_VISITS))
        return self._reach(max(reach.margin, needed))

    def recall(self, probe: Array, found: Array) -> float:
        """`found` has the distances in the list of each of `probe`."""
        truth = np.full((probe.max() + 1, found.shape[1]), np.inf, np.float32)
        slot = np.arange(len(self.probe)) - np.searchsorted(self.probe, self.probe)
        truth[self.probe, slot] = self.distance
        return search.recall(found, truth[probe])

    def _needed(self, needs: Array, share: float) -> float:
        wanted = np.quantile(needs, min(share, 1), method="higher") if len(needs) else 0
        return float(np.clip(wanted, 0, _MARGINS[-1]))

    def _bought(self, visits: float) -> float:
        return float(_MARGINS[max(0, int((self.visits[:-1] <= visits).sum()) - 1)])

    def _reach(self, margin: float) -> Reach:
        visits = float(np.interp(margin, _MARGINS, self.visits[:-1]))
        return Reach(margin, max(LEAST_CHOICE, math.ceil(CHOICE * visits)), visits)


def probe_cell(build: Build, cell: int) -> Outcome:
    """Compare the probes with all of the cell's nodes."""
    space, probes, starts = build.space(), build.posted("probes"), build.starts()
    cloud, cut = read_points(build.graph, cell, space), read_leaves(build.graph, cell, space)
    names, k = starts[probes["cells"]] + probes["nodes"], build.neighbors
    bound = probes["distance"][:, k - 1] * np.float32(1 + 1e-5)
    guests = Side.empty(space.cloud(probes["points"]), k, names, bound)
    meet_all(guests, Side.numbered(cloud, first=starts[cell]))
    probe, slot = np.nonzero(guests.index >= 0)
    node = guests.index[probe, slot] - starts[cell]

    X, Y, centres = probes["points"], cloud.points[node], cut.centres.points
    home, theirs = gaps(X, probes["centres"]), centres[cut.of_point[node]]
    forward = margins(gaps(X[probe], theirs), home[probe], probes["radii"][probe])
    radii = radius(build.kept("settle", cell, "lists")["distance"][node])
    back = margins(gaps(Y, probes["centres"][probe]), gaps(Y, theirs), radii)
    has_met = (probes["cells"][probe] == cell) & (probes["index"][probe] == node[:, None]).any(
        axis=1
    )
    away = guests.cloud.distances(np.arange(len(X)), cut.centres, np.arange(len(centres)))
    within = np.searchsorted(_MARGINS, margins(away, home[:, None], probes["radii"][:, None]))
    found = {
        "probe": probe.astype(np.int32),
        "distance": guests.distance[probe, slot],
        "forward": forward,
        "either": np.where(has_met, -np.inf, np.minimum(forward, back)),
        "leaves": np.bincount(within.ravel(), minlength=len(_MARGINS) + 1).astype(np.int32),
    }
    return Outcome(Section(found))

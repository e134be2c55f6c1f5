"""Points in float32 or in 8 bits behind one interface, and filling their neighbour lists."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from l1dist.linalg.partition import offsets
from l1dist.neighbors import eight_bit, search

Array = np.ndarray

# Float points of fewer dimensions are sifted by rough copies. Wider ones are float only because 8
# bits do not tell their neighbours apart.
SIFTED_WIDTH = 96
# Among fewer points than this, sifting saves nothing.
SIFTED_POINTS = 128


@dataclass(frozen=True)
class Cloud:
    """Some points. `scale` is `eight_bit.rough_scale`'s for 8-bit ones, and 0 for float32."""

    points: Array
    scale: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", np.require(self.points, None, ["C", "W"]))

    def __len__(self) -> int:
        return len(self.points)

    @property
    def siftable(self) -> bool:
        return self.points.shape[1] < SIFTED_WIDTH and len(self) >= SIFTED_POINTS

    @cached_property
    def frame(self) -> tuple[Array, float]:
        """The origin and scale of the rough copies of these points, and of those that meet them."""
        if self.scale:
            return np.zeros(self.points.shape[1]), self.scale
        return eight_bit.frame(self.points)

    @cached_property
    def rough(self) -> eight_bit.Rough:
        return eight_bit.roughen(self.points, *self.frame)

    def rough_for(self, hosts: "Cloud") -> eight_bit.Rough:
        same = self.scale or self is hosts
        return self.rough if same else eight_bit.roughen(self.points, *hosts.frame)

    def like(self, values: Array) -> "Cloud":
        """Other points of the same space, such as means, in the same type."""
        rounded = np.rint(values) if self.scale and values.dtype.kind == "f" else values
        return Cloud(rounded.astype(self.points.dtype, copy=False), self.scale)

    def take(self, chosen: Array) -> "Cloud":
        return Cloud(self.points.take(chosen, axis=0), self.scale)


@dataclass(frozen=True)
class Side:
    """Points with their names and lists; see `search`. Lists hold names, and never their own."""

    cloud: Cloud
    names: Array
    index: Array
    distance: Array

    @classmethod
    def empty(
        cls, cloud: Cloud, k: int, names: Array | None = None, bound: Array | None = None
    ) -> "Side":
        """With a `bound` for each, the lists take nothing that is farther."""
        index, distance = search.empty_lists(len(cloud), k)
        if bound is not None:
            distance[:] = bound[:, None]
        names = np.full(len(cloud), -1) if names is None else names
        return cls(cloud, np.array(names, np.int32), index, distance)

    @classmethod
    def numbered(cls, cloud: Cloud, k: int = 1, first: int = 0) -> "Side":
        return cls.empty(cloud, k, first + np.arange(len(cloud)))


def meet(
    guests: Side,
    hosts: Side,
    asking: Array,
    runs: Array,
    *,
    mutual: bool = False,
    sift: bool = False,
) -> None:
    """For each run (a, b, c, d), offer the guests `asking[a:b]` the hosts c to d.

    If it is `mutual`, the hosts are offered the guests too. With `sift`, float points may lose a
    rare neighbour for speed, as 8-bit ones always may.
    """
    asking, runs = (np.require(given, np.int64, ["C", "W"]) for given in (asking, runs))
    if hosts.cloud.scale or (sift and hosts.cloud.siftable):
        one, other = (
            (
                eight_bit.Lists(side.cloud.points, side.names, side.index, side.distance),
                side.cloud.rough_for(hosts.cloud),
            )
            for side in (guests, hosts)
        )
        eight_bit.meet(*one, *other, asking, runs, mutual)
        return
    pairs = [(asking[a:b], np.arange(c, d)) for a, b, c, d in runs.tolist()]
    _offer(guests, hosts, pairs)
    if mutual:
        _offer(hosts, guests, [pair[::-1] for pair in pairs])


def _offer(to: Side, of: Side, pairs: list[tuple[Array, Array]]) -> None:
    search.compare(
        to.cloud.points, of.cloud.points, pairs, to.names, of.names, to.index, to.distance
    )


def meet_all(guests: Side, hosts: Side, *, sift: bool = False) -> None:
    """Offer every guest every host."""
    step = max(256, (1 << 17) // hosts.cloud.points.shape[1])  # of hosts that stay in cache
    count = len(hosts.cloud)
    step = step if hosts.cloud.scale or (sift and hosts.cloud.siftable) else count + 1
    runs = [(0, len(guests.cloud), c, min(c + step, count)) for c in range(0, count, step)]
    meet(guests, hosts, np.arange(len(guests.cloud)), np.reshape(runs, (-1, 4)), sift=sift)


def meet_leaves(
    guests: Side,
    hosts: Side,
    starts: Array,
    who: Array,
    leaf: Array,
    *,
    mutual: bool = False,
    sift: bool = True,
) -> None:
    """The guest `who[i]` visits the hosts of `leaf[i]`, which begin at `starts[leaf[i]]`."""
    meet(guests, hosts, *_runs(starts, who, leaf), mutual=mutual, sift=sift)


def _runs(starts: Array, who: Array, leaf: Array) -> tuple[Array, Array]:
    order = np.argsort(leaf.astype(np.uint16) if len(starts) <= 2**16 else leaf, kind="stable")
    ends = offsets(np.bincount(leaf, minlength=len(starts) - 1))
    runs = np.column_stack([ends[:-1], ends[1:], starts[:-1], starts[1:]])
    return who[order].astype(np.int64, copy=False), runs[ends[:-1] < ends[1:]]


def roughly_nearest(queries: Cloud, points: Cloud, starts: Array, groups: Array, k: int) -> Array:
    """About the k nearest points to each query, among its `groups`, which begin at `starts`."""

    def meeting(groups: Array) -> tuple[Array, Array]:
        return _runs(starts, np.nonzero(groups >= 0)[0], groups[groups >= 0])

    if points.scale:
        return eight_bit.ranked(queries.rough, points.rough, *meeting(groups), k)
    guests, hosts = Side.empty(queries, k), Side.numbered(points)
    # After a query's first group, which should be its nearest, few points enter its list.
    for some in np.hsplit(groups, [1]):
        meet(guests, hosts, *meeting(some), sift=True)
    return guests.index


def nearest(queries: Cloud, points: Cloud, k: int) -> tuple[Array, Array]:
    """The positions of the k nearest `points` to each query, and their squared distances."""
    guests = Side.empty(queries, min(k, len(points)))
    meet_all(guests, Side.numbered(points))
    return guests.index, guests.distance

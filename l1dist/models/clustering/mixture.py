"""A Gaussian mixture as the clustering, for data of few dimensions that really is one.

Where clusters overlap, the cheapest cut of the graph wanders through chance gaps between the rows,
and the cut score also prefers even sizes. A mixture draws the best boundaries there, but is useless
on other shapes. So it is taken only if both the graph and the density bear it out.
"""

from functools import partial

import numpy as np

from l1dist.models.clustering import counting, gaussians, kmeans, tree
from l1dist.models.clustering.coarse import CoarseGraph
from l1dist.models.clustering.gaussians import FittedRows, GaussianMixture, MixtureFit
from l1dist.models.clustering.merit import cut_score_after_votes
from l1dist.models.clustering.space import SearchSpace
from l1dist.models.problem import Nodes

Array = np.ndarray

# A mixture is fitted in this many leading coordinates, and for at most this many clusters.
COORDINATES = 16
MOST_CLUSTERS = 100
# One of the starts is the graph's clusters, one is merged from small clusters, and this many are
# those of k-means.
K_MEANS_STARTS = 2
# The finer mixture has this many components for each cluster, and at least the second value.
FINER = 4
FEWEST_FINER = 24
# The data is no mixture of k Gaussians if the finer one gains this much log-likelihood a row. That
# is measured in a few leading coordinates, as more would need too many rows to fit the finer one.
MOST_MISFIT = 0.1
MISFIT_COORDINATES = 4
# In the plane, chance gaps and even sizes can put the graph's cut score this far below that of the
# true clusters. With more dimensions that falls in proportion.
CHANCE_GAIN = 1.5


def borne_out(
    space: SearchSpace, k: int, of_graph: Array, dimensions: float
) -> GaussianMixture | None:
    """Return a mixture of k Gaussians if it describes the data, and otherwise None.

    `of_graph` are the coarse graph's own k clusters. This does not communicate.
    """
    assert space.coordinates is not None
    rows = FittedRows(space.coordinates.sample[:, :COORDINATES].astype(float))
    parts = max(FINER * k, FEWEST_FINER)
    if k > MOST_CLUSTERS or len(rows.X) < 2 * parts:
        return None
    random = np.random.default_rng(space.seed)
    seeds = kmeans.nearest(rows.X, kmeans.seeds(rows.X, parts, random))
    finer = gaussians.fit(rows, seeds, parts, spherical=True, steps=3)
    graph_start = of_graph[space.of_sample]
    spherical = _best_spherical(space, rows, k, graph_start, finer.mixture, random)
    starts = [spherical.labels, graph_start]

    # The density bears the mixture out if many more Gaussians would fit it little better.
    leading = FittedRows(rows.X[:, :MISFIT_COORDINATES])
    with_k = max(_best_aic(leading, start, k) for start in starts)
    if _best_aic(leading, finer.labels, parts) - with_k > MOST_MISFIT:
        return None

    shaped = [gaussians.fit(rows, start, k, spherical=False) for start in starts]
    best = max(spherical, *shaped, key=lambda each: each.bic).mixture

    # The graph bears it out if its boundaries cut little more than the graph's own.
    labels = best.labels(space.graph.Z)
    if len(np.unique(labels)) < k:
        return None
    own_score = cut_score_after_votes(space.graph, of_graph)
    allowance = CHANCE_GAIN * min(1, 2 / dimensions)
    if cut_score_after_votes(space.graph, labels) > own_score + allowance:
        return None
    return best


def on_full_graph(nodes: Nodes, space: SearchSpace, mixture: GaussianMixture) -> Array:
    """Return each local node's most probable component. None is left empty. Communicates."""
    assert space.coordinates is not None
    labels = np.empty(nodes.graph.n, np.int32)
    for block, X in space.coordinates.points.blocks():
        labels[block] = mixture.labels(space.coordinates.basis(X))
    of_coarse_node = mixture.labels(space.graph.Z)[space.of_node]
    at_least_one = np.ones(len(mixture.means))
    return counting.keeping_sizes(
        nodes.graph.comm, nodes.rows, of_coarse_node, labels, at_least_one
    )


def _best_spherical(
    space: SearchSpace,
    rows: FittedRows,
    k: int,
    graph_start: Array,
    finer: GaussianMixture,
    random: np.random.Generator,
) -> MixtureFit:
    """Return the best mixture of k round Gaussians, from several starts."""
    starts = [graph_start]
    for _ in range(K_MEANS_STARTS):
        starts.append(kmeans.nearest(rows.X, kmeans.fit(rows.X, k, random)))
    fits = [gaussians.fit(rows, start, k, spherical=True) for start in starts]

    # Those starts seldom give a small cluster a component beside a large one. This one does.
    variance = min(each.mixture.variance for each in fits)
    graph = space.graph.with_features(space.graph.Z[:, :COORDINATES])
    parts = np.unique(finer.labels(graph.Z), return_inverse=True)[1]
    merged = tree.merge_clusters(graph, parts, k, partial(_likelihood_lost, variance=variance))
    fits.append(gaussians.fit(rows, merged[space.of_sample], k, spherical=True))
    return max(fits, key=lambda each: each.likelihood)


def _best_aic(rows: FittedRows, labels: Array, k: int) -> float:
    """Return how well k Gaussians, round or not, would fit new rows, starting from `labels`."""
    return max(gaussians.fit(rows, labels, k, spherical=x, steps=10).aic for x in (True, False))


def _likelihood_lost(graph: CoarseGraph, a: Array, b: Array, link: Array, variance: float) -> Array:
    """Return the log-likelihood that round Gaussians lose by merging each node a[i] with b[i].

    That is Ward's cost, less the entropy that the two labels no longer need.
    """
    m = graph.count[a]
    n = graph.count[b]
    ward = np.square(graph.Z[a] - graph.Z[b]).sum(axis=1) * m * n / (m + n)
    entropy = m * np.log1p(n / m) + n * np.log1p(m / n)
    return ward / (2 * variance) - entropy

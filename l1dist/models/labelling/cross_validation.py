"""Fitting the experts without one fold of the labels, and asking them about that fold.

It runs on the core, so nothing here communicates.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import ensemble, evidence, likelihood
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.ensemble import CoreFit
from l1dist.models.labelling.evidence import SHARPNESS, softmax
from l1dist.models.labelling.folds import Labels
from l1dist.models.labelling.likelihood import Comparison
from l1dist.models.problem import Problem, State, run_to_end
from l1dist.models.rows import uniform

Array = np.ndarray

# The classes' shares are estimated from about this many unlabelled nodes, or four for each class.
UNLABELLED_SAMPLE = 4_096


@dataclass(frozen=True)
class Terms:
    """Every term of the blend on some nodes."""

    shortlist: Shortlist
    evidence: Array  # node × slot × term, in the order of `ensemble.terms`

    @classmethod
    def at(cls, nodes: Array, shortlist: Shortlist, found: dict[str, Array]) -> "Terms":
        """Take the terms at some nodes. One that the job does not have is 0."""
        absent = np.zeros((len(nodes), shortlist.width), np.float32)
        blocks = [found[name][nodes] if name in found else absent for name in ensemble.terms()]
        return cls(shortlist[nodes], np.stack(blocks, axis=2))

    @classmethod
    def joined(cls, parts: list["Terms"]) -> "Terms":
        shortlist = parts[0].shortlist
        if shortlist.ids is not None:
            ids = [part.shortlist.classes(len(part.evidence)) for part in parts]
            shortlist = Shortlist(shortlist.c, np.vstack(ids))
        return cls(shortlist, np.concatenate([part.evidence for part in parts]))

    def where(self, mask: Array) -> "Terms":
        return Terms(self.shortlist[mask], self.evidence[mask])

    def probabilities(self, weights: dict[str, float], offsets: Array) -> Array:
        """Return the blend's probabilities, given the terms' weights and the classes' offsets."""
        ordered = np.array([weights[name] for name in ensemble.terms()], np.float32)
        return softmax(self.evidence @ ordered + self.shortlist.by_slot(offsets))


@dataclass(frozen=True)
class Fold:
    """What the experts say when they have not seen one fold's labels."""

    places: Array  # of the held-out labels among all the labels
    held: Terms  # on the nodes of those labels
    compared: Comparison  # the same, beside a sample of the unlisted classes
    unlabelled: Terms  # on a sample of the unlabelled nodes
    unlabelled_rows: Array  # how many rows each of those stands for
    graph_cut: float  # the weight of the edges that the graph's own borders cut
    cloud_cut: float  # and that the clouds' straight borders cut
    cloud_misses: float  # the share of the training labels that the clouds miss, less the kernel's
    classes: Array  # a first guess for each of the core's nodes


def hold_out(fold: int, core: Core, tau: float, graph_size: int, problem: Problem) -> Fold:
    """Fit the experts on the other folds, and return what they say."""
    nodes = core.nodes
    graph = nodes.graph
    labels = core.labels
    training = labels.without(fold)
    places = np.flatnonzero(labels.fold == fold)
    fitted = ensemble.fit(core, training, tau, graph_size)
    shortlist = fitted.shortlist
    found = fitted.evidence

    classes = shortlist.best(found["graph"])
    graph_cut = 0.0
    cloud_cut = 0.0
    cloud_misses = 0.0
    if nodes.points is None:  # nothing can be said where no other label reaches
        reached = np.isin(nodes.component, nodes.component[training.nodes])
        places = places[reached[labels.nodes[places]]]
    else:
        graph_cut = graph.cut(classes)
        averaged = shortlist.on(graph).walk(softmax(SHARPNESS * found["clouds"]), 1)
        cloud_cut = graph.cut(shortlist.best(averaged))
        classes = shortlist.best(found["clouds"])
        by_kernel = shortlist.best(found["kernel"])
        cloud_misses = np.mean(classes[training.nodes] != training.codes)
        cloud_misses -= np.mean(by_kernel[training.nodes] != training.codes)

    smoothed = []
    if len(places):
        smoothed = [each for each in fitted.ensemble.experts if each.l1_fidelity is not None]
    run_to_end(ensemble.add_terms(found, smoothed, nodes, shortlist, training, problem, State()))

    held = Terms.at(labels.nodes[places], shortlist, found)
    free = np.setdiff1d(np.arange(graph.n), labels.nodes)
    wanted = max(UNLABELLED_SAMPLE, 4 * labels.c)
    free = free[uniform(nodes.first[free], fold) * len(free) < wanted]
    return Fold(
        places=places,
        held=held,
        compared=_compared(core, fitted, training, labels.where(places), held),
        unlabelled=Terms.at(free, shortlist, found),
        unlabelled_rows=nodes.rows[free],
        graph_cut=graph_cut,
        cloud_cut=cloud_cut,
        cloud_misses=cloud_misses,
        classes=classes,
    )


def _compared(
    core: Core, fitted: CoreFit, training: Labels, held: Labels, terms: Terms
) -> Comparison:
    """Return the held-out labels beside their nodes' listed classes and a sample of the others."""
    listed = terms.shortlist
    if listed.ids is None:
        return Comparison.of(listed, listed.width, terms.evidence, held.codes)

    # What came through the graph knows only the listed classes, so the others count as the last.
    names = ensemble.terms()
    unlisted = likelihood.unlisted_sample(listed, held.codes)
    last = np.repeat(terms.evidence.min(axis=1, keepdims=True), unlisted.width, axis=1)
    last[..., names.index(ensemble.COUNTS)] = unlisted.by_slot(evidence.of_counts(training.counts))
    slots = Shortlist(listed.c, np.hstack([listed.ids, unlisted.classes(len(held.codes))]))
    extended = np.concatenate([terms.evidence, last], axis=1)
    if core.nodes.points is not None:
        nearby = extended[..., names.index("graph")]
        scored = fitted.ensemble.evidence(slots, core.nodes.points.take(held.nodes), nearby)
        for name, Z in scored.items():
            extended[:, listed.width :, names.index(name)] = Z[:, listed.width :]
    return Comparison.of(slots, listed.width, extended, held.codes)

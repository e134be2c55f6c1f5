"""The tags of every node. Folds run on the core, and the graph is then solved once, on shards."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, logit

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import spread
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.evidence import SHARPNESS
from l1dist.models.labelling.folds import FEWEST_HELD, Labels
from l1dist.models.labelling.task import PREVIOUS_BONUS, LabelTask
from l1dist.models.problem import Pause, Problem, State, run_to_end
from l1dist.models.rows import ranked, uniform
from l1dist.models.tagging import blend, experts, sets
from l1dist.models.tagging.blend import TagBlend
from l1dist.models.tagging.experts import TagExperts

Array = np.ndarray

# A given set stands unless the log odds against it are more than this.
STANDING = 1.5
# The other rows must show a tag this often before they can speak against it.
FEWEST_AGAINST = 4
# A tag is suspect if its label is probably wrong, or if the other rows alone are this sure of that.
# Mere disagreement is no evidence: where F1 is modest, the model differs on most sets.
SURE_AGAINST = 0.8


@dataclass(frozen=True)
class HeldOutOdds:
    """The log odds of all shards' labelled rows when they were held out."""

    places: Array  # of those rows among the labels
    listed: Shortlist
    Z: Array


@dataclass(frozen=True)
class TagEstimate:
    """What the model makes of the labels. Blocks have a row for each node of this shard."""

    listed: Shortlist
    mask: Array  # the slots that are the node's tags
    P: Array  # the chance of each listed tag
    Q: Array  # the result's scores
    confidence: Array  # the chance that the node's whole set is right
    margin: Array  # how narrowly the closest of its tags was given or left out
    held: HeldOutOdds
    blend: TagBlend
    suspects: dict[str, Array]  # the table
    model: dict[str, Array]  # global, for predictions


@dataclass(frozen=True)
class _TagFold:
    """What the experts say of one fold's rows without having seen them."""

    places: Array  # of those rows among the labels
    ids: Array  # their listed tags
    terms: Array  # row × slot × term


@dataclass(frozen=True)
class _GivenTags:
    """This shard's labelled nodes, once their own tags are weighed against the other rows."""

    nodes: Array
    Z: Array  # their log odds
    mask: Array  # their tags
    suspects: dict[str, Array]  # the table, of all shards


def estimate(task: LabelTask) -> Generator[Pause, None, TagEstimate]:
    """Return the tags of each node of this shard. Communicates."""
    nodes = task.nodes
    core = task.core
    labels = task.labels
    graph = nodes.graph
    comm = graph.comm
    size = graph.n_global
    tau = spread.fading(np.array([len(labels.rows)]), size)

    # Cross-validation gives the terms' weights and the tags' thresholds.
    yield Pause("folds")
    jobs: list[partial] = [
        partial(_hold_out, fold, core, tau, size, task.problem) for fold in labels.folds
    ]
    *folds, trained = comm.each([*jobs, partial(TagExperts.fit, core, core.labels, size)])
    fitted, held = comm.once(partial(_fit, folds, labels, trained.prior))

    # The experts score every node, and a tag is given where its log odds pass its threshold.
    yield Pause("experts")
    found = yield from experts.evidence(
        nodes, task.levels, labels, trained, tau, task.problem, task.state
    )
    listed = found.listed
    Z = fitted.odds(trained.terms(found))
    margin = Z - listed.by_slot(fitted.thresholds)
    if task.previous is not None:
        before = task.previous.nodes
        as_sets = np.column_stack([task.previous.codes])  # it may have had one label a row
        margin[before] += PREVIOUS_BONUS * (sets.marks(listed[before], as_sets) - 0.5)
    mask = margin > 0
    margin = np.abs(margin).min(axis=1) / SHARPNESS
    confidence = fitted.confidence(Z, mask)
    sample = np.flatnonzero(uniform(nodes.first, 0) * size < 4096)
    sample_odds = comm.concatenate(Z[sample])

    own = _weigh_given_tags(task, listed, Z, held)
    Z[own.nodes] = own.Z
    mask[own.nodes] = own.mask
    confidence[own.nodes] = blend.jointly(own.Z, own.mask).clip(1e-6)

    # A new row has its neighbours' tags in place of the graph, so it gets weights of its own.
    vote = listed.on(graph).walk(mask.astype(np.float32), 1)[sample]
    as_new = trained.terms_of_new(listed[sample], found.kernel[sample], vote)
    sample_terms = comm.concatenate(np.stack(list(as_new), axis=2))
    for_new = comm.once(partial(fitted.imitated, sample_terms, sample_odds))
    model = trained.arrays() | vars(for_new)
    return TagEstimate(
        listed, mask, expit(Z), found.l1, confidence, margin, held, fitted, own.suspects, model
    )


def _hold_out(fold: int, core: Core, tau: float, graph_size: int, problem: Problem) -> _TagFold:
    """Fit the experts on the other folds, and return what they say of this one."""
    nodes = core.nodes
    labels = core.labels
    training = labels.without(fold)
    is_held = labels.fold == fold
    if nodes.points is None:  # nothing can be said where no other label reaches
        is_held &= np.isin(nodes.component[labels.nodes], nodes.component[training.nodes])
    places = np.flatnonzero(is_held)

    trained = TagExperts.fit(core, training, graph_size)
    steps = experts.evidence(nodes, core.levels, training, trained, tau, problem, State())
    found = run_to_end(steps).at(labels.nodes[places])
    terms = np.stack(list(trained.terms(found)), axis=2)
    return _TagFold(places, found.listed.classes(len(places)), terms)


def _fit(folds: list[_TagFold], labels: Labels, prior: Array) -> tuple[TagBlend, HeldOutOdds]:
    """Return the blend that best explains the held-out rows, and its log odds for them."""
    if sum(len(fold.places) for fold in folds) < FEWEST_HELD:
        no_tags = Shortlist(labels.c, np.zeros((0, 1), np.int32))
        nothing = HeldOutOdds(np.zeros(0, np.int32), no_tags, np.zeros((0, 1), np.float32))
        return TagBlend.default(labels.c), nothing
    places = np.concatenate([fold.places for fold in folds])
    ids = np.concatenate([fold.ids for fold in folds])
    terms = np.concatenate([fold.terms for fold in folds])
    listed = Shortlist(labels.c, np.ascontiguousarray(ids))
    fitted = TagBlend.fit(listed, terms, labels.codes[places], prior)
    return fitted, HeldOutOdds(places, listed, terms @ fitted.weights)


def _odds_without_own(task: LabelTask, listed: Shortlist, Z: Array, held: HeldOutOdds) -> Array:
    """Return the log odds of this shard's labelled rows, from their folds where they were held."""
    graph = task.nodes.graph
    at = task.labels.local(graph).nodes
    owned = task.labels.owned(graph)
    here = owned[held.places]
    lines = (np.cumsum(owned) - 1)[held.places[here]]
    odds = Z[at]
    # A tag that the fold did not list is as likely as the last that it did.
    last = held.Z[here].min(axis=1, keepdims=True)
    odds[lines] = last + listed[at[lines]].taken(held.listed[here], held.Z[here] - last)
    return odds


def _weigh_given_tags(
    task: LabelTask, of_nodes: Shortlist, Z: Array, held: HeldOutOdds
) -> _GivenTags:
    """Weigh each given or omitted tag against what the other rows say. Communicates."""
    graph = task.nodes.graph
    labels = task.labels
    c = labels.c
    mine = labels.local(graph)
    listed = of_nodes[mine.nodes]
    given = sets.marks(listed, mine.codes)
    outside = _odds_without_own(task, of_nodes, Z, held)

    # `doubt` is the chance that the label is wrong about a tag, either way.
    held_marks = sets.marks(held.listed, labels.codes[held.places])
    errors = graph.comm.once(partial(blend.error_rates, held.Z, held_marks, c))
    odds = errors.slope * outside + errors.offset
    doubt = expit(np.where(given, np.log(errors.false) - odds, np.log(errors.missing) + odds))
    # For ranking, a false tag is as likely as a missing one, but it could be any of the c.
    score = expit(np.where(given, -outside - np.log(c), outside))
    too_rare = given & (listed.by_slot(sets.counts(labels.codes, c)) <= FEWEST_AGAINST)
    doubt[too_rare] = doubt[too_rare].clip(max=blend.LEAST_ERROR)
    score[too_rare] = 0

    is_suspect = (doubt > 0.5) | (score > SURE_AGAINST)
    row, slot = np.nonzero(is_suspect & ~mine.verified[:, None])
    tag = listed.classes(len(odds))[row, slot]
    suspects = ranked(
        graph.comm,
        rows=mine.rows[row],
        given=np.where(given[row, slot], tag, -1),
        label=np.where(given[row, slot], -1, tag),
        confidence=doubt[row, slot].astype(np.float32),
        score=score[row, slot],
    )

    # Copies share a node, where each of their rows has a say.
    is_firm = mine.fidelity(task.problem.fidelity) >= 1
    doubt = np.where(is_firm[:, None], 1e-9, doubt.clip(1e-9, 1 - 1e-9))
    at, node = np.unique(mine.nodes, return_inverse=True)
    own = np.zeros((len(at), listed.width))
    np.add.at(own, node, np.where(given, -1, 1) * logit(doubt))
    standing = np.zeros_like(own)
    np.add.at(standing, node, np.where(given, STANDING, -STANDING))
    return _GivenTags(at, own, own + standing > 0, suspects)

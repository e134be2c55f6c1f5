"""The tags of every node. Folds run on the core, and the graph is then solved once, on shards."""

from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit, logit

from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import kernel, spread
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.experts import firmness
from l1dist.models.labelling.folds import FEWEST_HELD, Labels
from l1dist.models.labelling.model import LOYALTY
from l1dist.models.labelling.review import ranked
from l1dist.models.problem import Nodes, Pause, Problem, RowLabels, State
from l1dist.models.rows import uniform
from l1dist.models.tagging import blend, experts, sets
from l1dist.models.tagging.blend import Blend
from l1dist.models.tagging.experts import Lesson

Array = np.ndarray

# A given set stands unless the log odds against it are more than this.
STANDING = 1.5
# The other rows must show a tag this often before they can speak against it.
FEWEST_AGAINST = 4


@dataclass(frozen=True)
class Held:
    """Global: the log odds of the labelled rows at `places`, when they were held out."""

    places: Array
    listed: Shortlist
    Z: Array


@dataclass(frozen=True)
class Answer:
    listed: Shortlist
    mask: Array  # the slots that are the node's tags
    P: Array
    Q: Array
    confidence: Array
    held: Held
    blend: Blend
    suspects: dict[str, Array]
    model: dict[str, Array]


def answer(
    nodes: Nodes,
    levels: list[Level],
    core: Core,
    labels: Labels,
    before: RowLabels | None,
    problem: Problem,
    state: State,
) -> Generator[Pause, None, Answer]:
    """`before` has the previous result's sets. Communicates."""
    graph, comm, c, points = nodes.graph, nodes.graph.comm, labels.c, nodes.points
    tau = spread.fading(np.array([len(labels.rows)]), graph.n_global)
    landmarks = kernel.most_landmarks(graph.n_global, points.dimensions if points else 0, c)
    yield Pause("folds")
    jobs: list[partial] = [
        partial(_trial, core, fold, landmarks, tau, problem) for fold in labels.folds
    ]
    *tried, lesson = comm.each([*jobs, partial(Lesson.of, core, core.labels, landmarks)])
    ((fitted, held),) = comm.each([partial(_fit, tried, labels, lesson.prior)])
    yield Pause("experts")
    listed, K, G, Q = yield from experts.evidence(
        nodes, levels, labels, lesson, tau, problem, state
    )
    Z = fitted.odds(lesson.terms(listed, K, G, Q))
    del G
    margin = Z - listed.by_slot(fitted.thresholds)
    if before:
        margin[before.nodes] += LOYALTY * (sets.marks(listed[before.nodes], before.codes) - 0.5)
    mask = margin > 0
    confidence = fitted.confidence(Z, mask)
    some = np.flatnonzero(uniform(nodes.first, 0) * graph.n_global < 4096)
    seen = Z[some]

    at, own, stands, suspects = _weighed(nodes, labels, listed, Z, held, problem)
    Z[at], mask[at], confidence[at] = own, stands, blend.jointly(own, stands).clip(1e-6)
    # A new row has its neighbours' tags in place of the graph, so it gets weights of its own.
    V = listed.on(graph).walk(mask.astype(np.float32), 1)[some]
    E = np.stack(list(lesson.of_new(listed[some], K[some], V)), axis=2)
    (for_new,) = comm.each([partial(fitted.imitated, *map(comm.concatenate, (E, seen)))])
    model = lesson.arrays() | vars(for_new)
    return Answer(listed, mask, expit(Z), Q, confidence, held, fitted, suspects, model)


def _trial(core: Core, fold: int, landmarks: int, tau: float, problem: Problem) -> tuple:
    """The places of one fold's rows among the labels, their listed tags, and the terms of those."""
    nodes, labels, training = core.nodes, core.labels, core.labels.without(fold)
    reached = np.isin(nodes.component[labels.nodes], nodes.component[training.nodes])
    places = np.flatnonzero((labels.fold == fold) & (reached | bool(nodes.points)))
    lesson, at = Lesson.of(core, training, landmarks), labels.nodes[places]
    steps = experts.evidence(nodes, core.levels, training, lesson, tau, problem, State())
    try:
        while True:
            next(steps)
    except StopIteration as end:
        listed, *blocks = (part[at] for part in end.value)
    return places, listed.classes(len(at)), np.stack(list(lesson.terms(listed, *blocks)), axis=2)


def _fit(tried: list[tuple], labels: Labels, prior: Array) -> tuple[Blend, Held]:
    if sum(len(places) for places, *_ in tried) < FEWEST_HELD:
        none = np.zeros((0, 1), np.int32)
        return Blend.default(labels.c), Held(
            none[:, 0], Shortlist(labels.c, none), none.astype(np.float32)
        )
    places, ids, E = map(np.concatenate, zip(*tried, strict=True))
    listed = Shortlist(labels.c, np.ascontiguousarray(ids))
    fitted = Blend.fit(listed, E, labels.codes[places], prior)
    return fitted, Held(places, listed, E @ fitted.weights)


def _weighed(
    nodes: Nodes, labels: Labels, listed: Shortlist, Z: Array, held: Held, problem: Problem
) -> tuple[Array, Array, Array, dict[str, Array]]:
    """The labelled nodes, their log odds and masks given their own tags, and the suspects."""
    graph, c, mine = nodes.graph, labels.c, labels.local(nodes.graph)
    listed, outside, owned = listed[mine.nodes], Z[mine.nodes], labels.owned(graph)
    here, line = owned[held.places], (np.cumsum(owned) - 1)[held.places]
    # A tag that a trial did not list is as likely as the last that it did.
    last = held.Z[here].min(axis=1, keepdims=True)
    outside[line[here]] = last + listed[line[here]].taken(held.listed[here], held.Z[here] - last)

    marks = sets.marks(held.listed, labels.codes[held.places])
    ((slope, offset, false, missing),) = graph.comm.each([partial(blend.slips, held.Z, marks, c)])
    given, firm = sets.marks(listed, mine.codes), firmness(mine, problem) >= 1
    odds = slope * outside + offset
    doubt = expit(np.where(given, np.log(false) - odds, np.log(missing) + odds))
    # For ranking, a false tag is as likely as a missing one, but it could be any of the c.
    score = expit(np.where(given, -outside - np.log(c), outside))
    safe = given & (listed.by_slot(sets.counts(labels.codes, c)) <= FEWEST_AGAINST)
    doubt[safe], score[safe] = doubt[safe].clip(max=blend.SLIPS[0]), 0
    row, slot = np.nonzero((np.maximum(score, doubt) > 0.5) & ~mine.verified[:, None])
    tag, has = listed.classes(len(odds))[row, slot], given[row, slot]
    doubts = {"given": np.where(has, tag, -1), "label": np.where(has, -1, tag)}
    doubts |= {"confidence": doubt[row, slot].astype(np.float32), "score": score[row, slot]}

    # Copies share a node, where each of their rows has a say.
    doubt = np.where(firm[:, None], 1e-9, doubt.clip(1e-9, 1 - 1e-9))
    at, node = np.unique(mine.nodes, return_inverse=True)
    own, lean = np.zeros((2, len(at), listed.width))
    np.add.at(own, node, np.where(given, -1, 1) * logit(doubt))
    np.add.at(lean, node, np.where(given, STANDING, -STANDING))
    return at, own, own + lean > 0, ranked(graph.comm, rows=mine.rows[row], **doubts)

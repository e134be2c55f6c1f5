"""A multi-label job on one shard: set aside what nothing can tag, run the model, and review."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np
from scipy.special import expit

from l1dist.errors import InputError
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import groups, novelty, review
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import FEWEST_HELD, Labels
from l1dist.models.labelling.scope import Scope
from l1dist.models.problem import History, Known, Nodes, Pause, Problem, RowLabels, Solution, State
from l1dist.models.tagging import blend, model, sets
from l1dist.models.tagging.model import Answer

Array = np.ndarray

# The rows of a tag with fewer labels than this are dealt evenly round the folds.
RARE = 30


def tag(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """The labels in `known` have a set for each row."""
    given, c, history = known.given, problem.columns, state.history
    assert given is not None
    scope = Scope.of(nodes, problem, known)
    nodes, inner, levels, kept = scope.nodes, scope.inner, scope.levels, scope.kept
    comm, verified, alone = nodes.graph.comm, scope.verified, ~kept[given.nodes]
    if not comm.allreduce(scope.reached.sum()):
        raise InputError("no labelled row has a neighbour in the graph; label rows that have one")
    graph, state.cells = inner.graph, inner.graph.cells
    labels = _in_folds(inner, given.restrict(kept), verified[~alone], problem)
    if problem.reject is not None:
        novelty.check(problem.reject, int((labels.fold >= 0).sum()))
    core = Core.of(inner, levels, labels, problem.seed)
    before = known.previous and _as_solved(known.previous, problem).restrict(kept)
    answer = yield from model.answer(inner, levels, core, labels, before, problem, state)

    yield Pause("novelty")
    listed, mask, P = answer.listed, answer.mask, answer.P
    best, second = nearest_classes(listed, mask, P, none := bool((labels.codes[:, 0] < 0).any()))
    by_tag = replace(core, labels=_by_tag(core.labels, none))
    unlike = novelty.measure(inner, levels, by_tag, _by_tag(labels, none), best, second)
    rejected = np.zeros(graph.n, bool)
    if problem.reject is not None:
        rejected = unlike.values > novelty.threshold(unlike.model["run_levels"], problem.reject)
        rejected[labels.local(graph).nodes] = False
    history.figures["novel_rows"] = int(comm.allreduce(inner.rows[rejected].sum()))
    width = int(comm.allreduce(mask.sum(axis=1).max(initial=given.codes.shape[1]), np.maximum))
    members = {"tags": sets.chosen(listed, mask, P, width), "novelty": unlike.values}
    members["runner_up"] = runner_up(listed, mask, P)
    Q = listed.dense(answer.Q) if "scores" in problem.keep else None
    dense = listed.dense(P) if "probabilities" in problem.keep else None
    fitted = answer.model | unlike.model | {"width": np.array(width), "none": np.array(none)}
    solution = Solution(best, answer.confidence, Q, dense, members, model=fitted).expand(kept)

    yield Pause("review")
    tags, confidence, lone = solution.members["tags"], solution.confidence, given.where(alone)
    regional, unknown = np.full(len(kept), np.inf, np.float32), ~kept
    regional[kept], unknown[kept] = unlike.regional, rejected
    firsts = replace(given, codes=solution.labels[given.nodes].clip(0))
    found = groups.find(nodes, replace(known, given=firsts), solution.labels, c + 1, regional)
    doubt, history.figures["novel_groups"] = 1 - confidence, found.count
    doubt += confidence * solution.members["novelty"]
    edgeless = lone.rows, lone.codes, verified[alone]
    tables = _held_out(labels, answer, history, *map(comm.concatenate, edgeless))
    tables |= {"suspects": answer.suspects, "novel": found.table()}
    tables["next"] = review.next_rows(
        nodes, levels, given, kept, scope.reached, doubt, regional, found, c
    )
    history.warnings += scope.warnings

    tags[unknown], confidence[unknown], solution.members["runner_up"][unknown] = -1, 0, -1
    tags[lone.nodes], confidence[lone.nodes] = sets.widened(lone.codes, width), 1
    solution.members["novelty"][lone.nodes] = 0
    if solution.probabilities is not None:
        solution.probabilities[unknown] = 0
    for block in (solution.Q, solution.probabilities):
        if block is not None:
            block[lone.nodes] = sets.marks(Shortlist(c), lone.codes)
    return replace(solution, labels=tags[:, 0], tables=tables)


def nearest_classes(listed: Shortlist, mask: Array, P: Array, none: bool) -> tuple[Array, Array]:
    """The two classes that novelty measures a row against. With `none`, no tag is the class c."""
    best = listed.best(P)
    second, empty = listed.second(P, best), ~mask.any(axis=1) & none
    return np.where(empty, np.int32(listed.c), best), np.where(empty, best, second)


def runner_up(listed: Shortlist, mask: Array, P: Array) -> Array:
    """The likeliest tag that was left out."""
    return np.where(mask.all(axis=1), np.int32(-1), listed.best(np.where(mask, -1, P)))


def _in_folds(nodes: Nodes, given: RowLabels, verified: Array, problem: Problem) -> Labels:
    c, everyone = problem.columns, nodes.graph.comm.concatenate(given.codes)
    counts = np.append(sets.counts(everyone, c), RARE)[given.codes]
    rarest = given.codes[np.arange(len(counts)), counts.argmin(axis=1)]
    strata = replace(given, codes=np.where(counts.min(axis=1) < RARE, rarest, c))
    return replace(Labels.gather(nodes, strata, verified, c + 1, problem.seed), c=c, codes=everyone)


def _by_tag(labels: Labels, none: bool) -> Labels:
    at, codes = sets.lines(labels.codes)
    return replace(labels.where(at), c=labels.c + none, codes=np.where(codes < 0, labels.c, codes))


def _as_solved(previous: RowLabels, problem: Problem) -> RowLabels:
    """The previous result's sets, of solved columns. It may have had one label a row."""
    column = np.full(max(problem.width, problem.columns) + 1, -1, np.int32)
    column[problem.places or slice(problem.columns)] = np.arange(problem.columns)
    return replace(previous, codes=np.column_stack([column[previous.codes]]))


def _held_out(
    labels: Labels, answer: Answer, history: History, *lone: Array
) -> dict[str, dict[str, Array]]:
    """The tables `given` and `classes`, and the figures. `lone` are the labels without edges."""
    own = labels.rows, labels.codes, labels.verified
    rows, codes, verified = (np.concatenate(pair) for pair in zip(own, lone, strict=True))
    places, listed, Z = vars(answer.held).values()
    mask, truth = listed.by_slot(answer.blend.thresholds) < Z, codes[places]
    guesses = sets.chosen(listed, mask, P := expit(Z), listed.width)
    confidence, right = np.zeros(len(rows), np.float32), np.zeros(len(rows), bool)
    confidence[places], right[places] = (
        answer.blend.confidence(Z, mask),
        ~sets.differ(guesses, truth),
    )
    history.figures["agreement"] = float(right[places].mean()) if len(places) else None
    marks, held = sets.marks(listed, truth), sets.counts(truth, labels.c)
    if len(places):
        history.choices.append(
            "the tags of {:,} held-out rows are found with a micro F1 of {:.2f} and a macro F1 of "
            "{:.2f}".format(len(places), *blend.f1(listed, mask, marks, held))
        )
    else:
        history.warnings.append(
            "too few labels to hold any out, so confidence only ranks the rows and is no measured "
            f"probability; that takes {FEWEST_HELD} rows whose tags each occur twice or more"
        )

    at, given = sets.lines(codes)
    trial = np.full(len(rows), -1)
    trial[places] = np.arange(len(places))
    tried, trial = trial[at] >= 0, trial[at][trial[at] >= 0]
    guess, support = np.full(len(at), -1, np.int32), np.zeros(len(at), np.float32)
    slots = listed[trial].holds(given[tried])
    guess[tried] = np.where((slots & mask[trial]).any(axis=1), given[tried], guesses[trial, 0])
    empty = blend.jointly(Z[trial], np.zeros_like(slots))
    support[tried] = np.where(given[tried] < 0, empty, P[trial].sum(axis=1, where=slots))
    table = {"rows": rows[at], "given": given, "verified": verified[at], "guess": guess}
    table |= {"support": support, "confidence": confidence[at], "right": right[at]}
    order = np.argsort(table["rows"], kind="stable")
    hits = np.bincount(listed.classes(len(Z))[mask & marks], minlength=labels.c)
    recall = np.divide(hits, held, out=np.full(labels.c, np.nan), where=held > 0)
    return {
        "given": {name: values[order] for name, values in table.items()},
        "classes": {"held": held, "agreement": recall},
    }

"""A labelling job on one shard: set aside what nothing can label, run the method, and review."""

from collections.abc import Callable, Generator
from dataclasses import astuple, replace

import numpy as np

from l1dist.linalg.hierarchy import Level
from l1dist.models.labelling import calibration, classes, groups, novelty, review
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import FEWEST_HELD, Answer, Labels, Trials
from l1dist.models.labelling.scope import Scope
from l1dist.models.problem import Arrays, Known, Nodes, Pause, Problem, RowLabels, Solution, State

Array = np.ndarray
# Its fifth argument is each node's class in the previous result, or −1.
Labeller = Callable[
    [Nodes, list[Level], Core, Labels, Array | None, Problem, State], Generator[Pause, None, Answer]
]


def label(
    labeller: Labeller, nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    given, c = known.given, problem.columns
    assert given is not None
    scope, history = Scope.of(nodes, problem, known), state.history
    nodes, inner, levels, kept = scope.nodes, scope.inner, scope.levels, scope.kept
    comm, verified, alone = nodes.graph.comm, scope.verified, ~kept[given.nodes]
    state.cells = inner.graph.cells
    labels = Labels.gather(inner, given.restrict(kept), verified[~alone], c, problem.seed)
    if problem.reject is not None:
        novelty.check(problem.reject, int((labels.fold >= 0).sum()))
    if len(labels.rows):
        before = _before(known.previous, problem, kept) if known.previous else None
        solution = yield from _solved(labeller, inner, levels, labels, before, problem, state)
    else:
        solution = _nothing(labels, problem, state)
    yield Pause("review")

    members, tables = dict(solution.members), dict(solution.tables)
    regional, rejected = np.full(len(kept), np.inf, np.float32), np.zeros(len(kept), bool)
    regional[kept], rejected[kept] = members.pop("regional"), members.pop("rejected")
    solution = replace(solution, members=members).expand(kept)
    answers, free = solution.labels, np.bincount(given.nodes, minlength=len(kept)) == 0
    _keep(solution, given.where(alone | verified))
    solution.members["novelty"][given.nodes[alone]] = 0
    lone = (comm.concatenate(values[alone]) for values in (given.rows, given.codes, verified))
    tables["given"] = _with_lone(tables["given"], *lone)
    history.warnings += scope.warnings
    won = nodes.sizes(np.where(free, answers, -1), c)
    names = problem.names or [str(k) for k in range(c)]
    counts = np.bincount(tables["given"]["given"], minlength=c)
    history.warnings += classes.news(names, tables["classes"], counts, won)

    found = groups.find(nodes, known, answers, c, regional)
    tables["novel"], history.figures["novel_groups"] = found.table(), found.count
    doubt = 1 - solution.confidence * (1 - solution.members["novelty"])
    tables["next"] = review.next_rows(
        nodes, levels, given, kept, scope.reached, doubt, regional, found, c
    )
    answers[rejected], solution.confidence[rejected] = -1, 0
    runner_up = solution.members["runner_up"]
    runner_up[rejected | (runner_up == answers)] = -1
    if solution.probabilities is not None:
        solution.probabilities[rejected] = 1 / c
    history.figures["novel_rows"] = int(comm.allreduce(nodes.rows[rejected].sum()))
    return replace(solution, tables=tables)


def _solved(
    labeller: Labeller,
    nodes: Nodes,
    levels: list[Level],
    labels: Labels,
    before: Array | None,
    problem: Problem,
    state: State,
) -> Generator[Pause, None, Solution]:
    comm, c, history = nodes.graph.comm, labels.c, state.history
    core = Core.of(nodes, levels, labels, problem.seed)
    answer = yield from labeller(nodes, levels, core, labels, before, problem, state)
    trials, listed, mine = answer.trials, answer.shortlist, labels.local(nodes.graph)
    answer.labels[mine.nodes[mine.verified]] = mine.codes[mine.verified]
    tried, curve = trials.guess >= 0, Curve()
    agrees, enough = (trials.guess == labels.codes)[tried], tried.sum() >= FEWEST_HELD
    history.figures["agreement"] = float(agrees.mean()) if enough else None
    history.figures["wrong_labels"] = answer.noise * (1 - 1 / c) if enough else None
    if enough:
        (curve,) = comm.each(
            [lambda: Curve.fit(trials.sure[tried], agrees, trials.weight[tried], c, answer.noise)]
        )
    else:
        history.warnings.append(
            "too few labels to hold any out, so confidence only ranks the rows and is no measured "
            f"probability; that takes {FEWEST_HELD} labels in classes with two or more"
        )
    sure = np.maximum(curve(listed.at(answer.P, answer.labels)), np.float32(1.001 / max(c, 1.001)))
    yield Pause("novelty")
    runner_up = listed.second(answer.P, answer.labels)
    unlike = novelty.measure(nodes, levels, core, labels, answer.labels, runner_up)
    if answer.apart:
        unlike = novelty.across_batches(unlike, nodes, core, labels, answer.labels)
    rejected = np.zeros(nodes.graph.n, bool)
    if problem.reject is not None:
        rejected = unlike.values > novelty.threshold(unlike.model["run_levels"], problem.reject)
        rejected[mine.nodes] = False
    tables = _held_out(labels, trials, curve)
    tables["suspects"] = review.suspects(nodes.graph, labels, answer, sure, curve)
    Q = listed.dense(answer.Q) if "scores" in problem.keep else None
    P = None
    if "probabilities" in problem.keep:
        P = calibration.probabilities(listed.dense(answer.P), answer.labels, sure)
    members = {"novelty": unlike.values, "regional": unlike.regional, "rejected": rejected}
    model = answer.model | unlike.model | {"curve": np.array(astuple(curve))}
    return Solution(answer.labels, sure, Q, P, members | {"runner_up": runner_up}, tables, model)


def _held_out(labels: Labels, trials: Trials, curve: Curve) -> dict[str, dict[str, Array]]:
    given = {"rows": labels.rows, "given": labels.codes, "verified": labels.verified}
    given |= {"guess": trials.guess, "support": trials.support.astype(np.float32)}
    given["confidence"] = np.where(trials.guess >= 0, curve(trials.sure), 0)
    return {"given": given, "classes": classes.held_out(labels.codes, trials.guess, labels.c)}


def _with_lone(table: Arrays, rows: Array, codes: Array, verified: Array) -> dict[str, Array]:
    """The table of given labels, with those on nodes without edges, in the order of the rows."""
    none = np.zeros(len(rows), np.float32)
    lone = {"rows": rows, "given": codes, "verified": verified, "guess": none.astype(np.int32) - 1}
    order = np.argsort(np.append(table["rows"], rows))
    return {name: np.append(values, lone.get(name, none))[order] for name, values in table.items()}


def _before(previous: RowLabels, problem: Problem, kept: Array) -> Array:
    """Each kept node's previous class as a solved column; −1 if none, or if that has no label."""
    column = np.full(max(problem.width, problem.columns) + 1, -1, np.int32)
    column[problem.places or slice(problem.columns)] = np.arange(problem.columns)
    before = np.full(len(kept), -1, np.int32)
    before[previous.nodes] = column[previous.codes]
    return before[kept]


def _nothing(labels: Labels, problem: Problem, state: State) -> Solution:
    """The solution on no nodes: all the labels are on nodes without edges."""
    state.history.figures["agreement"] = None
    none, empty = np.zeros(0, np.int32), np.zeros(0, np.float32)
    Q = np.zeros((0, problem.columns), np.float32) if problem.keep else None
    tables = _held_out(labels, Trials.none(0), Curve())
    tables["suspects"] = dict.fromkeys(("rows", "given", "label"), none)
    tables["suspects"] |= {"confidence": empty, "score": empty}
    members = dict.fromkeys(("novelty", "regional", "rejected"), empty) | {"runner_up": none}
    return Solution(none, empty, Q, Q, members, tables)


def _keep(solution: Solution, given: RowLabels) -> None:
    solution.labels[given.nodes], solution.confidence[given.nodes] = given.codes, 1
    for block in (solution.Q, solution.probabilities):
        if block is not None:
            block[given.nodes] = 0
            block[given.nodes, solution.labels[given.nodes]] = 1

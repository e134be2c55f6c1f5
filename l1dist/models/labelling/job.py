"""A labelling job on one shard: set aside what no label reaches, run the method, and review."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import DIRECT_NODES, Level, coarsen
from l1dist.models.labelling import classes, confidence, diffusion, groups, novelty, review, scouts
from l1dist.models.labelling.calibration import PRECISIONS
from l1dist.models.labelling.folds import Folds
from l1dist.models.labelling.trials import Run, tried
from l1dist.models.problem import Known, Nodes, Pause, Problem, RowLabels, Solution, State
from l1dist.models.rows import typical_rows

Array = np.ndarray


@dataclass(frozen=True)
class Labeller:
    """A method, as the job runs it."""

    # Its last argument is each node's class in the previous result, or −1.
    start: Callable[[Nodes, list[Level], Folds, Problem, Array | None], Run]
    enough: float  # trials go on until they have held out this many labels
    sharpens: bool = True


def label(
    labeller: Labeller, nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    given, c = known.given, problem.columns
    assert given is not None
    if problem.knn and labeller.sharpens:
        nodes = replace(nodes, graph=diffusion.sharpened(nodes.graph))
    comm, history = nodes.graph.comm, state.history
    verified = np.isin(given.rows, known.verified.rows if known.verified else [])
    labelled = (
        comm.allreduce(np.bincount(nodes.component[given.nodes], minlength=len(known.size))) > 0
    )
    # A labelled node without edges is its own answer, and has no degree to weigh it by.
    kept = labelled[nodes.component] & (nodes.graph.degree > 0)
    inner, alone = nodes.restrict(kept), ~kept[given.nodes]
    state.cells = inner.graph.cells
    folds = Folds.draw(inner, given.restrict(kept), verified[~alone], c, problem.seed)
    if problem.reject is not None:
        novelty.check(problem.reject, int(folds.counts[:, folds.testable].sum()))
    # One hierarchy serves every spreading solve, and gives the review its regions.
    graph, most_regions = inner.graph, review.most_regions(inner.graph)
    levels = coarsen(graph, graph.degree.astype(float), min(most_regions, DIRECT_NODES), 0)
    region, patch = review.regions(graph, levels, most_regions), np.full(len(kept), -1)
    patch[kept] = review.regions(graph, levels, scouts.REGIONS)
    patch[given.nodes] = -1
    if graph.n_global:
        before = _before(known.previous, problem, kept) if known.previous else None
        solution = yield from _solved(labeller, inner, levels, folds, problem, before, state)
    else:
        solution = _nothing(problem, state)
    del levels
    yield Pause("review")

    members, tables = solution.members, dict(solution.tables)
    regional, rejected = np.full(len(kept), np.inf, np.float32), np.zeros(len(kept), bool)
    regional[kept], rejected[kept] = members["regional"], members["rejected"]
    members = {name: members[name] for name in ("novelty", "runner_up")}
    solution = replace(solution, members=members).expand(kept)
    labels, free = solution.labels, np.bincount(given.nodes, minlength=len(kept)) == 0
    _keep(solution, given.where(alone))
    _keep(solution, given.where(verified))
    solution.members["novelty"][given.nodes[alone]] = 0
    held = {"guess": np.full(len(alone), -1, np.int32)}
    held |= {name: np.zeros(len(alone), np.float32) for name in ("confidence", "support")}
    for name, values in held.items():
        values[~alone] = tables["given"][name]
    lines = {"rows": given.rows, "given": given.codes, "verified": verified, **held}
    order = np.argsort(comm.concatenate(given.rows))
    tables["given"] = {name: comm.concatenate(values)[order] for name, values in lines.items()}
    if unknown := int(comm.allreduce(nodes.rows[labels < 0].sum())):
        history.warnings.append(
            f"{unknown:,} rows in {(~labelled).sum():,} components have no path to a label and "
            "were left unknown (-1); `l1dist export --table next` lists rows that would reach them"
        )
    counts = comm.allreduce(np.bincount(given.codes, minlength=c))
    won = nodes.sizes(np.where(free, labels, -1), c)
    names = problem.names or [str(k) for k in range(c)]
    history.warnings += classes.collapses(names, dict(tables["classes"]), counts, won)

    found = groups.find(nodes, known, labels, c, regional)
    tables["novel"], history.figures["novel_groups"] = found.table(), found.count
    unlike = solution.members["novelty"]
    doubt = 1 - solution.confidence * (1 - unlike)
    novel = scouts.choose(nodes, found, regional, patch, c)
    tables["next"] = review.next_rows(nodes, given, doubt, kept, region, novel)
    merit = nodes.graph.degree * (1 - doubt)
    typical = typical_rows(comm, labels, merit, nodes.first, c)
    tables["classes"] = {**tables["classes"], "typical": typical}

    labels[rejected], solution.confidence[rejected] = -1, 0
    if solution.probabilities is not None:
        solution.probabilities[rejected] = 1 / c
    history.figures["novel_rows"] = int(comm.allreduce(nodes.rows[rejected].sum()))
    return replace(solution, tables=tables)


def _solved(
    labeller: Labeller,
    nodes: Nodes,
    levels: list[Level],
    folds: Folds,
    problem: Problem,
    before: Array | None,
    state: State,
) -> Generator[Pause, None, Solution]:
    """The method with all the labels, and then without some. Every component has a label."""
    comm, run = nodes.graph.comm, labeller.start(nodes, levels, folds, problem, before)
    answer = yield from run(None, state)
    state.arrays.clear()
    verified = folds.given.where(folds.verified)
    answer.labels[verified.nodes] = verified.codes
    trials = yield from tried(comm, nodes.component, folds, run, labeller.enough)
    del run
    unlike = yield from novelty.measure(nodes, levels, folds, answer)
    rejected = np.zeros(nodes.graph.n, bool)
    if problem.reject is not None:
        rejected = unlike.values > novelty.threshold(unlike.model["run_levels"], problem.reject)
        rejected[folds.given.nodes] = False
    sure, curve = confidence.calibrated(nodes, folds, answer, trials, rejected, state.history)
    held = np.where(trials.guess >= 0, curve(trials.sure), 0)
    tables = {
        "given": {"guess": trials.guess, "confidence": held, "support": trials.support},
        "suspects": review.ranked(comm, **review.suspects(nodes, folds, answer, trials, curve)),
        "classes": classes.held_out(comm, folds.given.codes, trials.guess, folds.c),
    }
    labels, dense, model = answer.labels, answer.shortlist.dense, answer.model
    Q = dense(answer.Q) if "scores" in problem.keep or answer.shortlist.ids is None else None
    P = (
        confidence.probabilities(dense(answer.P), labels, sure)
        if "probabilities" in problem.keep
        else None
    )
    members = {"novelty": unlike.values, "regional": unlike.regional, "rejected": rejected}
    second = answer.shortlist.best(np.where(answer.shortlist.holds(labels), -1, answer.P))
    members["runner_up"] = np.where((second == labels) | rejected, -1, second)
    return Solution(labels, sure, Q, P, members, tables, model | unlike.model)


def _before(previous: RowLabels, problem: Problem, kept: Array) -> Array:
    """Each kept node's previous class as a solved column; −1 if none, or if that has no label."""
    column = np.full(max(problem.width, problem.columns) + 1, -1, np.int32)
    column[problem.places or slice(problem.columns)] = np.arange(problem.columns)
    before = np.full(len(kept), -1, np.int32)
    before[previous.nodes] = column[previous.codes]
    return before[kept]


def _nothing(problem: Problem, state: State) -> Solution:
    """The solution on no nodes: all the labels are on nodes without edges."""
    state.history.figures |= {"agreement": None, "thresholds": dict.fromkeys(map(str, PRECISIONS))}
    none, empty = np.zeros(0, np.int32), np.zeros(0, np.float32)
    Q = np.zeros((0, problem.columns), np.float32) if problem.keep else None
    tables = {
        "suspects": {
            "rows": none,
            "given": none,
            "label": none,
            "score": empty,
            "confidence": empty,
        },
        "given": {"guess": none, "confidence": empty, "support": empty},
        "classes": classes.held_out(Comm(), none, none, problem.columns),
    }
    members = dict.fromkeys(("novelty", "regional", "rejected"), empty) | {"runner_up": none}
    return Solution(none, empty, Q, Q, members, tables)


def _keep(solution: Solution, given: RowLabels) -> None:
    solution.labels[given.nodes], solution.confidence[given.nodes] = given.codes, 1
    for block in (solution.Q, solution.probabilities):
        if block is not None:
            block[given.nodes] = 0
            block[given.nodes, solution.labels[given.nodes]] = 1

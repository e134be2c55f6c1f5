"""The label job on one shard, with one label a row or several.

It sets aside what nothing can label, runs the model, and then measures novelty, rejects novel rows
and chooses the rows to review. A `Head` has the steps that differ between one label and several.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from l1dist.models.labelling import groups, next_rows, novelty, tables
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import Labels
from l1dist.models.labelling.scope import Scope
from l1dist.models.labelling.task import Head, LabelTask
from l1dist.models.labelling.warm_start import Shifts
from l1dist.models.problem import Known, Nodes, Pause, Problem, RowLabels, Solution, State

Array = np.ndarray


@dataclass(frozen=True)
class _Solved:
    """The answer on the nodes that take part in the solve."""

    solution: Solution
    core: Core | None  # None if there are no such nodes
    margin: Array  # `Decision.margin`
    regional: Array  # `Novelty.regional`
    rejected: Array


def label(
    head: Head, nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Return the solution on this shard's nodes. Communicates."""
    history = state.history
    scope = Scope.of(nodes, problem, known)
    state.cells = scope.inner.graph.cells
    labels = head.in_folds(scope, problem)
    if problem.reject is not None:
        novelty.check(problem.reject, int((labels.fold >= 0).sum()))

    if len(labels.rows):
        solved = yield from _solve(head, scope, labels, known, problem, state)
    else:
        solved = _nothing_solved(labels, problem, state)

    yield Pause("review")
    history.warnings += scope.warnings
    solution = head.complete(solved.solution, scope, problem, history)
    regional = scope.on_all_nodes(solved.regional, np.inf)
    rejected = scope.on_all_nodes(solved.rejected, False)

    given = replace(scope.given, codes=head.given_classes(solution, scope.given))
    novel = groups.find(scope.nodes, given, known.previous, solution.labels, problem, regional)
    margin = scope.on_all_nodes(solved.margin, np.inf)
    offered = next_rows.choose(scope, solved.core, margin, regional, novel, problem.columns)
    history.figures["novel_groups"] = novel.count
    history.figures["novel_rows"] = int(nodes.graph.comm.allreduce(nodes.rows[rejected].sum()))
    reviews = {"novel": novel.table(), "next": offered}
    return head.without(replace(solution, tables={**solution.tables, **reviews}), rejected)


def _solve(
    head: Head,
    scope: Scope,
    labels: Labels,
    known: Known,
    problem: Problem,
    state: State,
) -> Generator[Pause, None, _Solved]:
    """Run the head's model, and measure how novel each node is. Communicates."""
    nodes = scope.inner
    core = Core.of(nodes, scope.levels, labels, problem.seed)
    previous = None
    if known.previous is not None:
        previous = _as_solved_columns(known.previous, problem).restrict(scope.kept)
    carried = {name: values[scope.kept] for name, values in known.carried.items()}
    shifts = Shifts.from_previous(carried, known.previous_model, problem)
    task = LabelTask(nodes, scope.levels, core, labels, previous, problem, state, shifts)
    decision = yield from head.decide(task)
    solution = decision.solution

    yield Pause("novelty")
    by_class = head.by_class(labels)
    core = replace(core, labels=head.by_class(core.labels))
    unlike = novelty.measure(nodes, scope.levels, core, by_class, solution.labels, decision.second)
    if decision.apart:
        unlike = novelty.across_batches(unlike, nodes, core, by_class, solution.labels)

    rejected = np.zeros(nodes.graph.n, bool)
    if problem.reject is not None:
        rejected = unlike.values > novelty.threshold(unlike.model["run_levels"], problem.reject)
        rejected[labels.local(nodes.graph).nodes] = False
    members = {**solution.members, "novelty": unlike.values}
    solution = replace(solution, members=members, model={**solution.model, **unlike.model})
    return _Solved(solution, core, decision.margin, unlike.regional, rejected)


def _as_solved_columns(previous: RowLabels, problem: Problem) -> RowLabels:
    """Return the previous result's classes as solved columns, or −1 where they have no label."""
    column = np.full(max(problem.width, problem.columns) + 1, -1, np.int32)
    column[problem.places or slice(problem.columns)] = np.arange(problem.columns)
    return replace(previous, codes=column[previous.codes])


def _nothing_solved(labels: Labels, problem: Problem, state: State) -> _Solved:
    """Return the answer on no nodes, for a job whose labels are all on nodes without edges."""
    state.history.figures["agreement"] = None
    no_classes = np.zeros(0, np.int32)
    no_values = np.zeros(0, np.float32)
    block = np.zeros((0, problem.columns), np.float32) if problem.keep else None
    members = {"novelty": no_values, "runner_up": no_classes}
    solution = Solution(no_classes, no_values, block, block, members, tables.empty(labels))
    return _Solved(solution, None, no_values, no_values, np.zeros(0, bool))

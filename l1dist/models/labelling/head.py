"""The head of the label job that gives each row one class."""

from collections.abc import Generator
from dataclasses import astuple, replace

import numpy as np

from l1dist.models.labelling import calibration, job, model, paper, tables
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.folds import FEWEST_HELD, Labels
from l1dist.models.labelling.scope import Scope
from l1dist.models.labelling.suspects import suspects
from l1dist.models.labelling.task import ClassEstimate, Decision, LabelTask
from l1dist.models.problem import History, Known, Nodes, Pause, Problem, RowLabels, Solution, State

Array = np.ndarray


def solve(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Run the label job with one class for each row. Communicates."""
    return job.label(ClassHead(), nodes, problem, known, state)


class ClassHead:
    """`task.Head` explains its methods."""

    def in_folds(self, scope: Scope, problem: Problem) -> Labels:
        return scope.gather(scope.given.codes, problem.columns, problem.seed)

    def decide(self, task: LabelTask) -> Generator[Pause, None, Decision]:
        if task.problem.method == "paper":
            estimate = yield from paper.estimate(task)
        else:
            estimate = yield from model.estimate(task)
        labels = task.labels
        graph = task.nodes.graph
        listed = estimate.shortlist
        best = estimate.labels
        mine = labels.local(graph)
        best[mine.nodes[mine.verified]] = mine.codes[mine.verified]

        curve = _calibrate(task, estimate)
        above_chance = np.float32(1.001 / max(labels.c, 1.001))
        confidence = np.maximum(curve(listed.at(estimate.P, best)), above_chance)
        runner_up = listed.second(estimate.P, best)
        found = tables.held_out(labels, estimate.guesses, curve)
        found["suspects"] = suspects(graph, labels, estimate, confidence, curve)

        Q = listed.dense(estimate.Q) if "scores" in task.problem.keep else None
        P = None
        if "probabilities" in task.problem.keep:
            P = calibration.probabilities(listed.dense(estimate.P), best, confidence)
        stored = estimate.model | {"curve": np.array(astuple(curve))}
        solution = Solution(
            best, confidence, Q, P, {"runner_up": runner_up}, found, stored, estimate.carried
        )
        return Decision(solution, runner_up, estimate.margin, estimate.apart)

    def by_class(self, labels: Labels) -> Labels:
        return labels

    def complete(
        self, solution: Solution, scope: Scope, problem: Problem, history: History
    ) -> Solution:
        solution = solution.expand(scope.kept)
        given = scope.given
        _impose(solution, given.where(scope.edgeless | scope.verified))
        solution.members["novelty"][given.nodes[scope.edgeless]] = 0
        found = dict(solution.tables)
        found["given"] = tables.with_edgeless(found["given"], scope.edgeless_labels())

        c = problem.columns
        of_unlabelled = solution.labels.copy()
        of_unlabelled[given.nodes] = -1
        won = scope.nodes.sizes(of_unlabelled, c)
        counts = np.bincount(found["given"]["given"], minlength=c)
        names = problem.names or [str(k) for k in range(c)]
        history.warnings += tables.class_warnings(names, found["classes"], counts, won)
        return replace(solution, tables=found)

    def given_classes(self, solution: Solution, given: RowLabels) -> Array:
        return given.codes

    def without(self, solution: Solution, rejected: Array) -> Solution:
        solution.labels[rejected] = -1
        solution.confidence[rejected] = 0
        runner_up = solution.members["runner_up"]
        runner_up[rejected | (runner_up == solution.labels)] = -1
        if solution.probabilities is not None:
            solution.probabilities[rejected] = 1 / solution.probabilities.shape[1]
        return solution


def _calibrate(task: LabelTask, estimate: ClassEstimate) -> Curve:
    """Return the curve that gives confidence, and record the held-out figures. Communicates."""
    history = task.state.history
    guesses = estimate.guesses
    tried = guesses.tried
    labels = task.labels
    c = labels.c
    if tried.sum() < FEWEST_HELD:
        history.figures["agreement"] = None
        history.figures["wrong_labels"] = None
        history.warnings.append(
            "too few labels to hold any out, so confidence only ranks the rows and is no measured "
            f"probability; that takes {FEWEST_HELD} labels in classes with two or more"
        )
        return Curve()

    counted = labels.unchosen if (labels.unchosen & tried).any() else tried
    agrees = (guesses.guess == labels.codes)[tried]
    # Chosen rows are the hardest, and would understate the agreement.
    history.figures["agreement"] = float(agrees[counted[tried]].mean())
    history.figures["wrong_labels"] = estimate.noise * (1 - 1 / c)

    def fit() -> Curve:
        raw = guesses.probability[tried]
        noise = np.where(labels.verified & ~labels.unchosen, 0, estimate.noise)
        return Curve.fit(raw, agrees, guesses.weight[tried], c, noise[tried])

    curve = task.nodes.graph.comm.once(fit)
    return curve


def _impose(solution: Solution, given: RowLabels) -> None:
    """Give the nodes of these labels just those classes, with full confidence."""
    solution.labels[given.nodes] = given.codes
    solution.confidence[given.nodes] = 1
    for block in (solution.Q, solution.probabilities):
        if block is not None:
            block[given.nodes] = 0
            block[given.nodes, solution.labels[given.nodes]] = 1

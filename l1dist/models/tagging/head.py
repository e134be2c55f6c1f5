"""The head of the label job that gives each row a set of tags."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import job
from l1dist.models.labelling.folds import Labels
from l1dist.models.labelling.scope import Scope
from l1dist.models.labelling.task import Decision, LabelTask
from l1dist.models.problem import History, Known, Nodes, Pause, Problem, RowLabels, Solution, State
from l1dist.models.tagging import model, sets, tables

Array = np.ndarray

# The rows of a tag with fewer labels than this are dealt evenly round the folds.
RARE = 30


def solve(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Run the label job on labels that have a set of tags for each row. Communicates."""
    return job.label(TagHead(), nodes, problem, known, state)


class TagHead:
    """`task.Head` explains its methods.

    Until the last step, a solution's `labels` are the nodes' nearest classes, as novelty wants.
    """

    def in_folds(self, scope: Scope, problem: Problem) -> Labels:
        comm = scope.nodes.graph.comm
        if not comm.allreduce(scope.reached.sum()):
            raise InputError(
                "no labelled row has a neighbour in the graph; label rows that have one"
            )
        # A row is dealt as one of its rarest tag. Those without a rare tag count as one class.
        c = problem.columns
        mine = scope.given.codes
        everyone = comm.concatenate(mine[~scope.edgeless])
        counts = np.append(sets.counts(everyone, c), RARE)[mine]
        rarest = mine[np.arange(len(mine)), counts.argmin(axis=1)]
        strata = np.where(counts.min(axis=1) < RARE, rarest, c)
        return replace(scope.gather(strata, c + 1, problem.seed), c=c, codes=everyone)

    def decide(self, task: LabelTask) -> Generator[Pause, None, Decision]:
        estimate = yield from model.estimate(task)
        labels = task.labels
        listed = estimate.listed
        mask = estimate.mask
        P = estimate.P
        has_untagged = _has_untagged(labels)
        best, second = sets.nearest_classes(listed, mask, P, has_untagged)

        most_tags = mask.sum(axis=1).max(initial=labels.codes.shape[1])
        width = int(task.nodes.graph.comm.allreduce(most_tags, np.maximum))
        members = {
            "tags": sets.chosen(listed, mask, P, width),
            "runner_up": sets.runner_up(listed, mask, P),
        }
        found = tables.held_out(labels, estimate.held, estimate.blend, task.state.history)
        solution = Solution(
            labels=best,
            confidence=estimate.confidence,
            Q=listed.dense(estimate.Q) if "scores" in task.problem.keep else None,
            probabilities=listed.dense(P) if "probabilities" in task.problem.keep else None,
            members=members,
            tables=found | {"suspects": estimate.suspects},
            model=estimate.model | {"width": np.array(width), "none": np.array(has_untagged)},
        )
        return Decision(solution, second, estimate.margin)

    def by_class(self, labels: Labels) -> Labels:
        at, codes = sets.lines(labels.codes)
        c = labels.c + 1 if _has_untagged(labels) else labels.c
        return replace(labels.where(at), c=c, codes=np.where(codes < 0, labels.c, codes))

    def complete(
        self, solution: Solution, scope: Scope, problem: Problem, history: History
    ) -> Solution:
        solution = solution.expand(scope.kept)
        if solution.probabilities is not None:
            solution.probabilities[~scope.kept] = 0
        own = scope.given.where(scope.edgeless)
        tags = solution.members["tags"]
        tags[own.nodes] = sets.widened(own.codes, tags.shape[1])
        solution.confidence[own.nodes] = 1
        solution.members["novelty"][own.nodes] = 0
        for block in (solution.Q, solution.probabilities):
            if block is not None:
                block[own.nodes] = sets.marks(Shortlist(problem.columns), own.codes)
        given = tables.with_edgeless(solution.tables["given"], scope.edgeless_labels())
        return replace(solution, tables={**solution.tables, "given": given})

    def given_classes(self, solution: Solution, given: RowLabels) -> Array:
        return solution.labels[given.nodes].clip(0)

    def without(self, solution: Solution, rejected: Array) -> Solution:
        tags = solution.members["tags"]
        tags[rejected] = -1
        solution.members["runner_up"][rejected] = -1
        solution.confidence[rejected] = 0
        if solution.probabilities is not None:
            solution.probabilities[rejected] = 0
        return replace(solution, labels=tags[:, 0])


def _has_untagged(labels: Labels) -> bool:
    """Return whether any labelled row has the empty set."""
    return bool((labels.codes[:, 0] < 0).any())

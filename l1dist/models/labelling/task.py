"""What the label job gives its models, and what it wants back from them."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import Guesses, Labels
from l1dist.models.labelling.scope import Scope
from l1dist.models.labelling.warm_start import Shifts
from l1dist.models.problem import History, Nodes, Pause, Problem, RowLabels, Solution, State

Array = np.ndarray

# A node's previous class gets these log odds more, so that near ties do not flip every night.
PREVIOUS_BONUS = 0.7


@dataclass(frozen=True)
class LabelTask:
    """The nodes to solve for on one shard, and all that is known about them."""

    nodes: Nodes
    levels: list[Level]  # coarser and coarser graphs of `nodes`
    core: Core
    labels: Labels  # of all shards
    previous: RowLabels | None  # as solved columns; −1 for a class that has no label now
    problem: Problem
    state: State
    shifts: Shifts | None = None  # of the solve that this one follows


@dataclass(frozen=True)
class ClassEstimate:
    """What a method makes of the labels, where a row has one class."""

    labels: Array  # by node
    shortlist: Shortlist  # of Q and P
    Q: Array  # the result's scores
    P: Array  # the method's own probabilities, not yet calibrated
    margin: Array  # by node: `Decision.margin`
    guesses: Guesses
    model: dict[str, Array] = field(default_factory=dict)  # global, for predictions
    carried: dict[str, Array] = field(default_factory=dict)  # by node, for the next solve
    noise: float = 0.0  # the chance that a label names a class at random, as far as is evident
    apart: bool = False  # whether the labelled rows lie apart from the others, as a batch does


@dataclass(frozen=True)
class Decision:
    """A head's answer for the nodes of a task.

    Novelty measures a node against two classes: the solution's `labels`, and `second`.
    """

    solution: Solution
    second: Array
    margin: Array  # by node: how far it is from a border; 1 is an ordinary distance
    apart: bool = False  # as in `ClassEstimate`


class Head(Protocol):
    """The steps of the label job that differ between one label a row and several."""

    def in_folds(self, scope: Scope, problem: Problem) -> Labels:
        """Return all shards' labels on the solved nodes, dealt into folds. Communicates."""

    def decide(self, task: LabelTask) -> Generator[Pause, None, Decision]:
        """Run the model, and return its answer with its tables. Communicates."""

    def by_class(self, labels: Labels) -> Labels:
        """Return the labels with one class in each entry, as novelty wants them."""

    def complete(
        self, solution: Solution, scope: Scope, problem: Problem, history: History
    ) -> Solution:
        """Return the solution on all nodes, from that on the solved ones. Communicates."""

    def given_classes(self, solution: Solution, given: RowLabels) -> Array:
        """Return the one class that each given label counts for when novel groups are sought."""

    def without(self, solution: Solution, rejected: Array) -> Solution:
        """Return the final solution, in which the `rejected` nodes are unknown."""

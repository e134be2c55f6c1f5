"""What an expert is: it is fitted on some labels, and then scores the classes of any rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import Labels
from l1dist.models.problem import Arrays

Array = np.ndarray


@dataclass(frozen=True)
class Query:
    """Rows to score: nodes of the graph, or new rows in a prediction."""

    shortlist: Shortlist  # the classes to score for each row
    X: Array | None = None  # the rows' centred points; None if the job has no features
    nearby: Array | None = None  # the evidence of the labels around each row in the graph


@dataclass(frozen=True)
class Training:
    """What an expert is fitted on. Every rank holds all of it."""

    core: Core
    labels: Labels  # on the core's nodes, without any that are held out
    nodes: Query  # the core's nodes; `nearby` is None for an expert that proposes classes
    graph_size: int  # how many nodes the fitted expert will have to score


@dataclass(frozen=True)
class Conditions:
    """What an expert's default weight may depend on."""

    # 1 where the classes' borders are about straight in the features, and 0 where they are
    # curved or there are no features.
    straightness: float
    labels_a_class: float
    # 0 where held-out labels show that the classes follow the data's clusters, as topics do, and 1
    # where the graph and the clouds do no better than chance on them.
    doubt: float = 0.0
    # How far the experts that follow clusters still count. It falls from 1 where there is such
    # doubt and the clouds also contradict the labels that they were fitted on.
    cluster_weight: float = 1.0

    def between(self, *, straight: float, curved: float) -> float:
        """Return a value between the one for straight borders and the one for curved borders."""
        return self.straightness * straight + (1 - self.straightness) * curved


class Expert(ABC):
    """One source of evidence about the classes of rows. No method communicates."""

    name: ClassVar[str]
    description: ClassVar[str]  # for the log, in a user's words
    # An expert that reads the points may score in any unit, since the ensemble rescales it.
    uses_points: ClassVar[bool] = True
    # Among many classes, a node's shortlist takes in the ones that such an expert scores highest.
    proposes_classes: ClassVar[bool] = False
    # If this is set, the expert's evidence is also smoothed by the ℓ1 problem, with U at this
    # multiple of the degree, and the blend has that as a second term.
    l1_fidelity: ClassVar[float | None] = None
    # The expert's weight in a component of the graph that holds no label.
    unreached_weight: ClassVar[float] = 0.0

    @classmethod
    @abstractmethod
    def default_weight(cls, conditions: Conditions) -> float:
        """Return the weight that the expert has until held-out labels show a better one."""

    @classmethod
    def default_l1_weight(cls, conditions: Conditions) -> float:
        """Return the same for its smoothed evidence."""
        return 0.0

    @classmethod
    @abstractmethod
    def fit(cls, training: Training) -> Self:
        """Return the expert that these labels give."""

    @abstractmethod
    def scores(self, query: Query) -> Array:
        """Return a float32 score for each row and listed class. A higher one is likelier."""

    def arrays(self) -> dict[str, Array]:
        """Return what a result must store for predictions. By default it is every attribute."""
        return {name: np.asarray(value) for name, value in vars(self).items()}

    @classmethod
    @abstractmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Return the expert whose `arrays` are among these."""

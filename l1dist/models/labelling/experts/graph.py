"""The graph's expert: a row has the class of the labels that spread to it along the edges."""

from typing import Self

import numpy as np

from l1dist.models.labelling.experts.expert import Conditions, Expert, Query, Training
from l1dist.models.problem import Arrays

Array = np.ndarray


class GraphExpert(Expert):
    """It has nothing to fit: `spread.evidence` spreads the labels over each graph anew."""

    name = "graph"
    description = "the labels of nearby rows"
    uses_points = False
    l1_fidelity = 0.1

    @classmethod
    def default_weight(cls, conditions: Conditions) -> float:
        return 0.4 * conditions.cluster_weight

    @classmethod
    def default_l1_weight(cls, conditions: Conditions) -> float:
        return conditions.between(straight=0.6, curved=2.6) * conditions.cluster_weight

    @classmethod
    def fit(cls, training: Training) -> Self:
        return cls()

    def scores(self, query: Query) -> Array:
        assert query.nearby is not None
        return query.nearby

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls()


EXPERT = GraphExpert

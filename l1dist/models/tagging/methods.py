"""The methods of a multi-label job. The first that a job can use is its default."""

from dataclasses import replace

from l1dist.models.labelling.methods import AUTO, SPREAD, block_values
from l1dist.models.problem import Problem
from l1dist.models.tagging import experts, head, prediction


def _values(problem: Problem) -> tuple[float, float]:
    return block_values(problem, 11, experts.listed_tags(problem))


METHODS = (
    replace(AUTO, solve=head.solve, values=_values, predict=prediction.predict),
    replace(SPREAD, solve=head.solve, values=_values, predict=prediction.predict),
)

"""The methods of a multi-label job. The first that a job can use is its default."""

from dataclasses import replace

from l1dist.models.labelling import methods as labelling
from l1dist.models.problem import Problem
from l1dist.models.tagging import experts, job, prediction


def _values(problem: Problem) -> tuple[float, float]:
    c, width = problem.columns, experts.listed_tags(problem)
    ids = width * (width < c)
    return 11 * width + 4 * ids + 30 + 3 * c * len(problem.keep), width + ids


METHODS = tuple(
    replace(method, solve=job.tag, values=_values, predict=prediction.predict)
    for method in labelling.METHODS
    if method.name != "paper"
)

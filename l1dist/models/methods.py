"""Finding a method by its name."""

from l1dist.errors import SettingsError
from l1dist.models.clustering import methods as clustering
from l1dist.models.labelling import methods as labelling
from l1dist.models.problem import Method, Problem

METHODS = {"cluster": clustering.METHODS, "label": labelling.METHODS}


def of(problem: Problem) -> Method:
    return choose(problem.job, problem.method)


def choose(job: str, name: str | None, *, has_points: bool = True) -> Method:
    """The method called `name`. With no name, or without the points that it needs, the default."""
    named = [method for method in METHODS[job] if name in (None, method.name)]
    if not named:
        choices = " or ".join(method.name for method in METHODS[job])
        raise SettingsError(f"method {name!r} is not one for {job}; use {choices}")
    return next(
        method for method in (*named, *METHODS[job]) if has_points or not method.uses_points
    )

"""Finding a method by its name."""

from l1dist.errors import SettingsError
from l1dist.models.clustering import methods as clustering
from l1dist.models.labelling import methods as labelling
from l1dist.models.problem import Method, Problem
from l1dist.models.tagging import methods as tagging

METHODS = {"cluster": clustering.METHODS, "label": labelling.METHODS}


def of(problem: Problem) -> Method:
    """Return the method that solves a problem."""
    return choose(problem.job, problem.method, multi_label=problem.multi_label)


def choose(
    job: str, name: str | None, *, has_points: bool = True, multi_label: bool = False
) -> Method:
    """Return the method called `name`.

    With no name, or if that method needs points and the job has none, it is the first that can run.
    """
    methods = tagging.METHODS if multi_label else METHODS[job]
    named = [method for method in methods if name in (None, method.name)]
    if not named:
        kind = "multi_label" if multi_label else job
        choices = " or ".join(method.name for method in methods)
        raise SettingsError(f"method {name!r} is not one for {kind}; use {choices}")
    return next(method for method in (*named, *methods) if has_points or not method.uses_points)

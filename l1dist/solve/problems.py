"""From settings and given labels to the problem that the ranks solve."""

from dataclasses import replace

import numpy as np

from l1dist.errors import InputError, SettingsError, some
from l1dist.labels.given import GivenLabels
from l1dist.models.methods import choose
from l1dist.models.problem import Problem
from l1dist.models.tagging import sets
from l1dist.settings import Settings

Array = np.ndarray


def pose(
    settings: Settings,
    given: GivenLabels | None,
    classes: list[str] | None = None,
    *,
    has_points: bool = False,
) -> Problem:
    """`classes` are the result's, which may hold more than the given labels do."""
    multi = settings.multi_label
    if multi and settings.class_shares is not None:
        raise SettingsError(
            "class_shares divides the rows among the classes, and under multi_label a row may "
            "have any number; remove one of the two"
        )
    method = choose(settings.job, settings.method, has_points=has_points, multi_label=multi)
    stopping = replace(
        method.stopping, **settings.model_dump(include={"max_iter", "tol"}, exclude_none=True)
    )
    k = settings.cluster_count or 0
    problem = Problem(settings.job, method.name, k, stopping, settings.seed, width=k)
    problem = replace(problem, reject=settings.reject, min_cluster_size=settings.min_cluster_size)
    if given is not None:
        tags = np.unique(given.rows, return_counts=True)[1] if multi else np.zeros(0, int)
        if multi and given.codes.min() >= 0 and tags.min() == len(given.classes):
            raise InputError(
                f"every labelled row has just {some([repr(name) for name in given.classes])}, so "
                "every other row would too; label some rows otherwise, with [] for none of them"
            )
        place = {name: index for index, name in enumerate(classes or given.classes)}
        problem = replace(
            problem,
            columns=len(given.classes),
            width=len(place),
            names=given.classes,
            places=[place[name] for name in given.classes],
            fidelity=settings.fidelity,
            shares=class_shares(settings.class_shares, given),
            multi_label=multi,
            most_tags=int(tags.max(initial=0)),
        )
    method.check(problem)
    return problem


def class_shares(wanted: str | dict[str, float] | None, given: GivenLabels) -> list[float] | None:
    if wanted is None:
        return None
    if wanted == "labels":
        named = given.codes if given.votes is None else np.append(given.codes, given.votes.codes)
        shares = np.bincount(given.codes, minlength=len(given.classes)).clip(1)
        bare = [repr(given.classes[code]) for code in np.setdiff1d(range(len(shares)), named)]
        if bare:
            raise InputError(
                f"--class-shares labels would give no rows to {some(bare)}, which no label names; "
                "label some rows of each class, or give the shares as numbers"
            )
    elif isinstance(wanted, str):
        shares = np.ones(len(given.classes))
    elif set(wanted) != set(given.classes):
        odd = [repr(name) for name in sorted(set(wanted) ^ set(given.classes))]
        raise InputError(
            f"the class shares and the labels disagree on the classes {some(odd)}; give one share "
            f"for each of {some(given.classes, 20)}"
        )
    else:
        shares = np.array([wanted[name] for name in given.classes])
    return (shares / shares.sum()).tolist()


def labels_for(
    given: GivenLabels | None, *, multi_label: bool = False
) -> dict[str, tuple[Array, Array]]:
    """What `solve` takes: a code for each row, or under multi-label a set."""
    if given is None:
        return {}
    first, codes = np.arange(len(given.rows)), given.codes
    if multi_label:
        first, codes = sets.of_lines(given.rows, given.codes)
    labels = {"given": (given.rows[first], codes)}
    if given.verified is not None:
        labels["verified"] = given.rows[first][given.verified[first]], codes[given.verified[first]]
    return labels

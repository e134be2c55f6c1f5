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
    """Return the problem to solve. `classes` are the result's; some may have no given label."""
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
            most_tags=_most_tags(given) if multi else 0,
        )
    method.check(problem)
    return problem


def _most_tags(given: GivenLabels) -> int:
    """Return the most tags that one row has. Raise if every row has all of them."""
    tags_by_row = np.unique(given.rows, return_counts=True)[1]
    if given.codes.min() >= 0 and tags_by_row.min() == len(given.classes):
        raise InputError(
            f"every labelled row has just {some([repr(name) for name in given.classes])}, so "
            "every other row would too; label some rows otherwise, with [] for none of them"
        )
    return int(tags_by_row.max())


def class_shares(wanted: str | dict[str, float] | None, given: GivenLabels) -> list[float] | None:
    """Return each class's share of the rows as --class-shares sets it, or None without that."""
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
    """Return the rows and codes of the `given` labels, and of the `verified` ones among them.

    Under multi-label each row comes once, and its code is its set of tags.
    """
    if given is None:
        return {}
    if multi_label:
        lines, codes = sets.of_lines(given.rows, given.codes)
    else:
        lines = np.arange(len(given.rows))
        codes = given.codes
    rows = given.rows[lines]
    labels = {"given": (rows, codes)}
    if given.verified is not None:
        is_verified = given.verified[lines]
        labels["verified"] = rows[is_verified], codes[is_verified]
    return labels

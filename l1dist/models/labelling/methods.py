"""The labelling methods. The first that a job can use is its default."""

from functools import partial

import numpy as np

from l1dist.errors import SettingsError
from l1dist.linalg.hierarchy import Level
from l1dist.models import published
from l1dist.models.labelling import auto, job, paper, spread
from l1dist.models.labelling.folds import FEWEST_HELD, Folds
from l1dist.models.labelling.predicting import predict
from l1dist.models.labelling.trials import Run
from l1dist.models.problem import Method, Nodes, Problem

Before = np.ndarray | None

# Beyond this many classes `spread` keeps shortlists: it is then `auto` without the features.
MOST_DENSE_SPREAD = 1_000
# `spread` repeats its whole solve for each trial, so it stops at this many held-out labels.
SPREAD_HELD = 300


def _auto(nodes: Nodes, levels: list[Level], folds: Folds, problem: Problem, before: Before) -> Run:
    return auto.Auto(nodes, levels, folds, problem, before).run


def _spread(
    nodes: Nodes, levels: list[Level], folds: Folds, problem: Problem, before: Before
) -> Run:
    if problem.columns > MOST_DENSE_SPREAD:
        return _auto(nodes, levels, folds, problem, None)
    return partial(spread.label, nodes, levels, folds, problem)


def _paper(
    nodes: Nodes, levels: list[Level], folds: Folds, problem: Problem, before: Before
) -> Run:
    settings = folds.c, problem.fidelity, problem.stopping
    return lambda fold, state: paper.label(nodes, folds.training(fold), *settings, state)


def _auto_values(problem: Problem) -> tuple[float, float]:
    c = problem.columns
    held, exchanged = (
        (13 * c, c) if c <= auto.DENSE_CLASSES else (14 * auto.JUDGED, 2 * auto.JUDGED)
    )
    return held + 30 + 3 * c * len(problem.keep), exchanged


def _spread_values(problem: Problem) -> tuple[float, float]:
    c = problem.columns
    return _auto_values(problem) if c > MOST_DENSE_SPREAD else (10 * c + 20, c)


def _without_shares(problem: Problem) -> None:
    if problem.shares is not None:
        raise SettingsError("the published method has no class_shares; use the method spread")


METHODS = (
    Method(
        "label",
        "auto",
        auto.STOPPING,
        partial(job.label, job.Labeller(_auto, enough=np.inf)),
        values=_auto_values,
        uses_points=True,
        predict=predict,
    ),
    Method(
        "label",
        "spread",
        spread.STOPPING,
        partial(job.label, job.Labeller(_spread, SPREAD_HELD)),
        values=_spread_values,
        predict=predict,
    ),
    Method(
        "label",
        "paper",
        published.STOPPING,
        partial(job.label, job.Labeller(_paper, FEWEST_HELD, sharpens=False)),
        values=lambda problem: (16 * problem.columns + 20, problem.columns),
        dtype=np.float64,
        check=_without_shares,
        predict=predict,
    ),
)

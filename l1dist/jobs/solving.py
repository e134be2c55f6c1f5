"""What the cluster and label jobs share: a previous result, a problem, and its solve."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from l1dist.checks import reviews
from l1dist.errors import Finding
from l1dist.jobs import drafts
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.graph import GraphJob
from l1dist.labels.given import GivenLabels
from l1dist.labels.opening import digests_of
from l1dist.models import methods
from l1dist.runtime.run import Run, key_of
from l1dist.settings import Settings
from l1dist.solve import driver, problems
from l1dist.solve.outcomes import FinishedSolve
from l1dist.solve.previous import Previous
from l1dist.store.graphs import StoredGraph


@dataclass(frozen=True)
class SolvingJob(GraphJob):
    """A job that solves a problem on the graph. Its `open` takes the steps here in turn."""

    @classmethod
    def open_input(cls, settings: Settings, data: CallerData) -> Self:
        """Return the job with its rows open, and as yet without a previous result or a problem."""
        if settings.method:
            methods.choose(settings.job, settings.method)  # a misspelt name is refused at once
        return super().open(settings, data)

    def with_previous(self) -> Self:
        """Return the job with the result that --previous names, which a pattern picks only once."""
        previous = Previous.find(self.settings, self.rows.names)
        path = previous.path if previous else None
        settings = self.settings.model_copy(update={"previous": path})
        return replace(self, settings=settings, previous=previous)

    def with_problem(
        self, data: CallerData, given: GivenLabels | None = None, classes: list[str] | None = None
    ) -> Self:
        """Return the job with the problem that its settings and labels pose."""
        has_points = self.rows.source.has_points
        problem = problems.pose(self.settings, given, classes, has_points=has_points)
        if self.previous:
            problem = replace(problem, previous_width=len(self.previous.sizes))
        if data.dense_arrays:
            problem = replace(problem, keep=data.dense_arrays)
        elif self.settings.scores:
            problem = replace(problem, keep=("scores",))
        return replace(self, problem=problem)

    def solve(
        self,
        run: Run,
        graph: StoredGraph,
        key: str,
        given: GivenLabels | None = None,
        *,
        after: FinishedSolve | None = None,
    ) -> FinishedSolve:
        """Solve on the graph. A job's second solve starts from its first, which is `after`."""
        assert self.problem is not None
        multi_label = self.settings.multi_label
        labels = labels_to_solve(given, multi_label=multi_label)
        followed = None
        earlier_model = None
        if self.previous:
            labels["previous"] = self.previous.labels(multi_label=multi_label)
            followed = self.previous.record()
            earlier_model = self.previous.model_folder
        if after:
            earlier_model = after.model_folder

        solve_key = key_of(key, graph.meta, followed, digests_of(given), drafts.version())
        can_resume = not run.scratch.startswith("memory://")
        solved = driver.solve(
            run,
            solve_key,
            graph,
            self.problem,
            labels,
            earlier_model,
            saves_checkpoints=can_resume,
            kind="second-solve" if after else "solve",
        )
        self.work.keep()
        return solved

    def judge_failures(self, solved: FinishedSolve) -> None:
        """Stop the job at what the model itself reports as failed, unless the user allows it."""
        failures = solved.outcome.history.failures
        self.verdicts.judge(*(Finding(*failure) for failure in failures.items()))


def labels_to_solve(
    given: GivenLabels | None, *, multi_label: bool
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the rows and codes of the given labels, of the verified ones and of the chosen."""
    labels = problems.labels_for(given, multi_label=multi_label)
    if given is not None and given.reviewed is not None:
        rows, codes = labels["given"]
        is_chosen = np.isin(rows, reviews.chosen_rows(given))
        labels["chosen"] = rows[is_chosen], codes[is_chosen]
    return labels

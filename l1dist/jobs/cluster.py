"""The cluster job."""

from dataclasses import dataclass
from typing import Self

from l1dist.errors import InputError
from l1dist.jobs import summaries
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.solving import SolvingJob
from l1dist.jobs.summaries import Summary
from l1dist.runtime.run import Run
from l1dist.settings import MAX_CLASSES, Settings
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Draft


@dataclass(frozen=True)
class ClusterJob(SolvingJob):
    """It splits the rows into clusters."""

    @classmethod
    def open(cls, settings: Settings, data: CallerData) -> Self:
        job = cls.open_input(settings, data)
        check_cluster_count(settings.cluster_count, job.rows.count, job.settings.input)
        return job.with_previous().with_problem(data)

    def answer(self, run: Run, graph: StoredGraph, key: str, summary: Summary) -> Draft:
        solved = self.solve(run, graph, key)
        summary.update(summaries.of_solve(solved.outcome, graph.rows))
        self.judge_failures(solved)
        summary["clusters"] = sum(size > 0 for size in summary["sizes"])
        return self.write_draft(run, graph, solved)


def check_cluster_count(clusters: int | None, rows: int, name: str) -> None:
    """Refuse more clusters than the input called `name` has rows, or than are supported."""
    if clusters and clusters > rows:
        raise InputError(
            f"{name} has {rows:,} rows, and {clusters:,} clusters need more; ask for fewer clusters"
        )
    if clusters and clusters > MAX_CLASSES:
        raise InputError(
            f"{clusters:,} clusters are past the limit of {MAX_CLASSES:,}; ask for fewer"
        )


JOB = ClusterJob

"""What the runner lends a job while it runs: scratch, a clock, and a cluster when it asks."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from l1dist.events import Event, Listener, StageStarted
from l1dist.jobs.summaries import Summary
from l1dist.runtime.clusters import Site
from l1dist.runtime.driver import OnDask
from l1dist.runtime.run import Run, check_reach
from l1dist.store import files
from l1dist.store.work import Work


class Context:
    """The surroundings of one run. Its tasks run in this process until `start_cluster`."""

    def __init__(
        self,
        work: Work,
        site: Site,
        listener: Listener,
        cleanup: contextlib.ExitStack,
        *,
        began: float,
        quiet: bool,
    ) -> None:
        self.site = site
        self.cleanup = cleanup  # what is entered here is left when the job ends
        self._work = work
        self._listener = listener
        self._began = began
        self._has_cluster = False
        self._within_reach: set[str] = set()  # the paths that every worker is known to see
        self.figures: Summary = {}  # what an earlier step of the job adds to its summary
        self.run = Run(site.quick_look(self._on_event), work.scratch, quiet=quiet)

    def start_cluster(self, rows: int, shared_paths: Sequence[str] = ()) -> None:
        """Start or join the cluster for a job of so many rows, unless that has been done.

        Every worker must be able to see `shared_paths`.
        """
        paths = {self.run.scratch, *shared_paths}
        if self._has_cluster and paths <= self._within_reach:
            return
        with self.run.stage("start"):
            if not self._has_cluster:
                runtime = self.site.open(rows, files.redact(self._work.output), self._on_event)
                self.run.runtime = self.cleanup.enter_context(runtime)
                self._has_cluster = True
                if not self.site.is_remote and isinstance(self.run.runtime, OnDask):
                    workers = self.site.planned_workers(rows)
                    self.run.embedded_threads = sum(worker.threads for worker in workers)
            if self.site.is_remote:
                check_reach(self.run, list(shared_paths))
            self._within_reach |= paths

    @contextlib.contextmanager
    def saving_in(self, work: Work) -> Iterator[None]:
        """Run a step whose saved work belongs to another output. A cluster that it starts stays."""
        runtime = self.run.runtime
        self.run.scratch = work.scratch
        try:
            yield
        finally:
            self.run.scratch = self._work.scratch
            if not self._has_cluster:
                self.run.runtime = runtime

    def finished(self, summary: Summary) -> Summary:
        """Return the summary with the times and the warnings of this run."""
        total = round(time.perf_counter() - self._began, 3)
        return summary | {
            **self.figures,
            "seconds": self.run.seconds | {"total": total},
            "resumed": self.run.resumed,
            "warnings": self.run.warnings,
        }

    def _on_event(self, event: Event) -> None:
        if isinstance(event, StageStarted):
            self._work.enter_stage(event.stage)
        self._listener(event)

"""What the jobs that publish a Zarr result share: scan, see if it is up to date, write, publish."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from l1dist.checks.verdicts import Verdicts
from l1dist.io.digests import digest
from l1dist.jobs import drafts, gates, keeping, memory, summaries
from l1dist.jobs.context import Context
from l1dist.jobs.input_rows import InputRows
from l1dist.jobs.job import Job, Plan
from l1dist.jobs.reruns import Recipe
from l1dist.jobs.sources import ScannedInput
from l1dist.jobs.summaries import Summary
from l1dist.runtime.base import Worker
from l1dist.solve import footprint
from l1dist.solve.previous import Previous
from l1dist.store import files, snapshots
from l1dist.store.results import Draft, Result


@dataclass(frozen=True)
class ResultJob(Job):
    """A job on rows of vectors or on a graph. A subclass scans them and writes the result."""

    rows: InputRows
    previous: Previous | None
    verdicts: Verdicts  # stops the job at a failed check, unless that is allowed

    @abstractmethod
    def scan(self, context: Context, *, is_fresh: bool) -> ScannedInput:
        """Read and fingerprint the input. The job `is_fresh` if OUTPUT holds no result yet."""

    @abstractmethod
    def recipe(self, fingerprints: dict[str, Any]) -> Recipe:
        """Return all that shapes the result, given the fingerprints of the inputs."""

    @abstractmethod
    def write(self, context: Context, scanned: ScannedInput, key: str, summary: Summary) -> Draft:
        """Compute the result into a draft, and add its figures to `summary`.

        `key` names the result, so that a later run finds the work that this one saves.
        """

    def run(self, context: Context) -> Summary:
        run = context.run
        run.warn(self.warnings())
        existing = Result.find(self.settings.output)
        with snapshots.unchanged(*self.results_in_use()):
            # If OUTPUT holds a result, the job may be up to date, which this process can tell.
            if existing is None or self.rows.source.needs_a_worker:
                self.start_cluster(context)
            elif context.site.is_remote:
                context.start_cluster(self.rows.count, self.rows.shared_paths)

            with run.stage("scan"):
                scanned = self.scan(context, is_fresh=existing is None)
                self.check_unchanged()
                recipe = self.recipe({"input": scanned.fingerprint, **self.fingerprint()})
                is_up_to_date = recipe.is_up_to_date(existing, self.work)
            if existing and is_up_to_date:
                return self._up_to_date(context, existing)

            self.start_cluster(context)
            summary = summaries.empty(self.settings, self.rows.count)
            draft = self.write(context, scanned, recipe.key, summary)

        with run.stage("publish"):
            # The recipe is taken again, because an annotator's answers grow while the job runs.
            recipe = self.recipe({"input": scanned.fingerprint, **self.fingerprint()})
            record = recipe.record() | self.record(scanned)
            record["summary"] = self.finished(context, summary)
            drafts.seal(draft, recipe.stored_settings(), record)
            self.work.publish(draft.path, run.copy_files)
        return record["summary"]

    def start_cluster(self, context: Context) -> None:
        """Start or join the cluster, and refuse a job that does not fit in its memory."""
        site = context.site
        if not site.is_remote:
            self.check_memory(site.planned_workers(self.rows.count))
        context.start_cluster(self.rows.count, self.rows.shared_paths)
        if site.is_remote:
            context.run.runtime.workers(check=self.check_memory)

    def check_memory(self, workers: list[Worker]) -> None:
        footprint.check(workers, self.memory(workers))
        footprint.check_driver(self.driver_memory())

    def driver_memory(self) -> int:
        names = self.rows.names
        projected = memory.driver(names, has_previous=self.previous is not None)
        if self.rows.kept is not None:
            projected += self.rows.kept.nbytes
        return projected + self.rows.source.bytes_in_driver

    def fingerprint(self) -> dict[str, str | None]:
        """The digests are of the values as read, so saving a table another way changes nothing."""
        ids = self.rows.names.ids
        found = {"ids": None if ids is None else digest(ids), "labels": None}
        if self.rows.text:
            found["text"] = self.rows.text.fingerprint
        if self.rows.kept is not None:
            found["keep"] = keeping.fingerprint(self.rows.kept)
        return found

    def check_unchanged(self) -> None:
        """Raise `TemporaryError` if a file that was read on opening has changed since."""
        for watched in self.rows.watched:
            watched.check()

    def results_in_use(self) -> list[Result | None]:
        """Return the results that must not be replaced while the job reads them."""
        return [self.rows.source.store]

    def warnings(self) -> list[str]:
        """Return the warnings that opening the inputs gave."""
        return self.rows.source.warnings()

    def record(self, scanned: ScannedInput) -> dict[str, Any]:
        """Return what the result records of its inputs, besides its recipe."""
        features = self.rows.source.features_record(scanned, self.settings)
        kept = [] if self.rows.kept is None else self.rows.kept.column_names
        return {"features": features, "patterns": [], "kept": kept}

    def finished(self, context: Context, summary: Summary) -> Summary:
        """Return the final summary, whose warnings include the failed checks that were allowed."""
        context.run.warn(self.verdicts.warnings)
        model = self.rows.source.model
        return context.finished(summary | {"model": model.name if model else None})

    def plan(self) -> Plan:
        settings = self.settings
        facts = {
            "job": settings.job,
            "input": files.redact(settings.input),
            "rows": self.rows.count,
            "labels": None,
            "classes": None,
            "clusters": settings.clusters,
            "previous": files.redact(settings.previous) if settings.previous else None,
            "output": files.redact(settings.output),
            "scratch": files.redact(self.work.scratch),
        }
        warnings = [files.redact(warning) for warning in self.warnings()]
        if Result.find(settings.output):
            fate = "replaces it" if settings.overwrite else "exits 3, as overwrite is off"
            warnings.append(f"the output holds a result: unless it is up to date, the job {fate}")
        return Plan(facts, warnings, self.rows.count)

    def headline(self, summary: Summary) -> str:
        rows = super().headline(summary)
        groups = sum(size > 0 for size in summary["sizes"])
        if not groups:
            return rows
        noun = "clusters" if summary["job"] == "cluster" else "classes"
        return f"{rows}, {groups:,} {noun}, {summary['unknown']:,} unknown"

    def _up_to_date(self, context: Context, existing: Result) -> Summary:
        """Return the stored summary, if it also passes this run's gates."""
        context.run.warn(existing.summary["warnings"])
        summary = self.finished(context, existing.summary)
        summary["status"] = "up-to-date"
        summary["output"] = files.redact(self.settings.output)
        gates.check(self.settings, summary)
        return summary

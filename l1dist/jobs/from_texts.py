"""A job on a table of texts: it embeds them, and then runs on their vectors."""

from dataclasses import dataclass, replace
from typing import Self

from l1dist.embedding import job_rows, loading
from l1dist.embedding.encoder import Encoder
from l1dist.errors import SettingsError
from l1dist.io.features import Features
from l1dist.jobs import paths, reference_data
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.context import Context
from l1dist.jobs.embed import EmbedJob
from l1dist.jobs.graph import GraphJob
from l1dist.jobs.job import Job, Plan
from l1dist.jobs.job_kinds import open_on_vectors
from l1dist.jobs.summaries import Summary
from l1dist.runtime.base import Worker
from l1dist.runtime.run import key_of
from l1dist.settings import Settings
from l1dist.store import files

# The keys of the embed job's summary that the whole job's summary has too.
EMBEDDING_FIGURES = ("prompt", "embedded", "cut", "empty", "unreadable")


@dataclass(frozen=True)
class FromTextsJob(Job):
    """It has one claim, one cluster and one summary for both steps."""

    embedding: EmbedJob
    # The second step, opened on rows that have no vectors yet. It cannot run, but it has found
    # any fault in the labels or the ids before a text is embedded, and it knows the plan.
    preview: Job
    data: CallerData
    labels_wait: bool = False  # whether `preview` is only the graph's part, without the labels

    @classmethod
    def open(cls, settings: Settings, data: CallerData) -> Self:
        if data.text is not None:
            raise SettingsError(
                "with embed, the input is the table of texts; give the name of its column as text"
            )
        absolute, work = paths.open_work(settings, data)
        encoder = _encoder(absolute)
        # A prediction without --embed needs its vectors only while it runs.
        vectors = absolute.embed or files.join(work.scratch, _scratch_name(encoder))
        embedding = EmbedJob.as_first_step(settings, vectors, data.input, encoder)

        source = embedding.source
        settings = settings.with_text_column(source.text)
        settings = settings.model_copy(update={"input": absolute.input})
        with job_rows.rows_to_come(source, embedding.encoder, settings.keep or ()) as rows:
            try:
                return cls(settings, work, embedding, _open_on(rows, settings, data), data)
            except job_rows.NotEmbeddedError:  # some labels can be judged only by their rows
                graph_job = GraphJob.open(settings, replace(data, input=rows))
                return cls(settings, work, embedding, graph_job, data, labels_wait=True)

    def run(self, context: Context) -> Summary:
        embedding = self.embedding
        with embedding.work.claimed(), context.saving_in(embedding.work):
            embedded = embedding.run(context)
        context.figures.update({name: embedded[name] for name in EMBEDDING_FIGURES})

        path = embedding.destination.path
        rows = job_rows.embedded_rows(embedding.source, path, self.settings.keep or ())
        if self.settings.embed is None:
            rows = replace(rows, path=self.settings.input)
        job = _open_on(rows, self.settings, self.data)
        return replace(job, work=self.work).run(context)

    def plan(self) -> Plan:
        plan = self.preview.plan()
        vectors = self.embedding.destination.path
        facts = {
            "model": self.embedding.encoder.identity.name,
            "embed": files.redact(vectors) if self.settings.embed else None,
        }
        warnings = [*self.embedding.source.warnings, *plan.warnings]
        if self.labels_wait:
            warnings.append(
                "these labels can be checked only once the texts are embedded, so the plan leaves "
                "them out, and the memory of their solve too"
            )
        return replace(plan, facts=plan.facts | facts, warnings=warnings)

    def memory(self, workers: list[Worker]) -> dict[str, int]:
        return self.preview.memory(workers)

    def driver_memory(self) -> int:
        return self.preview.driver_memory()

    def headline(self, summary: Summary) -> str:
        return self.preview.headline(summary)


def _open_on(rows: Features, settings: Settings, data: CallerData) -> Job:
    return open_on_vectors(settings, replace(data, input=rows))


def _scratch_name(encoder: Encoder | None) -> str:
    """Return a name that a killed run of another model cannot have left in scratch."""
    model = encoder.identity.to_record() if encoder else None
    return f"embedded-{key_of(model)}.parquet"


def _encoder(settings: Settings) -> Encoder | None:
    """Return the encoder that a prediction must use, or None if the options choose it."""
    if settings.result is None:
        return None
    result = reference_data.open_model(settings.result)
    return loading.encoder_of(reference_data.model_for_texts(result))

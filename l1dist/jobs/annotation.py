"""What a label job with --answers holds open: the file, its answers by row, and any annotator."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from l1dist.annotator import merging
from l1dist.annotator.answers_file import AnswersFile
from l1dist.annotator.budget import Budget
from l1dist.annotator.callables import FunctionAnnotator, load_function
from l1dist.annotator.chat import ChatAnnotator
from l1dist.annotator.known import KnownAnswers, Vocabulary
from l1dist.annotator.questions import Annotator
from l1dist.annotator.replies import ReplyReader
from l1dist.errors import InputError, SettingsError
from l1dist.evaluation.arrivals import stamp_of_first
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.input_rows import InputRows
from l1dist.labels.given import ClassTable
from l1dist.labels.label_cells import clean
from l1dist.labels.opening import JobLabels
from l1dist.runtime.run import key_of
from l1dist.settings import Settings
from l1dist.store import files

Array = np.ndarray


@dataclass(frozen=True)
class Annotation:
    """`file` and `known` grow while the job asks, and all else that it says follows from them."""

    people: JobLabels  # from the other options
    file: AnswersFile
    known: KnownAnswers
    annotator: Annotator | None
    limit: int  # --budget, or 0 without an annotator
    row_count: int
    stamp: str  # of today's rows
    # A name for today's rows, texts and classes. Runs that have the same name share one budget.
    run: str
    lines_at_start: int
    # For the solves between questions, in which some classes may still lack a label.
    round_settings: Settings

    @classmethod
    def open(cls, settings: Settings, data: CallerData, rows: InputRows, people: JobLabels) -> Self:
        """Read the answers so far, and make the annotator ready. Nobody is asked yet."""
        assert settings.answers is not None
        table = people.class_table
        annotator = None
        if settings.annotator:
            assert table is not None
            annotator = _open_annotator(settings, data, rows, table)
        elif not files.exists(settings.answers):
            raise InputError(
                f"--answers {settings.answers} does not exist; check the path, or add --annotator"
            )

        retired = frozenset(map(clean, people.unlabelled))
        file = AnswersFile(settings.answers)
        known = KnownAnswers(file.path, Vocabulary(table, retired, settings.multi_label))
        known.place(file.lines, rows.names, rows.text)

        stamp = stamp_of_first(rows.names.ids, rows.count)
        texts = rows.text.fingerprint if rows.text else None
        run = key_of(stamp, texts, sorted(table.names) if table else None)
        return cls(
            people=people,
            file=file,
            known=known,
            annotator=annotator,
            limit=(settings.budget or 0) if annotator else 0,
            row_count=rows.count,
            stamp=stamp,
            run=f"run-{run[:12]}",
            lines_at_start=len(file.lines),
            round_settings=settings.model_copy(update={"class_shares": None, "reject": None}),
        )

    @property
    def asked(self) -> int:
        """How many rows have been asked about since the job opened."""
        return len(self.file.lines) - self.lines_at_start

    @property
    def spent(self) -> Counter[str]:
        """The questions on this budget so far, by their purpose."""
        return Counter(line.purpose for line in self.file.lines if line.run == self.run)

    def budget(self) -> Budget:
        """Return the budget as it stands. It is smaller than --budget if the rows are too few."""
        spent = self.spent
        open_rows = self.row_count - len(self.closed_rows())
        total = min(self.limit, spent.total() + open_rows)
        return Budget(total, spent, has_audit=self.people.audit is None)

    def closed_rows(self) -> Array:
        """Return the rows, ascending, that were asked about, or that people label or audit."""
        parts = [np.array(list(self.known.current), int), merging.rows_of_people(self.people.given)]
        if self.people.audit:
            parts.append(self.people.audit.rows)
        return np.unique(np.concatenate(parts))

    def added_to(self, labels: JobLabels) -> JobLabels:
        """Return `labels` with all labels and the audit as they stand, people's included."""
        people = self.people
        given = merging.labels_with(self.known, people.given, people.audit)
        audit = merging.audit_with(self.known, people.given, people.audit)
        return replace(labels, given=given, audit=audit)


def _open_annotator(
    settings: Settings, data: CallerData, rows: InputRows, table: ClassTable
) -> Annotator:
    assert settings.annotator is not None
    multi_label = settings.multi_label
    reader = ReplyReader(table, multi_label=multi_label)
    if data.annotator is not None:
        return FunctionAnnotator(data.annotator, reader)
    if not settings.asks_a_server:
        return FunctionAnnotator(load_function(settings.annotator, settings.home), reader)
    if rows.text is None:
        raise SettingsError("an annotator at a URL reads the rows' texts; add --text")
    assert settings.annotator_model is not None
    return ChatAnnotator(
        settings.annotator, settings.annotator_model, table, reader, multi_label=multi_label
    )

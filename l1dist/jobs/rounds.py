"""Which rows a job asks its annotator about: a covering sample, rounds of `next`, and an audit.

Each step takes what is left of its share from the answers file, so a job that was killed goes on
where it ended. The rounds solve on the job's one graph, and write no result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from l1dist.annotator.answers_file import AUDIT, DOUBTFUL, SAMPLE, AnswerLine
from l1dist.annotator.asking import Asker, Errand
from l1dist.annotator.questions import Question
from l1dist.covering.sample import covering_nodes
from l1dist.evaluation.arrivals import Arrivals, rows_in_stamp, stamp_of_first
from l1dist.evaluation.survey import other_rows
from l1dist.events import BudgetSpent, TasksDone
from l1dist.jobs import drafts
from l1dist.jobs.annotation import Annotation
from l1dist.jobs.solving import SolvingJob, labels_to_solve
from l1dist.labels.given import GivenLabels
from l1dist.labels.opening import digests_of
from l1dist.models.problem import MOST_NEXT_ROWS
from l1dist.runtime.run import Run, key_of
from l1dist.solve import driver, problems
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# The driver holds the distances within the covering sample's pool: at most 200 MB for this many.
SAMPLE_POOL = 5_000
# If a class has lost its last label, so many of the rows that had it are asked about.
ROWS_PER_LOST_CLASS = 3


def ask_all(job: SolvingJob, annotation: Annotation, run: Run, graph: StoredGraph) -> None:
    """Spend what is left of the budget. The answers end up in `annotation`."""
    annotator = annotation.annotator
    if annotator is None:
        return
    budget = annotation.budget()
    run.runtime.emit(BudgetSpent(budget.spent.total(), budget.total))
    if not (budget.left or annotation.file.needs_mending):
        return
    if annotation.spent:
        run.resumed = True
    try:
        with annotation.file.appending(job.work.sources):
            asker = Asker(annotator, annotation.file, annotation.run)
            rounds = _Rounds(job, annotation, run, graph, asker)
            rounds.ask_again()
            rounds.ask_sample()
            rounds.ask_lost_classes()
            rounds.ask_doubtful()
            rounds.ask_audit()
    finally:
        annotator.close()
    if len(rounds.failed):
        warning = (
            f"the annotator failed on {len(rounds.failed):,} rows while it answered others, so "
            "those were left out; see its log"
        )
        run.warn([warning])


class _Rounds:
    """The steps of one run."""

    def __init__(
        self, job: SolvingJob, annotation: Annotation, run: Run, graph: StoredGraph, asker: Asker
    ) -> None:
        self._job = job
        self._annotation = annotation
        self._run = run
        self._graph = graph
        self._asker = asker
        self._random = np.random.default_rng([job.settings.seed, annotation.lines_at_start, 4])
        self.failed = np.zeros(0, int)  # the rows that got no reply, and are not tried again

    def ask_again(self) -> None:
        """Ask about rows whose text has changed or whose class was retired, the audited first.

        An audited row stays in its audit, which would otherwise lack just such rows. So that the
        other steps have their turn, this one takes at most half of the budget.
        """
        budget = self._annotation.budget()
        outdated = self._annotation.known.outdated
        rows = self._random.permutation(np.setdiff1d(np.array(list(outdated), int), self._closed()))
        is_audited = np.array([outdated[row].purpose == AUDIT for row in rows.tolist()], bool)
        rows = np.append(rows[is_audited], rows[~is_audited])
        rows = rows[: max(budget.total // 2 - budget.spent.total(), 0)]
        errands = []
        for question in self._questions(rows):
            line = outdated[question.row]
            if line.purpose == AUDIT:
                errands.append(Errand(question, AUDIT, line.drawn))
            else:
                errands.append(Errand(question, DOUBTFUL, self._annotation.stamp))
        self._put(errands)

    def ask_sample(self) -> None:
        """Ask about rows that cover the new ones. On the first night, all rows are new."""
        graph = self._graph
        is_new = self._new_rows()
        given = self._annotation.people.given
        labelled = int(is_new[np.unique(given.rows)].sum()) if given else 0
        budget = self._annotation.budget()
        size = budget.sample_size(int(is_new.sum()), labelled)
        count = budget.for_sample(size)
        if not count:
            return
        rows = self._teachable(np.flatnonzero(is_new))
        if graph.has_points and len(rows):
            new_nodes = np.unique(graph.node_of[is_new])
            with self._run.stage("sample"):
                nodes = covering_nodes(graph, size, new_nodes[new_nodes >= 0], SAMPLE_POOL)
            row_of_node = np.full(graph.nodes, -1)
            row_of_node[graph.node_of[rows]] = rows
            rows = row_of_node[nodes]
            rows = rows[rows >= 0]
        else:
            rows = self._random.permutation(rows)
        self._ask(rows[:count], SAMPLE)

    def ask_lost_classes(self) -> None:
        """Ask about the surest rows of each class that had rows last night, and has no label."""
        previous = self._job.previous
        table = self._annotation.people.class_table
        assert table is not None
        given = self._given()
        unlabelled = set(table.names) - set(given.classes if given else ())
        if previous is None or not unlabelled:
            return
        old_names = previous.result.classes or []
        lost = [code for code, name in enumerate(old_names) if table.renamed(name) in unlabelled]
        places = previous.places()
        rows = self._teachable(np.flatnonzero(places >= 0))
        rows = rows[np.argsort(-previous.result.read("confidence")[places[rows]], kind="stable")]
        codes = previous.result.read("labels")[places[rows]]
        surest = [row for code in lost for row in rows[codes == code][:ROWS_PER_LOST_CLASS]]
        self._ask(np.array(surest, int)[: self._annotation.budget().for_teaching], DOUBTFUL)

    def ask_doubtful(self) -> None:
        """Solve, ask about the rows that the solve offers, and repeat."""
        size = self._annotation.budget().round_size(self._graph.nodes, MOST_NEXT_ROWS)
        while True:
            count = min(size, self._annotation.budget().for_teaching)
            if not count:
                return
            # Random rows fill a round if too few are offered, or if no solve is possible yet.
            spare = other_rows(self._graph.rows, self._closed(), 20 * size, self._random)
            rows = self._teachable(np.append(self._offered(), spare))
            if not len(rows):
                return
            self._ask(rows[:count], DOUBTFUL)

    def ask_audit(self) -> None:
        """Ask about rows drawn at random from those that have neither a label nor an answer."""
        while True:
            count = self._annotation.budget().for_audit
            rows = other_rows(self._graph.rows, self._closed(), count, self._random)
            if not len(rows):
                return
            self._ask(rows, AUDIT)

    def _offered(self) -> Array:
        """Return the table `next` of a solve with the labels so far, if they allow one."""
        given = self._given()
        settings = self._annotation.round_settings
        if given is None or not _tells_rows_apart(given, multi_label=settings.multi_label):
            return np.zeros(0, int)
        graph = self._graph
        problem = problems.pose(settings, given, has_points=self._job.rows.source.has_points)
        labels = labels_to_solve(given, multi_label=settings.multi_label)
        key = key_of(graph.meta, repr(problem), digests_of(given), drafts.version())
        # What a solve on a part of the labels warns of is no concern of the result.
        quiet = replace(self._run, warnings=[], quiet=True)
        solve = driver.solve(
            quiet, key, graph, problem, labels, saves_checkpoints=False, kind="round"
        )
        return solve.table("next")["rows"]

    def _given(self) -> GivenLabels | None:
        return self._annotation.added_to(self._annotation.people).given

    def _closed(self) -> Array:
        """Return the rows, ascending, that this run may not ask about any more."""
        return np.union1d(self._annotation.closed_rows(), self.failed)

    def _teachable(self, rows: Array) -> Array:
        """Return those of `rows` whose label would be news, in their order.

        They are not blank, and no copy of a closed row or of each other.
        """
        node_of = self._graph.node_of
        nodes, first = np.unique(node_of[rows], return_index=True)
        is_news = (nodes >= 0) & ~np.isin(nodes, node_of[self._closed()])
        return rows[np.sort(first[is_news])]

    def _new_rows(self) -> Array:
        """Return the mask of the rows that have come since an earlier run last asked."""
        annotation = self._annotation
        names = self._job.rows.names
        standing = [answer.line for answer in annotation.known.current.values()]
        if all(line.run == annotation.run for line in standing):
            return np.ones(names.count, bool)
        stamps = [line.drawn for line in standing if line.run != annotation.run]
        order = {line.drawn: None for line in annotation.file.lines}  # as they first appear
        stamp = max(set(stamps), key=list(order).index)
        present = Arrivals.of_job(names, self._job.previous).present_at(stamp)
        if present is not None:
            return ~present
        count = rows_in_stamp(stamp)
        if count <= names.count and stamp_of_first(names.ids, count) == stamp:
            return np.arange(names.count) >= count
        return np.ones(names.count, bool)  # nothing tells which, so any of them may be

    def _ask(self, rows: Array, purpose: str) -> None:
        stamp = self._annotation.stamp
        self._put([Errand(question, purpose, stamp) for question in self._questions(rows)])

    def _questions(self, rows: Array) -> list[Question]:
        source = self._job.rows
        ids = rows if source.names.ids is None else source.names.ids[rows]
        texts = source.text.pick(rows) if source.text else [None] * len(rows)
        kept = source.kept_frame(rows).rename(columns={"id": "kept_id", "text": "kept_text"})
        values = kept.to_dict("records") or [{}] * len(rows)
        fields = zip(rows.tolist(), ids.tolist(), texts, values, strict=True)
        return [Question(*each) for each in fields]

    def _put(self, errands: Sequence[Errand]) -> None:
        """Put the questions to the annotator, and show how they get on."""
        if not errands:
            return
        run = self._run
        budget = self._annotation.budget()
        stored: list[int] = []

        def on_stored(lines: Mapping[int, AnswerLine]) -> None:
            for row, line in lines.items():
                self._annotation.known.add(row, line)
            stored.extend(lines)
            run.runtime.emit(TasksDone("questions", len(stored), len(errands)))
            run.runtime.emit(BudgetSpent(budget.spent.total() + len(stored), budget.total))

        with run.stage("ask"):
            run.runtime.emit(TasksDone("questions", 0, len(errands)))
            self._asker.ask(errands, on_stored)
        unanswered = np.setdiff1d([errand.question.row for errand in errands], stored)
        self.failed = np.union1d(self.failed, unanswered)


def _tells_rows_apart(given: GivenLabels, *, multi_label: bool) -> bool:
    """Return whether the labels are not all the same, which a solve needs."""
    if not multi_label:
        return len(given.classes) > 1
    every_tag_everywhere = len(np.unique(given.rows)) * len(given.classes)
    return 0 < (given.codes >= 0).sum() < every_tag_everywhere

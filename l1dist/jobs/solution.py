"""From a graph to a draft of the result: solve, write, and judge."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from l1dist.checks import chance
from l1dist.checks import class_names as classes
from l1dist.errors import RejectedError
from l1dist.evaluation import figures, survey
from l1dist.jobs import drafts, reruns, summaries, upgrades
from l1dist.jobs.inputs import Inputs, label_digests
from l1dist.jobs.summaries import Summary
from l1dist.labels import votes
from l1dist.labels.given import GivenLabels
from l1dist.runtime.run import Run, key_of
from l1dist.solve import driver, problems
from l1dist.solve.driver import Answer
from l1dist.solve.ranks import Before
from l1dist.store import files, groups, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section
from l1dist.store.results import Draft

Array = np.ndarray

# The labels of a vote are solved for again if the first answer changes more than this share.
REVOTED = 0.005
_DROPPED = (
    "the votes on {:,} rows are probably all wrong, so those rows were treated as unlabelled; "
    "`l1dist export --table sources` shows how reliable each source is"
)


def solve(
    run: Run,
    inputs: Inputs,
    graph: StoredGraph,
    key: str,
    summary: Summary,
    finished: Callable[[Summary], Summary],
    *,
    own_types: bool,
) -> Draft:
    """Adds to `summary`, which `finished` completes for a result that is rejected."""
    solver = _Solver(run, inputs, graph, key, summary, own_types)
    try:
        if inputs.problem is None:
            return solver.written(None)
        draft = solver.label(inputs.given) if inputs.given else solver.cluster()
        limit, changed = inputs.settings.max_changed, summary["changed"] or 0
        older = inputs.previous and inputs.previous.format < results.FORMAT
        if older and limit is not None and changed > limit:
            summary["changed_by_input"] = upgrades.changed_by_input(inputs, graph, changed)
        summaries.check_gates(inputs.settings, summary)
    except RejectedError as error:
        error.summary = finished(summary) | {"status": "rejected"}
        raise
    return draft


@dataclass(frozen=True)
class _Solver:
    run: Run
    inputs: Inputs
    graph: StoredGraph
    key: str
    summary: Summary
    own_types: bool

    def cluster(self) -> Draft:
        return self.written(self.solved(None))

    def label(self, cast: GivenLabels) -> Draft:
        run, inputs, multi = self.run, self.inputs, self.inputs.settings.multi_label
        names, places = inputs.classes or cast.classes, figures.places_of(inputs, cast)
        ballot = votes.count(cast.votes, len(places)) if cast.votes and not multi else None
        given = votes.elected(cast, ballot, heard_model=False) if ballot else cast
        with run.stage("checks"):
            sample = survey.take(run, self.graph, given, inputs.settings.seed)
            classes.check(inputs, sample, given)
        answer = self.solved(given)
        held = _held_out(answer)
        chance.check(inputs.checks, sample, held, names, multi=multi, labels=given)
        if cast.votes and ballot:
            ballot = votes.count(cast.votes, len(places), _unplaced(held, places, names))
            second = votes.elected(cast, ballot, heard_model=True)
            used = given
            if votes.moved(given, second) > REVOTED:
                # Those labels have heard the model, so the first ones go on judging it.
                judged = {name: self.summary.get(name) for name in ("agreement", "wrong_labels")}
                answer = self.solved(second, kind="second-solve")
                self.summary.update(judged)
                used = second
            self.summary["dropped"] = len(cast.rows) - len(used.rows)
            if self.summary["dropped"]:
                run.warn([_DROPPED.format(self.summary["dropped"])])
        draft = self.written(answer)
        with run.stage("checks"):
            self.summary.update(
                figures.add(
                    run, inputs, draft, given, sample, held, self.summary.get("wrong_labels")
                )
            )
            self.summary["overridden"] = cast.overridden
            if cast.votes:
                trust = ballot.reliability if ballot else votes.agreeing(cast, cast.votes)
                lines = np.bincount(cast.votes.source, minlength=len(trust))
                table = Section({"labels": lines, "reliability": trust}, cast.votes.sources)
                figures.store(draft, "sources", table)
        return draft

    def solved(self, given: GivenLabels | None, kind: str = "solve") -> Answer:
        """Adds the model's figures to the summary, and passes on its stops."""
        run, inputs, graph = self.run, self.inputs, self.graph
        assert inputs.problem is not None
        labels = problems.labels_for(given, multi_label=inputs.settings.multi_label)
        if inputs.previous:
            labels["previous"] = inputs.previous_labels()
        parts = reruns.previous_record(inputs), label_digests(given, None, None), drafts.version()
        name, before = key_of(self.key, graph.meta, *parts), _model_before(run, inputs, graph)
        durable = not run.scratch.startswith("memory://")
        answer = driver.solve(
            run, name, graph, inputs.problem, labels, before, checkpoints=durable, kind=kind
        )
        inputs.work.keep()
        self.summary.update(summaries.of_solve(inputs.settings.job, answer.outcome, inputs.rows))
        for check, message in answer.outcome["history"]["figures"].get("failures", {}).items():
            inputs.checks.fail(check, message)
        return answer

    def written(self, answer: Answer | None) -> Draft:
        run, inputs = self.run, self.inputs
        inputs.work.keep()
        with run.stage("write"):
            length = answer.chunk_rows if answer else driver.CHUNK_ROWS
            draft, folder = (
                drafts.start_draft(run, inputs, length),
                answer.folder if answer else None,
            )
            drafts.write_model(run, draft, self.graph, folder, lean=inputs.settings.lean)
            if answer:
                members = answer.outcome["members"]
                drafts.write_answer(run, draft, answer.chunks, members, own_types=self.own_types)
        return draft


def _held_out(answer: Answer) -> Mapping[str, Array]:
    return groups.read(files.join(answer.folder, results.MODEL, results.TABLES, "given")).arrays


def _unplaced(held: Mapping[str, Array], places: Array, names: list[str]) -> dict[str, Array]:
    """With the classes numbered as the given labels have them."""
    codes = np.full(len(names) + 1, -1)
    codes[places] = np.arange(len(places))
    return {**held, "given": codes[held["given"]], "guess": codes[held["guess"]]}


def _model_before(run: Run, inputs: Inputs, graph: StoredGraph) -> Before | None:
    previous = inputs.previous
    if previous is None or not previous.has_fitted:
        return None
    old = reruns.graph_of(run, previous)
    same_space = (
        old is not None and "space" in old.meta and old.meta["space"] == graph.meta.get("space")
    )
    return Before(previous.model(results.FITTED), same_space)

"""Labelling new rows from a result's index and its method's model."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.errors import InputError
from l1dist.io.features import Features
from l1dist.io.in_memory import held_features
from l1dist.models.methods import choose
from l1dist.models.problem import Arrays, Problem, Stopping
from l1dist.models.voting import Neighbourhood
from l1dist.neighbors.clouds import Cloud
from l1dist.neighbors.index import recovery, scanner
from l1dist.neighbors.index.lookup import Lookup, grouped
from l1dist.pipeline import drafts, memory, reference_data, summaries
from l1dist.pipeline.inputs import Inputs
from l1dist.pipeline.solve import driver
from l1dist.pipeline.solve.answers import published
from l1dist.pipeline.summaries import Summary
from l1dist.runtime.run import Run, key_of
from l1dist.runtime.tasks import Mail, Outcome, run_tasks
from l1dist.store import graphs, groups, results
from l1dist.store.packs import Section
from l1dist.store.results import Draft, Result

Array = np.ndarray

# A method is given so few rows at once that a dense block of them has at most this many values.
BLOCK_VALUES = 1 << 23
# The members of a result that its method sees on the nodes around a new row.
KNOWN = ("labels", "confidence", "novelty", "levels")
# Fewer rows than this may all be strangers without anything being wrong.
FEWEST_TO_WARN = 10


def fitted(result: Result, keep: tuple[str, ...] = ()) -> tuple[Problem, Arrays]:
    """The problem that `result` solved, and its method's model."""
    if result.has_fitted:
        stored = groups.read(result.model(results.FITTED))
        problem = Problem(**stored.meta | {"stopping": Stopping(**stored.meta["stopping"])})
        return replace(
            problem, columns=problem.columns or problem.width, reject=None, keep=keep
        ), stored.arrays
    method, count = (
        choose(result.job, result.record["settings"]["method"]),
        len(result.summary["sizes"]),
    )
    return Problem(result.job, method.name, count, method.stopping, width=count, keep=keep), {}


def answer(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    return published(problem, choose(problem.job, problem.method).predict(problem, model, around))


def known_rows(result: Result, problem: Problem, start: int, stop: int) -> dict[str, Array]:
    """The result's members as its method knows them, with the solved columns for labels."""
    known = {name: result.read(name, start, stop) for name in KNOWN if result.has(name)}
    if problem.places is not None:
        column = np.full(problem.width + 1, -1, np.int32)
        column[problem.places] = np.arange(problem.columns)
        known["labels"] = column[known["labels"]]
    return known


@dataclass(frozen=True)
class Predictor:
    lookup: Lookup
    answers: str  # the folder that has the answers by node
    problem: Problem
    model: Arrays

    @classmethod
    def of(cls, run: Run, result: Result, keep: tuple[str, ...] = ()) -> "Predictor":
        """A result without an index gets one in scratch, from the rows that it was made from."""
        graph, (problem, model) = result.graph, fitted(result, keep)
        if graph.has_points:
            return cls(Lookup(graph, graph.folder), result.model(), problem, model)
        reference = reference_data.reference_rows(result)
        try:
            rows = scanner.scan(run, reference, cosine=False)
        except InputError:
            raise reference_data.rows_changed(result) from None
        if rows.fingerprint != result.record["features"]["fingerprint"]:
            raise reference_data.rows_changed(result)
        folder = run.folder("index", key_of(result.record, reference.blocks))
        lookup = recovery.restore(run, folder, graph, rows, partial(known_rows, result, problem))
        return cls(lookup, folder, problem, model)

    def rejecting(self, result: Result, reject: float | None) -> "Predictor":
        if reject is not None and result.job != "label":
            raise InputError(f"{result.path} has clusters, and --reject needs classes; remove it")
        return replace(self, problem=replace(self.problem, reject=reject))

    def __call__(self, cloud: Cloud) -> dict[str, Array]:
        """The new points' members, and the masks `far` (from all known rows) and `rejected`."""
        index, distance = self.lookup.neighbours(cloud)
        step = max(64, BLOCK_VALUES // max(self.problem.width, cloud.points.shape[1]))
        runs = [slice(start, start + step) for start in range(0, len(cloud), step)]
        return joined(self._answer(cloud.points[run], index[run], distance[run]) for run in runs)

    def _answer(self, points: Array, index: Array, distance: Array) -> dict[str, Array]:
        graph, step = self.lookup.graph, np.float32(self.lookup.space.step or 1)
        listed = index >= 0
        nodes, columns = np.unique(np.where(listed, index, index[:, :1]), return_inverse=True)
        cell_of = np.searchsorted(graph.starts, nodes, "right") - 1
        known = joined(self._known(cell, nodes[places]) for cell, places in grouped(cell_of))
        columns = columns.reshape(index.shape)
        # Like the graph's own weights, with the new row's σ standing in for both ends'.
        sigma = np.maximum(np.where(listed, distance, 0).max(axis=1, keepdims=True), 1e-30)
        weights = np.exp(-4 * distance / sigma)
        same = distance[:, 0] == 0  # a row that the result already holds keeps its answer
        weights[same] = np.eye(1, index.shape[1])
        ends = np.arange(len(index) + 1) * index.shape[1]
        W = sparse.csr_array(
            (weights.ravel(), columns.ravel(), ends), shape=(len(index), len(nodes))
        )
        radius = np.maximum(np.array(graph.meta["radius"])[cell_of[columns[:, 0]]], 1e-30)
        familiar = radius / np.maximum(distance[:, 0], radius)
        around = Neighbourhood(W, known, familiar, points * step, distance * step**2, same)
        found = {"rejected": np.zeros(len(index), bool), "far": familiar < 1}
        found["novelty"] = (1 - familiar).astype(np.float32)  # unless the method knows better
        return found | answer(self.problem, self.model, around)

    def _known(self, cell: int, nodes: Array) -> dict[str, Array]:
        graph = self.lookup.graph
        read = partial(graphs.read_part, self.answers, results.ANSWERS, cell)
        stored = self.lookup.cached(results.ANSWERS, cell, 16 * graph.meta["nodes"][cell], read)
        return {name: values[nodes - graph.starts[cell]] for name, values in stored.arrays.items()}


def joined(parts: Iterable[dict[str, Array]]) -> dict[str, Array]:
    found = list(parts)
    return {name: np.concatenate([part[name] for part in found]) for name in found[0]}


def batches(scan: scanner.Scan) -> list[list[tuple[int, int, int]]]:
    """The scanned blocks, in runs for one task each."""
    count = max(1, memory.BATCH_BYTES // (scan.features.block_rows * scan.features.row_bytes))
    return [scan.blocks[first : first + count] for first in range(0, len(scan.blocks), count)]


def predict_batch(
    predictor: Predictor, features: Features, blocks: list[tuple[int, int, int]], chunk_rows: int
) -> Outcome:
    space = predictor.lookup.space
    points = [space(scanner.read_again(features, *block)).points for block in blocks]
    found = predictor(space.cloud(np.vstack(points)))
    figures = {name: int(found.pop(name).sum()) for name in ("far", "rejected")}
    members = {name: [values.dtype.name, values.shape[1:]] for name, values in found.items()}
    sizes = np.bincount(found["labels"] + 1, minlength=predictor.problem.width + 1)[1:]
    rows = np.arange(blocks[0][0], blocks[-1][1])
    mail = {"answer": Mail(rows // chunk_rows, {"rows": rows, **found})}
    return Outcome(Section({"sizes": sizes}, figures | {"members": members}), mail=mail)


def predict_array(predictor: Predictor, result: Result, X: Any) -> dict[str, Array]:
    """The members of rows that the caller holds, checked as a job would check them."""
    space, width = predictor.lookup.space, result.record["features"]["shape"][1]
    if getattr(X, "shape", None) == (0, width):
        return {name: values[:0] for name, values in predictor(space(np.ones((1, width)))).items()}
    features = held_features(X)
    reference_data.check_width(features, result)
    points, reports = [], []
    for start, stop in features.blocks:
        block = np.asarray(features.read(start, stop))
        reports.append(scanner.unusable(block, start, cosine=bool(space.cosine)))
        points.append(space(np.nan_to_num(block) if reports[-1]["broken"][0] else block).points)
    scanner.refuse_unusable("X", reports)
    found = predictor(space.cloud(np.vstack(points)))
    for message in strangers(int(found["far"].sum()), features.shape[0], "the result"):
        warnings.warn(message, stacklevel=3)
    return found


def strangers(far: int, rows: int, result: str) -> list[str]:
    """A warning, if most new rows are farther from all known ones than those lie apart."""
    if rows < FEWEST_TO_WARN or 2 * far <= rows:
        return []
    return [
        f"{far / rows:.0%} of the new rows are far from every row of {result}; the embedding may "
        "have changed, so check that the model and the scaling are the same"
    ]


def predict(
    run: Run, inputs: Inputs, model: Result, new: scanner.Scan, key: str, summary: Summary
) -> Draft:
    rows, length = inputs.rows, driver.CHUNK_ROWS
    with run.stage("predict"):
        predictor = Predictor.of(run, model).rejecting(model, inputs.settings.reject)
        work = [(predictor, new.features, blocks, length) for blocks in batches(new)]
        folder = run.folder("predict", key_of(key, new.features.blocks))
        done = run_tasks(run, folder, "predict", predict_batch, work, receivers=-(-rows // length))
    run.warn(strangers(sum(done.each("far")), rows, model.path))
    with run.stage("write"):
        draft = drafts.start_draft(run, inputs, length)
        drafts.write_answer(run, draft, done.inboxes, done.each("members")[0])
    sizes = np.sum([report["sizes"] for report in done.reports], axis=0).tolist()
    summary |= summaries.of_sizes(sizes, rows) | {"novel_rows": sum(done.each("rejected"))}
    return draft

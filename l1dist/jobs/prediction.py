"""Labelling new rows from a result's index and its method's model."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.checks.foreign_rows import is_foreign
from l1dist.errors import InputError
from l1dist.evaluation.precision import calibrated
from l1dist.jobs import drafts, reference_data
from l1dist.models import methods
from l1dist.models.problem import Arrays, Problem, Stopping
from l1dist.models.voting import Neighbourhood
from l1dist.neighbors.index import recovery, scanner
from l1dist.neighbors.index.cell_files import grouped
from l1dist.neighbors.index.lookup import Lookup
from l1dist.runtime.run import Run, key_of
from l1dist.solve.answers import published
from l1dist.store import graphs, groups, results
from l1dist.store.results import Result

Array = np.ndarray

# A method is given so few rows at once that a dense block of them has at most this many values.
BLOCK_VALUES = 1 << 23
# The members of a result that its method sees on the nodes around a new row.
KNOWN = ("labels", "confidence", "novelty", "levels", "tags")
# The masks that a prediction has besides its members.
MASKS = ("blank", "foreign", "rejected")


def fitted(result: Result, keep: tuple[str, ...] = ()) -> tuple[Problem, Arrays]:
    """The problem that `result` solved, and its method's model."""
    if result.has_fitted:
        stored = groups.read(result.model(results.FITTED))
        posed = stored.meta | {"stopping": Stopping(**stored.meta["stopping"])}
        posed.pop("cosine", None)  # of format 2
        problem = Problem(**posed)
        return replace(
            problem, columns=problem.columns or problem.width, reject=None, keep=keep
        ), stored.arrays
    method, count = (
        methods.choose(result.job, result.record["settings"]["method"]),
        len(result.summary["sizes"]),
    )
    return Problem(result.job, method.name, count, method.stopping, width=count, keep=keep), {}


def answer(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    return published(problem, methods.of(problem).predict(problem, model, around))


def known_rows(result: Result, problem: Problem, start: int, stop: int) -> dict[str, Array]:
    """The result's members as its method knows them, with the solved columns for labels."""
    known = {name: result.read(name, start, stop) for name in KNOWN if result.has(name)}
    if problem.places is not None:
        column = np.full(problem.width + 1, -1, np.int32)
        column[problem.places] = np.arange(problem.columns)
        known |= {name: column[known[name]] for name in known.keys() & {"labels", "tags"}}
    return known


@dataclass(frozen=True)
class Predictor:
    lookup: Lookup
    answers: str  # the folder that has the answers by node
    problem: Problem
    model: Arrays
    curve: dict[str, Array] | None  # an audit's, from the method's confidence to the true one
    guesses: bool = False  # it labels foreign rows too

    @classmethod
    def of(cls, run: Run, result: Result, keep: tuple[str, ...] = ()) -> "Predictor":
        """A result without an index gets one in scratch, from the rows that it was made from."""
        graph, (problem, model) = result.graph, fitted(result, keep)
        curve = result.stored_table("calibration")
        if graph.has_points:
            return cls(Lookup(graph, graph.folder), result.model(), problem, model, curve)
        reference = reference_data.reference_rows(result)
        try:
            rows = scanner.scan(run, reference)
        except InputError:
            raise reference_data.rows_changed(result) from None
        if rows.fingerprint != result.record["features"]["fingerprint"]:
            raise reference_data.rows_changed(result)
        folder = run.folder("index", key_of(result.record, reference.blocks))
        lookup = recovery.restore(run, folder, graph, rows, partial(known_rows, result, problem))
        return cls(lookup, folder, problem, model, curve)

    def rejecting(self, result: Result, reject: float | None) -> "Predictor":
        if reject is not None and result.job != "label":
            raise InputError(f"{result.path} has clusters, and --reject needs classes; remove it")
        return replace(self, problem=replace(self.problem, reject=reject))

    def __call__(self, X: Array) -> dict[str, Array]:
        """The members and `MASKS` of new rows. `nearest` is a row's number in the result."""
        cloud = self.lookup.space(X)
        found = X, cloud.points, *self.lookup.neighbours(cloud)
        step = max(64, BLOCK_VALUES // max(self.problem.width, X.shape[1]))
        runs = [slice(start, start + step) for start in range(0, len(cloud), step)]
        return joined(self._answer(*(values[run] for values in found)) for run in runs)

    def _answer(self, X: Array, points: Array, index: Array, distance: Array) -> dict[str, Array]:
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
        found = {"novelty": (1 - familiar).astype(np.float32)}  # unless the method knows better
        found |= answer(self.problem, self.model, around)
        found["confidence"] = calibrated(self.curve, found["confidence"])
        rejected, blank = found.pop("rejected", False), self.lookup.space.is_blank(X)
        foreign = is_foreign(self.lookup, X, index[:, 0], familiar < 1) & ~(same | blank)
        drafts.forget(found, blank | (foreign & (not self.guesses)))
        lengths = self.lookup.lengths(X, index[:, :1], distance[:, :1])
        found["nearest"] = np.where(blank, -1, self.lookup.rows_of(index[:, 0]))
        found["distance"] = np.where(blank, np.nan, lengths[:, 0]).astype(np.float32)
        return found | {"blank": blank, "foreign": foreign, "rejected": rejected & ~blank}

    def _known(self, cell: int, nodes: Array) -> dict[str, Array]:
        graph = self.lookup.graph
        read = partial(graphs.read_part, self.answers, results.ANSWERS, cell)
        stored = self.lookup.cached(results.ANSWERS, cell, 16 * graph.meta["nodes"][cell], read)
        return {name: values[nodes - graph.starts[cell]] for name, values in stored.arrays.items()}


def joined(parts: Iterable[dict[str, Array]]) -> dict[str, Array]:
    found = list(parts)
    return {name: np.concatenate([part[name] for part in found]) for name in found[0]}


def checked_rows(result: Result, X: Any) -> Iterator[Array]:
    """Rows that the caller holds, in blocks, matched and checked as a job would do it."""
    features, broken = reference_data.matched_in_memory(X, result), []
    for start, stop in features.blocks:
        block = np.asarray(features.read(start, stop))
        broken.append(scanner.broken(block, start))
        if not broken[-1][0]:
            yield block
    scanner.refuse_broken("X", broken)


def predict_array(predictor: Predictor, result: Result, X: Any) -> dict[str, Array]:
    """The members of rows that the caller holds. `with_ids` turns their `nearest` into ids."""
    width = result.record["features"]["shape"][1]
    if getattr(X, "shape", None) == (0, width):
        return {name: values[:0] for name, values in predictor(np.ones((1, width))).items()}
    found = joined(predictor(block) for block in checked_rows(result, X))
    for message in unknown_row_warnings(
        0, int(found["foreign"].sum()), "the result", guesses=predictor.guesses
    ):
        warnings.warn(message, stacklevel=3)
    return found


def with_ids(result: Result, found: dict[str, Array]) -> dict[str, Array]:
    """`nearest` as the result's ids. A blank row has none: empty text, or −1 in the ids' type."""
    if not result.has("ids"):
        return found
    ids = result.pick("ids", found["nearest"].clip(0))
    ids[found["nearest"] < 0] = "" if ids.dtype.kind == "T" else np.array(-1).astype(ids.dtype)
    return found | {"nearest": ids}


def unknown_row_warnings(blank: int, foreign: int, result: str, *, guesses: bool) -> list[str]:
    """Return warnings on so many blank and foreign rows. With `guesses` the latter got a label."""
    messages = []
    if blank:
        messages.append(
            f"{blank:,} of the new rows are unknown, because they are zeros or another stand-in "
            "for failed items"
        )
    if foreign:
        state = "are" if guesses else "are unknown, because they are"
        messages.append(
            f"{foreign:,} of the new rows {state} as far from every row of {result} as another "
            "embedding model's would be; check that the model and the scaling are the same"
        )
    return messages

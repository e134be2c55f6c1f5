"""Labelling new rows from a result's index and its method's model."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from l1dist.checks.foreign_rows import is_foreign
from l1dist.errors import InputError
from l1dist.evaluation.precision import calibrated
from l1dist.io.features import Features
from l1dist.io.in_memory import HeldColumn
from l1dist.io.text import Text
from l1dist.jobs import drafts, reference_data
from l1dist.models import methods
from l1dist.models.problem import Arrays, Problem, Stopping
from l1dist.models.voting import Neighbourhood
from l1dist.neighbors.index import new_rows, recovery, scanner, texts
from l1dist.neighbors.index.cell_files import cell_of_nodes, grouped
from l1dist.neighbors.index.lookup import Lookup
from l1dist.neighbors.index.new_rows import Matches
from l1dist.runtime.run import Run, key_of
from l1dist.solve.answers import published
from l1dist.store import graphs, groups, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Result

if TYPE_CHECKING:
    import pyarrow as pa

Array = np.ndarray

# A method is given so few rows at once that a dense block of them has at most this many values.
BLOCK_VALUES = 1 << 23
# The members of a result that its method sees on the nodes around a new row.
KNOWN = ("labels", "confidence", "novelty", "levels", "tags")
# The masks that a prediction has besides its members.
MASKS = ("blank", "foreign", "rejected", "unrelated")


def fitted(result: Result, keep: tuple[str, ...] = ()) -> tuple[Problem, Arrays]:
    """Return the problem that `result` solved, and the arrays of the model that it fitted.

    `keep` names the n × c arrays that predictions are to have. Format 1 stored no model.
    """
    if not result.has_fitted:
        method = methods.choose(result.job, result.settings["method"])
        count = len(result.summary["sizes"])
        return Problem(result.job, method.name, count, method.stopping, width=count, keep=keep), {}

    stored = groups.read(result.model(results.FITTED))
    # An earlier format may have stored fields that a problem no longer has.
    known = {field.name for field in fields(Problem)}
    posed = {name: value for name, value in stored.meta.items() if name in known}
    posed["stopping"] = Stopping(**posed["stopping"])
    problem = Problem(**posed)
    columns = problem.columns or problem.width  # `--clusters auto` had left their number open
    return replace(problem, columns=columns, reject=None, keep=keep), stored.arrays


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
    """A result, made ready to label new rows when it is called on them."""

    lookup: Lookup
    answers: str  # the folder that has the answers by node
    problem: Problem
    model: Arrays
    curve: dict[str, Array] | None  # an audit's, from the method's confidence to the true one
    guesses: bool = False  # whether it labels rows that seem to be another model's

    @classmethod
    def of(cls, run: Run, result: Result, keep: tuple[str, ...] = ()) -> "Predictor":
        """A result without an index gets one in scratch, from the rows that it was made from."""
        graph = result.graph
        problem, model = fitted(result, keep)
        curve = result.stored_table("calibration")
        if graph.has_points:
            return cls(Lookup(graph, graph.folder), result.model(), problem, model, curve)
        reference = reference_data.reference_rows(result)
        try:
            rows = scanner.scan(run, reference)
        except InputError:
            raise reference_data.rows_changed(result) from None
        if rows.fingerprint != reference_data.made_from(result).fingerprint:
            raise reference_data.rows_changed(result)
        folder = run.folder("index", key_of(result.record, reference.blocks))
        lookup = recovery.restore(run, folder, graph, rows, partial(known_rows, result, problem))
        return cls(lookup, folder, problem, model, curve)

    def rejecting(self, result: Result, reject: float | None) -> "Predictor":
        if reject is not None and result.job != "label":
            raise InputError(f"{result.path} has clusters, and --reject needs classes; remove it")
        return replace(self, problem=replace(self.problem, reject=reject))

    def __call__(self, X: Array, text: "pa.Array | None" = None) -> dict[str, Array]:
        """Return the members and `MASKS` of new rows. `nearest` is a row's number in the result."""
        matches = new_rows.match(self.lookup, X, text)
        step = max(64, BLOCK_VALUES // max(self.problem.width, X.shape[1]))
        runs = [slice(start, start + step) for start in range(0, len(X), step)]
        return joined(self._answer(X[run], matches[run]) for run in runs)

    def _answer(self, X: Array, matches: Matches) -> dict[str, Array]:
        by_vectors = self.lookup.by_vectors
        around = self._neighbourhood(matches)
        found = {"novelty": np.asarray(1 - around.familiar, np.float32)}  # or the method's own
        found |= answer(self.problem, self.model, around)
        found["confidence"] = calibrated(self.curve, found["confidence"])
        rejected = found.pop("rejected", False)

        # Whether a row is blank or foreign, and how far its nearest row is, depend on its vector.
        blank = by_vectors.space.is_blank(X)
        vector_radius = self._radius(matches.nearest) * by_vectors.space.vector_share
        is_far = matches.nearest_distance > vector_radius
        foreign = is_foreign(by_vectors, X, matches.nearest, is_far)
        foreign &= (matches.nearest_distance > 0) & ~blank
        drafts.forget(found, blank if self.guesses else blank | foreign)
        lengths = by_vectors.lengths(X, matches.nearest[:, None], matches.nearest_distance[:, None])
        found["nearest"] = np.where(blank, -1, by_vectors.rows_of(matches.nearest))
        found["distance"] = np.where(blank, np.nan, lengths[:, 0]).astype(np.float32)
        return found | {
            "blank": blank,
            "foreign": foreign,
            "rejected": rejected & ~blank,
            "unrelated": matches.unrelated,
        }

    def _neighbourhood(self, matches: Matches) -> Neighbourhood:
        """Return the new rows' edges to the nodes around them, with those nodes' answers."""
        index = matches.neighbours
        distance = matches.distances
        listed = index >= 0
        nodes, columns = np.unique(np.where(listed, index, index[:, :1]), return_inverse=True)
        cell_of = cell_of_nodes(nodes, self.lookup.graph.starts)
        known = joined(self._known(cell, nodes[places]) for cell, places in grouped(cell_of))

        # Like the graph's own weights, with the new row's σ standing in for both ends'.
        sigma = np.maximum(np.where(listed, distance, 0).max(axis=1, keepdims=True), 1e-30)
        weights = np.exp(-4 * distance / sigma)
        same = distance[:, 0] == 0  # a row that the result already holds keeps its answer
        weights[same] = np.eye(1, index.shape[1])
        ends = np.arange(len(index) + 1) * index.shape[1]
        shape = (len(index), len(nodes))
        W = sparse.csr_array((weights.ravel(), columns.ravel(), ends), shape=shape)

        radius = self._radius(index[:, 0])
        familiar = radius / np.maximum(distance[:, 0], radius)
        step = np.float32(self.lookup.space.step or 1)
        points = matches.points * step
        return Neighbourhood(W, known, familiar, points, distance * step**2, same, matches.unseen)

    def _radius(self, nodes: Array) -> Array:
        """Return the squared distance within which neighbours lie in the cell of each node."""
        graph = self.lookup.graph
        radii = np.maximum(graph.meta["radius"], 1e-30)
        return radii[cell_of_nodes(nodes, graph.starts)]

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
    return _checked_blocks(reference_data.matched_in_memory(X, result))


def _checked_blocks(features: Features) -> Iterator[Array]:
    broken = []
    for start, stop in features.blocks:
        block = np.asarray(features.read(start, stop))
        broken.append(scanner.broken(block, start))
        if not any(block.total for block in broken):
            yield block
    scanner.refuse_broken("X", broken)


def predict_array(
    predictor: Predictor, result: Result, X: Any, text: Any = None
) -> dict[str, Array]:
    """Return the members of rows that the caller holds, with any `text` for each.

    `with_ids` turns their `nearest` into ids.
    """
    width = reference_data.made_from(result).width
    if getattr(X, "shape", None) == (0, width):
        return {name: values[:0] for name, values in predictor(np.ones((1, width))).items()}
    features = reference_data.matched_in_memory(X, result)
    lengths = [stop - start for start, stop in features.blocks]
    block_texts: Iterable[pa.Array | None] = [None] * len(lengths)
    if text is not None:
        held = Text.of(HeldColumn.of(text, "text"), features.shape[0])
        block_texts = texts.in_runs(held, lengths)
    blocks = zip(_checked_blocks(features), block_texts, strict=True)
    found = joined(predictor(block, block_text) for block, block_text in blocks)

    foreign = int(found["foreign"].sum())
    messages = unknown_row_warnings(0, foreign, "the result", guesses=predictor.guesses)
    if text is not None:
        messages += unread_text_warnings(predictor.lookup.graph, int(found["unrelated"].sum()))
    for message in messages:
        warnings.warn(message, stacklevel=3)
    return found


def with_ids(result: Result, found: dict[str, Array]) -> dict[str, Array]:
    """`nearest` as the result's ids. A blank row has none: empty text, or −1 in the ids' type."""
    if not result.has("ids"):
        return found
    ids = result.pick("ids", found["nearest"].clip(0))
    ids[found["nearest"] < 0] = "" if ids.dtype.kind == "T" else np.array(-1).astype(ids.dtype)
    return found | {"nearest": ids}


def unread_text_warnings(graph: StoredGraph, unrelated: int) -> list[str]:
    """Return warnings on new rows' texts that did not count, of which so many were unrelated."""
    if graph.word_weight and not graph.has_lexicon:
        return [
            "the new rows were predicted from their vectors alone, because a lean result cannot "
            "read texts; make the result without --lean to use them"
        ]
    if unrelated:
        return [
            f"{unrelated:,} of the new rows were predicted from their vectors alone, because their "
            "texts do not match them; check that each text is that of its row"
        ]
    return []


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

"""The three things that INPUT can be: rows of features, given weights, or a graph store."""

import importlib.metadata
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

from l1dist.checks import scanned_rows
from l1dist.checks.given_weights import ImportedWeights
from l1dist.checks.scanned_rows import KnownItems
from l1dist.checks.verdicts import Verdicts
from l1dist.errors import Finding, InputError, SettingsError
from l1dist.io import formats
from l1dist.io.anndata_reader import SparseFeatures
from l1dist.io.columns import Column
from l1dist.io.features import ArrayFeatures, Features, GivenGraph
from l1dist.jobs import memory, transient
from l1dist.models.problem import Problem
from l1dist.neighbors.index import builder, importer, scanner
from l1dist.runtime.base import Worker
from l1dist.runtime.run import Run, key_of
from l1dist.settings import GRAPH_OPTIONS, Settings
from l1dist.solve import footprint
from l1dist.store import containers, files
from l1dist.store.graphs import StoredGraph
from l1dist.store.model_identity import ModelIdentity
from l1dist.store.records import InputRecord
from l1dist.store.results import Result


@dataclass(frozen=True)
class ScannedInput:
    """What the first pass over the input has found. Just one of its last three fields is set."""

    fingerprint: str
    files_key: str | None = field(default=None, kw_only=True)  # see `ScanRequest.files_key`
    scan: scanner.Scan | None = None  # of rows of features
    graph: StoredGraph | None = None  # if the input is a graph already
    same_as: Result | None = None  # if the input's bytes are those that this result was made from


@dataclass(frozen=True)
class ScanRequest:
    """What the job knows that bears on the scan of its input."""

    settings: Settings
    verdicts: Verdicts
    in_process: bool  # whether all tasks run in this process, and so can read its memory
    is_fresh: bool  # whether the job is sure to go on after the scan, as OUTPUT holds no result
    old_graph: StoredGraph | None  # that of the previous result
    items: KnownItems
    previous: Result | None = None  # its input need not be decoded again

    def files_key(self, stored_digest: str | None, width: int) -> str | None:
        """Return a name for the input's bytes, and all else that decides its checks and graph.

        It is None if a check may fail and be passed over, since every job must then warn of that.
        """
        if stored_digest is None or self.verdicts.allowed or self.verdicts.lenient:
            return None
        text = self.items.text.fingerprint if self.items.text else None
        words = (self.settings.reads_words, self.settings.words)
        options = builder.options_key(self.settings, width)
        return key_of(stored_digest, options, text, words, importlib.metadata.version("l1dist"))


class InputSource(ABC):
    """What a job asks of its INPUT. The defaults are those of a graph without features."""

    # Whether the input is read whole even to fingerprint it, which may be too much for the driver.
    needs_a_worker = False

    @property
    @abstractmethod
    def path(self) -> str: ...

    @property
    @abstractmethod
    def rows(self) -> int: ...

    @abstractmethod
    def scan(self, run: Run, request: ScanRequest) -> ScannedInput:
        """Read, check and fingerprint the input, on the way to its graph."""

    @abstractmethod
    def memory(
        self, workers: list[Worker], settings: Settings, problem: Problem | None
    ) -> dict[str, int]:
        """Return each worker's peak bytes while it gets the graph, and solves any problem on it."""

    def settle(self, settings: Settings) -> Settings:
        """Return the settings with the values that this input decides. Refuse any that clash."""
        return _with_graph_options(settings, {}, self.path)

    @property
    def features(self) -> Features | None:
        return None

    @property
    def store(self) -> Result | None:
        """The graph store, if the input is one."""
        return None

    @property
    def width(self) -> int | None:
        """How many features the rows have. It is None if the graph will have no points."""
        return None

    @property
    def has_points(self) -> bool:
        return self.width is not None

    @property
    def model(self) -> ModelIdentity | None:
        """The embedding model that made the rows, if that is known."""
        return None

    @property
    def bytes_in_driver(self) -> int:
        """The size of the rows, if this process has had to read them whole, as for a CSV."""
        return 0

    def feature_names(self) -> list[str] | None:
        return None

    def index(self) -> Column | None:
        """Return the index that AnnData or pandas keeps of the rows, if there is one."""
        return None

    def findings(self) -> tuple[Finding, ...]:
        """Return what the reader doubted as it opened the input."""
        return ()

    def warnings(self) -> list[str]:
        return []

    def features_record(self, scanned: ScannedInput, settings: Settings) -> dict[str, Any] | None:
        """Return where `predict` will find the rows that the result was made from."""
        return None


def open_source(settings: Settings, held: Any, verdicts: Verdicts) -> InputSource:
    """Open INPUT, or else take the rows or weights that the caller holds."""
    if held is None:
        store = None if containers.is_signed(settings.input) else Result.find(settings.input)
        if store and store.job == "graph" and settings.vector_column is None:
            return GraphStore(store)
        # By now ids and text are paths, and a column's name would be their last step.
        roles = (settings.ids, settings.text, settings.id_column, settings.label_column)
        taken = [name.rpartition("/")[2] for name in roles if name]
        taken += settings.keep or ()
        held = formats.open_features(settings.input, settings.vector_column, taken)
    opened = replace(held, report=verdicts.judge)
    return FeatureRows(opened) if isinstance(opened, Features) else GivenWeights(opened)


@dataclass(frozen=True)
class FeatureRows(InputSource):
    """Rows of features, whose graph is yet to be built."""

    reader: Features

    @property
    def path(self) -> str:
        return self.reader.path

    @property
    def rows(self) -> int:
        return self.reader.shape[0]

    @property
    def features(self) -> Features:
        return self.reader

    @property
    def width(self) -> int:
        return self.reader.shape[1]

    @property
    def model(self) -> ModelIdentity | None:
        return self.reader.model

    @property
    def bytes_in_driver(self) -> int:
        if isinstance(self.reader, ArrayFeatures) and self.reader.table:
            return self.reader.array.nbytes
        return 0

    def feature_names(self) -> list[str] | None:
        return list(self.reader.names) if self.reader.names else None

    def index(self) -> Column | None:
        return self.reader.open_index() if self.reader.open_index else None

    def findings(self) -> tuple[Finding, ...]:
        return tuple(Finding(*doubt) for doubt in self.reader.doubts)

    def warnings(self) -> list[str]:
        return self.reader.warnings()

    def settle(self, settings: Settings) -> Settings:
        shape = self.reader.shape
        if settings.pca and settings.pca > min(shape):
            raise InputError(
                f"{self.path} has shape {shape}, too small for --pca {settings.pca}; "
                f"ask for at most {min(shape)} dimensions"
            )
        if isinstance(self.reader, SparseFeatures) and not (settings.pca or settings.result):
            raise InputError(
                f"{self.path} is sparse, with {self.width:,} features; add --pca "
                f"{min(50, *shape)}, or give a dense array such as obsm/X_pca"
            )
        if self.model and "metric" not in settings.model_fields_set:
            return settings.model_copy(update={"metric": "cosine"})
        return settings

    def scan(self, run: Run, request: ScanRequest) -> ScannedInput:
        previous = request.previous
        if previous and previous.input and self._has_files_of(run, request, previous.input):
            fingerprint = previous.fingerprints["input"]
            return ScannedInput(fingerprint, same_as=previous, files_key=previous.input.files_key)

        settings = request.settings
        features = transient.within_reach(run, self.reader, in_process=request.in_process)
        old = request.old_graph
        space = builder.space_to_keep(old, settings, self.width)
        scan = scanner.scan_for_graph(run, features, settings, old, space, park=request.is_fresh)
        with run.stage("checks"):
            old_blanks = space.blank if space else None
            scan = scanned_rows.judge(
                run, request.verdicts, settings, self.reader, scan, old_blanks, request.items
            )
        files_key = request.files_key(scan.stored_digest, self.width)
        return ScannedInput(scan.key, scan, files_key=files_key)

    def _has_files_of(self, run: Run, request: ScanRequest, earlier: InputRecord) -> bool:
        """Return whether a scan would find what it found for an earlier result."""
        is_in_memory = isinstance(self.reader, ArrayFeatures)
        if earlier.files_key is None or earlier.rows != self.rows or is_in_memory:
            return False
        digest = scanner.stored_digest(run, self.reader)
        return request.files_key(digest, self.width) == earlier.files_key

    def memory(
        self, workers: list[Worker], settings: Settings, problem: Problem | None
    ) -> dict[str, int]:
        solve = footprint.Solve.expected(self.reader, settings, problem) if problem else None
        needs = memory.project(workers, settings, self.reader, solve)
        if self.reader.chunk_rows <= self.reader.block_rows:
            return needs

        # If only the size of the stored chunks is in the way, say so.
        rechunked = memory.project(workers, settings, replace(self.reader, chunk_rows=1), solve)
        for worker in workers:
            if rechunked[worker.name] <= worker.memory < needs[worker.name]:
                raise InputError(
                    f"the job needs about {footprint.size(needs[worker.name])} of memory on "
                    f"each worker, but {worker.name} can use {footprint.size(worker.memory)}: "
                    f"{self.reader.rechunking}, or raise --memory-limit"
                )
        return needs

    def features_record(self, scanned: ScannedInput, settings: Settings) -> dict[str, Any]:
        if scanned.scan:
            fingerprints = {
                "fingerprint": scanned.scan.fingerprint,
                "unordered": scanned.scan.unordered,
            }
        else:
            assert scanned.same_as is not None
            earlier = scanned.same_as.record["features"]
            fingerprints = {name: earlier[name] for name in ("fingerprint", "unordered")}
        return {
            "path": files.redact(self.path),
            "shape": self.reader.shape,
            **fingerprints,
            "files": scanned.files_key,
            **(self.model.to_record() if self.model else {"model": None}),
            "column": settings.vector_column,
        }


@dataclass(frozen=True)
class GivenWeights(InputSource):
    """A graph that the user gives as a matrix of edge weights."""

    reader: GivenGraph
    needs_a_worker = True

    @property
    def path(self) -> str:
        return self.reader.path

    @property
    def rows(self) -> int:
        return self.reader.rows

    def index(self) -> Column | None:
        return self.reader.open_index() if self.reader.open_index else None

    def scan(self, run: Run, request: ScanRequest) -> ScannedInput:
        folder = run.folder("given", uuid.uuid4().hex)
        (imported,) = run.runtime.map("import", importer.import_graph, [(self.reader, folder)])
        graph, look_like_distances = imported
        request.verdicts.run(ImportedWeights(self.path, look_like_distances))
        return ScannedInput(graph.meta["key"], graph=graph)

    def memory(
        self, workers: list[Worker], settings: Settings, problem: Problem | None
    ) -> dict[str, int]:
        solve = footprint.Solve.expected(self.reader, settings, problem) if problem else None
        return memory.project(workers, settings, self.reader, solve)


@dataclass(frozen=True)
class GraphStore(InputSource):
    """The output of `l1dist graph`."""

    result: Result

    @property
    def path(self) -> str:
        return self.result.path

    @property
    def rows(self) -> int:
        return self.result.rows

    @property
    def store(self) -> Result:
        return self.result

    @property
    def width(self) -> int | None:
        made_from = self.result.input
        return made_from.width if made_from and self.result.graph.has_points else None

    @property
    def model(self) -> ModelIdentity | None:
        return self.result.embedding_model

    def feature_names(self) -> list[str] | None:
        return self.result.feature_names()

    def settle(self, settings: Settings) -> Settings:
        if settings.job == "graph":
            raise needs_features(self, settings)
        return _with_graph_options(settings, self.result.settings, self.path)

    def scan(self, run: Run, request: ScanRequest) -> ScannedInput:
        graph = self.result.graph
        return ScannedInput(graph.meta["key"], graph=graph)

    def memory(
        self, workers: list[Worker], settings: Settings, problem: Problem | None
    ) -> dict[str, int]:
        solve = footprint.Solve.of(self.result.graph, problem) if problem else None
        return memory.project(workers, settings, None, solve)

    def features_record(self, scanned: ScannedInput, settings: Settings) -> dict[str, Any] | None:
        made_from = self.result.record["features"]
        # This job's input has the fingerprint of a graph, so it cannot stand in for those files.
        return None if made_from is None else made_from | {"files": None}


def needs_features(source: InputSource, settings: Settings) -> InputError:
    """Return the error for a job that cannot start from a graph."""
    return InputError(f"{source.path} is a graph; a {settings.job} job needs rows of features")


def _with_graph_options(settings: Settings, built_with: dict[str, Any], path: str) -> Settings:
    """Return the settings with the options that the graph at `path` was built with."""
    for name in GRAPH_OPTIONS:
        value = getattr(settings, name)
        used = built_with.get(name, Settings.model_fields[name].default)
        if name in settings.model_fields_set and value not in (used, None):
            raise SettingsError(
                f"{name} = {value!r} cannot apply to {path}, which is a graph already; "
                "remove it, or build the graph again with it"
            )
    adopted = {name: built_with[name] for name in GRAPH_OPTIONS if name in built_with}
    return settings.model_copy(update=adopted)

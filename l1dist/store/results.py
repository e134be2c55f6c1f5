"""A result on disk: `Draft` writes one, and `Result` reads it.

A result is a Zarr group of format 3. Its members are arrays such as `labels`, its attribute
`l1dist` records how it was made, and its folder `model/` holds the graph and the fitted model.
docs/formats.md describes it.
"""

import datetime
import glob
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from l1dist.errors import DamagedError, InputError
from l1dist.store import arrays, earlier_formats, files, groups
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.kept_columns import StoredColumns
from l1dist.store.packs import Section
from l1dist.store.records import ResultRecord

FORMAT = 4

MODEL = "model"
# The groups in that folder.
GRAPH = "graph"  # the graph and its index
ANSWERS = "answers"  # the answer for each node, by cell
CARRIED = "carried"  # what the next solve starts from, by cell; only some results have it
FITTED = "fitted"  # the arrays of the fitted method
TABLES = "tables"  # the tables that the run computed
FEATURES = "features"  # the names of the features, if they have any

# Text gets shorter chunks, because it is slow to decode and is often read for a few rows.
TEXT_CHUNK_ROWS = 1 << 15


class MemberType(NamedTuple):
    """How one of a result's arrays is stored."""

    dimensions: tuple[str, ...]
    dtype: Any = None  # None for ids, which stay integers or text as they were given
    fill_value: Any = None


# Every array that a result may have, in the order in which its record lists them.
MEMBERS = {
    "labels": MemberType(("row",), "int32", -1),
    "confidence": MemberType(("row",), "float32", 0),
    "novelty": MemberType(("row",), "float32", 0),
    "runner_up": MemberType(("row",), "int32", -1),
    "tags": MemberType(("row", "tag"), "int32", -1),
    "nearest": MemberType(("row",)),
    "distance": MemberType(("row",), "float32", 0),
    "levels": MemberType(("row", "level"), "int32", -1),
    "probabilities": MemberType(("row", "class"), "float32", 0),  # only for an estimator
    "text": MemberType(("row",), str, ""),
    "scores": MemberType(("row", "class"), "float32", 0),
    "index": MemberType(("row",), str, ""),  # AnnData's own, if the job had no ids
    "classes": MemberType(("class",), str, ""),
    "ids": MemberType(("row",)),
}


@dataclass(frozen=True)
class Result(ResultRecord):
    """A finished result. It reads its arrays only when they are asked for."""

    @classmethod
    def find(cls, path: str) -> "Result | None":
        """Return the result at `path`, or None if there is none. A newer format is an error."""
        try:
            root = json.loads(files.read(files.join(path, groups.METADATA)))
            record = root["attributes"]["l1dist"]
            version = int(record["format"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None
        if version > FORMAT:
            raise InputError(
                f"{path} is in l1dist format {version}, and this release reads up to format "
                f"{FORMAT}; upgrade l1dist"
            )
        return cls(path, earlier_formats.upgraded_record(record))

    @classmethod
    def open(cls, path: str, jobs: tuple[str, ...] | None = None) -> "Result":
        """Return the result at `path`, which must exist and have been made by one of `jobs`."""
        result = cls.find(path)
        if result is None:
            problem = "is not a finished l1dist result" if files.exists(path) else "does not exist"
            raise InputError(f"{path} {problem}; check the path")
        if jobs and result.job not in jobs:
            raise InputError(
                f"{path} was made by a {result.job} job; give the result of a "
                f"{' or '.join(jobs)} job"
            )
        return result

    # The members.

    @property
    def classes(self) -> list[str] | None:
        """The name of the class that each code in `labels` stands for, if there are classes."""
        return self.read("classes").tolist() if self.has("classes") else None

    def read(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return a run of a member's rows, by default all of them."""
        path = files.join(self.path, name)
        array = arrays.open_node(path)
        if stop is None:
            stop = array.shape[0]
        _require_chunks(array, path, start, stop)
        return arrays.read_rows(array, path, start, stop)

    def chunks(self, name: str) -> Iterator[np.ndarray]:
        """Yield a member's rows, one stored chunk at a time."""
        array = arrays.open_node(files.join(self.path, name))
        length = array.shape[0]
        chunk_rows = array.chunks[0]
        for start in range(0, length, chunk_rows):
            yield self.read(name, start, min(start + chunk_rows, length))

    def pick(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Return a member's values at `rows`. Only the chunks that hold them are read."""
        array = arrays.open_node(files.join(self.path, name))
        chunk_rows = array.chunks[0]
        chunk_of_row = rows // chunk_rows
        values = np.empty((len(rows), *array.shape[1:]), array.dtype)
        for chunk in np.unique(chunk_of_row).tolist():
            start = chunk * chunk_rows
            stored = self.read(name, start, min(start + chunk_rows, self.rows))
            in_chunk = chunk_of_row == chunk
            values[in_chunk] = stored[rows[in_chunk] - start]
        return values

    def codes(self, level: int | None, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return a run of the labels or, if `level` is given, of that level of the clusters."""
        if level is None:
            return self.read("labels", start, stop)
        if not self.has("levels"):
            raise InputError(f"{self.path} has no levels; run its job with --clusters auto")
        levels = self.read("levels", start, stop)
        if not 0 <= level < levels.shape[1]:
            raise InputError(
                f"{self.path} has no level {level}; ask for one from 0, the coarsest, to "
                f"{levels.shape[1] - 1}"
            )
        return levels[:, level]

    # The folder `model/`.

    def model(self, *names: str) -> str:
        """Return the path of `model/`, or of something in it."""
        return files.join(self.path, MODEL, *names)

    @property
    def graph(self) -> StoredGraph:
        """The stored graph. A prediction has none."""
        return StoredGraph.open(self.model(GRAPH), self.format)

    @property
    def has_fitted(self) -> bool:
        """Whether the result keeps a fitted model, with its answers and tables."""
        return self.job in ("cluster", "label") and not earlier_formats.uses_packs(self.format)

    @property
    def kept(self) -> StoredColumns:
        """The columns that `kept_names` lists, if it lists any."""
        return StoredColumns(self.model(), self.rows)

    def feature_names(self) -> list[str] | None:
        """Return the names of the features, or None if they had none."""
        path = self.model(FEATURES)
        if self.record.get("has_feature_names") or files.names(path):
            return groups.read(path).meta
        return None

    def stored_table(self, name: str) -> dict[str, np.ndarray] | None:
        """Return the columns of a table that the run computed, or None if it did not."""
        table = None
        if self.has_fitted:
            if name in groups.read(self.model(TABLES)).meta:
                table = groups.read(self.model(TABLES, name))
        elif self.job == "label":
            table = earlier_formats.read_packed_table(self.model(), name)
        return None if table is None else dict(table.arrays)

    def verify(self) -> None:
        """Check every stored byte against its checksum, and raise an InputError if one differs."""
        for name in self.members:
            for _ in self.chunks(name):
                pass
        if self.kept_names:
            self.kept.verify()
        if self.job != "predict":
            self._verify_model()

    def _verify_model(self) -> None:
        self.feature_names()
        graph = self.graph
        graph.verify_whole()
        answer_kinds = cell_kinds(self.model()) if self.has_fitted and graph.has_points else ()

        def verify_cell(cell: int) -> None:
            graph.parts.verify(graph.kinds, cell)
            Parts(self.model()).verify(answer_kinds, cell)

        list(graph.each_cell(verify_cell, range(graph.cells)))
        if self.has_fitted:
            for name in fitted_groups(self.model()):
                groups.verify(self.model(name))
        else:
            for name in earlier_formats.PACKED_TABLES:
                self.stored_table(name)


def _require_chunks(array: Any, path: str, start: int, stop: int) -> None:
    """Raise if a chunk of these rows is absent, which Zarr would read as the fill value.

    l1dist writes every chunk, so an absent one has been lost.
    """
    chunk_rows = array.chunks[0]
    for chunk in range(start // chunk_rows, math.ceil(stop / chunk_rows)):
        position = (chunk, 0)[: array.ndim]
        key = files.join(path, array.metadata.encode_chunk_key(position))
        if not files.is_file(key):
            raise DamagedError(f"{key} is missing; restore it, or make the result again", key)


def cell_kinds(model: str) -> tuple[str, ...]:
    """Return the parts of each cell that a solve has left in the folder `model`."""
    return (ANSWERS, CARRIED) if groups.exists(files.join(model, CARRIED)) else (ANSWERS,)


def fitted_groups(model: str) -> list[str]:
    """Return the names of the groups in the folder `model` that hold the method and its tables."""
    tables = groups.read(files.join(model, TABLES)).meta
    return [FITTED, TABLES, *(f"{TABLES}/{name}" for name in tables)]


@dataclass(frozen=True)
class Draft:
    """A result that is being written. Each run of `chunk_rows` rows must have only one writer."""

    path: str
    rows: int
    chunk_rows: int

    def create(self, name: str, *, columns: int = 0, dtype: Any = None) -> None:
        """Create the member `name` with no values yet. If it exists, all its rows must be written.

        `columns` is the length of its dimension other than the rows. `dtype` replaces its usual
        type, and is required for a member that holds ids.
        """
        member = MEMBERS[name]
        fill_value = member.fill_value
        if member.dtype is None and dtype.kind in "iu":
            fill_value = 0
        elif member.dtype is None:
            dtype = str
            fill_value = ""
        elif dtype is None:
            dtype = member.dtype

        chunk_rows = self.chunk_rows
        if dtype is str:
            chunk_rows = math.gcd(chunk_rows, TEXT_CHUNK_ROWS)
        chunk_rows = min(chunk_rows, self.rows)
        stored: dict[str, Any] = {}  # in memory, as Zarr would first search the store
        zarr.create_array(
            zarr.storage.MemoryStore(stored),
            shape=[self.rows if axis == "row" else columns for axis in member.dimensions],
            chunks=tuple(chunk_rows if axis == "row" else columns for axis in member.dimensions),
            dtype=dtype,
            fill_value=fill_value,
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=member.dimensions,
            zarr_format=3,
        )
        metadata = stored[groups.METADATA].to_bytes()
        files.write(files.join(self.path, name, groups.METADATA), [metadata])

    def write(self, start: int, values: Mapping[str, np.ndarray]) -> None:
        """Write a block of each member in `values`, from the row `start` on."""
        opened = dict(zip(values, arrays.open_for_writing(self.path, list(values)), strict=True))

        def write_member(name: str) -> None:
            block = values[name]
            # Every chunk is stored, so that a reader can tell when one has been lost.
            array = opened[name].with_config({"write_empty_chunks": True})
            array[start : start + len(block)] = block

        files.each(self.path, write_member, values)

    def add(self, name: str, values: np.ndarray) -> None:
        """Create and write a member that the driver holds whole, such as `ids` or `classes`."""
        dtype = values.dtype if name == "ids" else None
        self.create(name, columns=len(values), dtype=dtype)
        self.write(0, {name: values})

    def seal(self, record: dict[str, Any]) -> None:
        """Write the root's metadata with `record`, which makes the draft a finished result.

        The metadata is consolidated, so that Zarr's readers need not list `model/`.
        """
        present = files.names(self.path)
        members = [name for name in MEMBERS if name in present]
        children = dict(zip(members, files.each(self.path, self._metadata, members), strict=True))
        if MODEL in present:
            groups.write(files.join(self.path, MODEL), Section())
            children[MODEL] = self._metadata(MODEL)
        whole_record = {
            "format": FORMAT,
            **record,
            "members": members,
            "has_feature_names": groups.exists(files.join(self.path, MODEL, FEATURES)),
        }
        root = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {"l1dist": whole_record},
            "consolidated_metadata": {
                "kind": "inline",
                "must_understand": False,
                "metadata": children,
            },
        }
        text = json.dumps(root, indent=1, allow_nan=False)
        files.write(files.join(self.path, groups.METADATA), [text.encode()])

    def _metadata(self, name: str) -> dict[str, Any]:
        return json.loads(files.read(files.join(self.path, name, groups.METADATA)))


def now() -> str:
    """Return the time as it is stored: in UTC, and in a form that sorts as text."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def as_pattern(path: str) -> str | None:
    """Return `path` as a pattern for `newest`, or None if it has no wildcards.

    Brackets and stars in the name of a folder that exists are not wildcards.
    """
    folder = path
    while glob.has_magic(folder) and not files.exists(folder):
        folder = folder.rpartition("/")[0]
    rest = path[len(folder) :]
    return glob.escape(folder) + rest if glob.has_magic(rest) else None


def newest(pattern: str, jobs: tuple[str, ...] | None, *, other_than: str = "") -> Result | None:
    """Return the last result to finish among those that match `pattern`, or None.

    With `jobs`, only the results of those kinds of job count.
    """
    candidates = []
    for path in sorted({files.absolute(match) for match in files.glob(pattern)}):
        if files.same(path, other_than):
            continue
        result = Result.find(path)
        if result is not None and (jobs is None or result.job in jobs):
            candidates.append(result)
    return max(candidates, key=lambda result: result.finished, default=None)


def resolved(path: str, jobs: tuple[str, ...] | None = None, *, other_than: str = "") -> str:
    """Return the absolute `path` itself or, if it is a pattern, the path of its newest result."""
    pattern = as_pattern(path)
    if pattern is None:
        return path
    result = newest(pattern, jobs, other_than=other_than)
    if result is None:
        kind = f" of a {' or '.join(jobs)} job" if jobs else ""
        raise InputError(f"no finished result{kind} matches {path}; check the pattern")
    return result.path

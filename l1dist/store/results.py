"""The result store: a Zarr format 3 group with the attribute `l1dist`, and `model/`."""

import datetime
import glob
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from l1dist.errors import DamagedError, InputError
from l1dist.store import arrays, files, format1, groups, migrations
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.packs import Section

FORMAT = 3
TEXT_CHUNK_ROWS = 1 << 15
MODEL = "model"
# Its groups: the graph and index, the answer by node, the method's own arrays, and tables.
GRAPH, ANSWERS, FITTED, TABLES = "graph", "answers", "fitted", "tables"
FEATURES = "features"  # the group that has the names of the features, if they have any

# Name: (dimensions, type, fill value). Ids keep the type that they were given in.
MEMBERS: dict[str, tuple[tuple[str, ...], Any, Any]] = {
    "labels": (("row",), "int32", -1),
    "confidence": (("row",), "float32", 0),
    "novelty": (("row",), "float32", 0),
    "runner_up": (("row",), "int32", -1),
    "tags": (("row", "tag"), "int32", -1),
    "nearest": (("row",), None, None),
    "distance": (("row",), "float32", 0),
    "levels": (("row", "level"), "int32", -1),
    "probabilities": (("row", "class"), "float32", 0),  # only in an estimator's own store
    "text": (("row",), str, ""),
    "scores": (("row", "class"), "float32", 0),
    "index": (("row",), str, ""),  # AnnData's own, if the job had no ids
    "classes": (("class",), str, ""),
    "ids": (("row",), None, None),
}


@dataclass(frozen=True)
class Result:
    """A finished store. `record` is its `l1dist` attribute."""

    path: str
    record: dict[str, Any]

    @classmethod
    def find(cls, path: str) -> "Result | None":
        """The store at `path`, or None if there is none. A newer format is an error."""
        try:
            record = json.loads(files.read(files.join(path, "zarr.json")))["attributes"]["l1dist"]
            version = int(record["format"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None
        if version > FORMAT:
            raise InputError(
                f"{path} is in l1dist format {version}, and this release reads up to format "
                f"{FORMAT}; upgrade l1dist"
            )
        return cls(path, migrations.upgraded(record))

    @classmethod
    def open(cls, path: str, jobs: tuple[str, ...] | None = None) -> "Result":
        """The store at `path`, which one of `jobs` must have made."""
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

    @property
    def job(self) -> str:
        return self.record["settings"]["job"]

    @property
    def summary(self) -> dict[str, Any]:
        return self.record["summary"]

    @property
    def rows(self) -> int:
        return self.summary["rows"]

    @property
    def classes(self) -> list[str] | None:
        return self.read("classes").tolist() if self.has("classes") else None

    @property
    def format(self) -> int:
        return self.record["format"]

    def model(self, *names: str) -> str:
        """The path of something in `model/`."""
        return files.join(self.path, MODEL, *names)

    @property
    def graph(self) -> StoredGraph:
        return StoredGraph.open(self.model(GRAPH), self.format)

    @property
    def has_fitted(self) -> bool:
        return self.format > 1 and self.job in ("cluster", "label")

    def feature_names(self) -> list[str] | None:
        """Return the names of the features, or None if they had none."""
        path = self.model(FEATURES)
        if self.record.get("has_feature_names") or files.names(path):
            return groups.read(path).meta
        return None

    def stored_table(self, name: str) -> dict[str, np.ndarray] | None:
        """The columns of a table that the run left, if it left one."""
        if self.has_fitted:
            stored = name in groups.read(self.model(TABLES)).meta
            found = groups.read(self.model(TABLES, name)) if stored else None
        else:
            found = format1.table(self.model(), name) if self.job == "label" else None
        return None if found is None else dict(found.arrays)

    def has(self, name: str) -> bool:
        return name in self.record["members"]

    def read(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Rows of a member. Every chunk was written, so one that is absent has been lost."""
        path = files.join(self.path, name)
        array = arrays.open_node(path)
        stop = array.shape[0] if stop is None else stop
        for chunk in range(start // array.chunks[0], -(-stop // array.chunks[0])):
            key = files.join(path, array.metadata.encode_chunk_key((chunk, 0)[: array.ndim]))
            if not files.exists(key):
                raise DamagedError(f"{key} is missing; restore it, or make the result again", key)
        return arrays.read_rows(array, path, start, stop)

    def chunks(self, name: str) -> Iterator[np.ndarray]:
        array = arrays.open_node(files.join(self.path, name))
        for start in range(0, array.shape[0], array.chunks[0]):
            yield self.read(name, start, min(start + array.chunks[0], array.shape[0]))

    def codes(self, level: int | None, start: int = 0, stop: int | None = None) -> np.ndarray:
        """A run of the labels, or of one of the levels."""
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

    def pick(self, name: str, rows: np.ndarray) -> np.ndarray:
        """A member's values at some rows, read a chunk at a time."""
        array = arrays.open_node(files.join(self.path, name))
        step, values = array.chunks[0], np.empty((len(rows), *array.shape[1:]), array.dtype)
        for chunk in np.unique(rows // step).tolist():
            start, inside = chunk * step, rows // step == chunk
            values[inside] = self.read(name, start, min(start + step, self.rows))[
                rows[inside] - start
            ]
        return values

    def verify(self) -> None:
        """Check every stored byte against its checksum."""
        for name in self.record["members"]:
            for _ in self.chunks(name):
                pass
        if self.job == "predict":
            return
        self.feature_names()
        graph = self.graph
        graph.verify_whole()
        for cell in range(graph.cells):
            graph.parts.verify(graph.kinds, cell)
            if self.has_fitted and graph.has_points:
                Parts(self.model()).verify((ANSWERS,), cell)
        for name in fitted_groups(self.model()) if self.has_fitted else ():
            groups.verify(self.model(name))
        for name in ("suspects", "next") if self.format == 1 else ():
            self.stored_table(name)


def fitted_groups(model: str) -> list[str]:
    """The groups in the folder `model` that a solve leaves for the whole result."""
    tables = groups.read(files.join(model, TABLES)).meta
    return [FITTED, TABLES, *(f"{TABLES}/{name}" for name in tables)]


@dataclass(frozen=True)
class Draft:
    """A store being written. Each run of `chunk_rows` rows must have one writer."""

    path: str
    rows: int
    chunk_rows: int

    def create(self, name: str, *, columns: int = 0, dtype: Any = None) -> Any:
        dimensions, usual, fill = MEMBERS[name]
        if usual is None:
            dtype, fill = (dtype, 0) if dtype.kind in "iu" else (str, "")
        sizes = dict.fromkeys(dimensions, (columns, columns))
        is_text = (dtype or usual) is str  # slow to decode, and often read for a few rows
        length = math.gcd(self.chunk_rows, TEXT_CHUNK_ROWS) if is_text else self.chunk_rows
        sizes["row"] = self.rows, min(length, self.rows)
        return zarr.create_array(
            arrays.store_for(files.join(self.path, name), read_only=False),
            shape=[sizes[dimension][0] for dimension in dimensions],
            chunks=tuple(sizes[dimension][1] for dimension in dimensions),
            dtype=usual if dtype is None else dtype,
            fill_value=fill,
            compressors=[ZstdCodec(level=1), Crc32cCodec()],
            dimension_names=dimensions,
            zarr_format=3,
            overwrite=True,
        )

    def write(self, start: int, values: Mapping[str, np.ndarray]) -> None:
        for name, block in values.items():
            store = arrays.store_for(files.join(self.path, name), read_only=False)
            array = zarr.open_array(store, mode="r+", zarr_format=3)
            array.with_config({"write_empty_chunks": True})[start : start + len(block)] = block

    def add(self, name: str, values: np.ndarray) -> None:
        """A whole member that the driver holds: `ids` or `classes`."""
        self.create(name, columns=len(values), dtype=values.dtype if name == "ids" else None)
        self.write(0, {name: values})

    def seal(self, record: dict[str, Any]) -> None:
        """Write the root. Its consolidated metadata also spares readers a listing of `model/`."""
        members = [name for name in MEMBERS if name in files.names(self.path)]
        listed = {
            name: json.loads(files.read(files.join(self.path, name, "zarr.json")))
            for name in members
        }
        if MODEL in files.names(self.path):
            groups.write(files.join(self.path, MODEL), Section())
            listed[MODEL] = json.loads(files.read(files.join(self.path, MODEL, "zarr.json")))
        record = {"format": FORMAT, **record, "members": members}
        record["has_feature_names"] = groups.exists(files.join(self.path, MODEL, FEATURES))
        inline = {"kind": "inline", "must_understand": False, "metadata": listed}
        group = {"zarr_format": 3, "node_type": "group", "attributes": {"l1dist": record}}
        text = json.dumps(group | {"consolidated_metadata": inline}, indent=1, allow_nan=False)
        files.write(files.join(self.path, "zarr.json"), [text.encode()])


def now() -> str:
    """The time as stored, in a form that sorts as text."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def as_pattern(path: str) -> str | None:
    """`path` for `newest`, or None if it has no wildcards. A folder that exists has none."""
    folder = path
    while glob.has_magic(folder) and not files.exists(folder):
        folder = folder.rpartition("/")[0]
    rest = path[len(folder) :]
    return glob.escape(folder) + rest if glob.has_magic(rest) else None


def newest(pattern: str, jobs: tuple[str, ...] | None, *, other_than: str = "") -> Result | None:
    """The most recently finished result that matches `pattern`, of one of `jobs` if given."""
    matches = {files.absolute(path) for path in files.glob(pattern)}
    matches = {path for path in matches if not files.same(path, other_than)}
    found = [result for path in sorted(matches) if (result := Result.find(path))]
    found = [result for result in found if jobs is None or result.job in jobs]
    return max(found, key=lambda result: result.record["finished"], default=None)


def resolved(path: str, jobs: tuple[str, ...] | None = None, *, other_than: str = "") -> str:
    """The absolute `path` itself or, if it is a pattern, its newest finished match."""
    if (pattern := as_pattern(path)) is None:
        return path
    if (result := newest(pattern, jobs, other_than=other_than)) is None:
        kind = f" of a {' or '.join(jobs)} job" if jobs else ""
        raise InputError(f"no finished result{kind} matches {path}; check the pattern")
    return result.path

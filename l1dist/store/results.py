"""The result store: a Zarr format 3 group with the attribute `l1dist`, and a private `model/`."""

import datetime
import glob
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from l1dist.errors import DamagedError, InputError
from l1dist.store import arrays, files, packs
from l1dist.store.graphs import StoredGraph

FORMAT = 1
GRAPH = "model/graph"
REVIEW = "model/review.pack"
SUSPECTS, NEXT = 0, 1  # the sections of REVIEW

# Name: (dimensions, type, fill value). Ids keep the type that they were given in.
MEMBERS: dict[str, tuple[tuple[str, ...], Any, Any]] = {
    "labels": (("row",), "int32", -1),
    "confidence": (("row",), "float32", 0),
    "scores": (("row", "class"), "float32", 0),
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
        return cls(path, record)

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
    def graph(self) -> StoredGraph:
        return StoredGraph.open(files.join(self.path, GRAPH))

    @property
    def keeps_method(self) -> bool:
        """Whether a job that follows this result, and names no method, goes on with its method."""
        return self.record.get("keeps_method", self.record["format"] == 1)

    def stored_table(self, name: str) -> dict[str, np.ndarray] | None:
        """The columns of a table that the run left, if it left one."""
        if self.job != "label" or name not in ("suspects", "next"):
            return None
        return dict(self.review(SUSPECTS if name == "suspects" else NEXT).arrays)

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

    def pick(self, name: str, rows: np.ndarray) -> np.ndarray:
        """A member's values at some rows, read a chunk at a time."""
        step = arrays.open_node(files.join(self.path, name)).chunks[0]
        values = np.resize(self.read(name, 0, 1), len(rows))
        for chunk in np.unique(rows // step).tolist():
            start, inside = chunk * step, rows // step == chunk
            values[inside] = self.read(name, start, min(start + step, self.rows))[
                rows[inside] - start
            ]
        return values

    def review(self, table: int) -> packs.Section:
        return packs.read(files.join(self.path, REVIEW), table)

    def verify(self) -> None:
        """Check every stored byte against its checksum."""
        for name in self.record["members"]:
            array = arrays.open_node(files.join(self.path, name))
            for start in range(0, array.shape[0], array.chunks[0]):
                self.read(name, start, min(start + array.chunks[0], array.shape[0]))
        if self.job != "predict":
            for path in self.graph.paths:
                packs.verified(path)
        if self.job == "label":
            packs.verified(files.join(self.path, REVIEW))


@dataclass(frozen=True)
class Draft:
    """A store being written. Each run of `chunk_rows` rows must have one writer."""

    path: str
    rows: int
    chunk_rows: int

    def create(self, name: str, *, columns: int = 0, like: np.ndarray | None = None) -> Any:
        dimensions, dtype, fill = MEMBERS[name]
        if like is not None and dtype is None:
            dtype, fill = (like.dtype, 0) if like.dtype.kind in "iu" else (str, "")
        sizes = {"row": (self.rows, min(self.chunk_rows, self.rows)), "class": (columns, columns)}
        return zarr.create_array(
            arrays.store_for(files.join(self.path, name), read_only=False),
            shape=[sizes[dimension][0] for dimension in dimensions],
            chunks=tuple(sizes[dimension][1] for dimension in dimensions),
            dtype=dtype,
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
        self.create(name, columns=len(values), like=values)
        self.write(0, {name: values})

    def seal(self, record: dict[str, Any]) -> None:
        """Write the root. Its consolidated metadata also spares readers a listing of `model/`."""
        members = [name for name in MEMBERS if name in files.names(self.path)]
        listed = {
            name: json.loads(files.read(files.join(self.path, name, "zarr.json")))
            for name in members
        }
        if "model" in files.names(self.path):
            self._group("model/zarr.json", {}, {})
            listed["model"] = json.loads(files.read(files.join(self.path, "model/zarr.json")))
        record = {"format": FORMAT, **record, "members": members}
        self._group("zarr.json", {"l1dist": record}, listed)

    def _group(self, name: str, attributes: dict[str, Any], listed: dict[str, Any]) -> None:
        inline = {"kind": "inline", "must_understand": False, "metadata": listed}
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        text = json.dumps(group | {"consolidated_metadata": inline}, indent=1, allow_nan=False)
        files.write(files.join(self.path, name), [text.encode()])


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


def newest(pattern: str, job: str, *, other_than: str) -> Result | None:
    """The most recently finished result of such a `job` that matches `pattern`."""
    matches = {files.absolute(path) for path in files.glob(pattern)} - {other_than}
    found = [result for path in sorted(matches) if (result := Result.find(path))]
    found = [result for result in found if result.job == job]
    return max(found, key=lambda result: result.record["finished"], default=None)

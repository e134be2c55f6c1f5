"""The Parquet file that `embed` writes: the user's table, the column `embedding`, and its model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.store import containers, files
from l1dist.store.model_identity import ModelIdentity

if TYPE_CHECKING:
    import pyarrow as pa

COLUMN = "embedding"
MODEL_KEY = b"l1dist.model"
RECORD_KEY = b"l1dist.embed"
# pandas reads this entry of the metadata into the `attrs` of a frame, and passes it on to columns.
PANDAS_KEY = b"PANDAS_ATTRS"
ATTRIBUTE = "l1dist.model"
GROUP_ROWS = 1 << 13


@dataclass(frozen=True)
class Provenance:
    """How a file was made, as its metadata says."""

    model: ModelIdentity
    text: str  # the column that was embedded
    columns: list[str]  # of the input
    table: str  # a fingerprint of the input
    unreadable: int = 0  # how many rows have a text that the model cannot read
    # Version 1.2 embedded only the start of a long text, and embedded unreadable texts too.
    reads_whole: bool = True

    def to_metadata(self) -> dict[bytes, bytes]:
        record = self.model.to_record() | {
            "text": self.text,
            "columns": self.columns,
            "table": self.table,
            "unreadable": self.unreadable,
        }
        return {MODEL_KEY: self.model.name.encode(), RECORD_KEY: json.dumps(record).encode()}


def model_of(schema: pa.Schema) -> ModelIdentity | None:
    """Return the model that a file's metadata names, if it names one."""
    metadata = schema.metadata or {}
    if RECORD_KEY in metadata:
        return ModelIdentity.from_record(json.loads(metadata[RECORD_KEY]))
    name = metadata.get(MODEL_KEY)
    return ModelIdentity(name.decode(errors="replace")) if name else None


def model_of_frame(frame: Any) -> ModelIdentity | None:
    """Return the model of a table of Arrow or pandas that was read from such a file, or None."""
    schema = getattr(frame, "schema", None)
    if hasattr(schema, "with_metadata"):
        return model_of(schema)
    recorded = getattr(frame, "attrs", {}).get(ATTRIBUTE)
    return ModelIdentity.from_record(json.loads(recorded)) if recorded else None


def provenance(path: str) -> Provenance | None:
    """Return None unless `embed` wrote the file, and no column has been added to it since."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not files.is_file(path):
        return None
    fs, inner = files.filesystem(path)
    try:
        with fs.open(inner, "rb") as file:
            schema = pq.read_schema(file)
        record = json.loads((schema.metadata or {})[RECORD_KEY])
    except (pa.ArrowInvalid, KeyError):
        return None
    model = ModelIdentity.from_record(record)
    if model is None or schema.names != [*record["columns"], COLUMN]:
        return None
    return Provenance(
        model,
        record["text"],
        record["columns"],
        record["table"],
        record.get("unreadable", 0),
        reads_whole="probes" in record,
    )


def read(path: str, text: str) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """Yield the texts and their vectors, a batch at a time."""
    import pyarrow.parquet as pq

    fs, inner = files.filesystem(path)
    with containers.blamed(path, "a Parquet table"), fs.open(inner, "rb") as file:
        table = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        for batch in table.iter_batches(GROUP_ROWS, columns=[text, COLUMN]):
            yield batch[text], batch[COLUMN].flatten().to_numpy().reshape(len(batch), -1)


def write(
    path: str,
    made: Provenance,
    schema: pa.Schema,
    batches: Iterable[tuple[pa.RecordBatch, np.ndarray]],
) -> None:
    """Write batches of rows that have this schema, each with its vectors, to a local path."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    width = len(made.model.probes[0])
    metadata = (schema.metadata or {}) | made.to_metadata()
    attributes = json.loads(metadata.get(PANDAS_KEY, b"{}"))
    # As text, because pandas would copy a list of numbers in every operation.
    attributes[ATTRIBUTE] = json.dumps(made.model.to_record())
    metadata[PANDAS_KEY] = json.dumps(attributes).encode()
    # Vectors do not compress, and trying would halve the speed of writing and reading them.
    compression = dict.fromkeys(schema.names, "snappy")
    schema = schema.append(pa.field(COLUMN, pa.list_(pa.float32(), width)))
    schema = schema.with_metadata(metadata)
    with pq.ParquetWriter(
        path, schema, compression=compression, use_dictionary=False, write_page_checksum=True
    ) as writer:
        for batch, vectors in batches:
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write_batch(pa.record_batch([*batch.columns, column], schema=schema))

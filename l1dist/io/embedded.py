"""The Parquet file that `embed` writes: the user's table, the column `embedding`, and its model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np

from l1dist.store import containers, files

if TYPE_CHECKING:
    import pyarrow as pa

COLUMN = "embedding"
MODEL_KEY, RECORD_KEY = b"l1dist.model", b"l1dist.embed"
GROUP_ROWS = 1 << 13


@dataclass(frozen=True)
class Record:
    model: str
    text: str  # the column that was embedded
    columns: list[str]
    table: str  # a fingerprint of the input
    probe: list[float]  # the model's vector of `encoder.PROBE`


def record(path: str) -> Record | None:
    """None unless `embed` wrote the file, and no column has been added to it since."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if not files.is_file(path):
        return None
    fs, inner = files.filesystem(path)
    try:
        with fs.open(inner, "rb") as file:
            schema = pq.read_schema(file)
        found = Record(**json.loads((schema.metadata or {})[RECORD_KEY]))
    except (pa.ArrowInvalid, KeyError):
        return None
    return found if schema.names == [*found.columns, COLUMN] else None


def read(path: str, text: str) -> Iterator[tuple[pa.Array, np.ndarray]]:
    """The texts and their vectors, a batch at a time."""
    import pyarrow.parquet as pq

    fs, inner = files.filesystem(path)
    with containers.blamed(path, "a Parquet table"), fs.open(inner, "rb") as file:
        table = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
        for batch in table.iter_batches(GROUP_ROWS, columns=[text, COLUMN]):
            yield batch[text], batch[COLUMN].flatten().to_numpy().reshape(len(batch), -1)


def write(
    path: str, made: Record, schema: pa.Schema, batches: Iterable[tuple[pa.RecordBatch, np.ndarray]]
) -> None:
    """To a local path."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    width = len(made.probe)
    schema = schema.append(pa.field(COLUMN, pa.list_(pa.float32(), width)))
    schema = schema.with_metadata({MODEL_KEY: made.model, RECORD_KEY: json.dumps(asdict(made))})
    with pq.ParquetWriter(path, schema, use_dictionary=False, write_page_checksum=True) as writer:
        for batch, vectors in batches:
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)
            writer.write_batch(pa.record_batch([*batch.columns, column], schema=schema))

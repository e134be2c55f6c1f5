"""The columns of the input that a result stores for `--keep`.

They keep their Arrow types and missing values, which Zarr's arrays could not. So each run of rows
is one compressed Arrow stream, in the array `arrow` of the group `model/kept/NUMBER`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from l1dist.store import files, groups
from l1dist.store.packs import Section

if TYPE_CHECKING:
    import pyarrow as pa

GROUP = "kept"
RUN_ROWS = 1 << 16


def write(model: str, table: pa.Table) -> None:
    """Store the columns in a draft's folder `model`."""
    import pyarrow as pa

    options = pa.ipc.IpcWriteOptions(compression="zstd")
    for number, start in enumerate(range(0, len(table), RUN_ROWS)):
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, table.schema, options=options) as writer:
            writer.write_table(table.slice(start, RUN_ROWS).combine_chunks())
        content = Section({"arrow": np.frombuffer(stream.getvalue(), np.uint8)})
        groups.write(files.join(model, GROUP, str(number)), content)
    groups.write(files.join(model, GROUP), Section())


@dataclass(frozen=True)
class StoredColumns:
    """The kept columns of a finished result."""

    model: str  # the result's folder `model/`
    rows: int

    def read(self) -> pa.Table:
        """Return all rows."""
        import pyarrow as pa

        return pa.concat_tables([self._run(number) for number in self._numbers])

    def pick(self, rows: np.ndarray) -> pa.Table:
        """Return some rows, in the given order. Only the runs that hold them are read."""
        import pyarrow as pa

        if not len(rows):
            return self._run(0).slice(0, 0)
        run_of_row, place = np.divmod(rows, RUN_ROWS)
        parts = [
            self._run(number).take(place[run_of_row == number])
            for number in np.unique(run_of_row).tolist()
        ]
        order_of_parts = np.argsort(run_of_row, kind="stable")
        return pa.concat_tables(parts).take(np.argsort(order_of_parts))

    def verify(self) -> None:
        """Raise a DamagedError if a run is missing or fails its checksum."""
        for number in self._numbers:
            groups.verify(self._path(number))

    @property
    def _numbers(self) -> range:
        return range(math.ceil(self.rows / RUN_ROWS))

    def _path(self, number: int) -> str:
        return files.join(self.model, GROUP, str(number))

    def _run(self, number: int) -> pa.Table:
        import pyarrow as pa

        stream = groups.read(self._path(number))["arrow"]
        return pa.ipc.open_stream(pa.py_buffer(stream)).read_all()

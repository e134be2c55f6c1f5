"""The rows to cluster or label, whatever holds them: features in blocks, or a given graph."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from l1dist.errors import Finding, InputError, some
from l1dist.io.columns import Column
from l1dist.settings import MAX_FEATURES, MAX_ROWS
from l1dist.store import files, packs
from l1dist.store.model_identity import ModelIdentity

# A block is the run of rows that one task reads. It has about this many bytes, or this many rows.
BLOCK_BYTES = 16 << 20
BLOCK_ROWS = 1 << 17
# A block may grow to this many bytes, so that it holds whole stored chunks.
LARGEST_BLOCK = 128 << 20
# Blocks also grow to keep their number near this, because the shuffle reads each once per cell.
MOST_BLOCKS = 64

# Takes any number of findings. A block of rows is read inside a task, far from whoever judges them.
Report = Callable[..., None]


def ignore_findings(*findings: Finding) -> None:
    """The `Report` for rows that are read outside a job."""


class InputTable(Protocol):
    """The table that holds the features, whose other columns may be ids or text."""

    @property
    def path(self) -> str: ...

    @property
    def names(self) -> tuple[str, ...]: ...

    def column(self, name: str) -> Column: ...

    def current_column(self, name: str) -> Column:
        """Return the column as it is now. The files may have changed since they were opened."""


@dataclass(frozen=True)
class Features:
    """A 2-D array that any worker can read in blocks of rows.

    Each format has a subclass that implements `read`. The object only describes the array, so it
    is small enough to send with each task.
    """

    path: str
    shape: tuple[int, int]
    dtype: np.dtype
    chunk_rows: int  # how many rows are stored together, and so must be decoded together
    # The names of the features: genes, a table's columns or xarray's coordinates.
    names: tuple[str, ...] | None = field(default=None, kw_only=True, repr=False)
    model: ModelIdentity | None = field(default=None, kw_only=True)  # what embedded the rows
    table: InputTable | None = field(default=None, kw_only=True, repr=False)
    # Opens the index that AnnData or pandas keeps of the rows, if there is one.
    open_index: Callable[[], Column | None] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # warnings for the user
    doubts: tuple[tuple[str, str], ...] = field(default=(), kw_only=True)  # checks that fail
    # For what shows only as the rows are read. A job puts in its own.
    report: Report = field(default=ignore_findings, kw_only=True, compare=False)

    # Whether reading the rows costs no more than reading a plain copy of them would.
    is_plain: ClassVar[bool] = False

    def __post_init__(self) -> None:
        rows, columns = self.shape
        if self.dtype.kind == "V" and self.dtype.itemsize == 2:
            raise InputError(
                f"{self.path} holds 2-byte values of no stated type, as NumPy saves bfloat16; "
                "convert the array with astype('float32') and save it again"
            )
        if self.dtype.kind not in "biuf" or self.dtype.itemsize > 8:
            raise InputError(f"{self.path} holds {self.dtype}; convert it to integers or floats")
        if not rows or not columns:
            raise InputError(f"{self.path} has shape {self.shape}; give it rows and features")
        if rows > MAX_ROWS or columns > MAX_FEATURES:
            raise InputError(
                f"{self.path} has {rows:,} rows and {columns:,} features, past the limits of "
                f"{MAX_ROWS:,} and {MAX_FEATURES:,}; split or reduce it, or check its orientation"
            )

    @property
    def row_bytes(self) -> int:
        """The memory that one row takes, once its values have at least 32 bits."""
        return self.shape[1] * max(self.dtype.itemsize, 4)

    @property
    def block_rows(self) -> int:
        """The number of rows in a block: a whole number of stored chunks, unless they are huge."""
        most_rows = max(1, LARGEST_BLOCK // self.row_bytes)
        if self.chunk_rows > most_rows:
            return most_rows
        rows = min(BLOCK_ROWS, max(1, BLOCK_BYTES // self.row_bytes))
        rows = max(rows, self.shape[0] // MOST_BLOCKS)
        rows = min(rows, most_rows)
        chunks = min(round(rows / self.chunk_rows), most_rows // self.chunk_rows)
        return max(1, chunks) * self.chunk_rows

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The start and the stop of each block of rows."""
        rows = self.shape[0]
        step = self.block_rows
        return [(start, min(start + step, rows)) for start in range(0, rows, step)]

    def head(self, rows: int) -> Self:
        """Return the same array, cut to its first `rows` rows."""
        return replace(self, shape=(rows, self.shape[1]))

    def named_by(self, open_names: Callable[[], Column]) -> Self:
        """Return the rows with these names for their features, if there is one for each."""
        with contextlib.suppress(InputError):  # nothing is there
            names = tuple(map(str, open_names().plain().to_pylist()))
            if len(names) == self.shape[1]:
                return replace(self, names=names)
        return self

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the rows from `start` up to `stop`."""
        raise NotImplementedError

    def read_with_digest(self, start: int, stop: int) -> tuple[np.ndarray, str | None]:
        """Return those rows, and the `stored_digest` of the very bytes that they came from."""
        return self.read(start, stop), None

    def stored_digest(self, start: int, stop: int) -> str | None:
        """Return a hash of all that is stored for those rows, which is read but not decoded.

        A format that has no such shortcut returns None.
        """
        return None

    def select(self, names: Sequence[str] | None, fill: np.ndarray | None = None) -> "Features":
        """Return the rows with only the features `names`, in that order.

        A feature that the rows lack takes its value from `fill`, which has one for each name. If
        either side has no names, or merely numbers its features, the rows are returned unchanged.
        """
        if names is None or self.names is None or tuple(names) == self.names:
            return self
        wanted = tuple(names)
        place = {name: at for at, name in enumerate(self.names)}
        lacking = [name for name in wanted if name not in place]
        if len(lacking) == len(wanted) and (counts(wanted) or counts(self.names)):
            return self
        if len(place) < len(self.names) or len(set(wanted)) < len(wanted):
            raise InputError(
                f"the features of {self.path} differ from the known ones, and their names repeat; "
                "give each its own name, as var_names_make_unique() does"
            )
        if lacking and (fill is None or len(lacking) == len(wanted)):
            raise InputError(
                f"{self.path} lacks {len(lacking):,} of the {len(wanted):,} known features "
                f"({some(lacking)}); its own names are {some(self.names)}. Give it those features"
            )
        columns = np.array([place.get(name, -1) for name in wanted])
        fill = np.asarray(fill, np.result_type(self.dtype, "f4")) if lacking else None
        selection = _Selected(
            self.path,
            (self.shape[0], len(wanted)),
            self.dtype if fill is None else fill.dtype,
            self.chunk_rows,
            source=self,
            columns=columns,
            fill=fill,
            names=wanted,
            model=self.model,
        )
        return self._selected(selection)

    def _selected(self, selection: "_Selected") -> "Features":
        """Return the selection as it is, to be applied to each block that is read."""
        return selection

    @property
    def rechunking(self) -> str:
        """Advice for an array whose stored chunks are larger than a task's block."""
        rows = max(1, BLOCK_BYTES // self.row_bytes)
        return (
            f"{self.path} is stored in chunks of {self.chunk_rows:,} rows, and reading any row "
            f"decodes its whole chunk; rechunk it to about {rows:,} rows"
        )

    def warnings(self) -> list[str]:
        """Return what the user should know about how these rows are stored or were chosen."""
        if min(self.chunk_rows, self.shape[0]) > self.block_rows:
            return [*self.notes, self.rechunking]
        return list(self.notes)


def counts(names: Sequence[str]) -> bool:
    """Return whether these are the names 0, 1, … that pandas and AnnData make up."""
    return all(name == str(at) for at, name in enumerate(names))


@dataclass(frozen=True)
class _Selected(Features):
    """Some columns of another array, in a chosen order."""

    source: Features
    columns: np.ndarray  # each feature's column in `source`, or −1 if it has none
    fill: np.ndarray | None  # each feature's value where `source` lacks it

    @property
    def row_bytes(self) -> int:
        return max(super().row_bytes, self.source.row_bytes)

    def of(self, X: np.ndarray) -> np.ndarray:
        """Return the selected features of `X`, which holds rows of the source."""
        selected = X[:, self.columns]
        if self.fill is None:
            return selected
        return np.where(self.columns < 0, self.fill, selected)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self.source.read(start, stop)
        return np.ascontiguousarray(self.of(rows))


@dataclass(frozen=True)
class ArrayFeatures(Features):
    """Rows that are held in memory. Only a job that runs in this process can use them."""

    array: np.ndarray

    is_plain: ClassVar[bool] = True

    @classmethod
    def of(cls, array: np.ndarray) -> "ArrayFeatures":
        return cls("X", (array.shape[0], array.shape[1]), array.dtype, 1, array)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array[start:stop]

    def _selected(self, selection: _Selected) -> Features:
        """Apply the selection at once, so that the rows are still an array in memory."""
        X = selection.of(self.array)
        return ArrayFeatures(
            self.path, X.shape, selection.dtype, 1, X, names=selection.names, model=self.model
        )


@dataclass(frozen=True)
class SavedFeatures(Features):
    """Rows that were copied to the scratch folder, in one pack file for each block."""

    folder: str

    is_plain: ClassVar[bool] = True

    def write(self, start: int, block: np.ndarray) -> None:
        packs.write(files.join(self.folder, f"{start}.pack"), [packs.section(X=block)])

    def read(self, start: int, stop: int) -> np.ndarray:
        return packs.read(files.join(self.folder, f"{start}.pack"))["X"]


@dataclass(frozen=True)
class GivenGraph:
    """A matrix of edge weights that the user gives in place of features.

    This class holds it in memory, and its subclasses read it from a file. One task reads it whole.
    """

    path: str
    rows: int
    entries: int  # how many weights are stored
    matrix: Any = None
    # As in `Features`.
    open_index: Callable[[], Column | None] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )
    report: Report = field(default=ignore_findings, kw_only=True, compare=False)

    def __post_init__(self) -> None:
        if self.rows > MAX_ROWS:
            raise InputError(
                f"{self.path} has {self.rows:,} rows, past the limit of {MAX_ROWS:,}; split it"
            )

    def read(self) -> Any:
        """Return the whole matrix, as a sparse array of SciPy."""
        return self.matrix

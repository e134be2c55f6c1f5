"""Where a table keeps its vectors: in lists, text or Spark's structs, or across its columns."""

from __future__ import annotations

import collections
import fnmatch
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, brief, some
from l1dist.io import numerals

if TYPE_CHECKING:
    import pyarrow as pa

SAMPLE_ROWS = 100
# Fewer columns of numbers than this may well be facts about the rows, and no embedding.
FEWEST_DIMENSIONS = 8

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_WRAPPING = r"np\.\w+\(|array\(|tensor\(|, *dtype=[\w.]+|\)"  # as NumPy and PyTorch print
_AS_TEXT = re.compile(rf"[\s\[({{]+{_NUMBER}[,;\s]+{_NUMBER}|({_NUMBER}[,;\s]+){{2,}}{_NUMBER}\s*$")
_EMBEDDING = re.compile(r"(?i)(.*[_ -])?(embeddings?|embs?|vectors?|vecs?)")
_NO_EMBEDDING = re.compile(r"(?i)(.*[_ -])?(ids|tokens|masks?|b?box(es)?|labels?|tags|classes)")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # as pandas calls a column without a name
ID = re.compile(r"(?i)(.*[_ .-])?(ids?|key)|row|idx|index|unnamed: 0|.*(?-i:[a-z]I[dD])")
_LABEL = re.compile(r"(?i)(.*[_ -])?(labels?|class|category|target|cluster|verified|split|fold)|y")


def lists(values: pa.Array) -> pa.Array:
    """A column of vectors in any form, as lists. Raises ValueError for text that is no vector."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = getattr(values, "storage", values)  # of a tensor, or another extension type
    if pa.types.is_struct(values.type):
        return _from_spark(values)
    if pa.types.is_nested(values.type):
        return values
    text = pc.replace_substring_regex(values.cast(pa.large_string()), _WRAPPING, "")
    for separator in ",;":
        text = pc.replace_substring(text, separator, " ")
    text = pc.ascii_trim(text, " \t\r\n[](){}")
    cells = pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))
    try:
        return cells.cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid as error:
        cut = "'...'" in str(error)
        raise ValueError('NumPy printed "..." for most of a vector' if cut else error) from None


def _from_spark(values: pa.StructArray) -> pa.Array:
    import pyarrow as pa

    field = dict(zip((part.name for part in values.type), values.flatten(), strict=True))
    sparse = field["type"].fill_null(1).to_numpy() == 0
    if not sparse.any():
        return field["values"]
    counts = lengths(field["values"]).clip(0)
    sizes = np.where(sparse, field["size"].fill_null(0).to_numpy(), counts)
    rows, starts = np.repeat(np.arange(len(sizes)), counts), np.r_[0, sizes.cumsum()]
    places = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    places[sparse[rows]] = field["indices"].filter(pa.array(sparse)).flatten().to_numpy()
    if ((places < 0) | (places >= sizes[rows])).any():
        raise ValueError("a sparse vector has an index outside its size")
    flat = np.zeros(starts[-1])
    flat[starts[rows] + places] = field["values"].flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(starts, flat)


def lengths(vectors: pa.Array) -> np.ndarray:
    """Of lists; −1 for a null one."""
    import pyarrow.compute as pc

    return pc.list_value_length(vectors).fill_null(-1).to_numpy()


def usual(counts: np.ndarray) -> int:
    return int(np.bincount(counts[counts > 0], minlength=2)[1:].argmax()) + 1


def matrix(
    values: pa.Array | pa.ChunkedArray,
    name: str,
    width: int | None = None,
    place: Callable[[np.ndarray], str] = lambda rows: f"rows {some(rows.tolist())}",
) -> np.ndarray:
    """A column of vectors as rows, of the `width` that most have. `place` words their positions."""
    import pyarrow as pa

    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    try:
        vectors = lists(values) if value_type(values.type) else None
    except ValueError as error:
        raise InputError(f"{name} has a broken vector ({error}); save every number") from None
    if vectors is None:
        raise InputError(f"{name} holds {values.type}, not lists of numbers; convert it")
    counts, flat = lengths(vectors), vectors.flatten()
    width = width or usual(counts)
    if len(odd := np.flatnonzero(counts != width)):
        others = some(["null" if n < 0 else n for n in np.unique(counts[odd]).tolist()])
        raise InputError(
            f"{name} has vectors of length {others}, first in {place(odd[:5])}, where the others "
            f"have length {width}; remove those rows, or embed all rows with one model"
        )
    if flat.null_count:
        holes = place(np.unique(np.flatnonzero(flat.is_null()) // width))
        raise InputError(f"{name} has null or NaN inside its vectors, in {holes}; repair those")
    return flat.to_numpy(zero_copy_only=False).reshape(len(counts), width)


def block(
    columns: Sequence[pa.Array | pa.ChunkedArray],
    names: Sequence[str],
    path: str,
    width: int,
    place: Callable[[np.ndarray], str],
) -> np.ndarray:
    """Return the rows of one column of vectors `width` long or, if that is 0, of many columns."""
    if width:
        return matrix(columns[0], f'{path} column "{names[0]}"', width, place)
    for name, column in zip(names, columns, strict=True):
        if column.null_count:
            holes = place(np.flatnonzero(column.is_null()))
            raise InputError(f'{path} has no "{name}" in {holes}; remove or repair those')
    return np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])


def value_type(kind: pa.DataType) -> np.dtype | None:
    """The type of the numbers, if `kind` can hold vectors."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        spark = {part.name for part in kind} == {"type", "size", "indices", "values"}
        return np.dtype(float) if spark else None
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return number_type(kind.value_type)
    return np.dtype(float) if _is_text(kind) else None


def _is_text(kind: pa.DataType) -> bool:
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    return "string" in str(kind) and not pa.types.is_nested(kind)


def number_type(kind: pa.DataType) -> np.dtype | None:
    import pyarrow as pa

    if pa.types.is_decimal(kind):
        return np.dtype(float)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pa.array([], kind).to_numpy(zero_copy_only=False).dtype
    return None


def width_of(values: pa.Array) -> int:
    """How long the vectors in a sample of a column are, or 0 if it holds something else."""
    if not value_type(values.type):
        return 0
    if not _is_text(values.type):
        return usual(lengths(lists(values)))
    if numerals.formatted_example(values.to_pylist()):
        return 0  # 1,250,000 is one number
    cells = [re.sub(_WRAPPING, "", cell) for cell in values.to_pylist() if cell]
    found = [len(re.findall(_NUMBER, cell)) for cell in cells if _AS_TEXT.match(cell)]
    return usual(np.array(found)) if 2 * len(found) > len(cells) else 0


@dataclass(frozen=True)
class Choice:
    """The positions of a table's features: one column of vectors `width` long, or else numbers."""

    columns: list[int]
    width: int = 0
    notes: tuple[str, ...] = ()
    takes_all_numbers: bool = False  # no name or pattern limited the columns of numbers


def choose(sample: pa.Table, path: str, wanted: str | None, taken: Collection[str]) -> Choice:
    """From the first rows. `wanted` is a name or a pattern, and `taken` have other roles."""
    listed = some([f'"{brief(field.name)}" ({field.type})' for field in sample.schema], 20)
    columns = [
        _Sample(at, f.name, sample[at].combine_chunks()) for at, f in enumerate(sample.schema)
    ]
    free = [c for c in columns if c.name not in taken and not c.is_unused]
    if wanted is not None:
        exact = [c for c in columns if c.name == wanted]
        free = exact or [c for c in free if fnmatch.fnmatchcase(c.name, wanted)]
    numeric = [c for c in free if c.is_numeric]
    numeric = [c for c in numeric if len(free) == 1 or not c.describes_rows(numeric)]
    if wanted is not None:
        if len(found := [c for c in free if c.width]) == 1 and not numeric:
            return Choice([found[0].at], found[0].width)
        if found or not numeric:
            raise InputError(
                f'{path} has no column "{wanted}" with a vector in each row: its columns are '
                f"{listed}; check --vector-column, and store vectors as lists of numbers"
            )
        _check_no_numbers_as_text(free, path)
        return Choice([c.at for c in numeric])

    stems = collections.Counter(c.stem for c in numeric if c.stem)
    stem = max(stems, key=stems.__getitem__, default="")
    family = [c for c in free if c.stem == stem] if stems[stem] >= FEWEST_DIMENSIONS else []
    if column := _vector_column(free, family, path):
        return Choice([column.at], column.width)
    if odd := next((c for c in family if not c.is_numeric), None):
        raise InputError(
            f'{path} has no numbers in "{odd.name}", unlike its other {stem}; repair it'
        )
    if len(family) >= 0.8 * len(numeric) and 2 * sum(c.has_fractions for c in family) > len(family):
        rest = some([repr(c.name) for c in numeric if c.stem != stem])
        note = f"the features of {path} are its columns {stem}; --vector-column '*' adds {rest}"
        return Choice([c.at for c in family], notes=(note,) if rest else ())
    if not any(c.is_prose for c in columns) or len(numeric) >= 2:
        _check_no_numbers_as_text(free, path)
    few = len(numeric) < FEWEST_DIMENSIONS and not all(c.has_fractions for c in numeric)
    if (few and any(c.is_prose for c in columns)) or len(numeric) < min(2, len(columns)):
        raise InputError(
            f"{path} has no column that holds a list of numbers in each row, and few columns of "
            f"numbers: its columns are {listed}; embed its texts with l1dist embed, or name the "
            "features with --vector-column, which takes patterns such as 'x*'"
        )
    return Choice([c.at for c in numeric], takes_all_numbers=True)


def is_id_or_label(name: str) -> bool:
    """Whether a column of this name describes the rows, and is no feature."""
    return bool(ID.fullmatch(name.strip()) or _LABEL.fullmatch(name.strip()))


def _check_no_numbers_as_text(columns: list[_Sample], path: str) -> None:
    """Refuse a column that would be a feature if its numbers were written plainly."""
    for column in columns:
        if not column.is_text or not column.name.strip() or is_id_or_label(column.name):
            continue
        example = numerals.formatted_example(column.values.to_pylist())
        if example:
            raise InputError(
                f'{path} column "{column.name}" holds numbers as text, such as "{example}"; store '
                "plain numbers, without units or separators of thousands. If it is no feature, "
                "remove it, or name the others with --vector-column"
            )


def _vector_column(columns: list[_Sample], family: list[_Sample], path: str) -> _Sample | None:
    """The one column that can be the vectors. `family` are numbered columns, as e0, e1, …"""
    found = [c for c in columns if c.width and not c.is_annotation]
    # Beside longer vectors, a few numbers in a text are a place or a size.
    longest = max((c.width for c in found if not c.is_text), default=0)
    found = [c for c in found if not c.is_text or c.width >= longest or c.is_called_vectors]
    rivals = [repr(c.name) for c in found]
    if found and len(family) >= found[0].width:
        rivals.append(repr(family[0].stem))
    if len(rivals) > 1:
        raise InputError(
            f"{path} has {len(rivals)} list columns of numbers, {some(rivals)}; choose one with "
            "--vector-column"
        )
    called = [c for c in columns if c.is_called_vectors]
    if called and not any(c.width for c in called):
        raise InputError(
            f'{path} column "{called[0].name}" holds {called[0].values.type}, not lists of '
            "numbers; convert it, or name another with --vector-column"
        )
    return found[0] if found else None


@dataclass(eq=False)
class _Sample:
    """The first rows of a table's column."""

    at: int
    name: str
    values: pa.Array

    def __post_init__(self) -> None:
        kind = self.values.type
        name = self.name.strip()
        self.is_text = _is_text(kind)
        self.is_numeric = number_type(kind) is not None
        is_empty = self.values.null_count == len(self.values)
        self.is_unused = is_empty and bool(_UNNAMED.fullmatch(name))
        self.width = width_of(self.values)
        self.stem = re.sub(r"\d+$", "*", name) if name[-1:].isdigit() else ""
        self.numbers = np.array(self.values.to_pylist() if self.is_numeric else [], float)
        self.has_fractions = bool((np.nan_to_num(self.numbers) % 1).any())
        cells = [cell or "" for cell in self.values.to_pylist()] if self.is_text else []
        self.is_prose = sum(cell.count(" ") for cell in cells) >= len(cells) > 0
        worded = not self.width and (self.is_prose or 0 < max(map(len, cells), default=0) < 40)
        self.is_called_vectors = bool(_EMBEDDING.fullmatch(name)) and not (
            self.is_numeric or worded
        )
        measured = self.width >= FEWEST_DIMENSIONS and "int" not in str(kind)
        self.is_annotation = bool(_NO_EMBEDDING.fullmatch(name)) and not measured

    def describes_rows(self, numeric: list[_Sample]) -> bool:
        """Whether this, one of the `numeric` columns, holds the rows' ids, labels or index."""
        name = self.name.strip()
        numbers = self.numbers
        if self.has_fractions or (
            name in ("y", "Y") and any(c.name in ("x", "X") for c in numeric)
        ):
            return False
        if is_id_or_label(name):
            return True
        many = len(numbers) >= SAMPLE_ROWS // 5  # fewer rows may differ, or count, by chance
        if not (many or self.at == 0) or len(np.unique(numbers)) < len(numbers):
            return False
        if many and (np.diff(numbers) == 1).all():
            return True
        others = (c.name or c.has_fractions for c in numeric if c is not self)
        return not name and 2 * sum(map(bool, others)) >= len(numeric)

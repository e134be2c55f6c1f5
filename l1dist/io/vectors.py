"""Where a table keeps its vectors: in lists, text or Spark's structs, or across its columns."""

from __future__ import annotations

import collections
import fnmatch
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, brief, some

if TYPE_CHECKING:
    import pyarrow as pa

SAMPLE_ROWS = 100
# Fewer columns of numbers than this may well be facts about the rows, and no embedding.
FEWEST_DIMENSIONS = 8

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_WRAPPING = r"np\.\w+\(|array\(|tensor\(|, *dtype=[\w.]+|\)"  # as NumPy and PyTorch print
_AS_TEXT = re.compile(rf"[\s\[({{]+{_NUMBER}[,;\s]+{_NUMBER}|({_NUMBER}[,;\s]+){{2,}}{_NUMBER}\s*$")
_EMBEDDING = re.compile(r"(?i)(.*[_ -])?(embeddings?|embs?|vectors?|vecs?)|features")
_NO_EMBEDDING = re.compile(r"(?i)(.*[_ -])?(ids|tokens|masks?|b?box(es)?|labels?|tags|classes)")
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
    places[sparse[rows]] = field["indices"].filter(sparse).flatten().to_numpy()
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


def value_type(kind: pa.DataType) -> np.dtype | None:
    """The type of the numbers, if `kind` can hold vectors."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        spark = {part.name for part in kind} == {"type", "size", "indices", "values"}
        return np.dtype(float) if spark else None
    if not (pa.types.is_nested(kind) and hasattr(kind, "value_type")):
        return np.dtype(float) if "string" in str(kind) and not pa.types.is_nested(kind) else None
    return number_type(kind.value_type)


def number_type(kind: pa.DataType) -> np.dtype | None:
    import pyarrow as pa

    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pa.array([], kind).to_numpy(zero_copy_only=False).dtype
    return None


def width_of(values: pa.Array) -> int:
    """How long the vectors in a sample of a column are, or 0 if it holds something else."""
    if not value_type(values.type):
        return 0
    if "string" not in str(values.type):
        return usual(lengths(lists(values)))
    cells = [re.sub(_WRAPPING, "", cell) for cell in values.to_pylist() if cell]
    found = [len(re.findall(_NUMBER, cell)) for cell in cells if _AS_TEXT.match(cell)]
    return usual(np.array(found)) if 2 * len(found) > len(cells) else 0


@dataclass(frozen=True)
class Choice:
    """The positions of a table's features: one column of vectors `width` long, or else numbers."""

    columns: list[int]
    width: int = 0
    notes: tuple[str, ...] = ()


def choose(sample: pa.Table, path: str, wanted: str | None, taken: Collection[str]) -> Choice:
    """From the first rows. `wanted` is a name or a pattern, and `taken` have other roles."""
    names, columns = sample.column_names, [c.combine_chunks() for c in sample.columns]
    listed = some([f'"{brief(c.name)}" ({c.type})' for c in sample.schema], 20)
    free = [at for at, name in enumerate(names) if name not in taken]
    if wanted is not None:
        exact = [at for at, name in enumerate(names) if name == wanted]
        free = exact or [at for at in free if fnmatch.fnmatchcase(names[at], wanted)]
    widths = {at: width for at in free if (width := width_of(columns[at]))}
    numeric = [at for at in free if number_type(columns[at].type)]
    if wanted is not None and len(widths) == 1 and not numeric:
        return Choice(list(widths), *widths.values())
    if wanted is not None and (widths or not numeric):
        raise InputError(
            f'{path} has no column "{wanted}" with a vector in each row: its columns are {listed}; '
            "check --vector-column, and store vectors as lists of numbers"
        )
    numeric = [at for at in numeric if not _describes(names, columns, at, numeric)] or (
        numeric if wanted else []
    )
    if wanted is not None:
        return Choice(numeric)

    widths = {at: width for at, width in widths.items() if not _NO_EMBEDDING.fullmatch(names[at])}
    typed = [width for at, width in widths.items() if "string" not in str(columns[at].type)]
    called = [at for at in free if _EMBEDDING.fullmatch(names[at])]
    # Beside a longer list, a few numbers in a text are a place or a size.
    widths = {
        at: w
        for at, w in widths.items()
        if w >= max(typed, default=0) or at in called or "string" not in str(columns[at].type)
    }
    stems = collections.Counter(_stem(names[at]) for at in numeric)
    stem, count = max(
        ((s, n) for s, n in stems.items() if s is not None),
        key=lambda pair: pair[1],
        default=("", 0),
    )
    rivals = [repr(names[at]) for at in widths]
    if widths and count >= max(FEWEST_DIMENSIONS, *widths.values()):
        rivals.append(repr(f"{stem}*"))
    if len(rivals) > 1:
        raise InputError(
            f"{path} has {len(rivals)} list columns of numbers, {some(rivals)}; choose one with "
            "--vector-column"
        )
    unread = [at for at in called if not number_type(columns[at].type)]
    if unread and not set(unread) & set(widths):
        raise InputError(
            f'{path} column "{names[unread[0]]}" holds {columns[unread[0]].type}, not lists of '
            "numbers; convert it, or name another with --vector-column"
        )
    if widths:
        return Choice(list(widths), *widths.values())

    family = [at for at in numeric if _stem(names[at]) == stem]
    if count >= max(FEWEST_DIMENSIONS, 0.8 * len(numeric)) and _fractions(columns, family) > 0.5:
        rest = some([repr(names[at]) for at in numeric if at not in family])
        note = f"the features of {path} are its columns {stem}*; --vector-column '*' adds {rest}"
        return Choice(family, notes=(note,) * bool(rest))
    prose = any("string" in str(c.type) and _is_prose(c) for c in columns)
    few = len(numeric) < FEWEST_DIMENSIONS and prose and _fractions(columns, numeric) < 1
    if few or len(numeric) < min(2, len(names)):
        raise InputError(
            f"{path} has no column that holds a list of numbers in each row, and few columns of "
            f"numbers: its columns are {listed}; embed its texts with l1dist embed, or name the "
            "features with --vector-column, which takes patterns such as 'x*'"
        )
    return Choice(numeric)


def _stem(name: str) -> str | None:
    return match[1] if (match := re.fullmatch(r"(.*?)\d+", name)) else None


def _fractions(columns: list[pa.Array], among: list[int]) -> float:
    """The share of these columns that hold more than whole numbers."""
    values = (columns[at].drop_null().to_numpy(zero_copy_only=False) for at in among)
    return sum(bool((np.nan_to_num(v) % 1).any()) for v in values) / max(len(among), 1)


def _is_prose(values: pa.Array) -> bool:
    return sum(str(cell).count(" ") for cell in values.to_pylist()) >= len(values) > 0


def _describes(names: list[str], columns: list[pa.Array], at: int, numeric: list[int]) -> bool:
    """Whether a column of numbers holds the rows' ids, labels or index."""
    name, values = names[at].strip(), columns[at].to_numpy(zero_copy_only=False)
    if _fractions(columns, [at]) or (name.lower() == "y" and {"x", "X"} & set(names)):
        return False
    if ID.fullmatch(name) or _LABEL.fullmatch(name):
        return True
    if at or len(numeric) == 1 or len(set(values.tolist())) < len(values):
        return False
    counts = len(values) > 2 and (np.diff(values.astype(float)) == 1).all()
    unnamed = name == "" and (any(names) or _fractions(columns, numeric[1:]) > 0.5)
    return bool(counts or unnamed)

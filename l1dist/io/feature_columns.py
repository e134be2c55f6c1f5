"""Deciding which columns of a table are its features, from their names and their first rows.

The features are either one column that holds a vector in each row, or several columns of numbers.
"""

from __future__ import annotations

import collections
import fnmatch
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, brief, some
from l1dist.io import numerals, vectors

if TYPE_CHECKING:
    import pyarrow as pa

# The choice is made from this many rows.
SAMPLE_ROWS = 100
# Fewer columns of numbers than this may well be facts about the rows, and not an embedding.
FEWEST_DIMENSIONS = 8
# In fewer rows than this, numbers may be distinct or consecutive by chance.
_FEWEST_ROWS_FOR_AN_INDEX = 20
# A series such as e0, e1, … is taken alone if it has this share of the columns of numbers.
_SERIES_SHARE = 0.8
# Text that is shorter than this is a name or a code, and not an encoded vector.
_SHORT_TEXT = 40

# Names of columns.
_EMBEDDING = re.compile(r"(?i)(.*[_ -])?(embeddings?|embs?|vectors?|vecs?)")
_ANNOTATION = re.compile(r"(?i)(.*[_ -])?(ids|tokens|masks?|b?box(es)?|labels?|tags|classes)")
_LABEL = re.compile(r"(?i)(.*[_ -])?(labels?|class|category|target|cluster|verified|split|fold)|y")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # as pandas calls a column without a name


@dataclass(frozen=True)
class FeatureColumns:
    """The columns of a table that hold its features."""

    columns: list[int]  # their positions
    width: int = 0  # the length of the vectors in a single column, or 0 for columns of numbers
    notes: tuple[str, ...] = ()  # warnings for the user
    takes_all_numbers: bool = False  # whether no name or pattern limited the columns of numbers


def choose(
    sample: pa.Table, path: str, wanted: str | None, taken: Collection[str]
) -> FeatureColumns:
    """Return the features of the table at `path`, whose first rows are `sample`.

    `wanted` is the name or pattern that the user gave, if any. The columns `taken` have other
    roles, such as ids. If the choice is not clear, this raises an InputError.
    """
    columns = [
        _ColumnSample(position, name, sample[position].combine_chunks())
        for position, name in enumerate(sample.column_names)
    ]
    free = [column for column in columns if column.name not in taken and not column.is_unused]
    if wanted is None:
        return _infer(columns, free, path)
    matches = [column for column in columns if column.name == wanted]
    if not matches:
        matches = [column for column in free if fnmatch.fnmatchcase(column.name, wanted)]
    return _take_matches(columns, matches, path, wanted)


def is_id_or_label(name: str) -> bool:
    """Return whether a column of this name describes the rows, and so is not a feature."""
    return bool(vectors.ID.fullmatch(name.strip()) or _LABEL.fullmatch(name.strip()))


def _take_matches(
    columns: list[_ColumnSample], matches: list[_ColumnSample], path: str, wanted: str
) -> FeatureColumns:
    """Return the features among the columns that match the user's name or pattern."""
    numeric = _numeric_features(matches)
    with_vectors = [column for column in matches if column.width]
    if len(with_vectors) == 1 and not numeric:
        return FeatureColumns([with_vectors[0].position], with_vectors[0].width)
    if with_vectors or not numeric:
        raise InputError(
            f'{path} has no column "{wanted}" with a vector in each row: its columns are '
            f"{_listed(columns)}; check --vector-column, and store vectors as lists of numbers"
        )
    _check_no_numbers_as_text(matches, path)
    return FeatureColumns([column.position for column in numeric])


def _infer(columns: list[_ColumnSample], free: list[_ColumnSample], path: str) -> FeatureColumns:
    """Return a column of vectors, or else a series of numbered columns, or else all numbers."""
    numeric = _numeric_features(free)
    series = _longest_series(free, numeric)
    vector_column = _vector_column(free, series, path)
    if vector_column is not None:
        return FeatureColumns([vector_column.position], vector_column.width)

    for column in series:
        if not column.is_numeric:
            raise InputError(
                f'{path} has no numbers in "{column.name}", unlike its other {column.series}; '
                "repair it"
            )
    mostly_fractions = 2 * sum(column.has_fractions for column in series) > len(series)
    if mostly_fractions and len(series) >= _SERIES_SHARE * len(numeric):
        return _take_series(series, numeric, path)
    return _take_all_numbers(columns, free, numeric, path)


def _numeric_features(candidates: list[_ColumnSample]) -> list[_ColumnSample]:
    """Return the columns of numbers, without those that hold ids, labels or an index."""
    numeric = [column for column in candidates if column.is_numeric]
    if len(candidates) == 1:
        return numeric
    return [column for column in numeric if not column.describes_rows(numeric)]


def _longest_series(free: list[_ColumnSample], numeric: list[_ColumnSample]) -> list[_ColumnSample]:
    """Return the most columns that are named like e0, e1, …, if they may be an embedding."""
    sizes = collections.Counter(column.series for column in numeric if column.series)
    if not sizes:
        return []
    series, size = sizes.most_common(1)[0]
    if size < FEWEST_DIMENSIONS:
        return []
    return [column for column in free if column.series == series]


def _vector_column(
    columns: list[_ColumnSample], series: list[_ColumnSample], path: str
) -> _ColumnSample | None:
    """Return the one column that can hold the vectors, or None. Several are an error."""
    found = [column for column in columns if column.width and not column.is_annotation]
    # Beside longer lists, a few numbers in a text are a place or a size.
    longest = max((column.width for column in found if not column.is_text), default=0)
    found = [
        column
        for column in found
        if not column.is_text or column.width >= longest or column.is_called_vectors
    ]
    rivals = [repr(column.name) for column in found]
    if found and len(series) >= found[0].width:
        rivals.append(repr(series[0].series))
    if len(rivals) > 1:
        raise InputError(
            f"{path} has {len(rivals)} list columns of numbers, {some(rivals)}; choose one with "
            "--vector-column"
        )
    called = [column for column in columns if column.is_called_vectors]
    if called and not any(column.width for column in called):
        raise InputError(
            f'{path} column "{called[0].name}" holds {called[0].values.type}, not lists of '
            "numbers; convert it, or name another with --vector-column"
        )
    return found[0] if found else None


def _take_series(
    series: list[_ColumnSample], numeric: list[_ColumnSample], path: str
) -> FeatureColumns:
    """Return the series as the features, with a note about any numbers that it leaves out."""
    positions = [column.position for column in series]
    pattern = series[0].series
    left_out = [repr(column.name) for column in numeric if column.series != pattern]
    if not left_out:
        return FeatureColumns(positions)
    note = (
        f"the features of {path} are its columns {pattern}; --vector-column '*' adds "
        f"{some(left_out)}"
    )
    return FeatureColumns(positions, notes=(note,))


def _take_all_numbers(
    columns: list[_ColumnSample], free: list[_ColumnSample], numeric: list[_ColumnSample], path: str
) -> FeatureColumns:
    """Return all of `numeric` as the features, unless the table seems to hold only texts."""
    has_prose = any(column.is_prose for column in columns)
    if not has_prose or len(numeric) >= 2:
        _check_no_numbers_as_text(free, path)
    all_fractions = all(column.has_fractions for column in numeric)
    are_facts_about_texts = has_prose and len(numeric) < FEWEST_DIMENSIONS and not all_fractions
    if are_facts_about_texts or len(numeric) < min(2, len(columns)):
        raise InputError(
            f"{path} has no column that holds a list of numbers in each row, and few columns of "
            f"numbers: its columns are {_listed(columns)}; to embed its texts, add --text COLUMN "
            "--embed vectors.parquet, or name the features with --vector-column, which takes "
            "patterns such as 'x*'"
        )
    return FeatureColumns([column.position for column in numeric], takes_all_numbers=True)


def _check_no_numbers_as_text(columns: list[_ColumnSample], path: str) -> None:
    """Refuse a column that would be a feature if its numbers were written plainly."""
    for column in columns:
        if not column.is_text or not column.name.strip() or is_id_or_label(column.name):
            continue
        example = numerals.formatted_example(column.values.to_pylist())
        if example:
            raise InputError(
                f'{path} column "{column.name}" holds numbers as text, such as "{example}"; store '
                "plain numbers, without units or separators of thousands. If it is no feature, "
                "remove it, or name the others with --vector-column; a table of texts needs --embed"
            )


def _listed(columns: list[_ColumnSample]) -> str:
    return some([f'"{brief(column.name)}" ({column.values.type})' for column in columns], 20)


@dataclass(eq=False)
class _ColumnSample:
    """The first rows of a table's column, and what they suggest about it."""

    position: int
    name: str
    values: pa.Array

    @cached_property
    def is_text(self) -> bool:
        return vectors.is_text(self.values.type)

    @cached_property
    def is_numeric(self) -> bool:
        return vectors.number_type(self.values.type) is not None

    @property
    def is_unused(self) -> bool:
        """Whether it has neither a name nor values, as a spreadsheet's spare columns do."""
        is_empty = self.values.null_count == len(self.values)
        return is_empty and bool(_UNNAMED.fullmatch(self.name.strip()))

    @cached_property
    def width(self) -> int:
        """The length of its vectors, or 0 if it holds none."""
        return vectors.width_of(self.values)

    @cached_property
    def series(self) -> str:
        """The pattern `e*` for a name such as `e12`, or "" if the name ends in no number."""
        name = self.name.strip()
        return re.sub(r"\d+$", "*", name) if name[-1:].isdigit() else ""

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.array(self.values.to_pylist() if self.is_numeric else [], float)

    @cached_property
    def _texts(self) -> list[str]:
        return [cell or "" for cell in self.values.to_pylist()] if self.is_text else []

    @cached_property
    def has_fractions(self) -> bool:
        return bool((np.nan_to_num(self._numbers) % 1).any())

    @property
    def is_prose(self) -> bool:
        """Whether it holds texts of two words or more, on average."""
        spaces = sum(text.count(" ") for text in self._texts)
        return bool(self._texts) and spaces >= len(self._texts)

    @property
    def is_called_vectors(self) -> bool:
        """Whether its name says that it holds the vectors, and its values do not rule that out."""
        if not _EMBEDDING.fullmatch(self.name.strip()) or self.is_numeric:
            return False
        longest = max(map(len, self._texts), default=0)
        holds_words = self.is_prose or 0 < longest < _SHORT_TEXT
        return bool(self.width) or not holds_words

    @property
    def is_annotation(self) -> bool:
        """Whether its lists are token ids, boxes or the like, going by its name."""
        like_embedding = self.width >= FEWEST_DIMENSIONS and "int" not in str(self.values.type)
        return bool(_ANNOTATION.fullmatch(self.name.strip())) and not like_embedding

    def describes_rows(self, numeric: list[_ColumnSample]) -> bool:
        """Return whether this, one of the `numeric` columns, holds ids, labels or an index."""
        if self.has_fractions:
            return False
        name = self.name.strip()
        if name in ("y", "Y") and any(column.name in ("x", "X") for column in numeric):
            return False  # it is a coordinate
        return is_id_or_label(name) or self._is_index(numeric)

    def _is_index(self, numeric: list[_ColumnSample]) -> bool:
        """Return whether it counts the rows, or has distinct integers and alone lacks a name."""
        numbers = self._numbers
        if len(np.unique(numbers)) < len(numbers):
            return False
        enough_rows = len(numbers) >= _FEWEST_ROWS_FOR_AN_INDEX
        if enough_rows and (np.diff(numbers) == 1).all():
            return True
        if self.name.strip() or not (enough_rows or self.position == 0):
            return False
        unlike_this = [
            column
            for column in numeric
            if column is not self and (column.name or column.has_fractions)
        ]
        return 2 * len(unlike_this) >= len(numeric)

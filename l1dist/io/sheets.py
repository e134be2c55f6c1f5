"""A table whose cells are text, as the readers of CSV files and of workbooks return it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from l1dist.errors import InputError
from l1dist.io.formulas import PADDING

Likeness = Callable[[list[str]], float]  # how much some cells look like the header
Records = Iterator[tuple[int, list[str]]]  # each row's line and its cells

# Titles and notes above a header are short. Looking further would only slow down an error.
HEADER_LINES = 100
SAVE_AS = 'save it as "CSV UTF-8", .xlsx or Parquet'


@dataclass(frozen=True)
class Sheet:
    """A header, and a way to read the rows below it."""

    header: list[str]
    line: int  # of the header, counted from 1
    unit: str  # what messages call a place in it: "line" or "row"
    records: Callable[[], Records]  # as wide as the header
    # By position, the message for each column that holds numbers whose last digits were lost.
    rounded: Mapping[int, str] = field(default_factory=dict)


class EmptyTableError(InputError):
    """A file that has not even a header."""


def is_filled(cells: list[str]) -> bool:
    """Whether any of the cells holds more than padding."""
    return any(cell.strip(PADDING) for cell in cells)

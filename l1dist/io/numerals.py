"""Numbers that are written as text, and the errors that a spreadsheet shows in their place."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

MISSING = frozenset({"", "na", "nan", "n/a", "#n/a", "null", "none", "?"})
# What a formula that failed shows. #N/A is not among them, because it stands for a missing value.
SPREADSHEET_ERROR = (
    r"#(REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!|FIELD!|BLOCKED!|UNKNOWN!|CONNECT!|BUSY!"
    r"|PYTHON!|ERROR!|GETTING_DATA)|Err:5\d\d"
)

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WITH_THOUSANDS = r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"
_GROUPED = r"\d{1,3}(,\d\d){0,3}([,.'’\s]\d{3}){1,4}"
_CURRENCY = r"[$€£¥₹₩₽]"
_FORMATTED = re.compile(
    rf"[-−+(]?({_CURRENCY}\s?)?-?({_GROUPED}|\d+)([.,]\d+)?(\s?(%|{_CURRENCY})|\s[^\W\d]{{1,3}})?\)?"
    rf"|{_PLAIN.pattern}|{SPREADSHEET_ERROR}"
)


def is_number(cell: str) -> bool:
    """Whether the cell is a number as a program writes one."""
    return _PLAIN.fullmatch(cell.strip()) is not None


def parse(cells: pa.Array) -> np.ndarray:
    """Return the cells as floats, with NaN for each that is no number.

    A comma is a decimal mark, unless every comma in the column could separate thousands. Those
    cells have two readings, so they get NaN too.
    """
    import pandas as pd

    try:
        return cells.cast("float64").to_numpy()
    except ValueError:
        text = cells.to_pandas().str.strip().str.strip("[]{}")  # of a vector without quotes
    text = text.str.lower().replace({"true": "1", "false": "0"})
    with_commas = text[text.str.contains(",")]
    if not with_commas.str.fullmatch(_WITH_THOUSANDS).all():
        text = text.str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").to_numpy(float)


def formatted_example(cells: Iterable[str | None]) -> str | None:
    """Return a cell such as `12,500`, `$3` or `4%`, if most of the cells are quantities as text.

    Cells of digits alone are no evidence, because codes are written so.
    """
    stripped = [cell.strip() for cell in cells if cell]
    filled = [cell for cell in stripped if cell.lower() not in MISSING]
    quantities = [cell for cell in filled if _FORMATTED.fullmatch(cell)]
    if 2 * len(quantities) <= len(filled):
        return None
    return next((cell for cell in quantities if not cell.isdigit()), None)

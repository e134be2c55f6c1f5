"""The rows that labels are joined to, and how the text of an id finds its row among them."""

import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from l1dist.errors import Finding
from l1dist.io import ids as row_ids
from l1dist.io.columns import TEXT, from_numpy, to_text
from l1dist.io.features import Features
from l1dist.io.formulas import PADDING
from l1dist.labels.forms import Form
from l1dist.labels.label_cells import whole_number

# From here on, a float no longer holds every integer.
_FIRST_INEXACT_FLOAT = 2**53


@dataclass(frozen=True)
class Target:
    """The input's rows, to which labels are joined. It also collects what the joins find."""

    count: int
    ids: np.ndarray | None = None  # without them, an id is a row number from 0
    features: Features | None = None
    # Reads the input's other columns that could be its ids, by name. Its index has the name "".
    own_ids: Callable[[], dict[str, np.ndarray]] = dict
    skip_missing: bool = False  # whether a label with an unknown id is skipped, and not refused
    notes: list[str] = field(default_factory=list)  # gains the warnings of each join
    forms: list[Form] = field(default_factory=list)  # gains each form that is opened
    findings: list[Finding] = field(default_factory=list)  # gains each doubt, for the checks

    def doubt(self, check: str, message: str) -> None:
        """Record a finding, which stops the job unless the user has allowed that check."""
        self.findings.append(Finding(check, message))


def locate(texts: list[str], ids: np.ndarray | None, count: int) -> np.ndarray:
    """Return the row that each text names, or −1. Without `ids`, the texts are row numbers.

    `12.0` means 12, unless the string `12.0` is itself an id. Padding and Unicode form count only
    where they tell two ids apart.
    """
    if ids is None:
        numbers = _as_integers(texts, 0, count - 1)
        return np.array([-1 if number is None else number for number in numbers], np.int64)
    if ids.dtype.kind in "iu":
        limits = np.iinfo(ids.dtype)
        return _find(_as_integers(texts, limits.min, limits.max), ids, ids.dtype)

    rows = _find(texts, ids, TEXT)
    missing = np.flatnonzero(rows < 0)
    rows[missing] = _find([exact_integer(texts[at]) for at in missing], ids, TEXT)
    missing = np.flatnonzero(rows < 0)
    rows[missing] = _find_tidied([texts[at] for at in missing], ids)
    return rows


def exact_integer(text: str) -> str | None:
    """Return `12` for `12` or `12.0`. Other text gives None, as does a float that lost digits."""
    if len(text) < 30 and text.isascii() and text.isdigit():  # the usual case, without a regex
        return text
    text = text.strip(PADDING)
    integer = whole_number(text)
    if integer is None:
        return None
    was_float = integer != text
    if was_float and abs(int(integer)) >= _FIRST_INEXACT_FLOAT:
        return None
    return integer


def _as_integers(texts: list[str], low: int, high: int) -> list[int | None]:
    """Return each text as an integer from `low` to `high`, or as None if it is no such integer."""
    numbers: list[int | None] = []
    for text in texts:
        integer = exact_integer(text)
        if integer is not None and low <= int(integer) <= high:
            numbers.append(int(integer))
        else:
            numbers.append(None)
    return numbers


def _find(values: list, ids: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the row of each value among the distinct `ids`. It is −1 for None or an unknown id."""
    rows = np.full(len(values), -1, np.int64)
    present = [at for at, value in enumerate(values) if value is not None]
    rows[present] = row_ids.find(np.array([values[at] for at in present], dtype), ids)
    return rows


def _find_tidied(texts: list[str], ids: np.ndarray) -> np.ndarray:
    """Return the only row whose id equals each text but for padding and Unicode form, or −1."""
    tidied = [unicodedata.normalize("NFD", text.strip(PADDING)) for text in texts]
    distinct = sorted(set(tidied) - {""})
    if not distinct:
        return np.full(len(texts), -1)
    # Each of the input's ids is looked up among the texts, which shows where two of them match.
    runs = row_ids.find_each(_tidied_runs(ids), np.array(distinct, TEXT))
    text_of_row = np.concatenate(list(runs))
    only_row: dict[str, int] = {}
    for row in np.flatnonzero(text_of_row >= 0).tolist():
        text = distinct[text_of_row[row]]
        only_row[text] = -1 if text in only_row else row
    return np.array([only_row.get(text, -1) for text in tidied])


def _tidied_runs(ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the ids without padding and in decomposed form, a run at a time to save memory."""
    import pyarrow.compute as pc

    for start in range(0, len(ids), row_ids.RUN):
        run = from_numpy(ids[start : start + row_ids.RUN], "ids")
        yield to_text(pc.utf8_normalize(pc.utf8_trim(run, PADDING), "NFD"))

"""Resolve the ids of a label table to rows of the input."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from l1dist.errors import Finding, InputError, some
from l1dist.io.columns import from_numpy
from l1dist.io.features import Features
from l1dist.io.formulas import PADDING
from l1dist.io.ids import RUN
from l1dist.io.table_reader import key, quoted
from l1dist.labels.forms import Form
from l1dist.labels.label_cells import whole_number
from l1dist.labels.label_evidence import Agreement, agreement
from l1dist.labels.label_tables import LabelTable

# As pandas and spreadsheets write a long id once they have taken it for a float.
_SCIENTIFIC = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")
# A form's ids were a result's, so a few that match no row have been deleted since.
FEW_GONE = 10


@dataclass(frozen=True)
class Target:
    """The rows that labels are joined to. Without `ids`, an id is a row number from 0."""

    count: int
    ids: np.ndarray | None = None
    features: Features | None = None
    # Reads what else could be their ids, by the column's name; "" for the input's own index.
    own_ids: Callable[[], dict[str, np.ndarray]] = dict
    skip_missing: bool = False
    notes: list[str] = field(default_factory=list)  # gains the news of each join
    forms: list[Form] = field(default_factory=list)  # gains each form that is opened
    findings: list[Finding] = field(default_factory=list)  # gains each doubt, for the checks

    def doubt(self, check: str, message: str) -> None:
        self.findings.append(Finding(check, message))


def match_rows(
    table: LabelTable, target: Target, positions: np.ndarray, *, may_be_gone: bool = False
) -> np.ndarray:
    """The row of each of these lines. With `skip_missing` it is −1 for an unknown id.

    Even then most ids must be known, unless the table is so old that its rows `may_be_gone`.
    """
    if table.ids is None or not len(positions):
        return positions
    ids = table.ids(positions)
    labelled = table.codes[positions] >= 0
    if (nameless := labelled & np.array([not text for text in ids])).any():
        at = positions[nameless.argmax()]
        raise InputError(
            f"{table.at(at)}: the label {table.said(at)} has no id; fill in the id or remove the "
            f"{table.unit}"
        )

    def evidence(rows: np.ndarray) -> Agreement:
        return agreement(target.features, rows[labelled], table.codes[positions][labelled])

    rows = locate(ids, target.ids, target.count)
    if table.indexed:
        rows = _on_index(table, target, positions, ids, rows, evidence)
    elif not table.is_form and key(table.id_column or "") != "row":
        _check_rivals(table, target, positions, ids, rows, evidence)
    if len(unknown := np.flatnonzero(labelled & (rows < 0))):
        lost = [(ids[at], positions[at]) for at in unknown]
        _unknown(table, target, lost, labelled.sum(), may_be_gone=may_be_gone)
    return rows


def locate(texts: list[str], ids: np.ndarray | None, count: int) -> np.ndarray:
    """The row of each id, or −1. `12.0` means 12, unless the string `12.0` is itself an id."""
    if ids is None:
        return np.array([-1 if n is None else n for n in _integers(texts, 0, count - 1)], np.int64)
    if ids.dtype.kind in "iu":
        limits = np.iinfo(ids.dtype)
        return _positions(_integers(texts, limits.min, limits.max), ids)
    rows = _positions(texts, ids)
    if len(missing := np.flatnonzero(rows < 0)):
        rows[missing] = _positions([_exact(texts[i]) for i in missing], ids)
    if len(missing := np.flatnonzero(rows < 0)):
        plain = [unicodedata.normalize("NFD", texts[i].strip(PADDING)) or None for i in missing]
        rows[missing] = _positions(plain, ids, tidied=True)
    return rows


def _exact(text: str) -> str | None:
    """As `whole_number`, but not where the text was a float too large to keep all its digits."""
    if len(text) < 30 and text.isascii() and text.isdigit():
        return text
    whole = whole_number(text := text.strip(PADDING))
    return None if whole and whole != text and abs(int(whole)) >= 2**53 else whole


def _integers(texts: list[str], low: int, high: int) -> list[int | None]:
    """Each text as an integer from `low` to `high`, or None."""
    numbers = (None if (whole := _exact(text)) is None else int(whole) for text in texts)
    return [n if n is not None and low <= n <= high else None for n in numbers]


def _positions(values: list, ids: np.ndarray, *, tidied: bool = False) -> np.ndarray:
    """Where each of `values` is in `ids`; −1 unless it is there just once.

    Only the values are hashed, since they are usually far fewer.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    wanted = pa.array(values, from_numpy(ids[:1], "ids").type)
    distinct = pc.drop_null(pc.unique(wanted))
    rows, counts = np.zeros((2, len(distinct) + 1), np.int64)  # the last place is for nulls
    step = max(4 * RUN, len(distinct))
    for start in range(0, len(ids) * bool(len(distinct)), step):
        known = from_numpy(ids[start : start + step], "ids")
        known = pc.utf8_normalize(pc.utf8_trim(known, PADDING), "NFD") if tidied else known
        hits = np.asarray(pc.index_in(known, distinct).fill_null(-1))
        found = np.flatnonzero(hits >= 0)
        rows[hits[found]] = start + found
        np.add.at(counts, hits[found], 1)
    return np.where(counts == 1, rows, -1)[np.asarray(pc.index_in(wanted, distinct).fill_null(-1))]


def _on_index(
    table: LabelTable,
    target: Target,
    positions: np.ndarray,
    ids: list[str],
    by_id: np.ndarray,
    evidence: Callable[[np.ndarray], Agreement],
) -> np.ndarray:
    """An index may hold ids, the input's own index or row numbers, or mean nothing any more."""
    assert table.ids is not None
    size, index = len(table.codes), table.ids(np.arange(len(table.codes)))
    whole, unnamed = size == target.count, not table.id_column
    counts = unnamed and any(index == list(map(str, range(n, n + size))) for n in (0, 1))
    by_own = {name: locate(ids, own, target.count) for name, own in target.own_ids().items()}
    if whole and np.array_equal(by_own.get("", ()), positions):
        return positions
    keyed = [by_id] * (target.ids is not None)
    keyed += [rows for name, rows in by_own.items() if name in ("", table.id_column)]
    readings = [rows for rows in keyed if (rows >= 0).mean() > 0.5]
    numeric = all(map(whole_number, ids))
    if readings and not (unnamed and numeric):
        return readings[0]
    if table.header and not numeric:  # these are ids, and unknown ones
        return by_id
    if whole and table.sources is None and len(set(index)) < size:  # of frames that were joined
        return positions
    settled = bool(readings)
    numbers = locate(index, None, target.count)
    if (target.ids is None or not whole) and (numbers >= 0).all():
        readings.append(numbers[positions])
    if whole:
        readings.insert(0 if counts else len(readings), positions)
    readings = list({rows.tobytes(): rows for rows in readings}.values())
    if not readings:
        return by_id
    if counts:
        settled = whole
    elif len(readings) == 1:
        settled = settled or whole or target.ids is None
    if settled and len(readings) == 1:
        return readings[0]
    scores = [evidence(rows) for rows in readings]
    best = max(range(len(scores)), key=lambda at: scores[at].z)
    if scores[best].beats(scores[0] if best else Agreement()):
        return readings[best]
    if not (settled or scores[0].clear):
        what = (
            f"merely counts its {size:,} {table.unit}s"
            if counts
            else "may be left from an old order"
        )
        target.doubt(
            "index",
            f"{table.name} has no id column, and its index {what}: the labels do not show that it "
            "gives their rows; add a column id, or name one with --id-column. For one label a "
            "row, in order, pass an array",
        )
    return readings[0]


def _check_rivals(
    table: LabelTable,
    target: Target,
    positions: np.ndarray,
    ids: list[str],
    rows: np.ndarray,
    evidence: Callable[[np.ndarray], Agreement],
) -> None:
    """Stop if the input's own ids, or another column of the table, may be what was meant."""
    column, known = quoted(table.id_column or ""), (rows >= 0).sum()

    def fits(rival: np.ndarray) -> bool:
        distinct = len(np.unique(rival[rival >= 0]))
        enough = distinct >= len(np.unique(rows[rows >= 0])) and 2 * distinct > len(set(ids))
        return enough and not np.array_equal(rival, rows)

    for name, own in (target.own_ids() if target.ids is None else {}).items():
        rival = locate(ids, own, target.count)
        if not fits(rival) or (known == len(rows) and evidence(rows).beats(evidence(rival))):
            continue
        theirs = f"column {quoted(name)}" if name else "index"
        message = (
            f"without --ids, the column {column} of {table.name} would be read as row numbers, but "
            f"it fits the input's {theirs}; pass that as --ids{f' {name}' * bool(name)}"
        )
        if not known:
            raise InputError(message)
        target.doubt("row-numbers", message)
    for name, texts in table.other_ids(positions).items():
        rival = locate(texts, target.ids, target.count)
        if fits(rival) and (2 * known < len(rows) or evidence(rival).beats(evidence(rows))):
            target.doubt(
                "id-column",
                f"the column {quoted(name)} of {table.name} fits the rows better than {column}, "
                f"which may be a tool's own numbers; pass --id-column {name}",
            )


def _unknown(
    table: LabelTable, target: Target, lost: list[tuple[str, int]], of: int, *, may_be_gone: bool
) -> None:
    for text, at in lost:
        if _SCIENTIFIC.fullmatch(text) or _exact(text) != whole_number(text.strip(PADDING)):
            raise InputError(
                f"{table.at(at)}: id {quoted(text)} was saved as a float, so its digits are not "
                "exact; keep the id column as text or integers when you open and save the table"
            )
    entries = some([f"{quoted(text)} ({table.unit} {table.lines[at]})" for text, at in lost])
    subject = f"id {entries} is" if len(lost) == 1 else f"ids {entries} are"
    numbered = target.ids is None
    known = f"the row numbers 0 to {target.count - 1:,}" if numbered else "the input's ids"
    check = "give the input's ids with --ids" if numbered else "check --ids and --id-column"
    if not target.skip_missing:
        raise InputError(
            f"{table.name}: {subject} not among {known}; remove the {table.unit}"
            f"{'s' * (len(lost) > 1)}, {check}, or skip such labels with --missing-labels warn"
        )
    counted = f"{table.name}: {len(lost):,} of {of:,} labels"
    may_be_gone |= table.is_form and len(lost) < FEW_GONE
    if 2 * len(lost) > of and not may_be_gone:
        message = f"{counted} match no row, because {subject} not among {known}; {check}"
        target.doubt("missing-ids", message)
    target.notes.append(f"{counted} were skipped, because {subject} not among {known}")

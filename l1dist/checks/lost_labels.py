"""Checks that the answers which an earlier result had are still read."""

import numpy as np

from l1dist.errors import some
from l1dist.io.table_reader import quoted
from l1dist.jobs.inputs import Inputs
from l1dist.labels import label_patterns
from l1dist.store import files
from l1dist.store.results import Result


def emptied_pattern(inputs: Inputs, earlier: Result) -> str | None:
    """A message if a pattern matched files for `earlier`, and its folder or its labels are gone.

    A pattern that never matched is fine: the first night has no forms yet.
    """
    sources = (*inputs.settings.label_sources, *inputs.settings.audit_sources)
    for pattern in earlier.record.get("patterns", ()):
        if pattern not in sources or label_patterns.matches([(pattern, None)]):
            continue
        folder = label_patterns.folder_of(pattern)
        if not files.exists(folder):
            return (
                f"{pattern} matched files when {earlier.path} was made, and the folder {folder} "
                "is gone; restore or mount it, or remove the pattern"
            )
        if pattern in inputs.settings.label_sources and _has_fewer_labels(inputs, earlier):
            return (
                f"{pattern} matched files when {earlier.path} was made, and their labels are gone "
                "with them; restore the files, or remove the pattern"
            )
    return None


def _has_fewer_labels(inputs: Inputs, earlier: Result) -> bool:
    before = earlier.stored_table("given")
    if before is None or inputs.given is None or inputs.given.made is not None:
        return False  # made labels cannot be counted yet
    return len(np.unique(inputs.given.rows)) < len(np.unique(before["rows"]))


def vanished(inputs: Inputs, previous: Result) -> str | None:
    """A message if a verified label of `previous` is in no source now, though its row is there.

    It may have been replaced by a later source, or have become an ordinary label or an audit's.
    """
    before = previous.stored_table("given")
    if before is None or "verified" not in before or not before["verified"].any():
        return None
    verified = before["verified"].astype(bool)
    names = [*(previous.classes or ()), None]
    were: dict[int, set[str | None]] = {}
    for row, code in zip(before["rows"][verified].tolist(), before["given"][verified], strict=True):
        were.setdefault(row, set()).add(names[code])

    there = inputs.rows_in(previous, "--previous")
    rows = np.setdiff1d(np.flatnonzero(np.isin(there, list(were))), _still_verified(inputs))
    now = _labels_of(inputs, rows)
    lost = [row for row in rows.tolist() if now.get(row) != were[there[row]]]
    if not lost:
        return None
    ids = lost if inputs.ids is None else inputs.ids[lost].tolist()
    return (
        f"{len(lost):,} rows had a verified label in {previous.path} that no source gives any more "
        f"(ids {some([quoted(str(each)) for each in ids])}); restore their forms, and check the "
        "folders of --labels"
    )


def _still_verified(inputs: Inputs) -> np.ndarray:
    """The rows that a source of labels has verified, or that an audit has answered."""
    rows = []
    if inputs.given and inputs.given.verified_rows is not None:
        rows += inputs.given.verified_rows.tolist()
    if inputs.audit:
        audited = zip(inputs.audit.rows.tolist(), inputs.audit.truth, strict=True)
        rows += [row for row, truth in audited if truth is not None]
    return np.array(rows, int)


def _labels_of(inputs: Inputs, rows: np.ndarray) -> dict[int, set[str | None]]:
    """The classes that people have given to each of `rows`. None stands for no tag at all."""
    given = inputs.given
    if given is None:
        return {}
    wanted = np.isin(given.rows, rows)
    if given.made is not None:
        wanted &= ~given.made
    names = [*given.classes, None]
    found: dict[int, set[str | None]] = {}
    for row, code in zip(given.rows[wanted].tolist(), given.codes[wanted], strict=True):
        found.setdefault(row, set()).add(names[code])
    return found

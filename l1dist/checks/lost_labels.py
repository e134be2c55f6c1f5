"""Checks that the answers which an earlier result had are still read."""

import numpy as np

from l1dist.checks.check import Check
from l1dist.checks.stages import OpenedLabels
from l1dist.errors import InputError, some
from l1dist.io.table_reader import quoted
from l1dist.labels import label_patterns
from l1dist.store import files
from l1dist.store.results import Result


def lost_class(job: OpenedLabels) -> str | None:
    """Return a message if a class that has rows in the previous result has no label any more."""
    given = job.labels.given
    if job.previous is None or given is None:
        return None
    tonight = set(given.classes)
    sizes = zip(job.previous.classes, job.previous.sizes, strict=False)
    lost = [repr(name) for name, size in sizes if size and name not in tonight]
    if not lost:
        return None
    return (
        f"the classes {some(lost, 20)} have rows in {job.previous.path}, and no label names them "
        "any more, so those rows would get another class; restore those labels. If a class was "
        "renamed or merged, put its old name in the column also of --classes"
    )


def emptied_pattern(job: OpenedLabels) -> str | None:
    """Return a message if a pattern matched files last time, and its folder or labels are gone.

    A pattern that never matched is fine: the first night has no forms yet.
    """
    earlier = job.earlier
    if earlier is None:
        return None
    sources = (*job.settings.label_sources, *job.settings.audit_sources)
    for pattern in earlier.label_patterns:
        if pattern not in sources or label_patterns.files_of(pattern):
            continue
        folder = label_patterns.folder_of(pattern)
        if not files.exists(folder):
            return (
                f"{pattern} matched files when {earlier.path} was made, and the folder {folder} "
                "is gone; restore or mount it, or remove the pattern"
            )
        if pattern in job.settings.label_sources and _has_fewer_labels(job, earlier):
            return (
                f"{pattern} matched files when {earlier.path} was made, and their labels are gone "
                "with them; restore the files, or remove the pattern"
            )
    return None


def _has_fewer_labels(job: OpenedLabels, earlier: Result) -> bool:
    try:
        before = earlier.stored_table("given")
    except InputError:
        if job.previous:
            raise
        return False  # OUTPUT is damaged; the job says so later, or mends it under --overwrite
    if before is None or job.labels.given is None or job.labels.given.made is not None:
        return False  # made labels cannot be counted yet
    return len(np.unique(job.labels.given.rows)) < len(np.unique(before["rows"]))


def vanished(job: OpenedLabels) -> str | None:
    """Return a message if a verified label of `previous` is in no source, though its row remains.

    It may have been replaced by a later source, or have become an ordinary label or an audit's.
    """
    if job.previous is None:
        return None
    previous = job.previous.result
    before = previous.stored_table("given")
    if before is None or "verified" not in before or not before["verified"].any():
        return None
    verified = before["verified"].astype(bool)
    names = [*job.previous.classes, None]
    codes = job.previous.recoded(before["given"][verified])
    were: dict[int, set[str | None]] = {}
    for row, code in zip(before["rows"][verified].tolist(), codes, strict=True):
        if names[code] not in job.labels.unlabelled:  # `lost_class` speaks of a retired class
            were.setdefault(row, set()).add(names[code])

    there = job.previous.places()
    rows = np.setdiff1d(np.flatnonzero(np.isin(there, list(were))), _still_verified(job))
    now = _labels_of(job, rows)
    lost = [row for row in rows.tolist() if now.get(row) != were[there[row]]]
    if not lost:
        return None
    ids = lost if job.rows.ids is None else job.rows.ids[lost].tolist()
    return (
        f"{len(lost):,} rows had a verified label in {previous.path} that no source gives any more "
        f"(ids {some([quoted(str(each)) for each in ids])}); restore their forms, and check the "
        "folders of --labels"
    )


def _still_verified(job: OpenedLabels) -> np.ndarray:
    """Return the rows that a source of labels has verified, or that an audit has answered."""
    rows = []
    if job.labels.given and job.labels.given.verified_rows is not None:
        rows += job.labels.given.verified_rows.tolist()
    if job.labels.audit:
        audited = zip(job.labels.audit.rows.tolist(), job.labels.audit.truth, strict=True)
        rows += [row for row, truth in audited if truth is not None]
    return np.array(rows, int)


def _labels_of(job: OpenedLabels, rows: np.ndarray) -> dict[int, set[str | None]]:
    """Return the classes that people have given to each of `rows`. None stands for no tag."""
    given = job.labels.given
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


CHECKS = (
    Check("lost-class", OpenedLabels, lost_class),
    Check("lost-labels", OpenedLabels, emptied_pattern),
    Check("lost-labels", OpenedLabels, vanished),
)

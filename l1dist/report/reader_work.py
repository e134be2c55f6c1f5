"""What the page must know of a result to keep its reader's corrections and names."""

from dataclasses import dataclass

import numpy as np

from l1dist.report.earlier_names import EarlierNames
from l1dist.report.row_sample import RowSample, sample_rows
from l1dist.solve.previous import identity
from l1dist.store.results import Result
from l1dist.tables.columns import Array, ids_of, named
from l1dist.tables.stored_labels import StoredLabels

# The page lists up to so many verified labels. A correction among the others stays in its form.
MOST_VERIFIED = 50_000


@dataclass(frozen=True)
class ReaderWork:
    """The page's scripts read this as `data.work`.

    A result without levels counts here as having one, which has its classes or clusters.
    """

    identity: str  # of the result's content
    previous: str | None  # the identity of the result that it follows
    finished: str
    input: str  # the path of the job's input
    has_ids: bool
    from_clusters: str | None  # the path of the result whose named clusters are its classes
    sample: RowSample
    own_level: int  # the level that is the result's answer
    sizes: list[Array]  # at each level, the number of rows by code
    label_counts: Array  # the number of given labels by code
    verified: list[tuple[str, list[str]]]  # the id of each verified row, and its classes
    earlier: EarlierNames | None


def reader_work(result: Result, earlier: EarlierNames | None) -> ReaderWork:
    """Return those facts about the result of a cluster job or a label job."""
    labels = result.read("labels")
    levels = list(result.read("levels").T) if result.has("levels") else [labels]
    is_own = [np.array_equal(level, labels) for level in levels]
    given = StoredLabels.of(result)
    given_codes = np.zeros(0, int) if given is None else given.codes
    return ReaderWork(
        identity=identity(result),
        previous=result.previous.identity if result.previous else None,
        finished=result.finished,
        input=result.settings["input"],
        has_ids=result.has("ids"),
        from_clusters=result.settings.get("from_clusters"),
        sample=sample_rows(result, levels),
        own_level=is_own.index(True),
        sizes=[np.bincount(level[level >= 0]) for level in levels],
        label_counts=np.bincount(given_codes[given_codes >= 0]),
        verified=[] if given is None else _verified(result, given),
        earlier=earlier,
    )


def _verified(result: Result, given: StoredLabels) -> list[tuple[str, list[str]]]:
    """Return the id and the classes of the rows whose label is verified."""
    table = result.stored_table("given")
    if table is None or "verified" not in table:
        return []
    rows = np.unique(table["rows"][table["verified"].astype(bool)])[:MOST_VERIFIED]
    codes = given.codes[np.searchsorted(given.rows, rows)]
    names = named(np.column_stack([codes]), result.classes)
    ids = [str(id) for id in ids_of(result, rows).tolist()]
    return list(zip(ids, names.tolist(), strict=True))

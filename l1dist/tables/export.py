"""`export`: one table of a result, written where it can harm nothing."""

import contextlib
import csv
import io

from l1dist.errors import InputError
from l1dist.io.table_writer import write_table
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import catalogue

_SOURCES = {"labels": "label table", "input": "input", "ids": "ids", "text": "text"}


def export(
    path: str,
    target: str,
    table: str,
    *,
    level: int | None = None,
    for_review: bool = False,
    overwrite: bool = False,
) -> int:
    """Write one table of the result at `path`, and return its number of rows."""
    result = snapshots.open_result(files.absolute(path), catalogue.LABELLING_JOBS)
    target = files.absolute(target)
    check_target(result, target)
    if not overwrite and (filled := _filled_in(target)):
        raise InputError(
            f"{target} is a review form with {filled:,} of its labels filled in; choose another "
            "file, or add --overwrite"
        )
    return write_table(target, catalogue.batches(result, table, level=level, for_review=for_review))


def export_obs(
    path: str, target: str, name: str, *, level: int | None = None, overwrite: bool = False
) -> tuple[int, int]:
    """Add the labels to the `obs` of an AnnData. Returns the rows found there, and all rows."""
    import pandas as pd

    from l1dist.io.anndata_writer import write_obs

    result = snapshots.open_result(files.absolute(path), catalogue.LABELLING_JOBS)
    with snapshots.unchanged(result):
        codes = catalogue.codes(result, level, 0, result.rows)
        names = result.classes or [str(code) for code in range(codes.max() + 1)]
        labels = pd.Categorical.from_codes(codes, names)
        if not result.has("classes"):
            labels = labels.remove_unused_categories()
        ids, confidence = (
            result.read("ids") if result.has("ids") else None,
            result.read("confidence"),
        )
    source, target = result.record["settings"]["ids"], files.absolute(target)
    found = write_obs(target, name, ids, labels, confidence, overwrite=overwrite, ids_from=source)
    return found, result.rows


def _filled_in(path: str) -> int:
    """How many labels somebody has put into the form at `path`; 0 if it is no form."""
    import pandas as pd

    if not files.is_file(path):
        return 0
    if path.lower().endswith(".parquet"):
        import pyarrow.parquet as pq

        fs, inner = files.filesystem(path)
        with contextlib.suppress(ValueError), fs.open(inner) as file:
            table = pq.ParquetFile(file)
            if {"label", "suggested"} <= set(table.schema_arrow.names):
                return int(table.read(["label"]).to_pandas()["label"].replace("", None).count())
    elif b"suggested" in files.read(path, 0, 4096).partition(b"\n")[0]:
        # A spreadsheet may have saved it with another separator or encoding.
        text = io.StringIO(files.read(path).decode("utf-8-sig", "replace"))
        with contextlib.suppress(ValueError, csv.Error):
            only_empty = {"keep_default_na": False, "na_values": [""]}
            found = pd.read_csv(text, sep=None, engine="python", usecols=["label"], **only_empty)
            return int(found["label"].count())
    return 0


def check_target(result: Result, target: str) -> None:
    """Refuse to write into the result, or over anything that it was made from."""
    if files.holds(result.path, target):
        raise InputError(f"{target} is inside {result.path}; choose another file")
    for name, role in _SOURCES.items():
        given = result.record["settings"].get(name) or []
        for source in [given] if isinstance(given, str) else given:
            if isinstance(source, str) and files.holds(source, target):
                relation = "is" if source == target else "is inside"
                raise InputError(
                    f"{target} {relation} the {role} of {result.path}; choose another file"
                )

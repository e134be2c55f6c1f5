"""`export --obs`: which row of a result each cell of an AnnData is."""

import contextlib

import numpy as np

from l1dist.errors import InputError
from l1dist.io import anndata_reader, anndata_writer, formats
from l1dist.io.features import Features
from l1dist.io.ids import are_row_numbers, find, id_values
from l1dist.neighbors.index import scanner
from l1dist.neighbors.rows import row_hashes
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import columns


def export_obs(
    path: str, target: str, name: str, *, level: int | None = None, overwrite: bool = False
) -> tuple[int, int]:
    """Add the labels to the `obs` of an AnnData. Returns the rows found there, and all rows."""
    import pandas as pd

    result = snapshots.open_result(files.absolute(path), columns.LABELLING_JOBS)
    target, names = files.absolute(target), [name, f"{name}_confidence"]
    with anndata_writer.adding(target, names, overwrite=overwrite) as (present, added):
        with snapshots.unchanged(result):
            rows, confidence = _rows(result, target, present), result.read("confidence")
            codes, classes = _labels(result, level)
        codes = np.where(rows < 0, -1, codes[rows])
        labels = pd.Categorical.from_codes(codes, pd.Index(classes, dtype=object))
        added[name] = labels if classes == result.classes else labels.remove_unused_categories()
        added[names[1]] = np.where(rows < 0, np.nan, confidence[rows]).astype(np.float32)
    return int((rows >= 0).sum()), result.rows


def _rows(result: Result, target: str, present: list[str]) -> np.ndarray:
    """The result's row for each row of obs, or −1."""

    def own(key: str) -> np.ndarray:
        column = formats.open_column(files.join(target, "obs", key), "ids")
        return id_values(column, column.rows)

    ids = next((result.read(name) for name in ("ids", "index") if result.has(name)), None)
    folder, _, key = (result.record["settings"]["ids"] or "").rpartition("/")
    from_index = result.has("index") or (folder.endswith("/obs") and key == "_index")
    if ids is None:
        return _by_position(result, target, len(own("_index")))
    keys = [key] if folder else [key, "id"]  # a graph store or a caller's array names none
    for column in (column for column in keys if column in present and not from_index):
        with contextlib.suppress(InputError):  # it holds something else under that name
            if ((rows := find(own(column), ids)) >= 0).any():
                break
    else:
        column, rows = "_index", find(index := own("_index"), ids)
        made_up, (source, _) = are_row_numbers(index), _input(result)
        same = len(index) == len(ids) and np.array_equal(rows, find(ids, ids))
        if made_up and not (same or from_index):
            raise InputError(
                f"the index of {target} only counts its rows, and obs has no column of the "
                f'result\'s ids; put them in obs["{key or "id"}"], or make them its index'
            )
        # An index that counts or repeats is as it was after any sorting.
        if (made_up and (same or source == target)) or (same and (np.diff(rows) != 1).any()):
            return _by_position(result, target, len(index))
    if (rows < 0).all():
        raise InputError(
            f"{target}/obs/{column} has none of the result's ids, such as {ids[:1].item()!r}; run "
            f"the job with --ids {target}/obs/_index"
        )
    repeats = np.bincount(rows[rows >= 0], minlength=len(ids)) > 1
    repeats |= np.bincount(find(ids, ids), minlength=len(ids)) > 1
    if repeats.any():
        raise InputError(
            f"{target}/obs/{column} or the job's input repeats the id {ids[repeats][:1].item()!r}, "
            "so the rows cannot be told apart; give each its own, as obs_names_make_unique() does"
        )
    return rows


def _input(result: Result) -> tuple[str, str]:
    """The AnnData that the result was made from, and the matrix in it; or two empty strings."""
    found = formats.IN_ANNDATA.fullmatch((result.record["features"] or {}).get("path", ""))
    return (found[1], found[2]) if found else ("", "")


def _by_position(result: Result, target: str, count: int) -> np.ndarray:
    """Only the rows themselves can show that they have not moved since the job."""
    remedy = f"give the cells distinct obs_names, and run the job with --ids {target}/obs/_index"
    if count != result.rows:
        raise InputError(
            f"{target} has {count:,} rows and the result {result.rows:,}, and it has no ids that "
            f"tell them apart; {remedy}"
        )
    recorded, known = result.record["features"] or {}, _input(result)[1]
    # Rows that a caller held, or saved apart, may be any of the file's matrices.
    for matrix in [known] if known else anndata_reader.matrices(target):
        try:
            rows = formats.open_features(files.join(target, matrix))
        except InputError:  # a file of obs alone has nothing to compare
            continue
        if not isinstance(rows, Features) or not (known or [*rows.shape] == recorded.get("shape")):
            continue
        if scanner.fingerprint_of(rows) == recorded["fingerprint"]:
            break
        hashes = (int(row_hashes(rows.read(*block)).sum()) for block in rows.blocks)
        if known or sum(hashes) % 2**64 == recorded.get("unordered"):
            raise InputError(
                f"{rows.path} has changed, or is in another order, since the job read it, and no "
                f"ids tell its rows apart; {remedy}"
            )
    return np.arange(count)


def _labels(result: Result, level: int | None) -> tuple[np.ndarray, list[str]]:
    """A code for each row, and their names. Several labels of a row make one name, as `a|b`."""
    if result.has("tags") and level is None:
        sets, codes = np.unique(np.sort(result.read("tags")), axis=0, return_inverse=True)
        names = ["|".join(tags) for tags in columns.named(sets, result.classes)]
        return np.where(np.array(names)[codes] == "", -1, codes), names
    codes = result.codes(level)
    return codes, result.classes or [str(code) for code in range(codes.max() + 1)]

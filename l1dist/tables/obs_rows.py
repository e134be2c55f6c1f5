"""Which row of a result each cell of an AnnData is, though cells may have moved or gone since.

Cells are matched by the column of ids that the job was given, or else by the index of `obs`.
Where neither tells them apart, they are matched by position, unless their vectors have moved.
"""

import numpy as np

from l1dist.errors import InputError
from l1dist.io import anndata_reader, formats
from l1dist.io.features import Features
from l1dist.io.ids import are_row_numbers, find, id_values
from l1dist.neighbors.index import scanner
from l1dist.neighbors.rows import row_hashes
from l1dist.store import files
from l1dist.store.results import Result

Array = np.ndarray

INDEX = "_index"


def match_obs(result: Result, target: str, obs_columns: list[str]) -> Array:
    """Return the result's row for each cell of the AnnData at `target`, or −1 if it has none."""
    if result.has("ids"):
        ids = result.read("ids")
    elif result.has("index"):
        ids = result.read("index")
    else:
        return _by_position(result, target, len(_read_obs(target, INDEX)))

    folder, _, id_column = (result.settings["ids"] or "").rpartition("/")
    ids_were_index = result.has("index") or (folder.endswith("/obs") and id_column == INDEX)
    if not ids_were_index:
        # Ids from a graph store or from a caller's array name no column, so "id" is tried too.
        candidates = [id_column] if folder else [id_column, "id"]
        for column in candidates:
            rows = _by_column(target, column, ids) if column in obs_columns else None
            if rows is not None:
                _check_matches(target, column, rows, ids)
                return rows

    index = _read_obs(target, INDEX)
    rows = find(index, ids)
    only_counts = are_row_numbers(index)
    equals_ids = len(index) == len(ids) and np.array_equal(rows, find(ids, ids))
    if only_counts and not equals_ids and not ids_were_index:
        raise InputError(
            f"the index of {target} only counts its rows, and obs has no column of the "
            f'result\'s ids; put them in obs["{id_column or "id"}"], or make them its index'
        )
    # An index that counts or repeats can look the same after the cells were sorted.
    source, _ = _input_matrix(result)
    may_be_renumbered = only_counts and (equals_ids or source == target)
    repeats = equals_ids and (np.diff(rows) != 1).any()
    if may_be_renumbered or repeats:
        return _by_position(result, target, len(index))
    _check_matches(target, INDEX, rows, ids)
    return rows


def _read_obs(target: str, name: str) -> Array:
    """Return a column of `obs` as ids."""
    column = formats.open_column(files.join(target, "obs", name), "ids")
    return id_values(column, column.rows)


def _by_column(target: str, column: str, ids: Array) -> Array | None:
    """Return each cell's row by a column of `obs`, or None if it holds something other than ids."""
    try:
        rows = find(_read_obs(target, column), ids)
    except InputError:
        return None
    return rows if (rows >= 0).any() else None


def _check_matches(target: str, column: str, rows: Array, ids: Array) -> None:
    """Raise an error if no cell was matched, or if an id repeats on either side."""
    if (rows < 0).all():
        raise InputError(
            f"{target}/obs/{column} has none of the result's ids, such as {ids[:1].item()!r}; run "
            f"the job with --ids {target}/obs/_index"
        )
    repeats_in_obs = np.bincount(rows[rows >= 0], minlength=len(ids)) > 1
    repeats_in_result = np.bincount(find(ids, ids), minlength=len(ids)) > 1
    repeated = ids[repeats_in_obs | repeats_in_result]
    if len(repeated):
        raise InputError(
            f"{target}/obs/{column} or the job's input repeats the id {repeated[:1].item()!r}, "
            "so the rows cannot be told apart; give each its own, as obs_names_make_unique() does"
        )


def _by_position(result: Result, target: str, cells: int) -> Array:
    """Return the rows in order, or raise an error if the cells are seen to have moved."""
    remedy = f"give the cells distinct obs_names, and run the job with --ids {target}/obs/_index"
    if cells != result.rows:
        raise InputError(
            f"{target} has {cells:,} rows and the result {result.rows:,}, and it has no ids that "
            f"tell them apart; {remedy}"
        )
    changed = _changed_matrix(result, target)
    if changed is not None:
        raise InputError(
            f"{changed} has changed, or is in another order, since the job read it, and no "
            f"ids tell its rows apart; {remedy}"
        )
    return np.arange(cells)


def _changed_matrix(result: Result, target: str) -> str | None:
    """Return the path of the AnnData's matrix that the job read, if it is no longer the same."""
    recorded = result.input
    if recorded is None:  # the job was given a graph
        return None
    _, input_matrix = _input_matrix(result)
    # Rows that a caller held in memory, or saved apart, may be any of the file's matrices.
    names = [input_matrix] if input_matrix else anndata_reader.matrices(target)
    for name in names:
        try:
            matrix = formats.open_features(files.join(target, name))
        except InputError:  # a file of obs alone has nothing to compare
            continue
        if not isinstance(matrix, Features):
            continue
        if not input_matrix and tuple(matrix.shape) != (recorded.rows, recorded.width):
            continue
        if scanner.fingerprint_of(matrix) == recorded.fingerprint:
            return None
        if input_matrix or _unordered_hash(matrix) == recorded.unordered_fingerprint:
            return matrix.path
    return None


def _unordered_hash(matrix: Features) -> int:
    """Return a hash of the rows that does not depend on their order."""
    total = sum(int(row_hashes(matrix.read(*block)).sum()) for block in matrix.blocks)
    return total % 2**64


def _input_matrix(result: Result) -> tuple[str, str]:
    """Return the AnnData that the job read and the matrix in it, or else two empty strings."""
    path = result.input.path if result.input else ""
    match = formats.IN_ANNDATA.fullmatch(path)
    return (match[1], match[2]) if match else ("", "")

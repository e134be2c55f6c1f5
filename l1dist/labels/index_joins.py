"""The join of labels that have a pandas index and no id column.

An index of text, or one with a name, holds ids. An unnamed index of integers is ambiguous, since
everyday pandas gives the same index with different meanings:

    labels.sort_values()         the index gives each label's row
    frame.sample(frac=1).label   the labels are in the input's order, and the index is stale
    labels[:30]                  the index 0 to 29 gives the rows
    labels.sample(30).reset_index(drop=True)    the index 0 to 29 means nothing

No rule tells these apart, so there the labels decide: see `label_evidence`.
"""

import numpy as np

from l1dist.labels.joins import Target, locate
from l1dist.labels.label_cells import whole_number
from l1dist.labels.label_evidence import agreement_of_lines
from l1dist.labels.label_tables import LabelTable


def join_on_index(
    table: LabelTable, target: Target, positions: np.ndarray, rows_by_id: np.ndarray
) -> np.ndarray:
    """Return the input's row for each of the table's lines at `positions`, or −1.

    `rows_by_id` is the answer if the index holds the job's ids. Returning `positions` itself
    means that the table is in the input's order.
    """
    assert table.ids is not None
    index = table.ids(np.arange(len(table.codes)))
    keys = [index[position] for position in positions]
    has_every_row = len(index) == target.count
    is_numeric = all(whole_number(key) for key in keys)

    # The input's own index, and its column with the name of the table's index, may be the ids too.
    rows_by_own_ids = {
        name: locate(keys, ids, target.count)
        for name, ids in target.own_ids().items()
        if name in ("", table.id_column)
    }
    if has_every_row and np.array_equal(rows_by_own_ids.get("", ()), positions):
        return positions
    id_joins = list(rows_by_own_ids.values())
    if target.ids is not None:
        id_joins.insert(0, rows_by_id)
    id_joins = [rows for rows in id_joins if (rows >= 0).mean() > 0.5]

    if id_joins and (table.id_column or not is_numeric):
        return id_joins[0]
    if table.header and not is_numeric:
        return rows_by_id  # These are unknown ids, which the caller reports.
    if has_every_row and table.sources is None and len(set(index)) < len(index):
        return positions  # An index repeats where frames were concatenated.

    is_counter = not table.id_column and _is_counter(index)
    joins = _possible_joins(id_joins, index, target, positions, is_counter=is_counter)
    if not joins:
        return rows_by_id

    # Whether the first of the joins needs no support from the labels.
    if is_counter:
        is_trusted = has_every_row
    elif len(joins) == 1:
        is_trusted = bool(id_joins) or has_every_row or target.ids is None
    else:
        is_trusted = bool(id_joins)
    if is_trusted and len(joins) == 1:
        return joins[0]

    supported = _supported_join(joins, target, table.codes[positions])
    if supported is not None:
        return supported
    if not is_trusted:
        target.doubt("index", _unsupported_index(table, is_counter=is_counter))
    return joins[0]


def _is_counter(index: list[str]) -> bool:
    """Return whether an index only counts its lines: from 0 as in pandas, or from 1 as in R."""
    first = 0 if index[0] == "0" else 1
    return index == [str(first + line) for line in range(len(index))]


def _possible_joins(
    id_joins: list[np.ndarray],
    index: list[str],
    target: Target,
    positions: np.ndarray,
    *,
    is_counter: bool,
) -> list[np.ndarray]:
    """Return the distinct joins that the index allows, with the likeliest first.

    It may hold ids or row numbers, or be irrelevant because the table is in the input's order.
    """
    has_every_row = len(index) == target.count
    joins = list(id_joins)
    if target.ids is None or not has_every_row:
        row_numbers = locate(index, None, target.count)
        if (row_numbers >= 0).all():
            joins.append(row_numbers[positions])
    if has_every_row and is_counter:
        joins.insert(0, positions)
    elif has_every_row:
        joins.append(positions)
    return list({rows.tobytes(): rows for rows in joins}.values())


def _supported_join(
    joins: list[np.ndarray], target: Target, codes: np.ndarray
) -> np.ndarray | None:
    """Return the join under which near rows clearly share labels, or None if there is none.

    The first join is preferred, unless the best one is far better.
    """
    agreements = [agreement_of_lines(target.features, rows, codes) for rows in joins]
    best = int(np.argmax([agreement.z for agreement in agreements]))
    if agreements[best].beats(agreements[0]):
        return joins[best]
    return joins[0] if agreements[0].clear else None


def _unsupported_index(table: LabelTable, *, is_counter: bool) -> str:
    if is_counter:
        fault = f"merely counts its {len(table.codes):,} {table.unit}s"
    else:
        fault = "may be left from an old order"
    return (
        f"{table.name} has no id column, and its index {fault}: the labels do not show that it "
        "gives their rows; add a column id, or name one with --id-column. For one label a row, in "
        "order, pass an array"
    )

"""Lines of one label table that speak of the same row."""

from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.io.table_reader import quoted
from l1dist.labels.label_tables import LabelTable


def combine_repeats(
    table: LabelTable, positions: np.ndarray, keys: np.ndarray, *, multi_label: bool
) -> LabelTable:
    """Return a table in which the first line with each key says all that the later ones do.

    The line at `positions[i]` has `keys[i]`. Under `multi_label` the first line gains the tags of
    the others. Otherwise lines with one key must agree, or an InputError is raised.
    """
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    first_lines = positions[first[group]]
    differs = table.codes[positions] != table.codes[first_lines]
    if not differs.any():
        return table
    if not multi_label:
        raise InputError(_contradiction(table, first_lines[differs], positions[differs]))

    codes = table.codes.copy()
    answers = list(table.answers)
    code_of = {answer: code for code, answer in enumerate(answers)}
    for earlier, later in zip(first_lines[differs], positions[differs], strict=True):
        tags = tuple(sorted({*answers[codes[earlier]], *answers[codes[later]]}))
        if tags not in code_of:
            code_of[tags] = len(answers)
            answers.append(tags)
        codes[earlier] = code_of[tags]
    return replace(table, codes=codes, answers=answers)


def _contradiction(table: LabelTable, earlier: np.ndarray, later: np.ndarray) -> str:
    """Return the message for the pairs of lines `earlier[i]` and `later[i]`, which disagree."""
    assert table.ids is not None
    row_id = table.ids(earlier[:1])[0]
    one = earlier[0]
    other = later[0]
    more = len(set(earlier)) - 1
    likewise = f" (and likewise for {more:,} more)" if more else ""
    return (
        f"{table.name}: id {quoted(row_id)} is {table.said(one)} on {table.unit} "
        f"{table.lines[one]} and {table.said(other)} on {table.unit} {table.lines[other]}"
        f"{likewise}; keep one of them, say who gave each in a column source, or add --multi-label"
    )

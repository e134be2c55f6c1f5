"""Recognising answers to the previous result's table `next` among plain labels.

A form marks its own rows as chosen. Answers that come back in a plain table or an array do not,
but the previous result knows which rows it offered, and which of its own labels were chosen.
"""

from dataclasses import replace

import numpy as np

from l1dist.labels.given import GivenLabels
from l1dist.solve.previous import Previous

Array = np.ndarray


def marked(given: GivenLabels, previous: Previous | None) -> GivenLabels:
    """Return the labels, with those that answer an earlier `next` marked as reviewed."""
    if previous is None:
        return given
    before = previous.result.stored_table("given")
    offered = previous.result.stored_table("next")
    if before is None or offered is None:
        return given

    rows = previous.places()[given.rows]  # as the previous result numbers them
    chosen = np.zeros(len(rows), bool)
    if "chosen" in before:
        chosen = np.isin(rows, before["rows"][before["chosen"]])
    is_added = (rows >= 0) & ~np.isin(rows, before["rows"])
    unlabelled = previous.result.summary["rows"] - len(np.unique(before["rows"]))
    if _follow(np.unique(rows[is_added]), offered["rows"], unlabelled):
        chosen |= is_added

    # A name that only those answers have must still pass the checks of classes.
    chosen &= np.isin(given.codes, given.codes[~chosen])
    if not chosen.any():
        return given
    if given.reviewed is not None:
        chosen |= given.reviewed
    return replace(given, reviewed=chosen)


def _follow(added: Array, offered: Array, unlabelled: int) -> bool:
    """Return whether most of the newly labelled rows are from the top of the table `next`.

    All of them count as chosen then, or none. To take only the offered rows out of a random
    sample would leave its easy rows, and flatter every figure.
    """
    if not len(added):
        return False
    top = offered[: 2 * len(added)]
    by_chance = len(top) / unlabelled
    return bool(np.isin(added, top).mean() > (1 + by_chance) / 2)

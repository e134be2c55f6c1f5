"""Corrections to the solve's held-out figures, which depend on where the labels came from."""

from typing import Any

import numpy as np

from l1dist.evaluation import precision, sampling
from l1dist.evaluation.draft_tables import read_table, store_table
from l1dist.evaluation.held_out import HeldOutAnswers
from l1dist.evaluation.precision import Cuts
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.store.packs import Section
from l1dist.store.results import Draft

Array = np.ndarray


def of_random_sample(
    held: HeldOutAnswers,
    sizes: Array,
    row_confidence: Array,
    wrong_labels: float,
    *,
    by_class: bool,
) -> dict[str, Any]:
    """Return the summary's `agreement` and `thresholds` for labels that are a random sample.

    `sizes` has the rows of each class, and `row_confidence` the confidence of random unlabelled
    rows. If the sample was drawn `by_class`, each class's labels stand for that class's rows.
    """
    was_held = held.was_held
    codes = held.codes[was_held]
    right = held.right[was_held]
    weights = np.ones(len(codes))
    if by_class:
        true_sizes = sampling.true_sizes(sizes, codes, held.guess[was_held])
        weights = true_sizes[codes] / np.bincount(codes)[codes]
    agreement = float(np.average(right, weights=weights))
    cuts = Cuts.of(row_confidence)
    return {
        "agreement": sampling.accuracy_from(agreement, wrong_labels, len(sizes)),
        "thresholds": precision.from_labels(cuts, held.confidence[was_held], right, weights),
    }


def without_made_labels(made: Array, held: HeldOutAnswers, draft: Draft) -> dict[str, Any]:
    """Take the rows `made` out of the draft's tables, and return the figures that this changes.

    Labels that were made from class names or clusters lie on the surest rows, so they agree with
    the model whether or not they are right.
    """
    given = _without_rows(read_table(draft, "given"), made)
    if len(given["rows"]):  # or else the made labels are all that there is to show
        store_table(draft, "given", Section(given))
    suspects = _without_rows(read_table(draft, "suspects"), made)
    store_table(draft, "suspects", Section(suspects))

    counted = held.was_held & ~np.isin(held.rows, made)
    right = held.right[counted]
    classes = read_table(draft, "classes")
    bins = held.codes[counted] + 1  # the first bin is for rows without any tag
    width = len(classes["size"]) + 1
    with np.errstate(invalid="ignore"):
        by_class = np.bincount(bins, right, width) / np.bincount(bins, None, width)
    classes["agreement"] = by_class[1:]
    store_table(draft, "classes", Section(classes))

    agreement = float(right.mean()) if len(right) >= FEWEST_HELD else None
    return {"agreement": agreement, "suspects": len(suspects["rows"])}


def _without_rows(table: dict[str, Array], rows: Array) -> dict[str, Array]:
    kept = ~np.isin(table["rows"], rows)
    return {name: values[kept] for name, values in table.items()}

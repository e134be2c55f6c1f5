"""The tables `given` and `classes`: how each label and each class fared when it was held out."""

import numpy as np

from l1dist.errors import some
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.folds import Guesses, Labels
from l1dist.models.labelling.scope import EdgelessLabels
from l1dist.models.problem import Arrays
from l1dist.models.published import STARVED

Array = np.ndarray

# Fewer held-out labels than this go to one other class by chance too often to warn of it.
FEWEST_CONFUSED = 4


def held_out(labels: Labels, guesses: Guesses, curve: Curve) -> dict[str, Arrays]:
    """Return the tables `given` and `classes`."""
    given = {
        "rows": labels.rows,
        "given": labels.codes,
        "verified": labels.verified,
        "chosen": labels.chosen,
        "guess": guesses.guess,
        "support": guesses.support.astype(np.float32),
        "confidence": np.where(guesses.tried, curve(guesses.probability), 0),
    }
    return {"given": given, "classes": _classes(labels.codes, guesses.guess, labels.c)}


def empty(labels: Labels) -> dict[str, Arrays]:
    """Return the tables of a solve without labels."""
    integers = np.zeros(0, np.int32)
    reals = np.zeros(0, np.float32)
    suspects: Arrays = {
        "rows": integers,
        "given": integers,
        "label": integers,
        "confidence": reals,
        "score": reals,
    }
    return held_out(labels, Guesses.none(0), Curve()) | {"suspects": suspects}


def with_edgeless(table: Arrays, edgeless: EdgelessLabels) -> dict[str, Array]:
    """Return the table `given` with the labels on nodes without edges, in the order of the rows."""
    count = len(edgeless.rows)
    added = {name: np.zeros(count, values.dtype) for name, values in table.items()}
    added["rows"] = edgeless.rows
    added["given"] = edgeless.codes
    added["verified"] = edgeless.verified
    added["guess"] = np.full(count, -1, np.int32)
    order = np.argsort(np.append(table["rows"], edgeless.rows), kind="stable")
    return {name: np.append(table[name], added[name])[order] for name in table}


def _classes(codes: Array, guess: Array, c: int) -> dict[str, Array]:
    """Return each class's count of held-out labels, their agreement, and its worst confusion."""
    pairs, counts = np.unique((codes.astype(np.int64) * c + guess)[guess >= 0], return_counts=True)
    label, answer = np.divmod(pairs, c)
    held = np.bincount(label, counts, c)
    right = np.bincount(label, counts * (label == answer), c)

    # The mistakes are written from the rarest to the commonest, and the last write stays.
    order = np.lexsort((-answer, counts))
    order = order[label[order] != answer[order]]
    confused = np.full(c, -1, np.int32)
    confused[label[order]] = answer[order]
    confusions = np.zeros(c, np.int64)
    confusions[label[order]] = counts[order]
    return {
        "held": held.astype(np.int64),
        "agreement": np.divide(right, held, out=np.full(c, np.nan), where=held > 0),
        "confused": confused,
        "confusions": confusions,
    }


def class_warnings(names: list[str], classes: Arrays, counts: Array, won: Array) -> list[str]:
    """Return warnings about the classes that fared badly.

    `counts` has each class's number of labels, and `won` the unlabelled rows that it was given.
    """
    warnings = []
    fair = np.floor(STARVED * won.sum() * counts / counts.sum())
    starved = np.flatnonzero(won < np.minimum(fair, counts + 1))
    if len(starved):
        warnings.append(
            "these classes ended with hardly more rows than their own labels: "
            f"{some([repr(names[k]) for k in starved])}; unless they are that rare, check their "
            "labels, or add some"
        )
    held = classes["held"]
    confusions = classes["confusions"]
    lost = np.flatnonzero((confusions >= FEWEST_CONFUSED) & (2 * confusions > held))
    if len(lost):
        pairs = [
            f"{names[k]!r} to {names[classes['confused'][k]]!r} ({confusions[k]} of {held[k]})"
            for k in lost[np.argsort(-confusions[lost] / held[lost], kind="stable")]
        ]
        warnings.append(
            f"most held-out labels of these classes went to one other class: {some(pairs)}; "
            "check their labels, or merge the classes"
        )
    return warnings

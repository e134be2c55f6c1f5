"""How each class fared: its held-out figures, and news of the ones that fared badly."""

import numpy as np

from l1dist.errors import some
from l1dist.models.problem import Arrays
from l1dist.models.published import STARVED

Array = np.ndarray

# Fewer held-out labels than this go to one other class by chance too often to warn of it.
FEWEST_CONFUSED = 4


def held_out(codes: Array, guess: Array, c: int) -> dict[str, Array]:
    """By class: `held` labels, their `agreement`, and the most `confused` class, with its count."""
    pairs, counts = np.unique((codes.astype(np.int64) * c + guess)[guess >= 0], return_counts=True)
    label, answer = np.divmod(pairs, c)
    held, right = np.bincount(label, counts, c), np.bincount(label, counts * (label == answer), c)
    order = np.lexsort((-answer, counts))
    order = order[label[order] != answer[order]]  # the last write stays
    confused, confusions = np.full(c, -1, np.int32), np.zeros(c, np.int64)
    confused[label[order]], confusions[label[order]] = answer[order], counts[order]
    return {
        "held": held.astype(np.int64),
        "agreement": np.divide(right, held, out=np.full(c, np.nan), where=held > 0),
        "confused": confused,
        "confusions": confusions,
    }


def news(names: list[str], figures: Arrays, labels: Array, won: Array) -> list[str]:
    """Warnings, from each class's count of `labels` and the unlabelled rows that it `won`."""
    warnings = []
    fair = np.floor(STARVED * won.sum() * labels / labels.sum())
    if len(starved := np.flatnonzero(won < np.minimum(fair, labels + 1))):
        warnings.append(
            "these classes ended with hardly more rows than their own labels: "
            f"{some([repr(names[k]) for k in starved])}; unless they are that rare, check their "
            "labels, or add some"
        )
    held, confusions = figures["held"], figures["confusions"]
    lost = np.flatnonzero((confusions >= FEWEST_CONFUSED) & (2 * confusions > held))
    if len(lost):
        pairs = [
            f"{names[k]!r} to {names[figures['confused'][k]]!r} ({confusions[k]} of {held[k]})"
            for k in lost[np.argsort(-confusions[lost] / held[lost], kind="stable")]
        ]
        warnings.append(
            f"most held-out labels of these classes went to one other class: {some(pairs)}; "
            "check their labels, or merge the classes"
        )
    return warnings

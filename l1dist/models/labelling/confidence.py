"""The chance that each label is right, as the trials measured it."""

from dataclasses import astuple

import numpy as np

from l1dist.linalg.blocks import normalise
from l1dist.models.labelling import calibration
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.folds import FEWEST_HELD, Folds
from l1dist.models.labelling.trials import Answer, Trials
from l1dist.models.problem import History, Nodes

Array = np.ndarray


def calibrated(
    nodes: Nodes, folds: Folds, answer: Answer, trials: Trials, rejected: Array, history: History
) -> tuple[Array, Curve]:
    """Each node's confidence. Adds `agreement` and `thresholds` to the history. Communicates."""
    comm, given, c = nodes.graph.comm, folds.given, folds.c
    agrees, tried = trials.guess == given.codes, trials.guess >= 0
    right, held = comm.allreduce([agrees.sum(), tried.sum()]).tolist()
    history.figures["agreement"] = right / held if held >= FEWEST_HELD else None
    rows, sure, agrees = (
        comm.concatenate(v[tried & folds.scored]) for v in (given.rows, trials.sure, agrees)
    )
    sure, agrees = sure[np.argsort(rows)], agrees[np.argsort(rows)]
    curve = Curve()
    if held >= FEWEST_HELD:
        curve = Curve(*comm.from_root(lambda: np.round(astuple(Curve.fit(sure, agrees, c)), 3)))
    else:
        history.warnings.append(
            "too few labels to hold any out, so confidence only ranks the rows and is no measured "
            f"probability; that takes {FEWEST_HELD} labels in classes with two or more"
        )
    confidence = np.maximum(
        curve(answer.shortlist.at(answer.P, answer.labels)), np.float32(1.001 / max(c, 1.001))
    )
    weights, published = nodes.rows.copy(), np.where(rejected, 0, confidence)
    weights[given.nodes] = 0
    above = comm.allreduce(
        [calibration.histogram(published, w) for w in (weights, weights * published)]
    )
    history.figures["thresholds"] = calibration.thresholds(
        above[0], above[1], curve(sure), agrees, curve.wrong
    )
    return confidence, curve


def probabilities(P: Array, labels: Array, confidence: Array) -> Array:
    """Rows that give each label its confidence, and share the rest as the dense block P does.

    The rest is evened out as far as it takes to leave the label on top. −1 gets equal shares.
    """
    c, known = P.shape[1], np.flatnonzero(labels >= 0)
    own, sure = (known, labels[known]), np.maximum(confidence, 1.001 / c)
    P = P + 1e-12
    P[own] = 0
    P = normalise(P) * (1 - sure)[:, None]
    even, top = (1 - sure) / max(c - 1, 1), P.max(axis=1)
    kept = np.clip(0.999 * (sure - even) / np.maximum(top - even, 1e-12), 0, 1)
    P = kept[:, None] * P + ((1 - kept) * even)[:, None]
    P[own], P[labels < 0] = sure[known], 1 / c
    return normalise(P)

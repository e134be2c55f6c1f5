"""The classes' shares of the rows: estimating them, and meeting given ones."""

import numpy as np
from scipy import sparse

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling.evidence import lead
from l1dist.models.problem import Nodes

Array = np.ndarray

STEPS = 30
# EM's shares are drawn this far back to the labels' at every step.
DAMPING = 0.1


def shift(
    held: sparse.csr_array, codes: Array, others: sparse.csr_array, rows: Array, counts: Array
) -> Array:
    """Return the log of each class's share of the unlabelled rows, over its share of the labels.

    `held` and `others` are the probabilities of held-out labels and of unlabelled nodes. It is the
    mean of two estimates that err in different ways: EM on the probabilities (Saerens et al.), and
    black-box shift estimation (Lipton et al.) by Richardson-Lucy steps. That is shrunk as far as a
    χ² test cannot tell the unlabelled rows from the labelled ones.
    """
    n = len(codes)
    c = len(counts)
    rows = rows / rows.sum()
    prior = counts / counts.sum()

    # Row k of the confusion matrix has the mean probabilities of class k's held-out labels.
    tested = np.bincount(codes, minlength=c)
    confusion = sparse.csr_array((1 / tested[codes], (codes, np.arange(n))), shape=(c, n)) @ held
    within = held.power(2).sum() - tested @ confusion.power(2).sum(axis=1)
    variance = within / max(n - np.count_nonzero(tested), 1) / n + rows @ rows
    confusion += sparse.diags_array((tested == 0).astype(float))
    seen = rows @ others
    expected = prior @ confusion
    chi2 = ((seen - expected) ** 2 / (variance * expected + 1e-12)).sum()

    by_em = prior
    by_confusion = prior
    for _ in range(STEPS):
        ratio = by_em / prior
        by_em = (1 - DAMPING) * ratio * ((rows / (others @ ratio)) @ others) + DAMPING * prior
        by_confusion = by_confusion * (confusion @ (seen / (by_confusion @ confusion + 1e-12)))
    both = np.log(by_em / prior) + np.log(by_confusion / prior + 1e-3)
    by_chance = c - 1 + np.sqrt(2 * (c - 1))  # the mean of χ², and one standard deviation
    return both / 2 * max(0, 1 - by_chance / max(chi2, 1e-12))


def border_crowding(
    held_listed: Shortlist, held: Array, others_listed: Shortlist, others: Array
) -> float:
    """Return how much nearer to the borders held-out labels lie than unlabelled nodes do.

    Each label's margin is ranked from 0 to 1 among the nodes of its likeliest class. A sample has
    a mean rank of ½, whatever the classes' shares are in it. The result is how far the mean falls
    short of that, less two standard errors. `held` and `others` are blocks of probabilities.
    """
    held_best = held_listed.best(held)
    others_best = others_listed.best(others)
    # One sorted array holds every class's margins, since each is below 1.
    keys = np.sort(others_best + _margins(others))
    own = held_best + _margins(held)
    first = np.searchsorted(keys, held_best)
    size = np.searchsorted(keys, held_best + 1) - first
    below = (np.searchsorted(keys, own, "left") + np.searchsorted(keys, own, "right")) / 2 - first
    rank = (below + 0.5) / (size + 1)
    error = np.sqrt((1 / len(held) + 1 / len(others)) / 12)
    return float(0.5 - rank.mean() - 2 * error)


def _margins(P: Array) -> Array:
    """Return the log odds between each row's two likeliest classes, squeezed into [0, 1)."""
    odds = lead(np.log(P.clip(1e-30), dtype=float))
    return odds / (1 + odds)


def fitted_offsets(nodes: Nodes, shortlist: Shortlist, Z: Array, shares: Array) -> Array:
    """Return b such that argmax(Z + b) gives the classes about these shares. Communicates.

    Each class has its own step length, halved when it overshoots and otherwise grown.
    """
    c = len(shares)
    target = shares * nodes.total_rows()
    b = np.zeros(c, Z.dtype)
    step = np.full(c, 1.5)
    last_gap = np.zeros(c)
    best = b
    least_error = np.inf
    for _ in range(2 * STEPS):
        gap = target - nodes.sizes(shortlist.best(Z + shortlist.by_slot(b)), c)
        error = np.abs(gap).sum()
        if error < least_error:
            best = b
            least_error = error
        if least_error <= 0.002 * target.sum() + c:
            break
        step *= np.where(gap * last_gap < 0, 0.5, 1.2)
        b = b + np.clip(step * gap / np.maximum(target, 1), -1.5, 1.5).astype(Z.dtype)
        last_gap = gap
    return best

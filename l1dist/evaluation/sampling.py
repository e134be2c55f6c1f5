"""Whether the labels pass for a random sample, of the rows or of each class.

If they do, a labelled row looks like an unlabelled one: as near to the other labels, as far from
a boundary, in as dense a place. Distances within a sample have the same power at any size of the
data, which edges between labelled rows do not.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import bdtr

from l1dist.evaluation.survey import FEWEST_UNLABELLED, MUTUAL, NEIGHBOURS, Survey, nearest
from l1dist.neighbors.cells import k_means

Array = np.ndarray

FEWEST = 30  # with fewer labels nothing shows that they are fair
ERRORS = 3.0
# A class is missing if the two tests for that give chances whose product is under this.
UNLIKELY = 0.02
# The rows are clustered with so many clusters for each class, and at least so many labels for each.
CLUSTERS_PER_CLASS = (1, 1.5, 2)
LABELS_PER_CLUSTER = 6
CORE = 0.6  # the share of a cluster's rows that lie farthest from its border
# Shifts of the mean rank that are no bias however sure: to the easy side, and to the hard side.
EASIER, HARDER = 0.02, 0.15
SHARE_STEPS = 5


@dataclass(frozen=True)
class Sampling:
    representative: bool | None
    by_class: bool = False  # they are a sample of each class, and not of the rows


def judge(
    survey: Survey, counts: Array, sizes: Array, confidence: Array, *, multi: bool = False
) -> Sampling:
    """A class has `counts` labels and `sizes` rows. A label not held out has NaN `confidence`."""
    if not len(survey.unlabelled):
        return Sampling(True)
    if min(len(survey.labelled), len(survey.unlabelled)) < 2:
        return Sampling(None)
    near = nearest(survey.to_labelled, NEIGHBOURS)
    by_class = not multi and is_skewed(survey, near[:, 0], counts)
    each = (sizes if by_class else counts)[survey.codes] / np.bincount(survey.codes)[survey.codes]
    each = np.ones(len(each)) if multi else each
    strata = np.where(near[:, 0] >= 0, survey.codes[near[:, 0]] + 1, 0)
    around = survey.distances(np.arange(len(survey.rows)), survey.unlabelled[:FEWEST_UNLABELLED])
    # Estimated weights leave more room for chance.
    room = 1 + by_class
    sparsest = each.sum() / each.max() / room
    rates = np.bincount(survey.codes, minlength=len(sizes)) / sizes * sizes.sum()
    expected = rates[survey.codes[near[:, 0]]] if by_class else np.full(len(near), len(each))
    gap = min(chance_of_gap(survey, around, sparsest), 1)
    if gap * min(chance_of_bare_cluster(survey, expected, len(counts)), 1) < UNLIKELY:
        return Sampling(False)
    for name, values in (ease(survey, near, around) | {"confidence": confidence}).items():
        shift, error = rank_shift(values, strata, each)
        # Held-out answers had fewer labels to learn from, so they are always less sure.
        harder = -shift > max(HARDER, ERRORS * error) and name == "density"
        if harder or shift > max(room * EASIER, ERRORS * error):
            return Sampling(False)
    if np.isfinite(confidence[survey.labelled]).sum() < FEWEST or 2 * effective(each) < FEWEST:
        return Sampling(None)
    return Sampling(True, by_class)


def chance_of_gap(survey: Survey, around: Array, labels: float) -> float:
    """Returns the chance that as many random labels would leave so large a region without one.

    That is how a class without labels shows. `around` has the distances to some unlabelled rows.
    """
    count = len(survey.labelled)
    missed = (around[count:] < survey.to_labelled[count:].min(axis=1, keepdims=True)).sum(axis=1)
    return float(len(missed) * ((1 + labels / around.shape[1]) ** -missed).min())


def chance_of_bare_cluster(survey: Survey, expected: Array, classes: int) -> float:
    """Returns the chance that random labels would leave one cluster of the rows with so few.

    A missing class shows so even if labels of other classes lie among its rows. For each row,
    `expected` is how many labels the survey would have if all classes were labelled like its own.
    """
    if sparse.issparse(survey.points):
        return 1.0
    points = survey.points - survey.points.mean(axis=0)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-30)
    labelled = len(survey.labelled)
    random = np.random.default_rng(0)
    least = 1.0
    tried = 0
    for factor in CLUSTERS_PER_CLASS:
        count = max(2, min(int(factor * (classes + 1)), labelled // LABELS_PER_CLUSTER))
        for members in _clusters(points, count, random):
            tried += 1
            for rows in (members, members[: int(np.ceil(CORE * len(members)))]):
                # A cluster of several classes is held to one that has few labels for its size.
                labels = np.quantile(expected[rows], 0.25)
                share = labels / (labels + len(survey.unlabelled))
                least = min(least, bdtr((rows < labelled).sum(), len(rows), share))
    return float(least * tried)


def _clusters(points: Array, count: int, random: np.random.Generator) -> list[Array]:
    """Returns the rows of each cluster of k-means, with those farthest from its border first."""
    centres = k_means(points, count, random)
    closeness = points @ centres.T - (centres * centres).sum(axis=1) / 2
    cluster = closeness.argmax(axis=1)
    ordered = np.sort(closeness, axis=1)[:, -2:]
    inward = np.argsort(ordered[:, 0] - ordered[:, -1], kind="stable")
    return [inward[cluster[inward] == code] for code in np.unique(cluster)]


def ease(survey: Survey, near: Array, around: Array) -> dict[str, Array]:
    """Measures by row that are the larger the easier a row is to label."""
    D, everyone = survey.to_labelled, np.arange(len(survey.rows))
    reach = D.min(axis=1)
    rival = D.min(axis=1, where=survey.codes != survey.codes[near[:, :1]], initial=np.inf)
    with np.errstate(invalid="ignore"):
        margin = np.nan_to_num(rival - reach)
    density = -around[everyone, nearest(around, NEIGHBOURS)[:, -1]]
    return {"reach": -reach, "margin": margin, "density": density, "joins": survey.joins}


def rank_shift(values: Array, strata: Array, weights: Array) -> tuple[float, float]:
    """How far the labelled rows, which come first, outrank the others of their strata; its error.

    Ranks run from 0 to 1.
    """
    count, others = len(weights), np.sort(values[len(weights) :])
    ranks = (np.searchsorted(others, values) + np.searchsorted(others, values, "right")) / 2
    ranks /= len(others)
    sizes = np.bincount(strata[count:], minlength=strata.max() + 1)
    ranks -= (np.bincount(strata[count:], ranks[count:], len(sizes)) / sizes.clip(1))[strata]
    weights = weights * (~np.isnan(values) & (sizes[strata] > 0))[:count]
    if not weights.any():
        return 0, np.inf
    shift = np.average(ranks[:count], weights=weights)
    spread = max(np.average((ranks[:count] - shift) ** 2, weights=weights), 1 / 18)
    parts = np.bincount(strata[:count], weights / weights.sum(), len(sizes))
    variance = MUTUAL / effective(weights) + (parts**2 / sizes.clip(1)).sum()
    return float(shift), float(np.sqrt(spread * variance))


def is_skewed(survey: Survey, near: Array, counts: Array) -> bool:
    """Whether classes have other shares of the rows than of the labels, by a χ² test."""
    count, c, codes = len(survey.labelled), len(counts), survey.codes
    votes, each = np.where(near >= 0, codes[near], c), counts[codes] / np.bincount(codes)[codes]
    ours = np.bincount(votes[:count], each / each.sum(), c + 1)
    theirs = np.bincount(votes[count:], minlength=c + 1) / len(survey.unlabelled)
    sizes = effective(each), len(survey.unlabelled)
    pooled = np.average([ours, theirs], 0, sizes)
    chi2 = ((ours - theirs)[pooled > 0] ** 2 / pooled[pooled > 0]).sum() / sum(1 / n for n in sizes)
    free = np.count_nonzero(pooled) - 1
    return bool(chi2 > free + ERRORS * np.sqrt(2 * free))


def true_sizes(sizes: Array, given: Array, guess: Array) -> Array:
    """From the sizes that a model gave the classes, and its held-out `guess` for `given` labels.

    Black-box shift estimation, by a few Richardson-Lucy steps.
    """
    # The confusion matrix as a list of entries, with two more right answers for each class.
    truth, answer = (np.append(codes, np.arange(len(sizes))) for codes in (given, guess))
    entries = np.where(np.arange(len(truth)) < len(given), 1, 2.0)
    entries /= np.bincount(truth, entries)[truth]
    found = sizes.astype(float)
    for _ in range(SHARE_STEPS):
        flow = found[truth] * entries
        found = np.bincount(truth, flow * (sizes / np.bincount(answer, flow).clip(1e-12))[answer])
    return found


def effective(weights: Array) -> float:
    """Kish's effective size of a weighted sample."""
    return float(weights.sum() ** 2 / max((weights**2).sum(), 1e-300))


def accuracy_from(agreement: float, wrong_labels: float, classes: int) -> float:
    """Return the share of right answers, given their agreement with partly wrong labels.

    A wrong label hides a right answer, and now and then agrees with a wrong one.
    """
    by_luck = wrong_labels / max(classes - 1, 1)
    accuracy = (agreement - by_luck) / max(1 - wrong_labels - by_luck, 1e-9)
    return float(np.clip(accuracy, 0, 1))


def agreement_from(accuracy: float, wrong_labels: float, classes: int) -> float:
    """Return the inverse of `accuracy_from`."""
    by_luck = wrong_labels / max(classes - 1, 1)
    return accuracy * (1 - wrong_labels - by_luck) + by_luck

"""Whether the labels pass for a random sample, of the rows or of each class.

If they are one, a labelled row looks like an unlabelled one: it is as near to the other labels,
as far from a boundary, and in as dense a place. The tests compare distances within a survey, and
not edges of the graph, so they have the same power however many rows there are.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import bdtr

from l1dist.evaluation.survey import FEWEST_UNLABELLED, MUTUAL, NEIGHBOURS, Survey, nearest
from l1dist.neighbors.cells import K_MEANS_STEPS, group_means

Array = np.ndarray

FEWEST = 30  # with fewer labels nothing shows that they are fair
ERRORS = 3.0  # a difference of so many standard errors is no chance
# A class is missing if the two tests for that give chances whose product is under this.
UNLIKELY = 0.02
# The rows are clustered with so many clusters for each class, and at least so many labels for each.
CLUSTERS_PER_CLASS = (1, 1.5, 2)
LABELS_PER_CLUSTER = 6
CORE = 0.6  # the share of a cluster's rows that lie farthest from its border
# Labelled rows may be this much easier or harder than the others, in mean rank from 0 to 1.
EASIER = 0.02
HARDER = 0.15
SHARE_STEPS = 5  # of the iteration in `true_sizes`


@dataclass(frozen=True)
class Sampling:
    """How the labels were drawn."""

    representative: bool | None  # None if there are too few to tell
    by_class: bool = False  # they are a sample of each class, and not of the rows


def judge(
    survey: Survey, counts: Array, sizes: Array, confidence: Array, *, multi: bool = False
) -> Sampling:
    """Return whether the labels pass for a random sample.

    Each class has `counts` labels and `sizes` rows. `confidence` is that of the survey's rows: for
    a labelled one that of its held-out answer, or NaN if it has none.
    """
    if not len(survey.unlabelled):
        return Sampling(True)
    if min(len(survey.labelled), len(survey.unlabelled)) < 2:
        return Sampling(None)
    codes = survey.codes
    near = nearest(survey.to_labelled, NEIGHBOURS)
    nearest_label = near[:, 0]
    nearest_class = codes[nearest_label]
    by_class = not multi and is_skewed(survey, nearest_label, counts)
    if multi:
        weights = np.ones(len(codes))
    else:
        stands_for = sizes if by_class else counts
        weights = stands_for[codes] / np.bincount(codes)[codes]
    slack = 2 if by_class else 1  # estimated weights leave more room for chance
    around = survey.distances(np.arange(len(survey.rows)), survey.unlabelled[:FEWEST_UNLABELLED])

    # Is a class missing from the labels?
    if by_class:
        label_rates = np.bincount(codes, minlength=len(sizes)) / sizes * sizes.sum()
        expected = label_rates[nearest_class]
    else:
        expected = np.full(len(near), len(codes))
    fewest_labels = weights.sum() / weights.max() / slack
    of_gap = min(chance_of_gap(survey, around, fewest_labels), 1)
    of_bare_cluster = min(chance_of_bare_cluster(survey, expected, len(counts)), 1)
    if of_gap * of_bare_cluster < UNLIKELY:
        return Sampling(False)

    # Are the labelled rows easier, or more outlying, than the other rows of their classes?
    strata = np.where(nearest_label >= 0, nearest_class + 1, 0)
    measures = ease(survey, near, around) | {"confidence": confidence}
    for name, values in measures.items():
        shift, error = rank_shift(values, strata, weights)
        is_easier = shift > max(slack * EASIER, ERRORS * error)
        # Held-out answers had fewer labels to learn from, so only density can show harder rows.
        is_harder = name == "density" and -shift > max(HARDER, ERRORS * error)
        if is_easier or is_harder:
            return Sampling(False)

    held_out = np.isfinite(confidence[survey.labelled]).sum()
    if held_out < FEWEST or 2 * effective(weights) < FEWEST:
        return Sampling(None)
    return Sampling(True, by_class)


def chance_of_gap(survey: Survey, around: Array, labels: float) -> float:
    """Returns the chance that as many random labels would leave so large a region without one.

    That is how a class without labels shows. `around` has the distances to some unlabelled rows.
    """
    count = len(survey.labelled)
    to_nearest_label = survey.to_labelled[count:].min(axis=1, keepdims=True)
    nearer_rows = (around[count:] < to_nearest_label).sum(axis=1)
    chances = (1 + labels / around.shape[1]) ** -nearer_rows
    return float(len(chances) * chances.min())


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

    def closeness_to(centres: Array) -> Array:
        return points @ centres.T - (centres * centres).sum(axis=1) / 2

    # This runs on the driver, where starting numba for its k-means would take longer than this.
    centres = points[random.choice(len(points), count, replace=False)]
    for _ in range(K_MEANS_STEPS):
        centres = group_means(points, closeness_to(centres).argmax(axis=1))
    closeness = closeness_to(centres)
    cluster = closeness.argmax(axis=1)
    ordered = np.sort(closeness, axis=1)[:, -2:]
    inward = np.argsort(ordered[:, 0] - ordered[:, -1], kind="stable")
    return [inward[cluster[inward] == code] for code in np.unique(cluster)]


def ease(survey: Survey, near: Array, around: Array) -> dict[str, Array]:
    """Return measures of each surveyed row, which are larger for a row that is easier to label.

    `near` has each row's nearest labels, and `around` its distances to some unlabelled rows.
    """
    D = survey.to_labelled
    to_nearest = D.min(axis=1)
    is_other_class = survey.codes != survey.codes[near[:, :1]]
    to_other_class = D.min(axis=1, where=is_other_class, initial=np.inf)
    with np.errstate(invalid="ignore"):
        margin = np.nan_to_num(to_other_class - to_nearest)
    last_neighbour = nearest(around, NEIGHBOURS)[:, -1]
    radius = around[np.arange(len(around)), last_neighbour]
    return {"reach": -to_nearest, "margin": margin, "density": -radius, "joins": survey.joins}


def rank_shift(values: Array, strata: Array, weights: Array) -> tuple[float, float]:
    """Return how far the labelled rows outrank the others of their strata, and the standard error.

    The labelled rows come first in `values`, and have `weights`. Ranks run from 0 to 1.
    """
    count = len(weights)
    others = np.sort(values[count:])
    ranks = (np.searchsorted(others, values) + np.searchsorted(others, values, "right")) / 2
    ranks /= len(others)
    sizes = np.bincount(strata[count:], minlength=strata.max() + 1)
    usual_rank = np.bincount(strata[count:], ranks[count:], len(sizes)) / sizes.clip(1)
    ranks -= usual_rank[strata]
    is_comparable = ~np.isnan(values) & (sizes[strata] > 0)
    weights = np.where(is_comparable[:count], weights, 0)
    if not weights.any():
        return 0, np.inf
    shift = np.average(ranks[:count], weights=weights)
    spread = max(np.average((ranks[:count] - shift) ** 2, weights=weights), 1 / 18)
    stratum_shares = np.bincount(strata[:count], weights / weights.sum(), len(sizes))
    variance = MUTUAL / effective(weights) + (stratum_shares**2 / sizes.clip(1)).sum()
    return float(shift), float(np.sqrt(spread * variance))


def is_skewed(survey: Survey, nearest_label: Array, counts: Array) -> bool:
    """Return whether classes have other shares of the rows than of the labels, by a χ² test.

    Every surveyed row counts for the class of its nearest label. Each class has `counts` labels.
    """
    labelled = len(survey.labelled)
    classes = len(counts)
    codes = survey.codes
    votes = np.where(nearest_label >= 0, codes[nearest_label], classes)
    weights = counts[codes] / np.bincount(codes)[codes]
    of_labels = np.bincount(votes[:labelled], weights / weights.sum(), classes + 1)
    of_rows = np.bincount(votes[labelled:], minlength=classes + 1) / len(survey.unlabelled)
    sample_sizes = [effective(weights), len(survey.unlabelled)]
    pooled = np.average([of_labels, of_rows], axis=0, weights=sample_sizes)
    occurs = pooled > 0
    distance = ((of_labels - of_rows)[occurs] ** 2 / pooled[occurs]).sum()
    chi2 = distance / sum(1 / size for size in sample_sizes)
    freedom = np.count_nonzero(pooled) - 1
    return bool(chi2 > freedom + ERRORS * np.sqrt(2 * freedom))


def true_sizes(sizes: Array, given: Array, guess: Array) -> Array:
    """Return the classes' likely true sizes, from the `sizes` that a model gave them.

    `guess` has the model's held-out answers for the `given` labels. This is black-box shift
    estimation, by a few Richardson-Lucy steps.
    """
    # The confusion matrix as a list of entries, with two more right answers for each class.
    classes = np.arange(len(sizes))
    truth = np.append(given, classes)
    answer = np.append(guess, classes)
    entries = np.append(np.ones(len(given)), np.full(len(sizes), 2.0))
    entries /= np.bincount(truth, entries)[truth]
    estimate = sizes.astype(float)
    for _ in range(SHARE_STEPS):
        rows = estimate[truth] * entries
        correction = sizes / np.bincount(answer, rows).clip(1e-12)
        estimate = np.bincount(truth, rows * correction[answer])
    return estimate


def effective(weights: Array) -> float:
    """Return Kish's effective size of a weighted sample."""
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

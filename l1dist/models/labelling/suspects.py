"""The given labels that seem wrong, each with a better one."""

import numpy as np

from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.folds import Labels
from l1dist.models.labelling.task import ClassEstimate
from l1dist.models.rows import ranked

Array = np.ndarray

# A label pulls its own row, so it is judged by the answer averaged over walks of this many edges.
WALK = 3
# A label is also doubted if the fold that held it out gave it less than this probability.
UNLIKELY = 0.05


def suspects(
    graph: ShardGraph, labels: Labels, estimate: ClassEstimate, of_nodes: Array, curve: Curve
) -> dict[str, Array]:
    """Return the table of labels that the result, their fold or their surroundings overrule.

    `of_nodes` is the confidence of the result, which a suggestion's must not contradict.
    Communicates.
    """
    mine = labels.local(graph)
    listed = estimate.shortlist[mine.nodes]
    result = estimate.labels[mine.nodes]
    owned = labels.owned(graph)
    guess = estimate.guesses.guess[owned]
    of_guess = estimate.guesses.probability[owned]
    held_support = estimate.guesses.support[owned]
    around = estimate.shortlist.on(graph).walk(estimate.P, WALK)[mine.nodes].clip(0, 1)

    # The suggestion is the first of those three that differs from the label.
    is_unlikely = (guess >= 0) & (held_support < UNLIKELY)
    label = np.where((result == mine.codes) & is_unlikely, guess, result)
    label = np.where((label == mine.codes) & (guess != mine.codes), listed.best(around), label)

    support = listed.at(around, mine.codes)
    support = np.where(guess < 0, support, np.sqrt(support * held_support))
    confidence = curve(np.where(label == guess, of_guess, listed.at(around, label)))
    # Among labels without any support, the surest suggestions come first.
    score = (1 - support) * (0.999 + 0.001 * confidence)
    of_result = of_nodes[mine.nodes]
    confidence = np.where(label == result, of_result, np.minimum(confidence, 1 - of_result))

    doubted = (label != mine.codes) & ~mine.verified
    return ranked(
        graph.comm,
        score=score[doubted],
        rows=mine.rows[doubted],
        given=mine.codes[doubted],
        label=label[doubted],
        confidence=confidence[doubted],
    )

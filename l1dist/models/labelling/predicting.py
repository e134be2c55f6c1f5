"""Labels for new rows, by the models of the run that labelled their neighbours."""

import numpy as np

from l1dist.models.labelling import confidence, gaussians, novelty, shortlists
from l1dist.models.labelling.evidence import softmax
from l1dist.models.problem import Arrays, Problem
from l1dist.models.voting import Neighbourhood, vote

Array = np.ndarray

# A new row chooses among this many of its neighbours' classes.
CANDIDATES = 8
# The neighbours' vote counts as log(share + FLOOR) times this, beside the Gaussians' evidence.
VOTE_WEIGHT, FLOOR = 1.5, 0.02


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """Without Gaussians it is a vote. A result of format 1 has no model at all."""
    c, W, known, X = problem.columns, around.W, around.known, around.points
    wanted = "probabilities" in problem.keep
    if "slopes" in model and X is not None:
        answer = _with_features(problem, model, around, X)
    else:
        answer = vote(around, c, probabilities=wanted)
    unlike = answer["novelty"] = novelty.of_new(model, around, c)
    same = np.zeros(len(unlike), bool) if around.same is None else around.same
    if "novelty" in known:
        unlike[same] = known["novelty"][W.argmax(axis=1)[same]]
    if problem.reject is not None:
        novelty.check(problem.reject, model["new_levels"].shape[1] if "new_levels" in model else 0)
        old, new = (novelty.threshold(model[f"{n}_levels"], problem.reject) for n in ("run", "new"))
        rejected = answer["rejected"] = unlike > np.where(same, old, new)
        answer["labels"][rejected], answer["confidence"][rejected] = -1, 0
        if wanted:
            answer["probabilities"][rejected] = 1 / c
    return answer


def _with_features(
    problem: Problem, model: Arrays, around: Neighbourhood, X: Array
) -> dict[str, Array]:
    c, W, labels = problem.columns, around.W, around.known["labels"]
    listed, share = shortlists.gathered(W, labels, np.ones(len(labels)), c, CANDIDATES)
    total = np.maximum(share.sum(axis=1), 1e-30)
    Z = gaussians.Linear(model["slopes"], model["offsets"])(X, listed)
    Z += VOTE_WEIGHT * np.log(share / total[:, None] + FLOOR)
    P = softmax(np.where(share > 0, Z, np.finfo(Z.dtype).min / 2))
    best = np.where(share[:, 0] > 0, listed.best(P), -1).astype(np.int32)
    # The answer is right if it agrees with the neighbours of that class, and they are right.
    backing = shortlists.gathered(W, labels, around.known["confidence"], c, CANDIDATES)
    theirs = backing[0].at(backing[1], best) / np.maximum(listed.at(share, best), 1e-30)
    sure = (listed.at(P, best) * theirs * around.familiar).clip(0, 1).astype(np.float32)
    answer = {"labels": best, "confidence": sure}
    if "probabilities" in problem.keep:
        answer["probabilities"] = confidence.probabilities(listed.dense(P), best, sure)
    return answer

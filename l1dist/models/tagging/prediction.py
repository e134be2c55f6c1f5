"""Tags for new rows, by the model of the run that tagged their neighbours."""

import numpy as np
from scipy.special import expit

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import novelty
from l1dist.models.problem import Arrays, Problem
from l1dist.models.tagging import sets
from l1dist.models.tagging.blend import TagBlend
from l1dist.models.tagging.experts import TagExperts
from l1dist.models.voting import Neighbourhood

Array = np.ndarray


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """Return the new rows' members, as `Method.predict` does.

    The neighbours' vote stands in for the graph, and without features it decides alone.
    """
    c = problem.columns
    dense = Shortlist(c)
    P, confidence = _vote(around, c)
    mask = P >= 0.5
    if "dual" in model and around.points is not None:
        experts = TagExperts.from_arrays(model)
        blend = TagBlend(model["weights"], model["thresholds"], model["curve"])
        Z = blend.odds(experts.terms_of_new(dense, experts.scores(around.points), P))
        P = expit(Z)
        mask = blend.thresholds < Z
        confidence = blend.confidence(Z, mask)

    best, second = sets.nearest_classes(dense, mask, P, bool(model["none"]))
    answer = {
        "tags": sets.chosen(dense, mask, P, int(model["width"])),
        "confidence": (confidence * around.familiar).astype(np.float32),
        "runner_up": np.where(confidence > 0, sets.runner_up(dense, mask, P), np.int32(-1)),
    }
    for name in answer.keys() & around.known.keys():
        answer[name][around.is_stored] = around.known[name][around.stored_nodes()]
    answer["novelty"] = novelty.of_new(model, around, best, second, c + 1)

    if problem.reject is not None:
        rejected = novelty.rejected_new(model, around, answer["novelty"], problem.reject)
        answer["rejected"] = rejected
        answer["tags"][rejected] = -1
        answer["runner_up"][rejected] = -1
        answer["confidence"][rejected] = 0
    if "probabilities" in problem.keep:
        answer["probabilities"] = P * (answer["confidence"] > 0)[:, None]
    return answer | {"labels": answer["tags"][:, 0].copy()}


def _vote(around: Neighbourhood, c: int) -> tuple[Array, Array]:
    """Return the share of each row's neighbours that have each tag, and the vote's confidence."""
    of_nodes = around.known["confidence"]
    W = around.W.multiply(of_nodes > 0).tocsr()
    n = W.shape[1]
    total = W.sum(axis=1)
    share = np.divide(1, total, out=np.zeros(len(total)), where=total > 0)
    votes = W @ sets.indicators(around.known["tags"], c, np.arange(n), n)
    P = (votes.toarray() * share[:, None]).astype(np.float32)
    closest_call = np.maximum(P, 1 - P).min(axis=1)
    return P, W @ of_nodes * share * closest_call

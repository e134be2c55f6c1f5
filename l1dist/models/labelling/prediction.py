"""Labels for new rows, by the model of the run that labelled their neighbours."""

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import calibration, ensemble, evidence, novelty
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.ensemble import Ensemble
from l1dist.models.problem import Arrays, Problem
from l1dist.models.voting import Neighbourhood, vote

Array = np.ndarray


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """Return the new rows' members, as `Method.predict` does.

    Without features, and for results of formats 1 and 2, the neighbours' vote decides.
    """
    c = problem.columns
    wants_probabilities = "probabilities" in problem.keep
    if "dual" in model and around.points is not None:
        answer = _by_experts(model, around, c, wants_probabilities)
    else:
        answer = vote(around, c, probabilities=wants_probabilities)
    answer["novelty"] = novelty.of_new(model, around, answer["labels"], answer["runner_up"], c)

    if problem.reject is not None:
        rejected = novelty.rejected_new(model, around, answer["novelty"], problem.reject)
        answer["rejected"] = rejected
        answer["labels"][rejected] = -1
        answer["runner_up"][rejected] = -1
        answer["confidence"][rejected] = 0
        if wants_probabilities:
            answer["probabilities"][rejected] = 1 / c
    return answer


def _by_experts(
    model: Arrays, around: Neighbourhood, c: int, wants_probabilities: bool
) -> dict[str, Array]:
    """Return the blend's answer, where the neighbours' vote stands in for the graph and for ℓ1."""
    dense = Shortlist(c)
    voted = vote(around, c, probabilities=True)
    nearby = evidence.of_probabilities(voted["probabilities"].astype(np.float32))
    terms = Ensemble.from_arrays(model).evidence(dense, around.points, nearby)
    Z = np.zeros_like(nearby)
    for name, weight in zip(ensemble.expert_terms(), model["weights"], strict=False):
        Z += weight * terms.get(name, nearby)
    P = evidence.softmax(Z + model["prior"])

    # A row that the result holds already keeps its answer, which is the vote of its own node.
    best = np.where(around.is_stored, voted["labels"], P.argmax(axis=1)).astype(np.int32)
    confidence = Curve(*model["curve"])(P.max(axis=1)) * around.familiar
    confidence = np.where(around.is_stored, voted["confidence"], confidence).astype(np.float32)
    answer = {"labels": best, "confidence": confidence, "runner_up": dense.second(P, best)}
    if wants_probabilities:
        answer["probabilities"] = calibration.probabilities(P, best, confidence)
    return answer

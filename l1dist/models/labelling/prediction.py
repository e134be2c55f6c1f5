"""Labels for new rows, by the model of the run that labelled their neighbours."""

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import blend, calibration, novelty
from l1dist.models.labelling.experts import EXPERTS, Features
from l1dist.models.problem import Arrays, Problem
from l1dist.models.voting import Neighbourhood, vote

Array = np.ndarray


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """Without features, and for results of formats 1 and 2, it is the neighbours' vote."""
    c, W, known = problem.columns, around.W, around.known
    wanted, with_features = "probabilities" in problem.keep, "dual" in model
    answer = vote(around, c, probabilities=wanted or with_features)
    same = np.zeros(W.shape[0], bool) if around.same is None else around.same
    if with_features and around.points is not None:
        # The vote stands in for the evidence that came through the graph.
        nearby = blend.of_probabilities(answer.pop("probabilities").astype(np.float32))
        evidence = Features.from_arrays(model)(around.points, Shortlist(c))
        weights = zip(EXPERTS, model["weights"], strict=False)
        P = blend.softmax(
            sum(w * evidence.get(name, nearby) for name, w in weights) + model["prior"]
        )
        best = np.where(same, answer["labels"], P.argmax(axis=1)).astype(np.int32)
        sure = calibration.Curve(*model["curve"])(P.max(axis=1)) * around.familiar
        sure = np.where(same, answer["confidence"], sure).astype(np.float32)
        answer |= {"labels": best, "confidence": sure, "runner_up": Shortlist(c).second(P, best)}
        if wanted:
            answer["probabilities"] = calibration.probabilities(P, best, sure)
    unlike = answer["novelty"] = novelty.of_new(model, around, answer, c)
    if "novelty" in known:
        unlike[same] = known["novelty"][W.argmax(axis=1)[same]]
    if problem.reject is not None:
        novelty.check(problem.reject, model["new_levels"].shape[1] if "new_levels" in model else 0)
        old, new = (novelty.threshold(model[f"{n}_levels"], problem.reject) for n in ("run", "new"))
        rejected = answer["rejected"] = unlike > np.where(same, old, new)
        answer["labels"][rejected], answer["confidence"][rejected] = -1, 0
        answer["runner_up"][rejected] = -1
        if wanted:
            answer["probabilities"][rejected] = 1 / c
    return answer

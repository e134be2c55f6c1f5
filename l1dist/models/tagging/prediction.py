"""Tags for new rows, by the model of the run that tagged their neighbours."""

from dataclasses import fields

import numpy as np
from scipy.special import expit

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import novelty
from l1dist.models.problem import Arrays, Problem
from l1dist.models.tagging import experts, sets
from l1dist.models.tagging.blend import Blend
from l1dist.models.tagging.job import nearest_classes, runner_up
from l1dist.models.voting import Neighbourhood

Array = np.ndarray


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """The neighbours' vote stands in for the graph, and without features it decides alone."""
    c, known, listed = problem.columns, around.known, Shortlist(problem.columns)
    W = around.W.multiply(known["confidence"] > 0).tocsr()
    total, n = W.sum(axis=1), W.shape[1]
    share = np.divide(1, total, out=np.zeros(len(total)), where=total > 0)
    votes = W @ sets.indicators(known["tags"], c, np.arange(n), n)
    P = (votes.toarray() * share[:, None]).astype(np.float32)
    if "dual" in model and around.points is not None:
        lesson = experts.Lesson.from_arrays(model)
        blend = Blend(**{field.name: model[field.name] for field in fields(Blend)})
        Z = blend.odds(lesson.of_new(listed, lesson.scores(around.points), P))
        P, mask = expit(Z), blend.thresholds < Z
        sure = blend.confidence(Z, mask)
    else:
        mask = P >= 0.5
        sure = W @ known["confidence"] * share * np.maximum(P, 1 - P).min(axis=1)
    best, second = nearest_classes(listed, mask, P, bool(model["none"]))
    answer = {
        "tags": sets.chosen(listed, mask, P, int(model["width"])),
        "confidence": (sure * around.familiar).astype(np.float32),
        "runner_up": np.where(sure > 0, runner_up(listed, mask, P), np.int32(-1)),
        "novelty": novelty.of_new(model, around, {"labels": best, "runner_up": second}, c + 1),
    }
    same = np.zeros(len(P), bool) if around.same is None else around.same
    for name in answer.keys() & known.keys():
        answer[name][same] = known[name][around.W.argmax(axis=1)[same]]
    if problem.reject is not None:
        novelty.check(problem.reject, model["new_levels"].shape[1])
        old, new = (novelty.threshold(model[f"{n}_levels"], problem.reject) for n in ("run", "new"))
        rejected = answer["rejected"] = answer["novelty"] > np.where(same, old, new)
        for name, none in (("tags", -1), ("runner_up", -1), ("confidence", 0)):
            answer[name][rejected] = none
    if "probabilities" in problem.keep:
        answer["probabilities"] = P * (answer["confidence"] > 0)[:, None]
    return answer | {"labels": answer["tags"][:, 0].copy()}

"""Reading an answer, which is a mapping from the result's arrays to their values for some rows.

A method numbers only the classes that it solves for. The result may have more, such as those of
earlier nights, so its numbers can differ: `Problem.places` leads from the first to the second.
"""

from collections.abc import Mapping

import numpy as np

from l1dist.models.problem import Problem

Array = np.ndarray

# The arrays of an answer that hold classes, and those that have a column for each class.
_HOLDING_CLASSES = {"labels", "runner_up", "tags"}
_BY_CLASS = {"scores", "probabilities"}


def published(problem: Problem, answer: Mapping[str, Array]) -> dict[str, Array]:
    """Return a method's answer with its classes numbered as the result numbers them."""
    renumbered = dict(answer)
    if problem.places is None:
        return renumbered
    for name, values in answer.items():
        if name in _HOLDING_CLASSES:
            renumbered[name] = result_codes(problem, values)
        elif name in _BY_CLASS:
            widened = np.zeros((len(values), problem.width), values.dtype)
            widened[:, problem.places] = values
            renumbered[name] = widened
    return renumbered


def result_codes(problem: Problem, codes: Array) -> Array:
    """Return the result's numbers for a method's classes. Unknown stays −1."""
    if problem.places is None:
        return codes
    return np.array([*problem.places, -1], np.int32)[codes]


def as_sets(answer: Mapping[str, Array]) -> Array:
    """Return each row's classes, padded with −1, whether a row has one label or several."""
    return answer.get("tags", answer["labels"][:, None])


def unknown(answer: Mapping[str, Array]) -> Array:
    """Return the mask of the rows without an answer.

    With several labels a row, "no tag" is an answer as long as it has some confidence.
    """
    if "tags" in answer:
        return answer["confidence"] == 0
    return answer["labels"] < 0

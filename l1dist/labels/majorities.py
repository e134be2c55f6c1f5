"""The majority of the votes on each row.

Votes are arrays of the lines that `merging` pools: sorted by row, and then from first to last.
"""

import itertools
from collections import Counter, defaultdict

import numpy as np

from l1dist.labels.label_cells import LabelSet

# A voter that names one tag on so many rows, and never another, is a rule for that tag.
RULE_ROWS = 5


def last_of_each(keys: np.ndarray) -> np.ndarray:
    """Return the last position of each distinct key, from the smallest key to the largest."""
    _, from_end = np.unique(keys[::-1], return_index=True)
    return len(keys) - 1 - from_end


def winning_votes(votes: np.ndarray) -> np.ndarray:
    """Return one vote for each row: the last one for its commonest answer.

    Its source becomes that of the row's last vote of all, since the majority was settled only then.
    """
    row_and_answer = votes["row"].astype(np.int64) * (votes["answer"].max() + 1) + votes["answer"]
    _, pair, counts = np.unique(row_and_answer, return_inverse=True, return_counts=True)
    by_support = votes[np.lexsort((counts[pair], votes["row"]))]
    winners = by_support[last_of_each(by_support["row"])]
    winners["source"] = votes["source"][last_of_each(votes["row"])]
    return winners


def winning_tags(votes: np.ndarray, answers: list[LabelSet]) -> list[int]:
    """Return, for each row, the position in `answers` of the tags that most of its voters gave.

    A set of tags that no voter gave as a whole is appended to `answers`.
    """
    rules = _rules(votes, answers)
    number_of = {answer: number for number, answer in enumerate(answers)}
    winners = []
    lines = votes[["row", "voter", "answer"]].tolist()
    for _, of_row in itertools.groupby(lines, key=lambda line: line[0]):
        tags = _elected({voter: answers[answer] for _, voter, answer in of_row}, rules)
        if tags not in number_of:
            number_of[tags] = len(answers)
            answers.append(tags)
        winners.append(number_of[tags])
    return winners


def _elected(tags_by_voter: dict[int, LabelSet], rules: dict[int, str]) -> LabelSet:
    """Return the tags that win on one row.

    The last voter breaks a tie, and a rule for one tag has no say on the others.
    """
    elected = []
    for tag in sorted(set().union(*tags_by_voter.values())):
        voters = [voter for voter in tags_by_voter if voter not in rules or rules[voter] == tag]
        in_favour = [tag in tags_by_voter[voter] for voter in voters]
        lead = in_favour.count(True) - in_favour.count(False)
        if lead > 0 or (lead == 0 and in_favour[-1]):
            elected.append(tag)
    return tuple(elected)


def _rules(votes: np.ndarray, answers: list[LabelSet]) -> dict[int, str]:
    """Return the voters that look for one tag only, each with its tag."""
    tag_counts: dict[int, Counter[str]] = defaultdict(Counter)
    for voter, answer in votes[["voter", "answer"]].tolist():
        tag_counts[voter].update(answers[answer])
    return {
        voter: next(iter(counts))
        for voter, counts in tag_counts.items()
        if len(counts) == 1 and counts.total() >= RULE_ROWS
    }

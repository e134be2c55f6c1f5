"""The merging of several sources of labels and votes into one label for each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from l1dist.labels import majorities
from l1dist.labels.given import Entries, GivenLabels, Votes, in_order
from l1dist.labels.label_cells import LabelSet, essence
from l1dist.labels.majorities import last_of_each

# One line of a source. An array of these is filtered and sorted as a whole.
_LINE = np.dtype(
    [
        ("row", "i4"),
        ("answer", "i4"),  # a position in `_Pool.answers`
        ("voter", "i4"),  # a position in `_Pool.voters`, or −1 if the line is a label and no vote
        ("source", "i4"),  # the position of its source, so a higher one came later
        ("verified", "?"),
        ("form", "?"),  # whether its source is a form
    ]
)


@dataclass(frozen=True)
class _Pool:
    """The lines of all sources, with one numbering of their answers and of their voters."""

    lines: np.ndarray  # sorted by row, and then in the order in which they were given
    answers: list[LabelSet]
    voters: list[str]


def merged(sources: Sequence[Entries], *, multi_label: bool = False) -> GivenLabels:
    """Return the labels of all sources, which may be none at all.

    For one row the later source wins. Votes count as their majority, which is as late as the last
    of them, but they never beat a verified label.
    """
    pool = _pooled(sources)
    lines = pool.lines
    labels = lines[lines["voter"] < 0]
    votes = _latest_votes(pool)
    if len(votes):
        winners = majorities.winning_votes(votes)
        if multi_label:
            winners["answer"] = majorities.winning_tags(votes, pool.answers)
        labels = np.concatenate([labels, _without_overruled(winners, labels)])
        labels = labels[np.lexsort((labels["source"], labels["row"]))]

    is_overridden = (np.diff(labels["row"]) == 0) & (np.diff(labels["answer"]) != 0)
    labels = labels[last_of_each(labels["row"])]
    decided_by_votes = labels["row"][labels["voter"] >= 0]
    votes = votes[np.isin(votes["row"], decided_by_votes)]

    classes = in_order(_names_in(np.union1d(labels["answer"], votes["answer"]), pool))
    labels, codes = _one_line_a_class(labels, pool.answers, classes)
    outside_forms = lines[~lines["form"]]
    # A row that a form only corrects still belongs to the first sample, so it is not "reviewed".
    reviewed = ~np.isin(labels["row"], outside_forms["row"])
    return GivenLabels(
        rows=labels["row"].copy(),
        codes=codes,
        classes=classes,
        verified=labels["verified"].copy() if labels["verified"].any() else None,
        overridden=int(is_overridden.sum()),
        reviewed=reviewed if reviewed.any() else None,
        votes=_as_votes(votes, pool, classes) if len(votes) else None,
        outside_forms=_names_in(outside_forms["answer"], pool),
        verified_rows=np.unique(lines["row"][lines["verified"]]),
    )


def _pooled(sources: Sequence[Entries]) -> _Pool:
    spelling = _spellings(sources)
    answers: dict[LabelSet, int] = {}
    voters: dict[str, int] = {}
    parts = [np.empty(0, _LINE)]
    for position, source in enumerate(sources):
        answer_numbers = []
        for names in source.answers:
            answer = tuple(sorted({spelling[essence(name)] for name in names}))
            answer_numbers.append(answers.setdefault(answer, len(answers)))
        voter_numbers = [voters.setdefault(name, len(voters)) for name in source.voters]

        if len(source.retired_rows):
            parts = [part[~np.isin(part["row"], source.retired_rows)] for part in parts]
        part = np.empty(len(source.rows), _LINE)
        part["row"] = source.rows
        part["answer"] = np.array(answer_numbers, int)[source.codes]
        part["voter"] = np.array([*voter_numbers, -1])[source.voter]  # −1 stays −1
        part["source"] = position
        part["verified"] = source.verified
        part["form"] = source.is_form
        parts.append(part)
    lines = np.concatenate(parts)
    return _Pool(lines[np.argsort(lines["row"], kind="stable")], list(answers), list(voters))


def _spellings(sources: Sequence[Entries]) -> dict[str, str]:
    """Return one spelling for each name's essence: the essence if it occurs, or else the first."""
    spelling: dict[str, str] = {}
    for source in sources:
        for names in source.answers:
            for name in names:
                if essence(name) not in spelling or name == essence(name):
                    spelling[essence(name)] = name
    return spelling


def _latest_votes(pool: _Pool) -> np.ndarray:
    """Return each voter's last vote on each row, in the pool's order."""
    votes = pool.lines[pool.lines["voter"] >= 0]
    row_and_voter = votes["row"].astype(np.int64) * len(pool.voters) + votes["voter"]
    return votes[np.sort(last_of_each(row_and_voter))]


def _without_overruled(winners: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the winning votes, less those that would replace an earlier verified label."""
    latest = labels[last_of_each(labels["row"])]
    verified = latest[latest["verified"]]
    _, of_winners, of_verified = np.intersect1d(
        winners["row"], verified["row"], return_indices=True
    )
    came_later = winners["source"][of_winners] >= verified["source"][of_verified]
    return np.delete(winners, of_winners[came_later])


def _names_in(answer_numbers: np.ndarray, pool: _Pool) -> frozenset[str]:
    return frozenset(name for number in np.unique(answer_numbers) for name in pool.answers[number])


def _one_line_a_class(
    lines: np.ndarray, answers: list[LabelSet], classes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each line once for each class of its answer, and the codes of those classes.

    A line whose answer has no class appears once, with the code −1.
    """
    code_of = {name: code for code, name in enumerate(classes)}
    codes_by_answer = []
    for answer in answers:
        codes = sorted(code_of.get(name, -1) for name in answer)
        codes_by_answer.append(codes or [-1])
    all_codes = np.array([code for codes in codes_by_answer for code in codes], np.int32)
    sizes = np.array([len(codes) for codes in codes_by_answer], int)
    answer_starts = np.cumsum(sizes) - sizes

    copies = sizes[lines["answer"]]
    repeated = np.repeat(lines, copies)
    first_copy = np.repeat(np.cumsum(copies) - copies, copies)
    copy_number = np.arange(len(repeated)) - first_copy
    return repeated, all_codes[answer_starts[repeated["answer"]] + copy_number]


def _as_votes(votes: np.ndarray, pool: _Pool, classes: list[str]) -> Votes:
    """Return the lines `votes` as a record, which numbers their voters alphabetically."""
    votes, codes = _one_line_a_class(votes, pool.answers, classes)
    names = sorted(pool.voters[voter] for voter in np.unique(votes["voter"]))
    number_of = {name: number for number, name in enumerate(names)}
    renumbered = np.array([number_of.get(name, -1) for name in pool.voters], np.int32)
    return Votes(votes["row"].copy(), codes, renumbered[votes["voter"]], names)

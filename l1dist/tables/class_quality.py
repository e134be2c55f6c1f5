"""How well each class is labelled, by the audit and the held-out labels that a result stores."""

from dataclasses import dataclass

import numpy as np

from l1dist.evaluation import comparisons
from l1dist.evaluation.comparisons import CheckedAnswers
from l1dist.store import groups, results
from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns

_FROM_AUDIT = ("estimate", "low", "high", "precision", "recall")


@dataclass(frozen=True)
class StoredAudit:
    """The answered lines of a result's audit."""

    answers: CheckedAnswers
    names: list[str]  # the result's classes, and then the names that only the audit has

    @classmethod
    def of(cls, result: Result) -> "StoredAudit | None":
        """Return the audit, or None if the job had none or its format does not keep the lines."""
        table = result.stored_table("audit")
        if table is None:
            return None
        new_names = groups.read(result.model(results.TABLES, "audit"), "rows").meta or []
        answers = CheckedAnswers(table["rows"], table["truth"], table["answer"])
        return cls(answers.where(~table["blank"]), [*(result.classes or ()), *new_names])


def held_out_answers(result: Result) -> CheckedAnswers | None:
    """Return the given labels that were held out, with the model's answers, if there are any."""
    given = result.stored_table("given")
    # Without an agreement, the labels were too few, or were all made from names or clusters.
    if given is None or result.summary.get("agreement") is None:
        return None
    if result.has("tags"):
        held_tags = result.stored_table("held_tags")
        return None if held_tags is None else CheckedAnswers.of_tags(given, held_tags)
    answers = CheckedAnswers(given["rows"], given["given"][:, None], given["guess"][:, None])
    return answers.where(given["guess"] >= 0)


def label_counts(result: Result) -> Array | None:
    """Return how many labels each class was given, or None if the result does not say."""
    given = result.stored_table("given")
    if given is None:
        return None
    codes = given["given"]
    return np.bincount(codes[codes >= 0], minlength=len(result.summary["sizes"]))


def quality_columns(result: Result) -> Columns:
    """Return the columns of the table `classes` that an audit, or else held-out tags, can fill."""
    stored = result.stored_table("classes") or {}
    columns = {name: stored[name] for name in _FROM_AUDIT if name in stored}
    if result.has("tags"):
        held = None if columns else held_out_answers(result)
        if held is not None:
            precision, recall = held.precision_and_recall(len(result.summary["sizes"]))
            columns = {"precision": precision, "recall": recall}
        if columns:
            columns["f1"] = _harmonic_mean(columns["precision"], columns["recall"])
    return {
        name: values.astype(np.float32) if values.dtype.kind == "f" else values
        for name, values in columns.items()
    }


def confused_with(result: Result) -> Array:
    """Return the class that each class of a label job is most often taken for, or −1."""
    classes = len(result.summary["sizes"])
    audit = StoredAudit.of(result)
    held = held_out_answers(result)
    evidence = []
    if audit is not None:
        evidence.append(audit.answers.confusions())
    if held is not None:
        if audit is not None:  # a row that is in both counts once
            held = held.where(~np.isin(held.rows, audit.answers.rows))
        evidence.append(held.confusions())
    if evidence:
        return comparisons.most_confused(evidence, classes, result.summary.get("wrong_labels") or 0)

    # Format 2 keeps no held-out answers, but it has each class's commonest mistake and its count.
    stored = result.stored_table("classes") or {}
    if "confusions" in stored and result.summary.get("agreement") is not None:
        is_supported = stored["confusions"] >= comparisons.FEWEST_CONFUSED
        return np.where(is_supported, stored["confused"], -1)
    return np.full(classes, -1)


def _harmonic_mean(precision: Array, recall: Array) -> Array:
    """Return each class's F1. It is 0 if either figure is, even where the other is unknown."""
    with np.errstate(invalid="ignore"):
        mean = 2 * precision * recall / (precision + recall)
    return np.where((precision == 0) | (recall == 0), 0, mean)

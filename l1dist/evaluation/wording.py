"""What the figures of a label job describe, in words for the console, the report and errors."""

from typing import Any


def trust(summary: dict[str, Any]) -> list[str]:
    """Return sentences on what the figures of a label job describe, and what may be accepted."""
    if summary["job"] != "label":
        return []
    audit = summary.get("audit")
    representative = summary.get("representative")
    how = "label the rows of `export --table audit --for-review`, and pass them to --audit"
    if audit:
        basis = _of_audit(audit)
        if audit.get("covered", 1) < 1:
            until = "a run asks about some" if is_by_annotator(audit) else "a new form is added"
            basis += (
                f"; {1 - audit['covered']:.1%} of the rows came after the audit, which does not "
                f"speak for them until {until}"
            )
    elif representative:
        basis = "the labels pass for a random sample, so agreement and confidence describe all rows"
        if (summary.get("wrong_labels") or 0) >= 0.02:
            basis += f", allowing for about {summary['wrong_labels']:.0%} wrong labels"
    else:
        why = "are too few to pass for" if representative is None else "are not"
        return [
            f"the labels {why} a random sample, so agreement and confidence describe only rows "
            "like the labelled ones",
            f"for the true accuracy and thresholds, {how}",
        ]
    measure = precision_word(audit)
    known = [
        f"{float(precision):.0%} {measure} from confidence {at['confidence']:g} "
        f"({at['share']:.0%} of rows)"
        for precision, at in (summary["thresholds"] or {}).items()
        if at
    ]
    if known:
        return [basis, ", ".join(known)]
    none = f"no confidence is shown to give 90% {measure}"
    return [basis, f"{none}: {shortfall(audit, 0.9)}" if audit else none]


def is_by_annotator(audit: dict[str, Any] | None) -> bool:
    """Return whether an annotator answered the audit, whose figures are then no accuracy."""
    return audit is not None and audit.get("by") == "annotator"


def precision_word(audit: dict[str, Any] | None) -> str:
    """Return the name of what a threshold promises."""
    return "agreement with the annotator" if is_by_annotator(audit) else "precision"


def _of_audit(audit: dict[str, Any]) -> str:
    """Return the sentence on an audit's own figures."""
    low, high = audit["interval"]
    share = f"{audit['accuracy']:.1%}"
    rows = f"{audit['rows']:,} audited rows"
    if audit.get("blank"):
        rows += f" and {audit['blank']:,} left unanswered"
    interval = f"(95% interval {low:.1%} to {high:.1%})"
    by_annotator = is_by_annotator(audit)
    if "f1" in audit:
        against = " against the annotator" if by_annotator else ""
        tags = "annotator's" if by_annotator else "right"
        return (
            f"F1 {audit['f1']:.2f}{against} on {rows}, of which {share} have exactly the {tags} "
            f"tags {interval}; each threshold is for whole sets, and holds with probability 95%"
        )
    measure = "agreement with the annotator" if by_annotator else "accuracy"
    return f"{measure} {share} on {rows} {interval}; each threshold holds with probability 95%"


def shortfall(audit: dict[str, Any], precision: float) -> str:
    """Returns, in words, what an audit supports and what it lacks to promise `precision`."""
    if "best" not in audit:  # a result of format 3 did not work it out
        return "the audit does not support it; add another form, and run the job again"
    measure = precision_word(audit)
    if audit["best"]:
        article = "an" if is_by_annotator(audit) else "a"
        best = audit["best"]["precision"]
        supported = f"the audit supports {article} {measure} of at most {best:g}"
    else:
        supported = f"the audit supports no {measure}"
    levels = [level for level in audit["more_rows"] if float(level) >= precision]
    if not levels:
        return f"{supported}, and none above 0.99 is ever promised"
    level = min(levels, key=float)
    more = audit["more_rows"][level]
    if is_by_annotator(audit):
        fault = "differ from the annotator"
        remedy = "run again with a larger --budget"
    else:
        fault = "are wrong"
        remedy = f"add a form of `export --table audit --rows {more} --for-review`"
    if more is None:
        return (
            f"{supported}, and more audited rows are unlikely to show {level}, as even the surest "
            f"rows {fault} too often, or too few rows are left; add labels"
        )
    return f"{supported}, and needs about {more:,} more rows for {level}; {remedy}"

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
        low, high = audit["interval"]
        basis = (
            f"accuracy {audit['accuracy']:.1%} on {audit['rows']:,} audited rows (95% interval "
            f"{low:.1%} to {high:.1%}); each threshold holds with probability 95%"
        )
        if audit.get("covered", 1) < 1:
            basis += (
                f"; {1 - audit['covered']:.1%} of the rows came after the audit, which does not "
                "speak for them until a new form is added"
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
    known = [
        f"{float(precision):.0%} precision from confidence {at['confidence']:g} "
        f"({at['share']:.0%} of rows)"
        for precision, at in (summary["thresholds"] or {}).items()
        if at
    ]
    if known:
        return [basis, ", ".join(known)]
    none = "no confidence is shown to give 90% precision"
    return [basis, f"{none}: {shortfall(audit, 0.9)}" if audit else none]


def shortfall(audit: dict[str, Any], precision: float) -> str:
    """Returns, in words, what an audit supports and what it lacks to promise `precision`."""
    if "best" not in audit:  # a result of format 3 did not work it out
        return "the audit does not support it; add another form, and run the job again"
    if audit["best"]:
        supported = f"the audit supports a precision of at most {audit['best']['precision']:g}"
    else:
        supported = "the audit supports no precision"
    levels = [level for level in audit["more_rows"] if float(level) >= precision]
    if not levels:
        return f"{supported}, and none above 0.99 is ever promised"
    level = min(levels, key=float)
    more = audit["more_rows"][level]
    if more is None:
        return (
            f"{supported}, and more audited rows are unlikely to show {level}, as even the surest "
            "rows are wrong too often; add labels"
        )
    return (
        f"{supported}, and needs about {more:,} more rows for {level}; add a form of "
        f"`export --table audit --rows {more} --for-review`"
    )

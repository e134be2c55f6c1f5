"""The quality gates, --min-agreement and --max-changed, which keep a poor result unpublished."""

from l1dist.errors import RejectedError
from l1dist.evaluation.sampling import agreement_from
from l1dist.evaluation.wording import is_by_annotator
from l1dist.jobs.summaries import Summary
from l1dist.settings import Settings

# On fewer rows, a share of changed ones says little.
FEWEST_COMPARED = 100


def check(settings: Settings, summary: Summary) -> None:
    """Raise `RejectedError` if the summary fails a gate that the settings set."""
    failures = []
    if settings.min_agreement is not None:
        failures += _too_little_agreement(summary, settings.min_agreement)
    if settings.max_changed is not None:
        failures += _too_much_change(summary, settings.max_changed)
    if failures:
        message = f"not published: {'; and '.join(failures)}"
        raise RejectedError(message, summary | {"status": "rejected"})


def _too_little_agreement(summary: Summary, least: float) -> list[str]:
    remedy = "check that features, ids and labels line up"
    if summary["audit"]:
        agreement = summary["audit"]["accuracy"]
        f1 = summary["audit"].get("f1")
        if is_by_annotator(summary["audit"]):
            judge = "the annotator"
            remedy = "check its replies in --answers, or raise --budget"
        else:
            judge = "the audit"
            remedy += ", and that the audit has no blank lines"
    else:
        judge = "held-out labels"
        agreement = summary["agreement"]
        f1 = summary.get("f1")
        wrong_labels = summary.get("wrong_labels")
        if summary.get("representative") and wrong_labels:
            # The summary allows for wrong labels, but the gate must not: rows that have slipped
            # against their labels look just the same.
            agreement = agreement_from(agreement, wrong_labels, len(summary["sizes"]))
    if (agreement or 0) >= least:
        return []
    seen = "could not be measured" if agreement is None else f"is {agreement:.3f}"
    if f1 is not None:
        seen += f" (the share of rows with every tag right; the F1 is {f1:.3f})"
    return [f"agreement with {judge} {seen}, and --min-agreement is {least:g}; {remedy}"]


def _too_much_change(summary: Summary, most: float) -> list[str]:
    failures = []
    if (summary["changed"] or 0) > most:
        failures.append(
            f"a share {summary['changed']:.3f} of the rows changed, and --max-changed is "
            f"{most:g}; check the input against the previous run's, and if the change is meant, "
            "run once without the option"
        )
    compared = summary.get("compared")  # it is 0 on a night that follows nothing
    rows = summary["rows"]
    if compared and compared < min(FEWEST_COMPARED, rows / 2):
        failures.append(
            f"only {compared:,} of the {rows:,} rows are also in the previous result, too few for "
            "--max-changed; check --ids and --previous"
        )
    return failures

"""All checks. docs/checks.md says what each one sees."""

import importlib

from l1dist.checks.check import Check

# The files that set `CHECKS`. The checks of one stage run in this order.
FILES = (
    "feature_checks",
    "blank_rows",
    "given_weights",
    "new_rows",
    "named_clusters",
    "form_checks",
    "lost_labels",
    "class_names",
    "chance",
    "audit_names",
)
# Only a reader or a model has the evidence for these, so it reports a `Finding` of that name.
REPORTED = (
    *("lost-chunks", "missing-parts", "unreadable-texts"),
    *("row-numbers", "id-column", "index", "missing-ids", "audit-sample", "minus-one"),
    *("components", "collapse"),
)
# These do not stop a job. They make some rows unknown, unless they are allowed.
UNKNOWN_ROWS = ("stand-ins", "foreign-rows")


def all_checks() -> list[Check]:
    modules = [importlib.import_module(f"l1dist.checks.{name}") for name in FILES]
    return [check for module in modules for check in module.CHECKS]


def of_stage(evidence: object) -> list[Check]:
    """Return the checks that judge this kind of evidence."""
    return [check for check in all_checks() if isinstance(evidence, check.stage)]


def names() -> list[str]:
    """Return every name that --allow takes."""
    judged = [check.name for check in all_checks()]
    return list(dict.fromkeys([*judged, *REPORTED, *UNKNOWN_ROWS]))

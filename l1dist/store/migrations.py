"""The record of a result of an earlier format, as this release would have written it."""

from typing import Any

# The `max_iter` and `tol` that formats 1 and 2 stored for a job that named none.
_STOPPING = {"cluster": (8, 0.002), "label": (12, 0.002), "paper": (200, 1e-5)}


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """Only in memory: the store stays as it is."""
    if record["format"] >= 3:
        return record
    settings, summary = record["settings"], record["summary"]
    job, method = settings["job"], settings["method"]
    usual = _STOPPING.get("paper" if method == "paper" else job, ())
    defaults = [n for n, v in zip(("max_iter", "tol"), usual, strict=False) if settings[n] == v]
    if method == "auto" or (method != "paper" and record.get("keeps_method", record["format"] < 2)):
        defaults.append("method")
    # Those thresholds took any labels for a random sample, and so could promise too much.
    thresholds = dict.fromkeys(("0.9", "0.95", "0.99")) if job == "label" else None
    added = {"representative": None, "audit": None, "overridden": 0, "thresholds": thresholds}
    return record | {"defaults": defaults, "summary": summary | added}

"""The column `accepted`: which rows may be taken unseen at a precision."""

from dataclasses import dataclass

import numpy as np

from l1dist.errors import InputError
from l1dist.evaluation.populations import rows_reached
from l1dist.evaluation.wording import shortfall
from l1dist.io.ids import find
from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, ids_of


@dataclass(frozen=True)
class Acceptance:
    """A threshold of confidence, and the rows that it does not speak for."""

    confidence: float  # the lowest that is accepted
    excluded: Array  # the ids of the rows that are never accepted

    @classmethod
    def of(cls, result: Result, precision: float) -> "Acceptance":
        """Return the rule for `precision`, or raises an error that says why there is none."""
        confidence = _threshold(result, precision)
        return cls(confidence, ids_of(result, np.flatnonzero(~_vouched(result))))

    def marks(self, columns: Columns) -> Array:
        """Return whether each line of a table of rows is accepted."""
        accepted = np.not_equal(columns["label"], np.array(None))
        accepted &= columns["confidence"] >= np.float32(self.confidence)
        if len(self.excluded):
            accepted &= find(columns["id"], self.excluded) < 0
        return accepted


def _vouched(result: Result) -> Array:
    """Return the mask of the rows that the thresholds speak for, or that a person has checked."""
    stored = result.stored_table("vouched")
    if stored is not None:
        vouched = np.unpackbits(stored["bits"], count=result.rows).astype(bool)
    else:
        vouched = _vouched_in_format_3(result)
    suspects = result.stored_table("suspects")
    if suspects is not None:
        vouched[suspects["rows"]] = False
    return vouched


def _vouched_in_format_3(result: Result) -> Array:
    """Return the mask of the rows that the audit could have drawn in a result of format 3."""
    given = result.stored_table("given") or {"rows": np.zeros(0, int)}
    settled = result.stored_table("settled") or given
    audited = np.setdiff1d(settled["rows"], given["rows"])
    vouched = np.ones(result.rows, bool)
    if len(audited):
        vouched = rows_reached(audited, np.zeros(result.rows, np.uint8))
    if len(np.unique(given["rows"])) < result.rows:
        vouched[given["rows"]] = False
    return vouched


def _threshold(result: Result, precision: float) -> float:
    """Return the lowest confidence that promises `precision` or more."""
    stored = result.summary.get("thresholds") or {}
    promised = {float(level): at["confidence"] for level, at in stored.items() if at}
    enough = [needed for level, needed in promised.items() if level >= precision]
    if enough:
        return min(enough)
    audit = result.summary.get("audit")
    best = audit.get("best") if audit else None
    if best and best["precision"] >= precision:
        return best["confidence"]
    raise InputError(
        f"{result.path} has no threshold for a precision of {precision}; "
        + _remedy(result, precision, list(promised))
    )


def _remedy(result: Result, precision: float, promised: list[float]) -> str:
    """Return what a user can do about a result that has no threshold for `precision`."""
    if result.job == "predict":
        return (
            "it is a prediction, and no audit could have drawn its new rows, which may be of other "
            "kinds; add them to the input of the label job, and audit that result"
        )
    if result.job != "label":
        return "only the classes of a label job can be right or wrong; remove --precision"
    if result.summary.get("audit"):
        return shortfall(result.summary["audit"], precision)
    how = (
        "fill in the form of `export --table audit --for-review`, and run the label job with it as "
        "--audit"
    )
    return f"ask for at most {max(promised)}, or {how}" if promised else how

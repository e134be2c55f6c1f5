"""Rewriting a draft's rows after an audit: calibrated confidence, and the auditor's labels."""

from typing import Any

import numpy as np

from l1dist.evaluation import precision
from l1dist.evaluation.corrections import Corrections
from l1dist.evaluation.draft_tables import read_table, store_table
from l1dist.models.tagging import sets
from l1dist.solve.answers import as_sets, unknown
from l1dist.store import files
from l1dist.store.packs import Section
from l1dist.store.results import Draft, Result

Array = np.ndarray

_REWRITTEN = {"labels", "confidence", "runner_up", "tags"}


def republish(
    written: Result,
    draft: Draft,
    curve: dict[str, Array] | None,
    verified: Array,
    corrections: Corrections,
) -> dict[str, Any]:
    """Calibrate and correct the draft's rows, and return the summary's figures that this changes.

    `written` reads the draft. The `verified` rows keep their confidence. The answers by node stay
    as they are: `predict` reads those, and applies the curve itself.
    """
    names = sorted(_REWRITTEN.intersection(files.names(draft.path)))
    if "tags" in names:
        corrections.make_room(written, draft)
    by_model = {name: written.pick(name, corrections.rows) for name in names}
    store_table(draft, "audited", Section({"rows": corrections.rows, **by_model}))

    classes = read_table(draft, "classes")
    sizes = np.zeros(len(classes["size"]), np.int64)
    total_confidence = np.zeros(len(sizes))
    unanswered = 0
    for start in range(0, draft.rows, draft.chunk_rows):
        stop = min(start + draft.chunk_rows, draft.rows)
        members = {name: written.read(name, start, stop) for name in names}
        raw = members["confidence"]
        is_verified = np.isin(np.arange(start, stop), verified)
        members["confidence"] = np.where(is_verified, raw, precision.calibrated(curve, raw))
        corrections.apply(start, members)
        draft.write(start, members)
        sizes += sets.counts(as_sets(members), len(sizes))
        total_confidence += sets.counts(as_sets(members), len(sizes), members["confidence"])
        unanswered += int(unknown(members).sum())

    classes["size"] = sizes
    classes["confidence"] = total_confidence / sizes.clip(1)
    store_table(draft, "classes", Section(classes))
    if curve:
        store_table(draft, "calibration", Section(curve))
    return {"sizes": sizes.tolist(), "unknown": unanswered}

"""How often each true class got each label, by the audit or else the held-out labels."""

import numpy as np

from l1dist.errors import InputError
from l1dist.store.results import Result
from l1dist.tables.class_quality import StoredAudit, held_out_answers
from l1dist.tables.columns import Columns, named, take_lines

JOBS = ("label",)


def table(result: Result) -> Columns:
    """Return a line for each pair that occurs, by true class, and with its commonest pair first."""
    audit = StoredAudit.of(result)
    answers = audit.answers if audit else held_out_answers(result)
    if answers is None:
        raise InputError(
            f"{result.path} keeps no audit and no held-out labels to compare its answers with; "
            "run its job again with more --labels, or with an --audit"
        )
    names = audit.names if audit else result.classes
    pairs = answers.confusions()
    columns = {
        "true": named(pairs.true, names),
        "label": named(pairs.label, names),
        "rows": pairs.rows,
        "from": np.full(len(pairs.rows), "audit" if audit else "held-out", object),
    }
    return take_lines(columns, np.lexsort((-pairs.rows, pairs.true, pairs.true < 0)))

"""The meaning of the label −1: "no label" as in scikit-learn, or a class as in a sentiment."""

import numpy as np

from l1dist.labels.joins import Target
from l1dist.labels.label_cells import whole_number
from l1dist.labels.label_columns import Reading
from l1dist.labels.label_evidence import agreement
from l1dist.labels.label_tables import LabelTable

MINUS_ONE = ("-1",)
# In a table that lists every row, −1 on more than this share of them means "no label".
_MOSTLY = 0.8
# Fewer rows than this cannot show that they are scattered among the other classes.
_FEWEST_ROWS = 5
# Rows lie together if their agreement is more than this share of a real class's.
_TOGETHER = 0.25


def is_minus_one_a_class(
    table: LabelTable, rows: np.ndarray, target: Target, reading: Reading
) -> bool:
    """Return whether −1 is a class in `table`. `rows` are those of its lines that have a label."""
    if reading.classes is not None:
        return reading.classes.class_of("-1") is not None
    others = {name for answer in table.answers for name in answer} - {"-1"}
    is_array = not table.header and (table.ids is None or table.indexed)
    if not all(whole_number(name) for name in others):
        return not is_array
    has_negative_classes = any(name.startswith("-") for name in others)
    if table.is_form or has_negative_classes or others == {"1"}:
        return True

    codes = table.codes[table.codes >= 0]
    is_minus_one = codes == table.answers.index(MINUS_ONE)
    has_no_other_blank = len(codes) == target.count and not reading.unlabelled
    if has_no_other_blank and (is_array or is_minus_one.mean() > _MOSTLY):
        return False

    # No rule tells the sentiments −1, 0 and 1 from two classes with unlabelled rows. But the rows
    # of a class lie together, and unlabelled ones are scattered among the others.
    together = agreement(target.features, rows, is_minus_one)
    count = is_minus_one.sum()
    if others <= {"0", "1"}:
        of_others = agreement(target.features, rows[~is_minus_one], codes[~is_minus_one])
        can_tell = count >= _FEWEST_ROWS and of_others.clear
        if not can_tell or together.kappa > _TOGETHER * of_others.kappa:
            return True
    elif together.clear and together.kappa > _TOGETHER:
        target.doubt(
            "minus-one",
            f"{table.name} gives {count:,} rows the label -1, and they lie together as a class "
            "does; pass --unlabelled=-1 if it means no label",
        )
        return True
    target.notes.append(f"{table.name}: the label -1 on {count:,} rows means no label")
    return False

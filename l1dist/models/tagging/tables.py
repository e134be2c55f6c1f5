"""The tables `given` and `classes` under multi-label. `given` has a line for each tag of a row."""

import numpy as np
from scipy.special import expit

from l1dist.models.labelling import tables
from l1dist.models.labelling.folds import FEWEST_HELD, Labels
from l1dist.models.labelling.scope import EdgelessLabels
from l1dist.models.problem import Arrays, History
from l1dist.models.tagging import blend, sets
from l1dist.models.tagging.blend import TagBlend
from l1dist.models.tagging.model import HeldOutOdds

Array = np.ndarray


def held_out(
    labels: Labels, held: HeldOutOdds, fitted: TagBlend, history: History
) -> dict[str, Arrays]:
    """Return those tables and `held_tags`, and record the held-out figures in the history."""
    listed = held.listed
    truth = labels.codes[held.places]
    mask = listed.by_slot(fitted.thresholds) < held.Z
    guesses = sets.chosen(listed, mask, expit(held.Z), listed.width)
    right = np.zeros(len(labels.rows), bool)
    right[held.places] = ~sets.differ(guesses, truth)
    confidence = np.zeros(len(labels.rows), np.float32)
    confidence[held.places] = fitted.confidence(held.Z, mask)

    marks = sets.marks(listed, truth)
    counts = sets.counts(truth, labels.c)
    if len(held.places):
        history.figures["agreement"] = float(right[held.places].mean())
        micro, macro = blend.f1(listed, mask, marks, counts)
        history.choices.append(
            f"the tags of {len(held.places):,} held-out rows are found with a micro F1 of "
            f"{micro:.2f} and a macro F1 of {macro:.2f}"
        )
    else:
        history.figures["agreement"] = None
        history.warnings.append(
            "too few labels to hold any out, so confidence only ranks the rows and is no measured "
            f"probability; that takes {FEWEST_HELD} rows whose tags each occur twice or more"
        )

    at, tags = sets.lines(labels.codes)
    guess, support = _by_line(at, tags, held, mask, guesses, len(labels.rows))
    given = {
        "rows": labels.rows[at],
        "given": tags,
        "verified": labels.verified[at],
        "chosen": labels.chosen[at],
        "guess": guess,
        "support": support,
        "confidence": confidence[at],
        "right": right[at],
    }
    hits = np.bincount(listed.classes(len(truth))[mask & marks], minlength=labels.c)
    recall = np.divide(hits, counts, out=np.full(labels.c, np.nan), where=counts > 0)
    widest = max(int(mask.sum(axis=1).max(initial=0)), 1)
    return {
        "given": given,
        "held_tags": {"rows": labels.rows[held.places], "label": guesses[:, :widest]},
        "classes": {"held": counts, "agreement": recall},
    }


def _by_line(
    at: Array, tags: Array, held: HeldOutOdds, mask: Array, guesses: Array, count: int
) -> tuple[Array, Array]:
    """Return the guess and the support for each line, which is the tag of the label `at`.

    The guess is the tag itself if that was found, and otherwise the likeliest tag that was.
    """
    place = np.full(count, -1)
    place[held.places] = np.arange(len(held.places))
    tried = place[at] >= 0
    place = place[at][tried]
    is_tag = held.listed[place].holds(tags[tried])

    guess = np.full(len(at), -1, np.int32)
    was_found = (is_tag & mask[place]).any(axis=1)
    guess[tried] = np.where(was_found, tags[tried], guesses[place, 0])
    support = np.zeros(len(at), np.float32)
    of_tag = expit(held.Z[place]).sum(axis=1, where=is_tag)
    of_empty_set = blend.jointly(held.Z[place], np.zeros_like(is_tag))
    support[tried] = np.where(tags[tried] < 0, of_empty_set, of_tag)
    return guess, support


def with_edgeless(table: Arrays, edgeless: EdgelessLabels) -> dict[str, Array]:
    """Return the table `given` with the labels on nodes without edges, in the order of the rows."""
    at, tags = sets.lines(edgeless.codes)
    lines = EdgelessLabels(edgeless.rows[at], tags, edgeless.verified[at])
    return tables.with_edgeless(table, lines)

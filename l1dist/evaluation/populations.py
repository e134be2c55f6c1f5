"""Which of today's rows each audit form was drawn from, and so what each of its lines weighs."""

from dataclasses import dataclass

import numpy as np

from l1dist.evaluation.arrivals import Arrivals, rows_in_stamp, stamp_of_first
from l1dist.labels.given import Audit

Array = np.ndarray

# A form was not drawn from the last rows if a fair draw misses them all with less than this chance.
UNLIKELY = 0.001
# An estimate of how many rows are left from a form's night keeps this many standard errors in hand.
ERRORS = 1.645
# A small form for new rows would cost the others their thresholds. So thresholds leave out rows
# whose lines weigh this many times as much as usual, and more than those of so long a form.
THIN = 3
ENOUGH_LINES = 150


@dataclass(frozen=True)
class Population:
    """The rows that one form stands for."""

    rows: Array  # a mask of today's rows
    unidentified: float = 0  # so many of them came later, but nothing tells which


@dataclass(frozen=True)
class Reach:
    """Some rows that the forms could have drawn."""

    rows: Array  # a mask of today's rows
    share: float  # of the rows that the figures speak of, that are among them
    heaviest: float  # the most of them that one more line could have stood for


@dataclass(frozen=True)
class Coverage:
    """What all forms together stand for."""

    weights: Array  # for each line, the rows that it stands for; 0 if it stands for none
    whole: Reach  # all rows that some form could have drawn; the accuracy speaks of these
    dense: Reach  # without those that were sampled too thinly; thresholds speak of these
    unidentified: float  # the share of the rows that came after every form, unrecognised
    undrawn: int  # how many rows are left for further forms


def cover(
    audit: Audit, usable: Array, judged: Array, arrivals: Arrivals, ids: Array | None
) -> Coverage:
    """Returns Horvitz and Thompson's weights: one over each row's chance of having been drawn.

    Only the `usable` lines count. `judged` is the mask of the rows that the figures speak of.
    """
    audited = audit.rows
    missed = np.ones(len(judged))  # each row's chance that no form drew it
    counted = np.zeros(len(audited), bool)
    undrawn = judged.copy()
    undrawn[audited[usable]] = True
    pool = undrawn.copy()
    identified = 0.0
    for form in dict.fromkeys(audit.forms):
        lines = np.array([other == form for other in audit.forms])
        population = _population(form, audited[lines], audit.gone.get(form, 0), arrivals, ids)
        lines &= usable & population.rows[audited]
        if not lines.any():
            continue
        missed[population.rows] *= 1 - lines.sum() / (population.rows & undrawn).sum()
        undrawn[audited[lines]] = False
        counted |= lines
        identified = max(identified, population.rows.sum() - population.unidentified)
    covered = missed < 1
    weights = np.zeros(len(audited))
    weights[counted] = 1 / (1 - missed[audited[counted]])
    # One line stands for the rows of its own chance or a smaller one, and for no more than those.
    chance = 1 - missed
    chances, sizes = np.unique(chance[covered & pool], return_counts=True)
    heaviest = np.minimum(1 / chances, np.cumsum(sizes))
    usual = np.median(1 / chance[covered & pool]) if len(sizes) else 0
    is_thin = heaviest > max(THIN * usual, sizes.sum() / ENOUGH_LINES)

    def reach(above: float) -> Reach:
        rows = chance > above
        share = (rows & pool).sum() / max(pool.sum(), 1)
        return Reach(rows, float(share), float(heaviest[chances > above].max(initial=0)))

    unidentified = float(1 - identified / max(covered.sum(), 1))
    dense = reach(chances[is_thin].max(initial=0))
    return Coverage(weights, reach(0), dense, unidentified, int(undrawn.sum()))


def _population(
    form: str | int, drawn: Array, gone: int, arrivals: Arrivals, ids: Array | None
) -> Population:
    """Returns the rows of a form, which is named by its stamp, or by a number if it has none.

    `drawn` are its rows, ascending, and `gone` more have left the data.
    """
    if not isinstance(form, str):
        return Population(rows_reached(drawn, arrivals.night))
    present = arrivals.present_at(form)
    if present is not None:
        return Population(present)
    count = rows_in_stamp(form)
    today = len(arrivals.night)
    if count <= today and stamp_of_first(ids, count) == form:
        return Population(np.arange(today) < count)
    rows = rows_reached(drawn, arrivals.night)
    left = count * _surviving(len(drawn), gone)
    return Population(rows, max(rows.sum() - left, 0))


def _surviving(found: int, gone: int) -> float:
    """Returns a lower bound on the share of a night's rows that are left, from its form's."""
    lines = found + gone
    share = found / lines
    return max(share - ERRORS * np.sqrt(share * (1 - share) / lines), 0)


def rows_reached(drawn: Array, night: Array) -> Array:
    """Returns the mask of the rows that a form shows to have been there when it was drawn.

    Those are the rows that arrived no later than its newest one. Of that night's rows, the last
    are left out if a fair draw could hardly have missed them all, as they were then appended.
    """
    newest = night[drawn].max()
    rows = night <= newest
    last = drawn[night[drawn] == newest][-1]
    appended = (night == newest) & (np.arange(len(night)) > last)
    # A block of consecutive rows is a sample of shuffled data, and its end says nothing.
    is_block = 2 * len(drawn) > drawn[-1] - drawn[0]
    if not is_block and (1 - appended.sum() / rows.sum()) ** len(drawn) < UNLIKELY:
        rows &= ~appended
    return rows

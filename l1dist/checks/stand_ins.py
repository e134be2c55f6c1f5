"""Which vectors stand in for failed items: zeros, a constant, or one vector over and over.

The other rows decide. A stand-in lies where no real row does, and an ordinary value among them.
"""

import numpy as np

from l1dist.neighbors.rows import first_copies, is_among
from l1dist.neighbors.search import exact_search

Array = np.ndarray

# A repeated vector has at least this many of the sample's rows, and this many times the average.
REPEATS = 5
MOST_CANDIDATES = 8
# A vector is far if its nearest row is this many times as far as nearly all rows' are; or, as
# that never happens in many dimensions, farther than theirs and nearly as far as any other row.
FAR, UNRELATED = 2.0, 0.8
# It lies in a hollow if no row comes nearer than this share of the usual distance from it.
HOLLOW = 0.2
# The distance between neighbours is measured on this many rows.
MEASURED = 256


def find(X: Array, constants: dict[float, int], known: Array, *, cosine: bool) -> Array:
    """The stand-in vectors, given a sample X and how many of all rows hold just one value.

    Zero is judged even if no row is zero, since a later one may be. `known` ones stay stand-ins.
    """
    width = X.shape[1]
    counts = np.bincount(first_copies(X), minlength=len(X))
    commonest = np.argsort(-counts, kind="stable")[:MOST_CANDIDATES]
    others = (len(X) - counts.max()) / max(np.count_nonzero(counts) - 1, 1)
    repeated = X[commonest[counts[commonest] >= REPEATS * max(others, 1)]].astype(float)
    levels = [value for value, count in constants.items() if count >= REPEATS or width > 3]
    levels = [0.0, *sorted(levels, key=lambda value: -constants[value])[:MOST_CANDIDATES]]
    candidates = np.unique(np.vstack([np.outer(levels, np.ones(width)), repeated]) + 0.0, axis=0)
    rest = X[counts > 0]
    rest = rest[~is_among(rest, candidates[np.ptp(candidates, axis=1) == 0])].astype(float)
    found = [vector for vector in known if vector.any()] + [np.zeros(width)] * cosine
    # Where most rows are copies, as with categories, one more repeated vector says nothing.
    if len(rest) > 2 and np.median(counts[counts > 0]) < REPEATS:
        found += _strange(candidates, rest, constants.get(0.0, 0))
    return np.unique(np.reshape(found, (-1, width)), axis=0)


def _strange(candidates: Array, rest: Array, zeros: int) -> list[Array]:
    """The candidates that are no ordinary value among the distinct rows `rest`."""
    centre = np.median(rest[:MEASURED], axis=0)
    unit = np.median(np.abs(rest - centre).max(axis=1)) or 1.0
    points, asking = ((rest - centre) / unit).clip(-1e15, 1e15), np.arange(min(MEASURED, len(rest)))
    apart = np.sqrt(exact_search(points[asking], points, 1, asking)[1])
    whole, mean = bool((rest == np.rint(rest)).all()), points.mean(axis=0)
    # In very sparse data, zero is one step on from the many rows that have a single entry.
    sparse = rest.shape[1] > 2 and np.mean(np.count_nonzero(rest, axis=1) == 1) > 0.01
    strange = []
    for vector in candidates:
        point = ((vector - centre) / unit).clip(-1e15, 1e15)
        distance = np.linalg.norm(points - point, axis=1)
        distance[is_among(rest, vector[None])] = np.nan
        least, usual = np.nanmin(distance), np.nanmedian(distance)
        odd = least > min(FAR * np.quantile(apart, 0.99), max(apart.max(), UNRELATED * usual))
        if np.ptp(vector):  # the mean, put in for missing rows, is near all of them
            odd |= np.linalg.norm(point - mean) < HOLLOW * least
        elif not vector.any() and sparse:
            odd = False
        elif not (whole and vector.any()):
            odd |= least > HOLLOW * usual and len(vector) > 2
            # Real numbers of both signs do not come out as zero twice.
            odd |= not vector.any() and zeros > 1 and not whole and rest.all() and rest.min() < 0
        strange += [vector] * bool(odd)
    return strange

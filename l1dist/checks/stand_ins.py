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
FAR = 2.0
UNRELATED = 0.8
# It lies in a hollow if no row comes nearer than this share of the usual distance from it.
HOLLOW = 0.2
# The distance between neighbours is measured on this many rows.
MEASURED = 256


def find(X: Array, constants: dict[float, int], known: Array, *, cosine: bool) -> Array:
    """Return the stand-in vectors, given a sample X of the rows.

    `constants` says how many of all rows hold one value throughout, by that value. Zero is judged
    even if no row is zero, since a later one may be. The `known` vectors stay stand-ins.
    """
    width = X.shape[1]
    counts = np.bincount(first_copies(X), minlength=len(X))  # at the first copy of each row
    candidates = _candidates(X, counts, constants)
    distinct = X[counts > 0]
    constant_vectors = candidates[np.ptp(candidates, axis=1) == 0]
    others = distinct[~is_among(distinct, constant_vectors)].astype(float)

    found = [vector for vector in known if vector.any()]
    if cosine:  # zero has no direction
        found.append(np.zeros(width))
    # Where most rows are copies, as with categories, one more repeated vector says nothing.
    if len(others) > 2 and np.median(counts[counts > 0]) < REPEATS:
        found += _strange(candidates, others, constants.get(0.0, 0))
    return np.unique(np.reshape(found, (-1, width)), axis=0)


def _candidates(X: Array, counts: Array, constants: dict[float, int]) -> Array:
    """Return zero, the commonest constant vectors, and the rows of X that repeat most."""
    width = X.shape[1]
    commonest = np.argsort(-counts, kind="stable")[:MOST_CANDIDATES]
    usual_count = (len(X) - counts.max()) / max(np.count_nonzero(counts) - 1, 1)
    is_repeated = counts[commonest] >= REPEATS * max(usual_count, 1)
    repeated = X[commonest[is_repeated]].astype(float)

    values = [value for value, count in constants.items() if count >= REPEATS or width > 3]
    values.sort(key=lambda value: -constants[value])
    constant_vectors = np.outer([0.0, *values[:MOST_CANDIDATES]], np.ones(width))
    candidates = np.vstack([constant_vectors, repeated]) + 0.0  # the sum turns −0 into 0
    return np.unique(candidates, axis=0)


def _strange(candidates: Array, others: Array, zero_rows: int) -> list[Array]:
    """Return the candidates that are no ordinary value among the distinct rows `others`."""
    centre = np.median(others[:MEASURED], axis=0)
    unit = np.median(np.abs(others - centre).max(axis=1)) or 1.0

    def scaled(vectors: Array) -> Array:
        return ((vectors - centre) / unit).clip(-1e15, 1e15)

    points = scaled(others)
    mean = points.mean(axis=0)
    measured = np.arange(min(MEASURED, len(others)))
    to_neighbour = np.sqrt(exact_search(points[measured], points, 1, measured)[1])
    are_whole = bool((others == np.rint(others)).all())
    # In very sparse data, zero is one step on from the many rows that have a single entry.
    is_sparse = others.shape[1] > 2 and np.mean(np.count_nonzero(others, axis=1) == 1) > 0.01
    # Real numbers of both signs do not come out as zero twice.
    zero_is_impossible = zero_rows > 1 and not are_whole and others.all() and others.min() < 0

    def is_strange(vector: Array) -> bool:
        point = scaled(vector)
        distances = np.linalg.norm(points - point, axis=1)
        distances[is_among(others, vector[None])] = np.nan
        least = np.nanmin(distances)
        usual = np.nanmedian(distances)
        unrelated = max(to_neighbour.max(), UNRELATED * usual)
        is_far = least > min(FAR * np.quantile(to_neighbour, 0.99), unrelated)
        is_in_hollow = least > HOLLOW * usual and len(vector) > 2

        if np.ptp(vector):  # the mean, put in for missing rows, is near all of them
            return bool(is_far or np.linalg.norm(point - mean) < HOLLOW * least)
        if vector.any():  # a constant, which is nothing odd among whole numbers
            return bool(is_far or (is_in_hollow and not are_whole))
        return bool(not is_sparse and (is_far or is_in_hollow or zero_is_impossible))

    return [vector for vector in candidates if is_strange(vector)]

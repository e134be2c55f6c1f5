"""Word coordinates: what the words of a row's text add to the point of its vector.

They come from latent semantic analysis, which is a truncated SVD of TF-IDF. Each of its axes counts
as far as the vectors can predict it, so that texts which say nothing of their rows count for
nothing. Everything here works on arrays in memory and does not communicate.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from l1dist.neighbors.rows import first_copies
from l1dist.neighbors.terms import HASHES, hashed_terms

if TYPE_CHECKING:
    import pyarrow as pa

Array = np.ndarray

# This many coordinates are appended to a point.
WORD_DIMENSIONS = 128
# The terms are taken from this many sampled texts, or from as many as have this many bytes.
SAMPLED_TEXTS = 20_000
SAMPLED_BYTES = 8 << 20
# The commonest terms are kept, of those that at least two texts have.
MOST_TERMS = 1 << 15
# The regression on the vectors uses at most this many rows, and so many of their principal axes.
REGRESSION_ROWS = 4_096
REGRESSION_AXES = 384
# Its penalty, for vectors of mean square length 1.
RIDGE = 3.0
# It leaves out the rows that are this many times as far from the middle as the median row.
WILD = 10.0
# If every axis counts fully, the word coordinates spread this far, where the vectors spread 1.
FULL_WEIGHT = 0.6
# An axis counts fully if its correlation with the vectors' prediction exceeds chance by this much.
FULL_CORRELATION = 0.4
# With a smaller weight than this, the words are left out.
LEAST_WEIGHT = 0.05

_BATCH = 2_048


@dataclass(frozen=True)
class Lexicon:
    """The map from a text to its word coordinates, (unit(Σ vectors[term]) − mean) @ mixing.

    The sum is over the text's distinct terms. Anyone can look a word up in it, so a lean result
    must not store it.
    """

    hashes: Array  # of the known terms, ascending
    vectors: Array  # a row for each term: its inverse document frequency times its loadings
    mean: Array
    mixing: Array  # weighs each axis, and spreads it over all the coordinates

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Lexicon:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    @cached_property
    def _term_of_hash(self) -> Array:
        """For each hash, its row in `_padded_vectors`."""
        term = np.zeros(HASHES, np.uint16)
        term[self.hashes] = np.arange(1, len(self.hashes) + 1)
        return term

    @cached_property
    def _padded_vectors(self) -> Array:
        """The `vectors` in float32, after a row of zeros for all the unknown terms."""
        return np.pad(self.vectors.astype(np.float32), ((1, 0), (0, 0)))

    def __call__(self, texts: pa.Array) -> Array:
        """Return each text's word coordinates, which are NaN if it has no known term."""
        coordinates = np.empty((len(texts), self.mixing.shape[1]), np.float32)
        for start in range(0, len(texts), _BATCH):
            sums = self._sums(texts[start : start + _BATCH]).astype(np.float64)
            lengths = np.sqrt(np.einsum("ij,ij->i", sums, sums))
            lengths[lengths == 0] = np.nan
            sums /= lengths[:, None]
            sums -= self.mean
            coordinates[start : start + _BATCH] = sums @ self.mixing
        return coordinates

    def _sums(self, texts: pa.Array) -> Array:
        hashed = hashed_terms(texts)
        terms = self._term_of_hash[hashed.indices]
        shape = (len(texts), len(self._padded_vectors))
        present = sparse.csr_array((terms > 0, terms, hashed.indptr), shape=shape)
        present.eliminate_zeros()
        present.sum_duplicates()
        return present @ self._padded_vectors


@dataclass(frozen=True)
class FittedWords:
    """All that is learnt about the words of a sample."""

    lexicon: Lexicon
    weight: float  # how far the word coordinates spread, where the vectors spread 1
    slopes: Array  # estimates word coordinates from a point; the last row is the intercept
    residual: float  # the mean squared error of that estimate


@dataclass(frozen=True)
class _Regression:
    slopes: Array
    correlation: Array  # of each target with its leave-one-out prediction, less what chance gives


def fit_words(
    corpus: pa.Array, points: Array, texts: pa.Array, weight: float | None, seed: int
) -> FittedWords | None:
    """Return the words' part of a space, or None if the words should be left out.

    The terms and their axes come from `corpus`. `points` and `texts` belong to the same rows. Both
    samples are in random order. Without a `weight`, one is chosen from them. With one, every axis
    counts alike.
    """
    lexicon = _analyse(corpus, seed)
    if lexicon is None:
        return None
    points = points[:REGRESSION_ROWS]
    targets = lexicon(texts[: len(points)]).astype(np.float64)
    usable = _usable_rows(points, targets)
    if len(usable) < 2:
        return None
    points = points[usable].astype(np.float64)
    origin = points.mean(axis=0)
    spread = np.sqrt(points.var(axis=0).sum())
    mean = targets[usable].mean(axis=0)
    targets = targets[usable] - mean
    variance = targets.var(axis=0)
    if variance.sum() < 1e-6:  # the texts are all alike
        return None
    regression = _regress((points - origin) / spread, targets, seed)

    axis_weights = np.ones(len(variance))
    if weight is None:
        axis_weights = np.clip(regression.correlation / FULL_CORRELATION, 0, 1)
        kept_share = np.average(axis_weights**2, weights=variance)
        weight = round(FULL_WEIGHT * float(np.sqrt(kept_share)), 2)
        if weight < LEAST_WEIGHT:
            return None
    axis_weights *= weight * spread / np.sqrt(variance @ axis_weights**2)
    mixing = axis_weights[:, None] * _rotation(seed)[: len(variance)]
    slopes = regression.slopes @ mixing / spread
    errors = targets @ mixing - (points - origin) @ slopes
    return FittedWords(
        lexicon=replace(lexicon, mean=mean, mixing=mixing),
        weight=weight,
        slopes=np.vstack([slopes, -origin @ slopes]).astype(np.float32),
        residual=float(np.square(errors).sum(axis=1).mean()),
    )


def _analyse(corpus: pa.Array, seed: int) -> Lexicon | None:
    """Return the lexicon of the plain latent axes, or None if no two texts share a term."""
    import pyarrow.compute as pc
    from sklearn.preprocessing import normalize
    from sklearn.utils.extmath import randomized_svd

    bytes_so_far = np.cumsum(pc.binary_length(corpus).to_numpy())
    corpus = corpus[: np.searchsorted(bytes_so_far, SAMPLED_BYTES, "right")]
    present = hashed_terms(corpus)
    present.sum_duplicates()
    present.data[:] = 1
    hashes, frequency = np.unique(present.indices, return_counts=True)
    commonest = np.sort(np.argsort(-frequency, kind="stable")[:MOST_TERMS])
    kept = commonest[frequency[commonest] >= 2]
    if not len(kept):
        return None
    rarity = (1 + np.log(len(corpus) / frequency[kept])).astype(np.float32)
    tf_idf = normalize(present[:, hashes[kept]] @ sparse.diags_array(rarity))
    _, strength, loadings = randomized_svd(tf_idf, WORD_DIMENSIONS, n_iter=2, random_state=seed)
    loadings = loadings[strength > 1e-3 * strength[0]]  # few distinct texts span fewer axes
    return Lexicon(
        hashes=hashes[kept].astype(np.int32),
        vectors=np.ascontiguousarray(rarity[:, None] * loadings.T, np.float16),
        mean=np.zeros(len(loadings)),
        mixing=np.eye(len(loadings)),
    )


def _usable_rows(points: Array, targets: Array) -> Array:
    """Return the rows that have words, and are neither wild nor copies.

    A copy would give its original's text away, however little that had to do with the vector.
    """
    is_original = first_copies(points) == np.arange(len(points))
    rows = np.flatnonzero(is_original & ~np.isnan(targets[:, 0]))
    if not len(rows):
        return rows
    from_middle = points[rows].astype(np.float64) - np.median(points[rows], axis=0)
    lengths = np.linalg.norm(from_middle, axis=1)
    return rows[lengths <= WILD * np.median(lengths)]


def _regress(points: Array, targets: Array, seed: int) -> _Regression:
    """Return the ridge regression of centred `targets` on centred `points`."""
    from sklearn.utils.extmath import randomized_svd

    left, strength, right = randomized_svd(
        points.astype(np.float32), REGRESSION_AXES, n_iter=0, random_state=seed
    )
    shrinkage = strength**2 / (strength**2 + RIDGE)
    projected = left.T @ targets
    slopes = right.T @ (projected * (strength / (strength**2 + RIDGE))[:, None])

    leverage = (left**2 @ shrinkage)[:, None]
    fitted = left @ (projected * shrinkage[:, None])
    held_out = (fitted - leverage * targets) / (1 - leverage)
    sizes = np.linalg.norm(held_out, axis=0) * np.linalg.norm(targets, axis=0)
    correlation = (held_out * targets).sum(axis=0) / sizes.clip(1e-30)
    standard_error = np.sqrt(2 / len(points))
    return _Regression(slopes, correlation - 2 * standard_error)


def _rotation(seed: int) -> Array:
    """Return a random rotation. It evens the coordinates out, so that one 8-bit step suits all."""
    random = np.random.default_rng(seed)
    return np.linalg.qr(random.normal(size=(WORD_DIMENSIONS, WORD_DIMENSIONS)))[0]
